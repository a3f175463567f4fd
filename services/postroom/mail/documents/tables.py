"""Write rows of text as a Markdown table, and read them from CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from postroom.mail import limits

_DELIMITERS = ",;\t|"
_PADDED_COLUMNS = 100
_QUOTED = re.compile(r'"[^"]*+"')


def markdown_table(rows: Iterable[Sequence[str]]) -> str:
    """The first row is the header. markdownify would take ten times as long, and a workbook has many cells."""
    lines = [cells for row in rows if any(cells := [" ".join(cell.split()).replace("|", "\\|") for cell in row])]
    if not lines:
        return ""
    width = max(map(len, lines))
    lines[:1] = [lines[0] + [""] * (width - len(lines[0])), ["---"] * width]
    padded = width * (width <= _PADDED_COLUMNS)
    return "\n".join(f"| {' | '.join(cells + [''] * (padded - len(cells)))} |" for cells in lines)


def csv_table(text: str) -> str:
    """A text that is too long for a table, or is none, stays as it is."""
    stated = re.match(r'"?sep=(.)"?\n', text)  # Excel's way to name the delimiter.
    rows = text[stated.end() :] if stated else text
    start = [line for line in _QUOTED.sub("", rows[:20_000]).split("\n")[:20] if line.strip()]

    def regularity(delimiter: str) -> tuple[int, bool]:
        """In how many lines it occurs equally often. At a tie, commas are more likely to be decimal."""
        counts = [count for line in start if (count := line.count(delimiter))]
        return max(map(counts.count, counts), default=0), delimiter != ","

    delimiter = stated[1] if stated else max(_DELIMITERS, key=regularity)
    if rows.count(delimiter) + rows.count("\n") > limits.CELLS:
        return text
    try:
        return markdown_table(csv.reader(io.StringIO(rows), delimiter=delimiter, skipinitialspace=True))
    except (csv.Error, ValueError):
        return text
