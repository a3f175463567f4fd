"""Decide whose call a converter serves next. No I/O: the caller reports what starts, drags on and ends."""

from collections import Counter, deque
from typing import Generic, TypeVar

T = TypeVar("T")

SPARE = 4
"""Processes beyond the usual number, started only while others are stuck on slow mail."""


class Scheduler(Generic[T]):
    """The lane with the fewest calls running goes first, and equal lanes take turns.

    A slow call gives up its place, so the calls behind it go on in a spare process. One lane can take only one spare.
    """

    def __init__(self, places: int) -> None:
        self._places = places
        self._waiting: dict[str, deque[T]] = {}
        self._running: Counter[str] = Counter()
        self._slow = 0

    def join(self, lane: str, call: T) -> None:
        self._waiting.setdefault(lane, deque()).append(call)

    def start_next(self) -> tuple[str, T] | None:
        running = self._running.total()
        if not self._waiting or running - self._slow >= self._places or running >= self._places + SPARE:
            return None
        lane = min(self._waiting, key=self._running.__getitem__)
        if self._running[lane] > self._places:
            return None
        calls = self._waiting.pop(lane)
        call = calls.popleft()
        if calls:
            self._waiting[lane] = calls
        self._running[lane] += 1
        return lane, call

    def drag(self) -> None:
        self._slow += 1

    def end(self, lane: str, *, was_slow: bool) -> None:
        self._slow -= was_slow
        self._running[lane] -= 1
        if not self._running[lane]:
            del self._running[lane]
        if lane in self._waiting:  # It has just been served, so lanes that joined meanwhile go before it.
            self._waiting[lane] = self._waiting.pop(lane)
