"""A workbook as one table for each sheet, without hidden sheets, rows, columns and cells."""

import re
import warnings as python_warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from typing import Any
from xml.parsers import expat

import openpyxl

from postroom.mail import limits
from postroom.mail.characters import Warnings
from postroom.mail.documents.office import SMALLEST_POINTS, PastLimit, packed, reading, unpack
from postroom.mail.documents.tables import markdown_table
from postroom.mail.html import colours

_LAST_COLUMN = 16_384
_EMPTY_PLACES = 40 * limits.CELLS
"""openpyxl walks through the empty rows and cells before each filled one."""
_TOO_LARGE = f"The workbook cannot be read. It has more than {limits.CELLS} cells. Fetch its bytes instead."
_UNCALCULATED = re.compile(rb"</f><v ?/>|</f>(?:<v></v>)?</c>")
_CURRENCY = re.compile(r"[€£¥₹]|(?<!\[)\$")


def xlsx_markdown(data: bytes, warnings: Warnings) -> str:
    files = unpack(data, "workbook")
    if sum(content.count(cell) for content in files.values() for cell in (b"<c ", b"<c>", b"<c/")) > limits.CELLS:
        raise ValueError(_TOO_LARGE)
    sections: list[str] = []
    reader = _Reader(warnings)
    with reading("workbook"), python_warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(packed(files), read_only=True, data_only=True, keep_links=False)
        with closing(book):
            for sheet in book.worksheets:
                if sheet.sheet_state != "visible":
                    warnings.hidden_text("a hidden sheet")
                elif table := reader.table(sheet, files[sheet._worksheet_path]):
                    sections += (f"## {' '.join(sheet.title.split())}", table)
    return "\n\n".join(sections)


class _Reader:
    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._places_left = _EMPTY_PLACES
        self._characters_left = limits.TEXT_BYTES

    def table(self, sheet: Any, xml: bytes) -> str:
        if _UNCALCULATED.search(xml):
            self._warnings.add("Some formulas were saved without their results, and their cells are empty.")
        rows = list(filter(None, self._rows(sheet, xml)))
        columns = sorted({column for row in rows for column in row})
        self._spend(len(rows) * len(columns) * 10)
        return markdown_table([row.get(column, "") for column in columns] for row in rows)

    def _spend(self, places: int) -> None:
        self._places_left -= places
        if self._places_left < 0 or self._characters_left < 0:  # Every cell may repeat one long text.
            raise PastLimit(_TOO_LARGE if self._places_left < 0 else "The workbook has more than 16 MiB of text.")

    def _rows(self, sheet: Any, xml: bytes) -> Iterator[dict[int, str]]:
        hidden_rows, hidden_columns = _hidden_in(xml)
        is_painted = b"<tablePart" in xml or b"<conditionalFormatting" in xml  # Such backgrounds are not followed here.
        formats: dict[object, str | None] = {}
        sheet.reset_dimensions()  # The stated size is often wrong.
        for number, cells in enumerate(sheet.iter_rows(), 1):
            row = {}
            for cell in [cell for cell in cells if cell.value is not None]:
                if (style := cell.style_array) not in formats:
                    formats[style] = cell.number_format if _shows(cell, is_painted) else None
                if number in hidden_rows or hidden_columns[min(cell.column, _LAST_COLUMN)]:
                    self._warnings.hidden_text("hidden rows or columns")
                elif (number_format := formats[style]) is None:
                    self._warnings.hidden_text("cells that are formatted not to show")
                else:
                    row[cell.column] = _as_shown(cell.value, number_format)
            self._characters_left -= sum(map(len, row.values()))
            self._spend(len(cells) + 10)
            yield row


def _hidden_in(xml: bytes) -> tuple[set[int], bytearray]:
    """The hidden rows, and a mark for each hidden column. openpyxl tells them only when it holds the whole sheet."""
    rows: set[int] = set()
    columns, row = bytearray(_LAST_COLUMN + 1), 0

    def start(name: str, attributes: dict[str, str]) -> None:
        nonlocal row
        if name.endswith(("row", "col")):
            size = float(attributes.get("ht") or attributes.get("width") or 1)
            is_hidden = attributes.get("hidden") in ("1", "true") or size < (1 if name.endswith("row") else 0.2)
            if name.endswith("row"):
                row = int(float(attributes.get("r", row + 1)))
                rows.update([row] * is_hidden)
            elif is_hidden:
                span = slice(int(attributes["min"]), int(attributes["max"]) + 1)
                columns[span] = b"\1" * len(columns[span])

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.Parse(xml, True)
    return rows, columns


def _shows(cell: Any, is_painted: bool) -> bool:
    if cell.number_format == ";;;" or (cell.font.sz or 11) < SMALLEST_POINTS:
        return False
    pattern = getattr(cell.fill, "patternType", "gradient")
    behind = _colour(cell.fill.fgColor) if pattern == "solid" else None if pattern or is_painted else colours.WHITE
    ink = _colour(cell.font.color) if cell.font.color else colours.BLACK
    return ink is None or colours.shows(ink, behind, 1)


def _colour(colour: Any) -> colours.Colour | None:
    if colour.type == "rgb":
        return colours.legacy_colour(colour.rgb[-6:])
    return (
        {0: colours.WHITE, 1: colours.BLACK}.get(colour.theme) if colour.type == "theme" and not colour.tint else None
    )


def _as_shown(value: object, number_format: str) -> str:
    """With its percent sign, currency or leading zeros, but never rounded."""
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value).upper() if isinstance(value, bool) else str(value)
    if "%" in number_format and '"%' not in number_format and "\\%" not in number_format:
        return f"{value * 100:.13g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    if not number_format.strip("0"):
        return text.zfill(len(number_format[:30]))
    return f"{text} {currency[0]}" if (currency := _CURRENCY.search(number_format)) else text
