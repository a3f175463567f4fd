"""The little that is left of a page once its layout is gone: text, gaps, and the elements that Markdown can express."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

from postroom.mail.substitute import substitute

# Marks in unfinished text. All are control codes, which have been removed from the document's own words.
LINE = "\x1c"
PARAGRAPH = "\x1d"
KEPT_SPACE = "\x01"
GAPS = f" \n{LINE}{PARAGRAPH}"
"""A line feed stands for `<br>`."""

BREAK = re.compile(f"[\n{LINE}{PARAGRAPH}]")
_GAP = re.compile(f"[{GAPS}](?:[{GAPS}]+|(?<=[{LINE}{PARAGRAPH}]))")


class Element(NamedTuple):
    name: str
    pieces: "list[Piece]"
    attributes: dict[str, str] | None = None


Piece = str | Element


def trimmed(pieces: list[Piece]) -> tuple[str, list[Piece], str]:
    """The gap before the content, the content with neighbouring texts joined, and the gap after it."""
    core: list[Piece] = []
    for kind, group in groupby(filter(None, pieces), type):
        run: Any = group
        core += ["".join(run)] if kind is str else run
    before = after = ""
    if core and isinstance(first := core[0], str):
        rest = first.lstrip(GAPS)
        before, core[:1] = first[: len(first) - len(rest)], [rest] if rest else []
    if core and isinstance(last := core[-1], str):
        rest = last.rstrip(GAPS)
        after, core[-1:] = last[len(rest) :], [rest] if rest else []
    return before, core, after


def text_of(pieces: Iterable[Piece]) -> str:
    return "".join([piece if isinstance(piece, str) else text_of(piece.pieces) for piece in pieces])


def settled(text: str) -> str:
    """The text with each run of gaps as one space, one line break or one blank line."""
    return _GAP.sub(_one_gap, text) if len(text) < 100_000 else substitute(_GAP, _one_gap, text)


def _one_gap(gap: re.Match[str]) -> str:
    marks = gap[0]
    # A <br> ends its line; it makes a blank one only after another break.
    if PARAGRAPH in marks or "\n" in marks.replace(" ", "")[1:]:
        return "\n\n"
    return "\n" if marks.strip(" ") else " "
