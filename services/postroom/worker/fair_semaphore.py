"""Share something bounded, such as threads or bytes, so that neither one mail server nor one tenant can take it all."""

import asyncio
import contextlib
import math
from collections import Counter, deque
from collections.abc import AsyncIterator
from typing import NamedTuple


class ShareKey(NamedTuple):
    server: str
    tenant: str


class FairSemaphore:
    """A tenant may hold `share` of what the other tenants leave, and of each server's part. Waiters alternate by key.

    Whoever holds nothing may exceed a share, so that no amount waits for ever.
    """

    def __init__(self, size: int, per_server: float = math.inf, share: float = 0.75) -> None:
        self._size = self._free = size
        self._per_server, self._share = per_server, share
        self._held: Counter[ShareKey] = Counter()
        self._waiting: dict[ShareKey, deque[tuple[asyncio.Future[None], int]]] = {}

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    def held_by(self, tenant: str) -> int:
        return self._held[ShareKey("", tenant)]

    @contextlib.asynccontextmanager
    async def reserve(self, key: ShareKey, amount: int = 1) -> AsyncIterator[None]:
        await self.acquire(key, amount := min(amount, self._size))
        try:
            yield
        finally:
            self.release(key, amount)

    async def acquire(self, key: ShareKey, amount: int = 1) -> None:
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, deque()).append((admitted, amount))
        self._admit()
        try:
            await admitted
        except asyncio.CancelledError:
            self.release(key, 0 if admitted.cancelled() else amount)
            raise

    def release(self, key: ShareKey, amount: int = 1) -> None:
        self._count(key, -amount)
        self._admit()

    def _admit(self) -> None:
        while key := next(filter(self._is_next, self._waiting), None):
            admitted, amount = self._waiting[key][0]
            if not admitted.cancelled():
                if amount > self._free:  # Smaller amounts must not keep passing it.
                    return
                self._count(key, amount)
                admitted.set_result(None)
            queue = self._waiting.pop(key)
            queue.popleft()
            if queue:
                self._waiting[key] = queue

    def _is_next(self, key: ShareKey) -> bool:
        admitted, amount = self._waiting[key][0]
        server, tenant, both = (self._held[holder] for holder in _holders(key))
        shares = (self._per_server, self._share * (self._free + tenant), self._share * self._per_server)
        held_and_shares = zip((server, tenant, both), shares, strict=True)
        return admitted.cancelled() or all(not held or held + amount <= share for held, share in held_and_shares)

    def _count(self, key: ShareKey, change: int) -> None:
        self._free -= change
        for holder in _holders(key):
            self._held[holder] += change
            if not self._held[holder]:
                del self._held[holder]


def _holders(key: ShareKey) -> tuple[ShareKey, ShareKey, ShareKey]:
    """Its server, its tenant, and its tenant on that server."""
    return ShareKey(key.server, ""), ShareKey("", key.tenant), key
