"""Judge from an element's style whether a person would see it, and its text. It touches no document.

What a child can undo (colour, font size, visibility) is judged at each piece of text. What it cannot (display,
clipping, position) removes the whole element.
"""

import re
from functools import cache
from typing import NamedTuple

from postroom.mail.html import colours
from postroom.mail.html.colours import Colour, legacy_colour, parse_colour
from postroom.mail.html.declarations import Style, Variables, merged, with_variables, words
from postroom.mail.html.lengths import VIEWPORT, pixels

STYLING_ATTRIBUTES = frozenset({"hidden", "popover", "open", "bgcolor", "background", "color", "text", "link", "size"})
"""The attributes, besides `style`, that bear on what is seen."""

_INLINE = frozenset({"span", "font", "a", "b", "strong", "i", "em", "small", "label"})
_TABLE_PARTS = frozenset({"table", "tbody", "thead", "tfoot", "tr", "td", "th"})
_HAVE_BACKGROUNDS = _TABLE_PARTS | {"body"}
_LEGACY = ("bgcolor", "background")
_SMALLEST_FONT = 3
_OFF_SCREEN = 500
_FAR = 3000
_ABOVE_THE_PAGE = 100
_TEXT_PROPERTIES = frozenset(
    {
        "color",
        "-webkit-text-fill-color",
        "background-color",
        "background-image",
        "background-clip",
        "font-size",
        "visibility",
        "opacity",
        "filter",
        "white-space",
        "line-height",
    }
)
_CLIPPED = re.compile(
    r"inset\(\s*([5-9]\d|100)(\.\d+)?%|(circle|ellipse)\(\s*0[a-z%]*[\s)]|polygon\((0[a-z%]*[\s,]*)+\)"
)
_FUNCTION = re.compile(r"(?<![a-z])(scale|translate|matrix)(?:[xy]|3d)?\(([^()]*+)")
_FILTER_OPACITY = re.compile(r"opacity\(([^()]{1,20})\)")
_BLUR = re.compile(r"blur\(([^()]{1,20})\)")
_EDGE_ON = re.compile(r"(?:rotate[xy]\(|^[xy] )\s*+[+-]?(?:(?:90|270)deg|0?\.[27]5turn)")


class TextStyle(NamedTuple):
    """What an element hands down to its text."""

    colour: Colour = colours.BLACK
    fill: Colour | None = None
    background: Colour | None = colours.WHITE
    """None for a picture."""
    font: float = 16
    opacity: float = 1
    is_visible: bool = True
    keeps_lines: bool = False
    is_flattened: bool = False
    """Whether its lines have no height, in a box that cuts off what sticks out."""
    link: Colour = colours.LINK
    hidden_by: str | None = None
    variables: Variables = Variables({})


class Computed(NamedTuple):
    removed_by: str | None
    text_style: TextStyle
    is_made_a_block: bool
    size: tuple[str | None, str | None]
    """Its width and height, as styled."""


@cache
def compute(
    text_style: TextStyle, tag: str, layers: tuple[str, ...], styling: tuple[tuple[str, str | None], ...]
) -> Computed:
    """From what an element inherits, its declarations and its attributes. An `a` that is no link counts as a `span`."""
    attributes, style = dict(styling), merged(layers)
    if "--" in "".join(style):
        own = {name: value for name, value in style.items() if name.startswith("--")}
        text_style = text_style._replace(variables=Variables(own, text_style.variables))
    if "var(" in "".join(style.values()):
        style = with_variables(style, text_style.variables)
    return Computed(
        _removed_by(tag, attributes, style, text_style.font),
        _text_style(text_style, tag, attributes, style),
        tag in _INLINE and style.get("display") == "block",
        (style.get("width"), style.get("height")),
    )


def _removed_by(tag: str, attributes: dict[str, str | None], style: Style, font: float) -> str | None:
    display = style.get("display")
    is_closed = "hidden" in attributes or "popover" in attributes or (tag == "dialog" and "open" not in attributes)
    if display in ("none", "table-column", "table-column-group") or (is_closed and not display):
        return "not displayed"
    if style.keys() <= _TEXT_PROPERTIES:
        return None
    if style.get("content-visibility") == "hidden":
        return "not displayed"
    if _has_zero_size(tag, style, font):
        return "zero size"
    return "off-screen" if _is_off_screen(style, font) else None


def _has_zero_size(tag: str, style: Style, font: float) -> bool:
    def is_zero(name: str) -> bool:
        size = pixels(style[name], font) if name in style else None
        return size is not None and size <= 2

    contain = style.get("contain", "")
    overflow = "clip" if contain in ("strict", "content") or "paint" in contain else style.get("overflow", "")
    # A table grows to hold its text, whatever its stated size.
    flat = is_zero("max-height") or (tag not in _TABLE_PARTS and is_zero("height"))
    flat = flat or (contain == "strict" and "height" not in style)
    if overflow != "visible" and (flat or overflow):
        narrow = is_zero("max-width") or (tag not in _TABLE_PARTS and is_zero("width"))
        if (flat or narrow) if overflow else narrow:
            return True
    if "clip" in style and style["clip"].startswith("rect("):
        top, right, bottom, left = ([pixels(side) for side in words(style["clip"][5:].rstrip(")"))] + [None] * 4)[:4]
        if any(a is not None and b is not None and b - a <= 2 for a, b in ((top, bottom), (left, right))):
            return True
    if "clip-path" in style and _CLIPPED.match(style["clip-path"]):
        return True
    if any(_EDGE_ON.search(style[name]) for name in ("transform", "rotate") if name in style):
        return True
    if "mask" in style and (stops := _stops(style["mask"])) and all(stop[3] < 0.1 for stop in stops):
        return True
    if "letter-spacing" in style and (pixels(style["letter-spacing"], font) or 0) < -max(font, 8) / 2:
        return True
    scales = [*style.get("scale", "").split()[:2], *_arguments(style, "scale"), style.get("zoom", "").lstrip("0")]
    return any(abs(scale) < 0.1 for word in scales if word and (scale := pixels(word, whole=1)) is not None)


def _is_off_screen(style: Style, font: float) -> bool:
    shifts = [style.get("margin-left"), style.get("margin-top"), style.get("text-indent"), style.get("padding-left")]
    shifts += [*style.get("translate", "").split(), *_arguments(style, "translate")]
    if "overflow" in style and "hidden" in style["overflow"]:
        pushes = (pixels(style.get(name, ""), font) or 0 for name in ("text-indent", "padding-left"))
        if max(pushes) >= VIEWPORT and style.get("white-space") in ("nowrap", "pre"):
            return True
    if style.get("position") in ("absolute", "fixed"):
        left, top = (pixels(style.get(side, ""), font) or 0 for side in ("left", "top"))
        if min(left, top) <= -_ABOVE_THE_PAGE or left >= VIEWPORT or (top >= VIEWPORT and style["position"] == "fixed"):
            return True
    if style.get("position") in ("absolute", "fixed", "relative"):
        shifts += [style.get("left"), style.get("top")]
        if any(abs(pixels(style.get(side, ""), font) or 0) >= 2 * _OFF_SCREEN for side in ("right", "bottom")):
            return True
    # A shift in percent is mostly of the element's own size, which is smaller than the screen.
    return any(not -_OFF_SCREEN < (pixels(s, font, 400) or 0) < _FAR for s in shifts if s and s not in ("0", "auto"))


def _arguments(style: Style, function: str) -> list[str]:
    """The factors or distances by which `transform` scales or translates."""
    found: list[str] = []
    for name, arguments in _FUNCTION.findall(style["transform"]) if "transform" in style else ():
        values = words(arguments)
        if name == function:
            found += values[:2]
        elif name == "matrix" and len(values) == 6:
            found += values[4:] if function == "translate" else values[0:4:3] * (values[1:3] == ["0", "0"])
    return found


def _text_style(inherited: TextStyle, tag: str, attributes: dict[str, str | None], style: Style) -> TextStyle:
    if (
        _TEXT_PROPERTIES.isdisjoint(style)
        and tag not in ("a", "font", "body")
        and attributes.keys().isdisjoint(_LEGACY)
    ):
        return inherited
    colour, fill, background, font, opacity, is_visible, keeps_lines, is_flattened, link, _, variables = inherited
    if tag == "body":
        link = legacy_colour(attributes.get("link") or "") or link
    stated = style.get("color")
    if stated:
        colour = colours.BLACK if stated == "initial" else parse_colour(stated) or colour
    elif tag == "a":
        colour = link
    elif tag in ("font", "body") and (legacy := attributes.get("color" if tag == "font" else "text")):
        colour = legacy_colour(legacy) or colour
    if "-webkit-text-fill-color" in style:
        fill = parse_colour(style["-webkit-text-fill-color"])
    background = _background(background, colour, tag, attributes, style)
    if style.get("background-clip") == "text":  # The letters are cut out of the background, and it shows only there.
        fill, background = background or colours.LINK, inherited.background
    if size := style.get("font-size"):
        length = pixels(size, font, font)
        font = length if length is not None else font if size in ("inherit", "unset", "smaller", "larger") else 16
    elif tag == "font" and attributes.get("size"):
        font = 16
    for share in (style.get("opacity"), *(_FILTER_OPACITY.findall(style["filter"]) if "filter" in style else ())):
        if share and (factor := pixels(share, whole=1)) is not None:
            opacity *= min(max(factor, 0), 1)
    if "filter" in style and any((pixels(radius, font) or 0) > font / 3 for radius in _BLUR.findall(style["filter"])):
        opacity = 0
    is_visible = {"visible": True, "initial": True, "hidden": False, "collapse": False}.get(
        style.get("visibility", ""), is_visible
    )
    if "white-space" in style:
        keeps_lines = style["white-space"].startswith(("pre", "break-spaces"))
    if "line-height" in style:
        clips = style.get("overflow", "visible") != "visible" and "height" not in style
        is_flattened = (is_flattened or clips) and pixels(style["line-height"]) == 0

    hidden_by = None
    if not is_visible:
        hidden_by = "not visible"
    elif font < _SMALLEST_FONT or is_flattened:
        hidden_by = "zero size"
    elif not colours.shows(fill or colour, background, opacity):
        hidden_by = "transparent" if (fill or colour)[3] * opacity < 0.2 else "in the colour of its background"
    return TextStyle(
        colour, fill, background, font, opacity, is_visible, keeps_lines, is_flattened, link, hidden_by, variables
    )


def _background(
    behind: Colour | None, text: Colour, tag: str, attributes: dict[str, str | None], style: Style
) -> Colour | None:
    stated, image = style.get("background-color"), style.get("background-image", "")
    legacy = attributes if tag in _HAVE_BACKGROUNDS else {}
    if "url(" in image or (legacy.get("background") and not image):
        return None
    own = text if stated == "currentcolor" else parse_colour(stated) if stated else None
    if not stated and (bgcolor := legacy.get("bgcolor")):
        own = legacy_colour(bgcolor)
    if "gradient(" in image:
        stops = _stops(image)
        if not stops or any(colours.shows(stop, stops[0], 1) for stop in stops):
            return None
        own = stops[0] if stops[0][3] else own
    if own is None or own[3] == 0:
        return behind
    return colours.over(own, behind) if behind else own if own[3] == 1 else None


def _stops(gradient: str) -> list[Colour]:
    return [stop for word in words(gradient.partition("(")[2][:-1])[:20] if (stop := parse_colour(word))]
