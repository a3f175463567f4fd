"""A mailbox's one connection for actions. It is opened on first use, lent to one call at a time, and kept warm."""

import asyncio
import time

from postroom.contract.errors import RateLimited
from postroom.contract.internal import NotOwner
from postroom.worker.account import Account
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.folders import FolderList
from postroom.worker.reader import OpenFolder

MOST_WAITING = 256
_FOLDER_LIST_SECONDS = 60
_FOLDERS_KEPT = 8


class ActionConnection:
    def __init__(self, account: Account, warm_seconds: float) -> None:
        self._account, self._warm_seconds = account, warm_seconds
        self._lock = asyncio.Lock()
        self._waiting = 0
        self._is_retired = self._is_outdated = False
        self._connection: Connection | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._folders: tuple[FolderList, float] | None = None
        self._opened: dict[str, OpenFolder] = {}

    @property
    def has_labels(self) -> bool:
        """Whether the server that it is connected to is Gmail."""
        return self._connection is not None and self._connection.has_labels

    @property
    def is_warm(self) -> bool:
        return self._connection is not None

    async def acquire(self) -> None:
        if self._waiting >= MOST_WAITING:
            raise RateLimited("Too many requests are waiting for this mailbox. Make fewer at a time.")
        self._waiting += 1
        try:
            await self._lock.acquire()
        finally:
            self._waiting -= 1
        if self._is_retired:
            self._lock.release()
            raise NotOwner
        if self._idle_timer:
            self._idle_timer.cancel()

    def release(self) -> None:
        self._lock.release()
        if self._is_outdated:
            self.close()
        elif self._connection:
            self._idle_timer = asyncio.get_running_loop().call_later(self._warm_seconds, self.close)

    async def connect(self) -> Connection:
        """For whoever has acquired it."""
        self._account.respect_throttle()
        if self._is_outdated or not (self._connection and self._account.lease.live and self._connection.is_alive()):
            self.close()
            self._connection = await self._account.open(self._on_outdated, urgent=True)
        return self._connection

    async def folders(self, connection: Connection, not_before: float) -> FolderList:
        """The folders as they were lately, and at the earliest at `not_before`."""
        now = time.monotonic()
        if not self._folders or self._folders[1] < max(not_before, now - _FOLDER_LIST_SECONDS):
            self._folders = await connection.folders(), now
        return self._folders[0]

    def keep(self, opened: OpenFolder) -> None:
        """Hold on to what has been judged in a folder, for as long as the connection stays warm."""
        self._opened.pop(opened.name, None)
        self._opened[opened.name] = opened
        if len(self._opened) > _FOLDERS_KEPT:
            del self._opened[next(iter(self._opened))]

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        if self._idle_timer:
            self._idle_timer.cancel()
        self._connection = self._folders = self._idle_timer = None
        self._is_outdated = False
        self._opened = {}

    async def retire(self) -> None:
        """Send the calls that wait to the next owner, and let the one under way finish."""
        self._is_retired = True
        async with self._lock:
            self.close()

    def _on_outdated(self) -> None:
        self._is_outdated = True
        if not self._lock.locked():
            self.close()
