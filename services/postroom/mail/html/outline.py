"""Reduce a page to its outline, in the order in which it is read.

markdownify costs many times more for an element than this pass does, and writes nonsense for markup that nests or
spans paragraphs. So it is given few elements, each well formed.
"""

import re
from collections.abc import Callable
from itertools import islice

from selectolax.lexbor import LexborNode

from postroom.mail import limits
from postroom.mail.characters import Warnings, one_line, visible
from postroom.mail.documents.tables import markdown_table
from postroom.mail.html import tables
from postroom.mail.html.hidden import Layout
from postroom.mail.html.pieces import BREAK, KEPT_SPACE, LINE, PARAGRAPH, Element, Piece, text_of, trimmed
from postroom.mail.hyperlinks import SHOWN_SCHEME, Written, is_link, typed_in

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_GAP_AROUND = {
    **dict.fromkeys(("div", "center", "dt", "dd", "tr", "li", "caption", "summary", "figcaption", "legend"), LINE),
    **dict.fromkeys(("address", "option"), LINE),
    **dict.fromkeys(("section", "article", "header", "footer", "main", "nav", "aside", "figure", "details"), PARAGRAPH),
    **dict.fromkeys(("p", "dl", "form", "fieldset", "table", "blockquote", "ul", "ol", "pre", *_HEADINGS), PARAGRAPH),
    **dict.fromkeys(("td", "th", "button"), " "),
}
_TEXT_FOR = {"br": "\n", "hr": f"{PARAGRAPH}---{PARAGRAPH}"}
_INLINE = {"strong": "b", "em": "i", "del": "s", "strike": "s", "kbd": "code", "samp": "code"}
_INLINE |= {name: name for name in _INLINE.values()}
_ALT_CHARACTERS = 100
_DECORATION = re.compile(
    r"(?i)\b(logo|icon|spacer|divider|banner|alt.text)\b|^\S+\.(png|jpe?g|gif)$|^(image|img|photo)$"
)
_LONGEST_LABEL = 400
_NEXT_ITEM = Element("li", [])


class Outline:
    def __init__(self, body: LexborNode | None, layout: Layout, warnings: Warnings, *, compact: bool) -> None:
        self.links: list[Written] = []
        self._keeping_lines, self._blocks = layout
        self._warnings = warnings
        self._out: list[Piece] = []
        self._open: list[str] = []
        self._tables = 0
        self._markup_left = limits.MARKUP
        self._compact = compact
        self._image_names: set[str] = set()
        """With `compact`, the names of images so far."""
        self._words = 0
        """How many pieces of text had words."""
        self.pieces = trimmed(self._inside(body, 0))[1] if body else []
        self.has_words = self._words > 0
        """Whether there are any besides the names of images."""

    def _children(self, node: LexborNode, depth: int) -> None:
        if depth > limits.LAYOUT_DEPTH:
            self._flatten(node)
            return
        out = self._out
        child = node.first_child
        while child is not None:
            tag = child.tag or ""
            if tag == "-text":
                self._text(child)
            elif tag in _TEXT_FOR:
                out.append(_TEXT_FOR[tag])
            else:
                gap = LINE if self._blocks and child.mem_id in self._blocks else _GAP_AROUND.get(tag, "")
                if gap == PARAGRAPH and _has_no_margin(child, tag):
                    gap = LINE
                out.append(gap)
                is_plain = tag not in _READERS or not self._may_format(tag)
                (Outline._children if is_plain else _READERS[tag])(self, child, depth + 1)
                out.append(gap)
            child = child.next

    def _may_format(self, tag: str) -> bool:
        if tag in ("img", "table"):
            return tag == "img" or "pre" not in self._open
        self._markup_left -= 1
        if self._markup_left == -1:
            self._warnings.add(f"HTML has more than {limits.MARKUP} links and formats; the rest is plain text.")
        return self._markup_left >= 0 and (tag == "a" or "pre" not in self._open)

    def _inside(self, node: LexborNode, depth: int, kind: str = "") -> list[Piece]:
        outer, self._out = self._out, []
        self._open.append(kind)
        self._children(node, depth)
        self._open.pop()
        inner, self._out = self._out, outer
        return inner

    def _text(self, node: LexborNode) -> None:
        text = node.text_content or ""
        if text.isspace() and text.isascii() and not self._keeping_lines and "pre" not in self._open:
            self._out.append(" ")
            return
        if not (text.isascii() and text.isprintable()):
            text = visible(text, self._warnings)
        words = " ".join(text.split())
        self._words += bool(words)
        if "://" in words and "a" not in self._open:
            self.links += islice(typed_in(words), limits.LINKS + 1)
        if "pre" in self._open:
            self._out.append(text.expandtabs(4).replace("\xa0", " ").replace(" ", KEPT_SPACE))
        elif self._keeping_lines and node.mem_id in self._keeping_lines:
            self._out.append(text.replace("\t", " ").replace("\xa0", " "))
        elif words:
            self._out.append(f"{' ' * text[0].isspace()}{words}{' ' * text[-1].isspace()}")
        elif text:
            # A line that holds only a non-breaking space is a blank line.
            self._out.append(PARAGRAPH if "\xa0" in text and _is_alone_in_block(node) else " ")

    def _flatten(self, node: LexborNode) -> None:
        self._warnings.add(
            f"HTML is nested more than {limits.LAYOUT_DEPTH} deep; the deepest text lost its formatting."
        )
        for one in node.traverse(include_text=True):
            if one.is_text_node:
                self._text(one)
            else:
                self._out.append(_GAP_AROUND.get(one.tag or "") or _TEXT_FOR.get(one.tag or "", ""))

    def _inline(self, node: LexborNode, depth: int) -> None:
        name = _INLINE[node.tag or ""]
        is_needless = name in ("b", "i") and (self._compact or "heading" in self._open)
        if is_needless or name in self._open or "code" in self._open:
            self._children(node, depth)
            return
        before, core, after = trimmed(self._inside(node, depth, name))
        while self._out and not self._out[-1]:
            self._out.pop()
        previous = self._out[-1] if self._out and not before else ""
        if not core or not _is_one_line(core):
            self._out += (before, *core, after)
        elif isinstance(previous, Element) and previous.name == name:  # Editors split one phrase into many elements.
            previous.pieces.extend(core)
            self._out.append(after)
        else:
            self._out += (before, Element(name, core), after)

    def _superscript(self, node: LexborNode, depth: int) -> None:
        """Raised digits must not run into the number before them: 10² is not 102."""
        follows_digit = text_of([piece for piece in self._out[-4:] if piece][-1:])[-1:].isdigit()
        self._out.append("^" * (follows_digit and node.text()[:1].isdigit()))
        self._children(node, depth)

    def _link(self, node: LexborNode, depth: int) -> None:
        href = (node.attrs.get("href") or "").strip()
        if not (href.isascii() and href.isprintable()):
            href = visible(href, self._warnings).replace("\n", "").replace("\t", "")
        if "a" in self._open or not is_link(href):
            self._children(node, depth)
            return
        words_before, is_shown = self._words, self._compact or SHOWN_SCHEME.match(href)
        before, core, after = trimmed(self._inside(node, depth, "a" if is_shown else ""))
        label, is_bare = text_of(core), self._words == words_before
        is_typed = label in (href, href.removeprefix("mailto:"))
        text = " ".join(label.replace(KEPT_SPACE, " ").split())[:_LONGEST_LABEL]
        if is_bare and (image := node.css_first("img[alt]")):
            text = self._alt(image)
        self.links.append(("" if label == href else text, href))
        target = {"href": href, "text": text}
        if not label or is_typed or not is_shown or (is_bare and self._compact):
            self._out += (before, *core, after)
        elif len(label) > _LONGEST_LABEL or PARAGRAPH in label or _has_blocks(core) or "pre" in self._open:
            self._out += (before, *core, Element("a", [], target), after)
        else:
            self._out += (before, Element("a", core, target), after)

    def _alt(self, image: LexborNode) -> str:
        return " ".join(one_line(image.attrs.get("alt") or "", self._warnings).split())[:_ALT_CHARACTERS]

    def _image(self, node: LexborNode, depth: int) -> None:
        alt = self._alt(node)
        if alt and len(alt) < 8 and not any(map(str.isalnum, alt)):  # An emoji, sent as a picture.
            self._out.append(alt)
        elif self._compact:
            if alt and alt not in self._image_names and not _DECORATION.search(alt):
                self._image_names.add(alt)
                self._out.append(f" [image: {alt}] ")
        elif "a" in self._open:
            self._out.append(f" image: {alt} " if alt else " image ")
        elif alt:
            self._out.append(f" [image: {alt}] ")

    def _heading(self, node: LexborNode, depth: int) -> None:
        is_nested = "heading" in self._open
        core = trimmed(self._inside(node, depth, "heading"))[1]
        is_unclosed = is_nested or PARAGRAPH in text_of(core) or _has_blocks(core)
        self._out += core if is_unclosed or not core else [Element(node.tag or "", core)]

    def _block(self, node: LexborNode, depth: int) -> None:
        name, is_too_deep = node.tag or "", self._is_too_indented()
        core = trimmed(self._inside(node, depth, name))[1]
        self._out += core if is_too_deep or not text_of(core).strip(f"\n{KEPT_SPACE}") else [Element(name, core)]

    def _list(self, node: LexborNode, depth: int) -> None:
        # What stands between two items, such as the inner list that Gmail puts there, belongs to the first of them.
        items: list[list[Piece]] = [self._out]
        is_too_deep = self._is_too_indented()
        for piece in self._inside(node, depth, "ul"):
            if piece is not _NEXT_ITEM:
                items[-1].append(piece)
            elif not is_too_deep:
                items.append([])
        filled: list[Piece] = [Element("li", core) for item in items[1:] if (core := trimmed(item)[1])]
        if node.tag == "ol":  # markdownify counts an item's earlier siblings, which is quadratic. So it gets none.
            numbered = enumerate(filled, tables.number_in(node, "start", 10**9))
            filled = [Element("ol", [item], {"start": str(number)}) for number, item in numbered]
        self._out += [LINE, Element("ul", filled)] * bool(filled)

    def _item(self, node: LexborNode, depth: int) -> None:
        if node.parent is not None and node.parent.tag in ("ul", "ol"):
            self._out.append(_NEXT_ITEM)
        self._children(node, depth)

    def _is_too_indented(self) -> bool:
        return self._open.count("ul") + self._open.count("blockquote") >= limits.INDENTS

    def _table(self, node: LexborNode, depth: int) -> None:
        self._tables += 1
        tables_before = self._tables
        rows: list[list[tables.Cell]] = []
        for section in node.iter():
            if section.tag == "caption" or depth > limits.LAYOUT_DEPTH:
                self._out += (*self._inside(section, depth + 1), PARAGRAPH)
                continue
            for row in section.iter():
                rows.append([tables.Cell(trimmed(self._inside(cell, depth + 2))[1], cell) for cell in row.iter()])
        is_layout = len(rows) < 2 or self._tables > tables_before or node.attrs.get("role") in ("presentation", "none")
        if is_layout or not tables.is_data(rows):
            self._out += tables.unwrapped(rows)
        elif (cells := sum(map(len, lines := tables.grid(rows))) + len(lines)) <= self._markup_left:
            self._markup_left -= cells
            self._out.append(tables.as_element(lines))
        else:
            self._out.append(markdown_table([text_of(cell) for cell in line] for line in lines))


_READERS: dict[str, Callable[[Outline, LexborNode, int], None]] = {
    **dict.fromkeys(_INLINE, Outline._inline),
    **dict.fromkeys(_HEADINGS, Outline._heading),
    **dict.fromkeys(("pre", "blockquote"), Outline._block),
    **dict.fromkeys(("ul", "ol"), Outline._list),
    "li": Outline._item,
    "a": Outline._link,
    "sup": Outline._superscript,
    "img": Outline._image,
    "table": Outline._table,
}


def _has_blocks(pieces: list[Piece]) -> bool:
    return any(isinstance(piece, Element) and piece.name in _GAP_AROUND for piece in pieces)


def _is_one_line(pieces: list[Piece]) -> bool:
    return not _has_blocks(pieces) and not any(isinstance(piece, str) and BREAK.search(piece) for piece in pieces)


def _has_no_margin(node: LexborNode, tag: str) -> bool:
    """True of a list in a list, and of Word's paragraphs, each of which is one line."""
    if tag == "p":
        return "Mso" in (node.attrs.get("class") or "")
    return tag in ("ul", "ol") and node.parent is not None and node.parent.tag in ("li", "ul", "ol")


def _is_alone_in_block(node: LexborNode) -> bool:
    for _ in range(5):
        parent = node.parent
        if parent is None or node.prev is not None or node.next is not None:
            return False
        if parent.tag in ("p", "div"):
            return True
        node = parent
    return False
