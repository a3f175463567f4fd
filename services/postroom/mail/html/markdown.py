"""Have markdownify write an outline as Markdown, or as plain text. The words stay as they were typed."""

import re
from typing import Any
from urllib.parse import quote

from bs4.element import NavigableString, PageElement, Tag
from markdownify import ATX, MarkdownConverter

from postroom.mail.html.pieces import KEPT_SPACE, Element, Piece, settled, text_of
from postroom.mail.hyperlinks import SHOWN_SCHEME, Links
from postroom.mail.plain import inert

_Converter: Any = MarkdownConverter  # Its type stub leaves out the methods that are meant to be overridden.
_KEPT_ANGLE = "\x02"
"""A `<` in code, where it needs no escape."""
_UNSAFE_IN_TARGET = re.compile(r"[^!-~]+|[()<>\\`|]")


def to_markdown(pieces: list[Piece], short: Links | None) -> str:
    """With `short`, long targets are shortened."""
    markdown, words = (_Compact(short) if short else _MARKDOWN).write(pieces), text_of(pieces)
    if "`" in words or "\\" in words:  # Either may end a piece of code early, and so bring its tags to life.
        markdown = markdown.replace(_KEPT_ANGLE, "<")
    return inert(markdown).replace(_KEPT_ANGLE, "<")


def to_text(pieces: list[Piece]) -> str:
    """A link's target follows its label in parentheses."""
    return _TEXT.write(pieces).replace(_KEPT_ANGLE, "<")


class _Text(_Converter):  # type: ignore[misc]
    def write(self, pieces: list[Piece]) -> str:
        built: list[PageElement] = []
        text = str(self.convert_soup(_build(Element("body", pieces), None, built)))
        for node in built:  # They point at each other, and would stay in memory until the next full collection.
            vars(node).clear()
        return text.strip("\n").replace(KEPT_SPACE, " ")

    def process_tag(self, node: Tag, parent_tags: set[str]) -> Any:
        """Most elements hold one text, and need none of the work that markdownify does between children."""
        only = node.contents[0] if len(node.contents) == 1 else None
        if isinstance(only, NavigableString) and node.name not in ("body", "code", "pre"):
            text, convert = self.process_text(only, parent_tags), self.get_conv_fn_cached(node.name)
            return convert(node, text, parent_tags=parent_tags) if convert else text
        return super().process_tag(node, parent_tags)

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """The grid is regular, so there is no need to search each row for its cells and its header."""
        return f"|{text}\n" if el.previous_sibling else f"|{text}\n{'| --- ' * len(el.contents)}|\n"

    def process_text(self, el: NavigableString, parent_tags: set[str]) -> str:
        return el.replace("<", _KEPT_ANGLE) if "_noformat" in parent_tags else str(el)

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"{' '.join(text.split())} ({el['href']})"

    def convert_ul(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n{text}" if "li" in parent_tags else f"\n\n{text}\n"

    def convert_ol(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return text

    def convert_blockquote(self, el: Tag, text: str, parent_tags: set[str]) -> Any:
        return "\n" + super().convert_blockquote(el, text, parent_tags)

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\n{text}\n\n"

    def convert_hN(self, n: int, el: Tag, text: str, parent_tags: set[str]) -> Any:
        return f"\n\n{text}\n\n"


class _Markdown(_Text):
    convert_hN = _Converter.convert_hN

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        target = self.target(el)
        label = " ".join(text.split()).replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
        return f"[{label}]({target})" if label else f" ({target})"

    def target(self, link: Tag) -> str:
        return _safe(str(link["href"]))

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
        return f"\n\n{fence}\n{text.rstrip(KEPT_SPACE)}\n{fence}\n\n"

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> Any:
        return super().convert_td(el, " ".join(text.replace(_KEPT_ANGLE, "<").replace("|", "\\|").split()), parent_tags)

    convert_th = convert_td


class _Compact(_Markdown):
    def __init__(self, links: Links) -> None:
        super().__init__(heading_style=ATX, bullets="-")
        self._links = links

    def process_text(self, el: NavigableString, parent_tags: set[str]) -> str:
        text = super().process_text(el, parent_tags)
        return text if "_noformat" in parent_tags else self._links.shorten_typed(text)

    def target(self, link: Tag) -> str:
        target, is_short = self._links.target(str(link["text"]), str(link["href"]))
        return target if is_short else _safe(target) if SHOWN_SCHEME.match(target) else "#"


def _safe(url: str) -> str:
    return _UNSAFE_IN_TARGET.sub(lambda unsafe: quote(unsafe[0]), url)


_MARKDOWN = _Markdown(heading_style=ATX, bullets="-")
_TEXT = _Text(bullets="-", strip=["b", "i", "s", "code"])


class _Tag(Tag):
    def find_parent(self, name: Any = None, *_: Any, **__: Any) -> Any:
        """markdownify asks each element for a `pre` above it, and the general search is a third of its time."""
        return next((parent for parent in self.parents if parent.name == name), None)


def _build(piece: Piece, parent: Tag | None, built: list[PageElement]) -> PageElement:
    """Nodes are linked as a parser links them, which takes a fraction of the time of `Tag.append`."""
    node = NavigableString(settled(piece)) if isinstance(piece, str) else _Tag(name=piece.name, attrs=piece.attributes)
    node.setup(parent, built[-1] if built else None)
    built.append(node)
    if isinstance(node, Tag) and isinstance(piece, Element):
        for child in piece.pieces:
            node.contents.append(_build(child, node, built))
    return node
