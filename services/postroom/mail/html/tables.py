"""Tell a table of data from one that only lays out the page. The first becomes a regular grid; the second goes."""

from typing import NamedTuple

from selectolax.lexbor import LexborNode

from postroom.mail.html.pieces import BREAK, LINE, PARAGRAPH, Element, Piece, text_of

_SHORT_CELL = 200
_WIDEST_SPAN = 50
_NEVER_IN_DATA = frozenset({"h1", "h2", "h3", "pre", "blockquote"})


class Cell(NamedTuple):
    pieces: list[Piece]
    node: LexborNode


def number_in(node: LexborNode, attribute: str, most: int) -> int:
    value = (node.attrs.get(attribute) or "").strip()
    return min(int(value), most) if value.isdecimal() and len(value) < 10 else 1


def is_data(rows: list[list[Cell]]) -> bool:
    """Data has several rows of several cells, each of them short or under a header."""
    filled = [[cell for cell in row if cell.pieces] for row in rows]
    wide = [row for row in filled if len(row) > 1]
    cells = [cell for row in filled for cell in row]
    if len(wide) < 2 or any(_starts_with(cell.pieces) in _NEVER_IN_DATA for cell in cells):
        return False
    has_header = {"th", "td"} <= {cell.node.tag for cell in cells}
    is_regular = len(wide) == len(rows) > 2 and len({len(row) for row in rows}) == 1
    texts = (text_of(cell.pieces) for cell in cells)
    return has_header or is_regular or all(len(text) <= _SHORT_CELL or not BREAK.search(text) for text in texts)


def unwrapped(rows: list[list[Cell]]) -> list[Piece]:
    """Short cells side by side stay on one line."""
    pieces: list[Piece] = []
    for row in rows:
        cells = [cell.pieces for cell in row if cell.pieces]
        gap = " " if all(map(_is_short, cells)) else PARAGRAPH
        for cell in cells:
            pieces += (gap, *cell, gap)
        pieces.append(LINE)
    return pieces


def grid(rows: list[list[Cell]]) -> list[list[list[Piece]]]:
    """The rows with their spans written out as empty cells, and without empty rows and columns."""
    lines: list[list[list[Piece]]] = []
    covered_until: dict[int, int] = {}
    for number, row in enumerate(filter(None, rows)):
        line: list[list[Piece]] = []
        for pieces, node in row:
            while covered_until.get(len(line), 0) > number:
                line.append([])
            widest = _WIDEST_SPAN if len(line) <= _WIDEST_SPAN else 1  # Spans that pile up would make a vast row.
            across, down = number_in(node, "colspan", widest) or 1, number_in(node, "rowspan", widest)
            if down > 1:
                covered_until.update(dict.fromkeys(range(len(line), len(line) + across), number + down))
            line += [pieces, *[[]] * (across - 1)]
        lines += [line] * any(line)
    used = {column for line in lines for column, pieces in enumerate(line) if pieces}
    lines[0] += [[]] * (max(used) + 1 - len(lines[0]))
    return [[cell for column, cell in enumerate(line) if column in used] for line in lines]


def as_element(lines: list[list[list[Piece]]]) -> Element:
    table = Element("table", [])
    for line in lines:
        name = "td" if table.pieces else "th"
        table.pieces.append(Element("tr", [Element(name, cell) for cell in line]))
    return table


def _starts_with(pieces: list[Piece]) -> str:
    return pieces[0].name if isinstance(pieces[0], Element) else ""


def _is_short(pieces: list[Piece]) -> bool:
    if len(pieces) > _SHORT_CELL or _starts_with(pieces) not in ("", "a", "b", "i", "s", "code"):
        return False
    return len(text := text_of(pieces)) <= _SHORT_CELL and not BREAK.search(text)
