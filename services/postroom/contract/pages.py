"""Cut lists and bytes to what fits one answer, and read an answer within a bound."""

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, TypeVar

from postroom.contract.operations import Selection
from postroom.contract.results import Chunk
from postroom.contract.wire import CHUNK_SIZE, MAX_PAYLOAD, M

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


async def read_at_most(limit: int, chunks: AsyncIterator[bytes]) -> bytes | None:
    """All the bytes, or None as soon as they pass the limit."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limit:
            return None
    return bytes(data)


def json_object(data: bytes | None) -> dict[str, Any]:
    """Empty if a server's answer is anything else."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(data or b""), dict):
            return parsed
    return {}
