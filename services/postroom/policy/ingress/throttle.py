"""Each caller's share of a policy replica: how often it may ask, and how much it may have in hand."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from postroom.contract.errors import RateLimited
from postroom.contract.ids import Caller
from postroom.policy.cpu_share import CpuShare

RUNNING = 16
QUEUED_BYTES = 64 * 2**20
QUEUED = 1000
LONG_POLLS = 256
LONG_POLLS_OF_A_TURN = 8
"""So that no turn key takes the room that its agent needs for `next`."""
PARSING_SECONDS = 0.5
FLOOD = 10_000
"""Requests past its rate, beyond a thousand a second, after which a caller is disconnected."""
SHUT_OUT_SECONDS = (10, 600)
"""The first time, and the most. It doubles each time that the caller floods again."""
_TOO_MANY = "This agent has too many requests in hand. Wait for their answers."


@dataclass
class TokenBucket:
    """It starts full."""

    spent: float = 0
    at: float = 0

    def take(self, now: float, rate: float, burst: float, patience: float = 0) -> float | None:
        """Seconds until the request may go on, or None if that is longer than `patience`."""
        self.spent, self.at = max(self.spent - (now - self.at) * rate, 0), now
        delay = max(self.spent + 1 - burst, 0) / rate
        if delay > patience:
            return None
        self.spent += 1
        return delay


class Throttle:
    def __init__(self) -> None:
        self._requests = TokenBucket()
        self._feed = TokenBucket()
        self._refusals = TokenBucket()
        self._running = asyncio.Semaphore(RUNNING)
        self._in_hand = 0
        self._bytes_in_hand = 0
        self._polls = 0
        self._turn_polls = Counter[Caller]()
        self._shut_until = float("-inf")
        self._shut_for = 0
        self.feed_delay = 0.0
        """Seconds that the last admitted feed request must wait."""
        self._noted: dict[str, float] = {}
        self.parsing = CpuShare(PARSING_SECONDS)

    @property
    def is_shut_out(self) -> bool:
        return time.monotonic() < self._shut_until

    def admits(self, rate: float, *, of_feed: bool) -> bool:
        """A feed is slowed down before it is refused, so that working off a backlog is no error."""
        now, burst = time.monotonic(), max(2 * rate, 1)
        if not of_feed:
            return self._requests.take(now, rate, burst) is not None
        if (delay := self._feed.take(now, rate, burst, patience=1)) is not None:
            self.feed_delay = delay
        return delay is not None

    def floods(self) -> bool:
        """Count a request that got no service. Says whether this is the one that shuts the caller out."""
        now = time.monotonic()
        if self._refusals.take(now, 1000, FLOOD) is not None:
            return False
        shortest, longest = SHUT_OUT_SECONDS
        self._shut_for = min(2 * self._shut_for, longest) if now < self._shut_until + longest else shortest
        self._shut_until = now + self._shut_for
        return True

    def is_worth_noting(self, what: str) -> bool:
        """True once a second, for what a caller can cause at any rate."""
        now = time.monotonic()
        if now - self._noted.get(what, float("-inf")) < 1:
            return False
        self._noted[what] = now
        return True

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """A request's bytes stay in memory until it is answered, also while it only waits."""
        if self._bytes_in_hand >= QUEUED_BYTES:
            raise RateLimited(_TOO_MANY)
        self._bytes_in_hand += size
        try:
            yield
        finally:
            self._bytes_in_hand -= size

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._in_hand >= QUEUED:
            raise RateLimited(_TOO_MANY)
        self._in_hand += 1
        try:
            async with self._running:
                yield
        finally:
            self._in_hand -= 1

    @contextmanager
    def polling(self, turn: Caller | None) -> Iterator[None]:
        """`turn` is the name of the request's turn key, if it has one."""
        if turn and self._turn_polls[turn] >= LONG_POLLS_OF_A_TURN:
            raise RateLimited(f"This turn has {LONG_POLLS_OF_A_TURN} requests waiting. Let some of them end.")
        if self._polls >= LONG_POLLS:
            raise RateLimited(f"This agent has {LONG_POLLS} requests waiting. Let some of them end.")
        of_turn = Counter([turn] if turn else [])
        self._polls += 1
        self._turn_polls += of_turn
        try:
            yield
        finally:
            self._polls -= 1
            self._turn_polls -= of_turn


Throttles = defaultdict[Caller, Throttle]
