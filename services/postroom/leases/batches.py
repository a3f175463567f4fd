"""Make many calls to Vault, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_AT_ONCE = 8


async def in_batches(call: Callable[[Item], Awaitable[Answer]], items: Sequence[Item]) -> list[Answer]:
    batches = (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))
    return [answer for batch in batches for answer in await asyncio.gather(*map(call, batch))]
