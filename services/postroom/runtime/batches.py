"""Make many calls, a few at a time."""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
_AT_ONCE = 8


async def in_batches(calls: Iterable[Awaitable[T]], at_once: int = _AT_ONCE) -> list[T]:
    """Their results, in order. If one fails, the rest of its batch ends before that is raised, and no other begins."""
    waiting, results = iter(calls), list[T]()
    while batch := [asyncio.ensure_future(call) for call in islice(waiting, at_once)]:
        await asyncio.gather(*batch, return_exceptions=True)
        results += [task.result() for task in batch]
    return results
