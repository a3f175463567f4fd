"""Decide whose job a converter runs next."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

SPARE = 2
"""Processes beyond the usual number, started only while others are stuck on slow mail."""


class Scheduler:
    """The tenant with the fewest jobs running goes first, and equal tenants alternate.

    A slow job gives up its place, so the jobs behind it go on in a spare process. One tenant can take only one spare.
    """

    def __init__(self, places: int, spare: int = SPARE, slow_seconds: float = 0.5) -> None:
        self._places, self._spare, self._slow_seconds = places, spare, slow_seconds
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._running: Counter[str] = Counter()
        self._slow: set[asyncio.Future[None]] = set()

    @property
    def is_busy(self) -> bool:
        return self._running.total() >= self._places

    @contextlib.asynccontextmanager
    async def place(self, tenant: str) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        started: asyncio.Future[None] = loop.create_future()
        self._waiting.setdefault(tenant, deque()).append(started)
        self._start_jobs()
        timer = None
        try:
            await started
            timer = loop.call_later(self._slow_seconds, self._on_slow, started)
            yield
        finally:
            if timer:
                timer.cancel()
            if not started.cancelled():
                self._slow.discard(started)
                self._running -= Counter([tenant])
                if tenant in self._waiting:  # It has just been served, so tenants that joined meanwhile go before it.
                    self._waiting[tenant] = self._waiting.pop(tenant)
                self._start_jobs()

    def _on_slow(self, job: asyncio.Future[None]) -> None:
        self._slow.add(job)
        self._start_jobs()

    def _start_jobs(self) -> None:
        while self._waiting and self._running.total() < self._places + min(len(self._slow), self._spare):
            tenant = min(self._waiting, key=self._running.__getitem__)
            if self._running[tenant] > self._places:
                return
            jobs = self._waiting.pop(tenant)
            started = jobs.popleft()
            if jobs:
                self._waiting[tenant] = jobs
            if not started.cancelled():
                self._running[tenant] += 1
                started.set_result(None)
