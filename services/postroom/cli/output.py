"""All that a command prints: results on stdout, as text or JSON, and remarks on stderr.

Whatever passes through here is safe on a terminal, so no mail can move the cursor, retitle a window or reorder a line.
"""

import contextlib
import json
import re
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

JSON = ContextVar("json", default=False)
"""Whether `--json` was given."""

_LONG_SECONDS = 0.5
_STEERING = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
_UNSAFE = re.compile(f"[\0-\x08\x0b-\x1f{_STEERING}\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile(f"[{_STEERING}]")
# Letters and marks that draw nothing. Unicode's categories give away all other such characters.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def _spelled(char: str) -> str:
    return f"<U+{ord(char):04X}>"


def safe(text: str) -> str:
    """`text` with its control codes spelled out. Line ends and tabs stay."""
    return _UNSAFE.sub(lambda found: _spelled(found[0]), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return safe(re.sub(r"[\r\n\t]+", " ", text))


def revealed(text: str) -> str:
    """`text` with every character that a reader would not see spelled out."""
    shown = (char if char.isprintable() or char in "\n\t" else _spelled(char) for char in text.replace("\r\n", "\n"))
    return _BLANK.sub(lambda found: _spelled(found[0]), "".join(shown))


def compacted(result: BaseModel, is_compact: bool) -> object:
    """A compact answer came without its empty fields, and is shown without them."""
    return result.model_dump(exclude_unset=True) if is_compact else result


def as_json(value: object) -> str:
    """One line. `value` is a model, or plain data that may hold models."""
    return _UNSAFE_IN_JSON.sub(lambda found: json.dumps(found[0])[1:-1], to_json(value, by_alias=True).decode())


def show(result: object, text: str) -> None:
    """Print `result` for a program if `--json` was given, and else `text` for a person."""
    if shown := as_json(result) if JSON.get() else safe(text):
        print(shown, flush=True)


def note(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)


def cell(value: object) -> str:
    if isinstance(value, datetime):
        with contextlib.suppress(OverflowError):  # A Date header may name the year 1.
            value = value.astimezone()
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value)) or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None or value == "" else one_line(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> str:
    """Plain columns, one line a row, or `empty` if there is no row."""
    if not (lines := [[cell(value) for value in row] for row in rows]):
        return empty
    lines.insert(0, [heading.upper() for heading in headings])
    widths = [min(max(map(_width, column)), 60) for column in zip(*lines, strict=True)]
    padded = ((text + " " * (width - _width(text)) for text, width in zip(line, widths, strict=True)) for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in padded)


def fields(values: Mapping[str, object]) -> str:
    """A `Name: value` line for each value that is not empty."""
    return "\n".join(f"{name}: {cell(value)}" for name, value in values.items() if value not in (None, "", []))


def size(count: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}{'es' if noun.endswith('x') else 's'}"


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on stderr, if the work is long and a person watches. Tell it the amount done, and the whole if known."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    reached: dict[str, Any] = {}
    over = threading.Event()

    def draw() -> None:
        if over.wait(_LONG_SECONDS):
            return
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
            task = bars.add_task(escape(one_line(doing)), total=None)
            while not over.wait(0.1):
                bars.update(task, **reached)

    painter = threading.Thread(target=draw)
    painter.start()
    try:
        yield lambda done, total: reached.update(completed=done, total=total)
    finally:
        over.set()
        painter.join()
