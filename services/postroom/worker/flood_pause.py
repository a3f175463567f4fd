"""Pause floods while another tenant's mail is overdue, and never for more than a part of the time.

A flood fills the processors, so other mail waits at each of its steps. The flood is stopped before its conversions
and its logins, which also relieves the event loop, NATS and the mail server.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

OVERDUE_SECONDS = 0.01
LONGEST_PAUSE = 0.3
PAUSED_SHARE = 1 / 3
"""Mail from a distant server is always overdue, and must not stop a flood for good."""


class FloodPause:
    def __init__(self, has_flood: Callable[[str], bool]) -> None:
        self.on_end: Callable[[], None] = lambda: None
        self._has_flood = has_flood
        self._overdue: set[object] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._ended = asyncio.Event()
        self._began = 0.0
        self._earned_since = float("-inf")
        """The time since then has earned a pause of PAUSED_SHARE of it."""

    def holds(self, tenant: str) -> bool:
        return self._timer is not None and self._has_flood(tenant)

    async def wait(self, tenant: str) -> None:
        if self.holds(tenant):
            await self._ended.wait()

    @contextlib.contextmanager
    def if_overdue(self, tenant: str) -> Iterator[None]:
        """Pause from when the block has run for OVERDUE_SECONDS until it ends, unless its own tenant has a flood."""
        timer = asyncio.get_running_loop().call_later(OVERDUE_SECONDS, self._begin, tenant, block := object())
        try:
            yield
        finally:
            timer.cancel()
            self._overdue.discard(block)
            if not self._overdue:
                self._end()

    def _begin(self, tenant: str, block: object) -> None:
        if self._has_flood(tenant):
            return
        self._overdue.add(block)
        if not self._timer:
            self._began = now = time.monotonic()
            self._earned_since = max(self._earned_since, now - LONGEST_PAUSE / PAUSED_SHARE)
            if (earned := (now - self._earned_since) * PAUSED_SHARE) > 0:
                self._timer = asyncio.get_running_loop().call_later(earned, self._end)
                self._ended.clear()

    def _end(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._earned_since += (time.monotonic() - self._began) / PAUSED_SHARE
            self._ended.set()
            self.on_end()
