"""Share something bounded, such as threads or bytes, so that neither one mail server nor one tenant can take it all."""

import asyncio
import contextlib
import math
from collections import Counter, deque
from collections.abc import AsyncIterator
from typing import NamedTuple


class Lane(NamedTuple):
    server: str
    tenant: str


class Lanes:
    """A tenant may hold `share` of what the other tenants leave, and of each server's part. Waiting lanes alternate.

    Whoever holds nothing may exceed a share, so that no amount waits for ever.
    """

    def __init__(self, size: int, per_server: float = math.inf, share: float = 0.75) -> None:
        self._size = self._free = size
        self._per_server, self._share = per_server, share
        self._held: Counter[Lane] = Counter()
        self._waiting: dict[Lane, deque[tuple[asyncio.Future[None], int]]] = {}

    @contextlib.asynccontextmanager
    async def place(self, lane: Lane, amount: int = 1) -> AsyncIterator[None]:
        await self.enter(lane, amount := min(amount, self._size))
        try:
            yield
        finally:
            self.leave(lane, amount)

    async def enter(self, lane: Lane, amount: int = 1) -> None:
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(lane, deque()).append((admitted, amount))
        self._admit()
        try:
            await admitted
        except asyncio.CancelledError:
            self.leave(lane, 0 if admitted.cancelled() else amount)
            raise

    def leave(self, lane: Lane, amount: int = 1) -> None:
        self._count(lane, -amount)
        self._admit()

    def _admit(self) -> None:
        while lane := next(filter(self._is_next, self._waiting), None):
            admitted, amount = self._waiting[lane][0]
            if not admitted.cancelled():
                if amount > self._free:  # Smaller amounts must not keep passing it.
                    return
                self._count(lane, amount)
                admitted.set_result(None)
            queue = self._waiting.pop(lane)
            queue.popleft()
            if queue:
                self._waiting[lane] = queue

    def _is_next(self, lane: Lane) -> bool:
        admitted, amount = self._waiting[lane][0]
        server, tenant, both = (self._held[holder] for holder in _holders(lane))
        shares = (self._per_server, self._share * (self._free + tenant), self._share * self._per_server)
        held_and_shares = zip((server, tenant, both), shares, strict=True)
        return admitted.cancelled() or all(not held or held + amount <= share for held, share in held_and_shares)

    def _count(self, lane: Lane, change: int) -> None:
        self._free -= change
        for holder in _holders(lane):
            self._held[holder] += change
            if not self._held[holder]:
                del self._held[holder]


def _holders(lane: Lane) -> tuple[Lane, Lane, Lane]:
    """Its server, its tenant, and its tenant on that server."""
    return Lane(lane.server, ""), Lane("", lane.tenant), lane
