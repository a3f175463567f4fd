"""Let callers who ask the same question at about the same time share one request."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_PATIENCE = 0.05
"""How long a request waits for the one before it, which may have been lost."""


class SharedRequest(Generic[T]):
    """Every caller gets the outcome of a request that was sent after it asked."""

    def __init__(self, request: Callable[[], Awaitable[T]]) -> None:
        self._request = request
        self._latest: asyncio.Task[T] | None = None
        self._is_sent = False

    async def __call__(self) -> T:
        if self._is_sent or not self._latest:
            self._latest, self._is_sent = asyncio.create_task(self._send(self._latest)), False
            self._latest.add_done_callback(lambda task: task.cancelled() or task.exception())  # All may have left.
        return await asyncio.shield(self._latest)

    async def _send(self, before: asyncio.Task[T] | None) -> T:
        try:
            if before and not before.done():
                await asyncio.wait([before], timeout=_PATIENCE)
        finally:
            self._is_sent = True
        del before  # Else a failed request's traceback would keep every earlier one alive.
        return await self._request()
