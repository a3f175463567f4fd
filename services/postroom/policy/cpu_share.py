"""Bound the processor time that one caller's requests take. A rate cannot: one may cost thousands of times another."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from postroom.contract.errors import RateLimited

T = TypeVar("T")
SHARE = 0.25
"""Of one processor, in the long run."""


@dataclass
class CpuShare:
    """Work is paid for afterwards, so a caller with little debt can always do one job, however large."""

    burst: float
    debt: float = 0
    at: float = 0

    def charge(self, seconds: float, now: float) -> None:
        self.debt, self.at = max(self.debt - (now - self.at) * SHARE, 0) + seconds, now

    def require_room(self, now: float) -> None:
        self.charge(0, now)
        if self.debt > self.burst:
            raise RateLimited(
                "This agent's large requests have used up its share of Postroom's time, so nothing was done. "
                f"Wait {math.ceil((self.debt - self.burst) / SHARE)} s, and make them smaller or fewer."
            )

    def run(self, work: Callable[[], T]) -> T:
        self.require_room(time.monotonic())
        started = time.thread_time()
        try:
            return work()
        finally:
            self.charge(time.thread_time() - started, time.monotonic())

    async def in_thread(self, work: Callable[[], T]) -> T:
        self.require_room(time.monotonic())
        spent = 0.0

        def timed() -> T:
            nonlocal spent
            started = time.thread_time()
            try:
                return work()
            finally:
                spent = time.thread_time() - started

        try:
            return await asyncio.to_thread(timed)
        finally:
            self.charge(spent, time.monotonic())
