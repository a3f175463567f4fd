"""Models in a bucket. Every change that depends on what was there is a compare-and-set."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Generic

from postroom.contract.backoff import Backoff
from postroom.contract.errors import PostroomError, Unavailable
from postroom.contract.wire import M
from postroom.runtime.bus import Bus, JetStreamError
from postroom.runtime.stores import Bucket
from postroom.runtime.streams import get_stored, purge, scan

_WRONG_REVISION = (10071, 10164)
_TRIES = 30
_RECENT_SECONDS = 2


class Outdated(Unavailable):
    """Someone else wrote the key first. Nothing was changed."""


@dataclass(frozen=True, slots=True)
class Row(Generic[M]):
    key: str
    value: M
    revision: int


class Table(Generic[M]):
    """A write that raises `Unavailable`, other than `Outdated`, may or may not have happened."""

    def __init__(self, bus: Bus, bucket: Bucket, model: type[M], *, recent: int = 0) -> None:
        """`recent` is how many rows it keeps for a moment, which spares a `change` of one of them its read."""
        self.bus = bus
        self.bucket = bucket
        self._stream = bucket.stream.name
        self._model = model
        self._most_recent = recent
        self._recent: dict[str, tuple[Row[M], float]] = {}

    def recent(self, key: str) -> Row[M] | None:
        """The row as this process saw it a moment ago, if it did. Another may have changed it since."""
        row, seen = self._recent.get(key, (None, 0))
        return row if time.monotonic() < seen + _RECENT_SECONDS else None

    def note(self, row: Row[M]) -> None:
        """Keep a row that is known to have been stored."""
        if self._most_recent and not ((known := self.recent(row.key)) and known.revision > row.revision):
            self._recent.pop(row.key, None)
            self._recent[row.key] = row, time.monotonic()
            if len(self._recent) > self._most_recent:
                del self._recent[next(iter(self._recent))]

    async def read(self, key: str) -> tuple[M | None, int]:
        """The value, if any, and the revision that `put` must name to replace it."""
        found = await get_stored(self.bus, self._stream, last_by_subj=self.bucket.prefix + key)
        if not (found and found.data):
            self._recent.pop(key, None)
            return None, found.seq if found else 0
        self.note(row := Row(key, self._model.model_validate_json(found.data), found.seq))
        return row.value, row.revision

    async def get(self, key: str) -> M | None:
        return (await self.read(key))[0]

    async def put(self, key: str, value: M, revision: int | None = None) -> int:
        """Store `value`, and return its revision. With `revision`, raise `Outdated` unless the key is still at it."""
        self.note(row := Row(key, value, await self._write(key, value.model_dump_json().encode(), revision, {})))
        return row.revision

    async def delete(self, key: str, revision: int | None = None) -> int:
        """Leave a marker in place of the value, which mirrors see."""
        return await self._write(key, b"", revision, {"KV-Operation": "DEL"})

    async def erase(self, keys: str, *, up_to: int | None = None) -> None:
        """Remove the matching keys without a trace. Mirrors do not see this."""
        self._recent.clear()
        await purge(self.bus, self._stream, self.bucket.prefix + keys, up_to=up_to)

    async def change(self, key: str, edit: Callable[[M | None], M | None]) -> M | None:
        """Store `edit(current)`, again if someone else was first, and return what now stands.

        `edit` returns its argument to change nothing, None to delete, or raises to refuse.
        """
        if edited := await self._change_recent(key, edit):
            return edited
        backoff = Backoff(0.002, 0.08)
        for _ in range(_TRIES):
            current, revision = await self.read(key)
            edited = edit(current)
            try:
                if edited is not current:
                    await (self.delete(key, revision) if edited is None else self.put(key, edited, revision))
                return edited
            except Outdated:
                await backoff.sleep()
        raise Outdated("Too many requests are changing the same record. Try again shortly.")

    async def rows(self, keys: str = ">") -> AsyncIterator[Row[M]]:
        async for found in scan(self.bus, self._stream, self.bucket.prefix + keys):
            if found.data:
                key = found.subject.removeprefix(self.bucket.prefix)
                yield Row(key, self._model.model_validate_json(found.data), found.seq)

    async def _change_recent(self, key: str, edit: Callable[[M | None], M | None]) -> M | None:
        """Try `edit` on the remembered row, without a read. None means that the caller must read the row and try again.

        The row may be out of date, which only a write can show. So an `edit` that raises or changes nothing gives None.
        """
        if not (row := self.recent(key)):
            return None
        try:
            edited = edit(row.value)
        except PostroomError:
            return None
        if edited is not None and edited is not row.value:
            with contextlib.suppress(Outdated):
                await self.put(key, edited, row.revision)
                return edited
        return None

    async def _write(self, key: str, data: bytes, revision: int | None, headers: dict[str, str]) -> int:
        self._recent.pop(key, None)
        if revision is not None:
            headers["Nats-Expected-Last-Subject-Sequence"] = str(revision)
        try:
            return await self.bus.store(self.bucket.prefix + key, data, headers or None)
        except JetStreamError as error:
            if error.number in _WRONG_REVISION:
                raise Outdated("Another request changed the record first. Try again.") from None
            raise
