"""Pause floods while another tenant's mail is overdue, and never for more than a part of the time."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

OVERDUE_SECONDS = 0.015
LONGEST_PAUSE = 0.3
PAUSED_SHARE = 1 / 3
"""Mail from a distant server is always overdue, and must not stop a flood for good."""


class FloodPause:
    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end = on_end
        self._overdue: set[object] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._began = 0.0
        self._earned_since = float("-inf")
        """The time since then has earned a pause of PAUSED_SHARE of it."""

    @property
    def is_on(self) -> bool:
        return self._timer is not None

    @contextlib.contextmanager
    def if_overdue(self) -> Iterator[None]:
        """Pause from when the block has run for OVERDUE_SECONDS until it ends."""
        timer = asyncio.get_running_loop().call_later(OVERDUE_SECONDS, self._begin, block := object())
        try:
            yield
        finally:
            timer.cancel()
            self._overdue.discard(block)
            if not self._overdue:
                self._end()

    def _begin(self, block: object) -> None:
        self._overdue.add(block)
        if not self._timer:
            self._began = now = time.monotonic()
            self._earned_since = max(self._earned_since, now - LONGEST_PAUSE / PAUSED_SHARE)
            if (earned := (now - self._earned_since) * PAUSED_SHARE) > 0:
                self._timer = asyncio.get_running_loop().call_later(earned, self._end)

    def _end(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._earned_since += (time.monotonic() - self._began) / PAUSED_SHARE
            self._on_end()
