"""Follow a bucket: see every key's latest value, in order, and know how fresh that view is.

The bucket repeats each write on a plain subject, which is quick but may lose some. The stream's own sequence numbers
show what was missed, and a check every second finds a loss at the end. There is no long-lived consumer to go stale.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from postroom.contract import subjects
from postroom.contract.errors import Unavailable
from postroom.runtime.bus import Bus
from postroom.runtime.service import retry_until_available
from postroom.runtime.shared_request import SharedRequest
from postroom.runtime.stores import Bucket
from postroom.runtime.streams import get_stored, last_seq, scan

_FEW = 20
"""Up to this many missed writes are fetched one by one. More are worth the consumer that a scan needs."""


class Mirror:
    def __init__(self, bus: Bus, bucket: Bucket, apply: Callable[[str, bytes, int], Awaitable[None]]) -> None:
        """`apply` gets each key, its value (empty once deleted) and its revision."""
        self._bus = bus
        self._bucket = bucket
        self._stream = bucket.stream.name
        self._apply = apply
        self._last_seq = SharedRequest(lambda: last_seq(bus, self._stream))
        self._keys: set[str] = set()
        self._lock = asyncio.Lock()
        self._behind = asyncio.Event()
        self._checked = float("-inf")
        self.revision = 0

    @property
    def age(self) -> float:
        """Seconds since the view was last known to be complete."""
        return time.monotonic() - self._checked

    async def start(self) -> None:
        await self._bus.client.subscribe(subjects.changed(self._bucket.name), cb=self._on_change)
        await retry_until_available(self.sync, f"the {self._bucket.name} bucket")
        self._bus.service.every(1, self.sync, f"following {self._bucket.name}", self._behind)

    async def sync(self) -> None:
        """Return once every write that was acknowledged before this call has been applied."""
        asked = time.monotonic()
        before = self.revision
        last = await self._last_seq()
        async with self._lock:
            if last < before:  # The bucket was restored from a backup, or made anew.
                await self._reload()
            else:
                await self._catch_up(last)
            self._checked = max(self._checked, asked)

    def forget(self, key: str) -> None:
        """For a key of which `apply` keeps nothing, so that it takes no memory here either."""
        self._keys.discard(key)

    async def _catch_up(self, last: int) -> None:
        everything = f"{self._bucket.prefix}>"
        if last - self.revision > _FEW:
            async for stored in scan(self._bus, self._stream, everything, start=self.revision + 1):
                await self._take(stored.subject, stored.data, stored.seq)
        while self.revision < last:
            found = await get_stored(self._bus, self._stream, seq=self.revision + 1, last_by_subj=everything)
            if found is None:
                self.revision = last
            else:
                await self._take(found.subject, found.data, found.seq)

    async def _reload(self) -> None:
        stored = [each async for each in scan(self._bus, self._stream, f"{self._bucket.prefix}>")]
        for key in self._keys - {each.subject.removeprefix(self._bucket.prefix) for each in stored}:
            await self._take(key, b"", 0)
        self.revision = 0
        for each in stored:
            await self._take(each.subject, each.data, each.seq)

    async def _take(self, subject: str, data: bytes, revision: int) -> None:
        key = subject.removeprefix(self._bucket.prefix)
        (self._keys.add if data else self._keys.discard)(key)
        await self._apply(key, data, revision)
        self.revision = revision

    async def _on_change(self, message: Msg) -> None:
        headers = message.headers or {}
        revision = int(headers.get("Nats-Sequence", 0))
        async with self._lock:
            try:
                if revision == self.revision + 1:
                    await self._take(headers["Nats-Subject"], message.data, revision)
            except Unavailable:
                pass
            if revision > self.revision:
                self._behind.set()
