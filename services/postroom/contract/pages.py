"""Cut lists and bytes to what fits one answer."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from postroom.contract.answers import M
from postroom.contract.operations import Selection
from postroom.contract.results import Chunk
from postroom.contract.wire import CHUNK_SIZE, MAX_PAYLOAD

T = TypeVar("T")
ROOM = MAX_PAYLOAD - 64 * 1024


def fitting(items: Iterable[M], room: int = ROOM) -> list[M]:
    """The first of `items`, as many as fit."""
    kept, size = [], 0
    for item in items:
        size += len(item.model_dump_json().encode()) + 1
        if size > room:
            break
        kept.append(item)
    return kept


def page(
    items: Iterable[T], selection: Selection, name: Callable[[T], str], show: Callable[[T], M]
) -> tuple[list[M], str | None]:
    """One page in order of `name`, and the `next` that follows it."""
    rest = sorted((item for item in items if name(item) > (selection.after or "")), key=name)
    shown = fitting(map(show, rest[: selection.limit]))
    return shown, name(rest[len(shown) - 1]) if len(shown) < len(rest) else None


def is_under(target: str | None, name: str) -> bool:
    """Whether `name`, which is `<tenant>.<something>`, is meant by `target`."""
    return not target or target in (name, name.partition(".")[0])


def chunk_of(data: bytes, offset: int) -> Chunk:
    end = offset + CHUNK_SIZE
    return Chunk(data=data[offset:end], size=len(data), offset=offset, next_offset=end if end < len(data) else None)
