"""The threads in which imapclient blocks. A stalled server, or a tenant, can hold only its own share of them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from postroom.worker.fair_semaphore import FairSemaphore, ShareKey

T = TypeVar("T")

THREADS = 96
PER_SERVER = 24


class Pool:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "imap")
        self._places = FairSemaphore(THREADS, PER_SERVER)

    async def start(self, share_key: ShareKey, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Wait for a thread, and start `work` in it. Shield the result: a thread cannot be cancelled."""
        await self._places.acquire(share_key)
        running = asyncio.get_running_loop().run_in_executor(self._threads, work)

        def finished(_: object) -> None:
            self._places.release(share_key)
            if not running.cancelled():
                running.exception()  # Its caller may have left.

        running.add_done_callback(finished)
        return running
