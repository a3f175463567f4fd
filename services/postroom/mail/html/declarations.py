"""Read the CSS declarations that bear on whether text can be seen.

As in a browser, a declaration that is not valid is ignored, so it cannot undo an earlier one.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from postroom.mail.html.colours import parse_colour
from postroom.mail.html.lengths import pixels

Style = dict[str, str]
Declared = tuple[Style, Style]
"""The normal declarations, and the `!important` ones."""

_COLOUR_KEYWORDS = ("inherit", "unset", "revert", "revert-layer", "currentcolor", "initial")

STRING = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_COMMENT = re.compile(rf"""(url\([^)"']*+\)?|{STRING}|\\.)|/\*.*?(?:\*/|\Z)""", re.DOTALL | re.IGNORECASE)
_DECLARATION = re.compile(rf"""(?:[^;"'(\\]++|{STRING}|\([^)]*+\)?|\\.?)++""", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:([0-9a-f]{1,6})\s?|(.))", re.DOTALL)
_IMPORTANT = re.compile(r"!\s*important$")
_WORD = re.compile(r"[^\s,()]*+\((?:[^()]++|\([^()]*+\)?)*+\)?|[^\s,()]++")
_VARIABLE = re.compile(r"var\(\s*+(--[\w-]++)\s*+(?:,((?:[^()]++|\([^()]*+\)|(?!))*+))?\)")
_BARE_HEX = re.compile(r"[0-9a-f]{3}|[0-9a-f]{6}")
_SIZE_WORD = re.compile(r"(x+-)?(small|large)|medium|smaller|larger|initial|inherit|unset|revert")
_DISPLAY = re.compile(
    r"none|contents|list-item|flow-root|run-in|inherit|initial|unset|revert|ruby|-webkit-(inline-)?(box|flex)"
    r"|(inline[- ])?(block|flex|grid|table)|inline|table-(cell|caption|(row|column)(-group)?|(head|foot)er-group)"
)


def _is_colour(value: str) -> bool:
    return value in _COLOUR_KEYWORDS or parse_colour(value) is not None


def _is_length(value: str) -> bool:
    return value in ("auto", "none", "initial", "inherit", "unset") or pixels(value) is not None


def _is_font_size(value: str) -> bool:
    size = pixels(value)  # A calculation may come out negative, and then counts as zero.
    return size >= 0 or "(" in value if size is not None else bool(_SIZE_WORD.fullmatch(value))


_VALID: dict[str, Callable[[str], object]] = {
    "display": _DISPLAY.fullmatch,
    "visibility": re.compile("visible|hidden|collapse|inherit|initial|unset").fullmatch,
    "overflow": re.compile(r"((visible|hidden|clip|scroll|auto|initial|unset) ?){1,2}").fullmatch,
    "position": re.compile("static|relative|absolute|fixed|sticky|initial|unset").fullmatch,
    "font-size": _is_font_size,
    **dict.fromkeys(("color", "background-color", "-webkit-text-fill-color"), _is_colour),
    **dict.fromkeys(("opacity", "width", "height", "max-width", "max-height", "text-indent", "zoom"), _is_length),
    **dict.fromkeys(("left", "right", "top", "bottom", "margin-left", "margin-top", "padding-left"), _is_length),
    **dict.fromkeys(("line-height", "letter-spacing"), lambda value: value == "normal" or _is_length(value)),
    **dict.fromkeys(("background-image", "background-clip", "clip", "clip-path", "content-visibility"), bool),
    **dict.fromkeys(("transform", "scale", "translate", "rotate", "filter", "white-space", "mask", "contain"), bool),
}
_SAME_AS = {
    "overflow-x": "overflow",
    "overflow-y": "overflow",
    "-webkit-background-clip": "background-clip",
    "-webkit-transform": "transform",
    "-webkit-clip-path": "clip-path",
    "-webkit-filter": "filter",
    "-webkit-opacity": "opacity",
    **dict.fromkeys(("mask-image", "-webkit-mask", "-webkit-mask-image"), "mask"),
    "margin-inline-start": "margin-left",
    "margin-block-start": "margin-top",
    "inset-inline-start": "left",
    "inset-block-start": "top",
    "inline-size": "width",
    "block-size": "height",
    "max-inline-size": "max-width",
    "max-block-size": "max-height",
}
_READ = frozenset({*_VALID, *_SAME_AS, "background", "font", "margin", "inset"})


def without_css_comments(css: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or " ", css) if "/*" in css else css


@cache
def parse_declarations(css: str) -> Declared:
    """What a rule's body or a `style` attribute declares. The result is shared, so it must not be changed."""
    css = without_css_comments(css).lower()
    declared: Declared = ({}, {})
    for declaration in _DECLARATION.findall(css):
        if "\\" in declaration:
            declaration = _ESCAPE.sub(lambda c: c[2] or chr(min(int(c[1], 16), 0xFFFD)), declaration).lower()
        name, _, value = declaration.partition(":")
        name = name.strip()
        if name in _READ or name.startswith("--"):
            value, important = _IMPORTANT.subn("", value.strip()) if "!" in value else (value, 0)
            declared[important].update(_longhands(_SAME_AS.get(name, name), " ".join(value.split())))
    return declared


def merged(layers: tuple[str, ...]) -> Style:
    """The style that comes of these declarations, the weakest first."""
    normal: Style = {}
    important: Style = {}
    for css in layers:
        declared = parse_declarations(css)
        normal |= declared[0]
        important |= declared[1]
    return normal | important


@dataclass(frozen=True, eq=False)
class Variables:
    """An element's custom properties. It points to those that it inherits, since copies would be quadratic."""

    own: Style
    outer: "Variables | None" = None

    def get(self, name: str, default: str) -> str:
        scope: Variables | None = self
        while scope and name not in scope.own:
            scope = scope.outer
        return scope.own[name] if scope else default


def with_variables(style: Style, variables: Variables) -> Style:
    """The style with each `var()` replaced by what it stands for."""
    resolved: Style = {}
    for name, value in style.items():
        if "var(" not in value:
            resolved[name] = value
            continue
        for _ in range(8):
            value = _VARIABLE.sub(lambda use: variables.get(use[1], use[2] or "")[:200].strip(), value[:200])
        if "var(" not in value:
            resolved.update(_longhands(name, value))
    return resolved


def words(value: str) -> list[str]:
    """A value's words, a function with its arguments being one."""
    return _WORD.findall(value)


def _longhands(name: str, value: str) -> Iterator[tuple[str, str]]:
    if name.startswith("--") or "var(" in value:
        yield name, value
    elif name == "background":
        parts = words(value)
        yield "background-color", next(filter(_is_colour, parts), "transparent")
        yield "background-image", next((part for part in parts if "url(" in part or "gradient(" in part), "none")
    elif name == "font":
        sizes = (word.partition("/")[0] for word in words(value))
        if size := next((s for s in sizes if _is_font_size(s) and (s == "0" or not s.isdigit())), None):
            yield "font-size", size
    elif name in ("margin", "inset"):
        if sides := value.split():
            prefix = "margin-" if name == "margin" else ""
            yield f"{prefix}top", sides[0]
            yield f"{prefix}left", sides[3] if len(sides) > 3 else sides[len(sides) > 1]
    elif name in ("color", "background-color") and _BARE_HEX.fullmatch(value):
        yield name, f"#{value}"  # Quirks mode, in which most mail is drawn, allows this.
    elif _VALID[name](value):
        yield name, value
