"""How long to wait before trying again: twice as long after each failure, with jitter so that callers spread out."""

import asyncio
import random
from dataclasses import dataclass


def doubled(failures: int, first: float, longest: float) -> float:
    """`first`, doubled for each of the earlier `failures`, and at most `longest`."""
    return min(first * 2.0 ** min(failures, 64), longest)


def backoff_seconds(failures: int, first: float, longest: float) -> float:
    return doubled(failures, first, longest) * random.uniform(0.5, 1)


@dataclass(slots=True)
class Backoff:
    first: float
    longest: float
    failures: int = 0

    def next(self) -> float:
        """Count a failure, and give the seconds to wait."""
        self.failures += 1
        return backoff_seconds(self.failures - 1, self.first, self.longest)

    async def sleep(self) -> None:
        await asyncio.sleep(self.next())

    def reset(self) -> None:
        self.failures = 0
