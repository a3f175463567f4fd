"""Decide whose job a converter runs next."""

import asyncio
import contextlib
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable

SPARE = 2
"""Processes beyond the usual number, started only while others are stuck on slow mail."""
_SHORT = " short"
_AT_WORK_SECONDS = 60
"""How long after its last job a tenant is expected back."""


class Scheduler:
    """The tenant with the fewest jobs running goes first, and equal tenants alternate.

    While several tenants are at work, none takes every place. A slow job gives up its place, so the jobs behind it go
    on in a spare process. One tenant can take only one spare.
    """

    def __init__(
        self,
        places: int,
        spare: int = SPARE,
        slow_seconds: float = 0.5,
        is_paused: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """A tenant that `is_paused` gets no place. Call `start_jobs` when that may have ended."""
        self._places, self._spare, self._slow_seconds = places, spare, slow_seconds
        self._is_paused = is_paused
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._running: Counter[str] = Counter()
        self._slow: dict[asyncio.Future[None], str] = {}
        """Each with its tenant."""
        self._last_tenant: str | None = None
        self._shared_until = 0.0

    @property
    def _is_full(self) -> bool:
        return self._running.total() >= self._places + min(len(self._slow), self._spare)

    def has_place(self, tenant: str) -> bool:
        if self._is_full or self._is_paused(tenant.removesuffix(_SHORT)):
            return False
        own, own_slow = self._running[tenant], [*self._slow.values()].count(tenant)
        most = max(self._places - 1, 1) if time.monotonic() < self._shared_until else self._places
        return own - own_slow < most and own <= self._places

    @contextlib.asynccontextmanager
    async def place(self, tenant: str, *, is_short: bool = False) -> AsyncIterator[None]:
        """Short jobs queue apart from their tenant's others, as another tenant's would."""
        if self._last_tenant not in (None, tenant):
            self._shared_until = time.monotonic() + _AT_WORK_SECONDS
        self._last_tenant, tenant = tenant, tenant + _SHORT if is_short else tenant
        loop = asyncio.get_running_loop()
        started: asyncio.Future[None] = loop.create_future()
        self._waiting.setdefault(tenant, deque()).append(started)
        self.start_jobs()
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
                self.start_jobs()

    def _on_slow(self, job: asyncio.Future[None], tenant: str) -> None:
        self._slow[job] = tenant
        self.start_jobs()

    def start_jobs(self) -> None:
        while not self._is_full and (ready := [*filter(self.has_place, self._waiting)]):
            tenant = min(ready, key=self._running.__getitem__)
            jobs = self._waiting.pop(tenant)
            started = jobs.popleft()
            if jobs:
                self._waiting[tenant] = jobs
            if not started.cancelled():
                self._running[tenant] += 1
                started.set_result(None)
