"""Find the tables on a PDF page from where its words lie, so that an empty cell stays empty. It touches no PDF."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from postroom.mail.documents.tables import markdown_table

Box = tuple[float, float, float, float]
"""Left, bottom, right, top."""

_WORD = re.compile(r"[^\s\0]+")
_CELL_GAP = 0.7
_WRAP_GAP = 0.7
_ROW_GAP = 2.5
"""Each in heights of a line."""
_FEWEST_COLUMNS = 3
_MOST_COLUMNS = 60
_PROSE_WORDS = 4


class _Cell(NamedTuple):
    start: int
    end: int
    left: float
    right: float
    middle: float
    height: float


def with_tables(text: str, box_of: Callable[[int], Box]) -> str:
    """The page's text, with each table in the place of its first cell. `box_of` gives the box of a character."""
    replaced: list[tuple[_Cell, str]] = []
    for rows in _blocks(_rows(_cells(text, box_of))):
        if table := _table(text, rows):
            first, *others = sorted(cell for row in rows for cell in row)
            replaced += [(first, f"\n\n{table}\n\n"), *((cell, "") for cell in others)]
    pieces: list[str] = []
    position = 0
    for cell, table in sorted(replaced):
        pieces += (text[position : cell.start].strip(), table or "\n" * bool(text[position : cell.start].strip()))
        position = cell.end
    return re.sub(r"\n{3,}", "\n\n", "".join([*pieces, text[position:].strip()]))


def _cells(text: str, box_of: Callable[[int], Box]) -> list[_Cell]:
    """Runs of words on one line with no wide gap between them."""
    cells: list[_Cell] = []
    for word in _WORD.finditer(text):
        (left, bottom, _, top), right = box_of(word.start()), box_of(word.end() - 1)[2]
        cell = _Cell(word.start(), word.end(), min(left, right), max(left, right), (bottom + top) / 2, top - bottom)
        last = cells[-1] if cells else None
        if (
            last
            and _is_level(last, cell)
            and max(cell.left - last.right, last.left - cell.right) < _CELL_GAP * last.height
        ):
            cells[-1] = last._replace(end=cell.end, left=min(last.left, cell.left), right=max(last.right, cell.right))
        else:
            cells.append(cell)
    return cells


def _is_level(one: _Cell, other: _Cell) -> bool:
    return abs(one.middle - other.middle) < min(one.height, other.height) / 2


def _rows(cells: list[_Cell]) -> list[list[_Cell]]:
    rows: list[list[_Cell]] = []
    for cell in sorted(cells, key=lambda cell: -cell.middle):
        if rows and _is_level(rows[-1][0], cell):
            rows[-1].append(cell)
        else:
            rows.append([cell])
    joined = rows[:1]
    for above, row in pairwise(rows):
        # The two lines of a wrapped cell lie half a line above and below the rest of their row.
        is_wrapped = min(len(above), len(row)) == 1 and max(len(above), len(row)) > 1
        if is_wrapped and above[0].middle - row[0].middle < _WRAP_GAP * row[0].height:
            joined[-1] = joined[-1] + row
        else:
            joined.append(row)
    return joined


def _blocks(rows: list[list[_Cell]]) -> Iterator[list[list[_Cell]]]:
    """Rows of several cells that lie close together. Up to two single cells between them are wrapped text."""
    block: list[list[_Cell]] = []
    singles: list[list[_Cell]] = []
    for above, row in pairwise([*rows[:1], *rows]):
        if len(singles) > 2 or above[-1].middle - row[0].middle > (1 + _ROW_GAP) * row[0].height:
            yield block
            block, singles = [], []
        if len(row) > 1:
            block += (*singles, row)
            singles = []
        elif block:
            singles.append(row)
    yield block


def _table(text: str, rows: list[list[_Cell]]) -> str:
    if len(rows) < 2 or not _FEWEST_COLUMNS <= max(map(len, rows)) <= _MOST_COLUMNS:
        return ""
    spans: list[tuple[float, float]] = []
    for cell in (cell for row in sorted(rows, key=len, reverse=True) for cell in row):
        touched = [span for span in spans if span[0] < cell.right and cell.left < span[1]]
        if len(touched) < 2:  # A cell across several columns must not join them.
            left, right = touched[0] if touched else (cell.left, cell.right)
            wider = (min(left, cell.left), max(right, cell.right))
            spans = sorted([wider, *(span for span in spans if span not in touched)])
        if len(spans) > 2 * _MOST_COLUMNS:
            return ""
    columns = [[""] * len(rows) for _ in spans]
    for number, row in enumerate(rows):
        for cell in sorted(row):
            column = next(column for column, span in zip(columns, spans, strict=True) if cell.left <= span[1])
            column[number] += f" {text[cell.start : cell.end]}"
    if all(median([len(cell.split()) for cell in column if cell] or [0]) > _PROSE_WORDS for column in columns):
        return ""  # A page that is set in columns.
    return markdown_table(zip(*_under_their_headers(columns), strict=True))


def _under_their_headers(columns: list[list[str]]) -> list[list[str]]:
    """A header on the left of its column and numbers on the right do not overlap, and are still one column."""
    joined = columns[:1]
    for column in columns[1:]:
        last = joined[-1]
        if last[0] and not column[0] and not any(one and other for one, other in zip(last, column, strict=True)):
            joined[-1] = [one or other for one, other in zip(last, column, strict=True)]
        else:
            joined.append(column)
    return joined
