"""Decide whose job a converter runs next."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import AsyncIterator

from postroom.mail.flood_pause import FloodPause

SPARE = 2
"""Processes beyond the usual number, started only while others are stuck on slow mail."""
_AT_WORK_SECONDS = 60
"""How long after its last job a tenant is expected back."""
_FLOOD_JOBS = 3
"""A tenant with this many jobs waiting has a flood."""


class Scheduler:
    """The tenant with the fewest jobs running goes first, and equal tenants alternate.

    While several tenants are at work, none takes every place. A slow job gives up its place, so the jobs behind it go
    on in a spare process. One tenant can take only one spare.
    """

    def __init__(self, places: int, spare: int = SPARE, slow_seconds: float = 0.5) -> None:
        self._places, self._spare, self._slow_seconds = places, spare, slow_seconds
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._running: Counter[str] = Counter()
        self._slow: dict[asyncio.Future[None], str] = {}
        """Each with its tenant."""
        self._last_tenant: str | None = None
        self._shared_until = 0.0
        self._pause = FloodPause(on_end=self._start_jobs)

    @property
    def _is_full(self) -> bool:
        return self._running.total() >= self._places + min(len(self._slow), self._spare)

    def has_place(self, tenant: str) -> bool:
        if self._pause.is_on and self._has_flood(tenant):
            return False
        own, own_slow = self._running[tenant], [*self._slow.values()].count(tenant)
        most = max(self._places - 1, 1) if time.monotonic() < self._shared_until else self._places
        return not self._is_full and own - own_slow < most and own <= self._places

    @contextlib.asynccontextmanager
    async def place(self, tenant: str, *, is_short: bool = False) -> AsyncIterator[None]:
        """Short jobs queue apart from their tenant's others, as another tenant's would."""
        if self._last_tenant not in (None, tenant):
            self._shared_until = time.monotonic() + _AT_WORK_SECONDS
        self._last_tenant, tenant = tenant, f"{tenant} short" if is_short else tenant
        loop = asyncio.get_running_loop()
        started: asyncio.Future[None] = loop.create_future()
        self._waiting.setdefault(tenant, deque()).append(started)
        self._start_jobs()
        timer = None
        try:
            await started
            timer = loop.call_later(self._slow_seconds, self._on_slow, started, tenant)
            yield
        finally:
            if timer:
                timer.cancel()
            if not started.cancelled():
                self._slow.pop(started, None)
                self._running -= Counter([tenant])
                if tenant in self._waiting:  # It has just been served, so tenants that joined meanwhile go before it.
                    self._waiting[tenant] = self._waiting.pop(tenant)
                self._start_jobs()

    def ahead_of_floods(self, tenant: str) -> contextlib.AbstractContextManager[None]:
        """If the block is slow, other tenants' floods get no place until it ends.

        A flood fills the processors, so other mail waits at each of its steps. All of a flood passes a converter, so
        pausing it there also relieves the event loop, NATS and the mail server.
        """
        is_beside_flood = not self._has_flood(tenant) and any(map(self._has_flood, self._waiting))
        return self._pause.if_overdue() if is_beside_flood else contextlib.nullcontext()

    def _has_flood(self, tenant: str) -> bool:
        return len(self._waiting.get(tenant, ())) >= _FLOOD_JOBS

    def _on_slow(self, job: asyncio.Future[None], tenant: str) -> None:
        self._slow[job] = tenant
        self._start_jobs()

    def _start_jobs(self) -> None:
        while not self._is_full and (ready := [*filter(self.has_place, self._waiting)]):
            tenant = min(ready, key=self._running.__getitem__)
            jobs = self._waiting.pop(tenant)
            started = jobs.popleft()
            if jobs:
                self._waiting[tenant] = jobs
            if not started.cancelled():
                self._running[tenant] += 1
                started.set_result(None)
