"""One call's use of a mailbox. Mail reaches an action only through here, and only mail that the caller can see."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from postroom.contract.errors import NotFound, RateLimited, StaleUid
from postroom.contract.fleet import Mailbox
from postroom.contract.results import Role
from postroom.contract.scopes import Scope
from postroom.worker.confinement import Confinement, is_opaque, shown_names
from postroom.worker.imap.connection import HEADERS_AT_ONCE, Connection, Selected
from postroom.worker.imap.faults import Broken, Refused, Silent
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.imap.folders import INBOX, USUAL_NAMES, Folder, FolderList
from postroom.worker.mailbox import OwnedMailbox
from postroom.worker.reader import HEADER_START, Mail, OpenFolder, Reader
from postroom.worker.settings import WorkerSettings
from postroom.worker.threads.store import ThreadStore

T = TypeVar("T")
WORK_SECONDS = 8
"""After this long, a call that can give a part of its answer does so."""
_NO_MEMORY = "Other mail and requests fill this tenant's share of the worker's memory. Try again shortly."


class _TurnFolders(NamedTuple):
    real: FolderList
    names: dict[str, str]
    """By real name, what a turn key calls each folder."""
    renamed: FolderList


@dataclass(eq=False)
class ActionContext:
    mailbox: OwnedMailbox
    scopes: frozenset[Scope]
    deadline: float
    reader: Reader
    threads: ThreadStore
    worker_settings: WorkerSettings
    confinement: Confinement | None = None
    has_memory: bool = False
    """Whether the caller has reserved enough already, and must not wait for more."""

    def __post_init__(self) -> None:
        self.account = self.mailbox.account
        self._shown: _TurnFolders | None = None
        self.has_changed = False
        """Set just before a command that must not be repeated."""
        self._began = time.monotonic()
        self._work_seconds = min(WORK_SECONDS, (self.deadline - self._began) / 2)
        self._late_at = self._began + self._work_seconds
        self._has_connection = self._has_thread_memory = False
        self._connection: Connection | None = None
        self._left_open: Selected | None = None
        """The folder that was open when this call got the connection."""
        self._reserved = contextlib.AsyncExitStack()

    @property
    def settings(self) -> Mailbox:
        return self.account.settings

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._late_at

    def detached(self) -> "ActionContext":
        """For the worker's own work on this mailbox, which is not confined, and may outlast the call."""
        return ActionContext(self.mailbox, frozenset(), math.inf, self.reader, self.threads, self.worker_settings)

    async def acquire(self) -> None:
        if not self._has_connection:
            await self._reserved.aclose()  # The call that has the connection may be waiting for this memory.
            await self.mailbox.action_connection.acquire()
            self._has_connection = True

    async def connection(self) -> Connection:
        await self.acquire()
        if not self._connection:
            connection = await self.mailbox.action_connection.connect()
            if not self.has_memory:
                await self._reserve(self.reader.memory.for_call(connection.share_key))
            self._connection, self._left_open = connection, connection.selected
        return self._connection

    async def reserve_for_thread(self, size: int) -> None:
        """Only the first reservation counts, because two calls that each waited for more could wait for ever."""
        share_key = (await self.connection()).share_key
        if not self._has_thread_memory:
            await self._reserve(self.reader.memory.for_thread(share_key, size))
            self._has_thread_memory = True
            self._reserved.callback(setattr, self, "_has_thread_memory", False)

    def release(self) -> None:
        """Let the next call have the connection."""
        if self._has_connection:
            self.mailbox.action_connection.release()
        self._has_connection, self._connection = False, None

    async def close(self) -> None:
        self.release()
        await self._reserved.aclose()

    async def once_more_if_broken(self, work: Callable[[], Awaitable[T]]) -> T:
        """A warm connection may have died unnoticed."""
        try:
            return await work()
        except Broken as fault:
            if self.has_changed or not self._connection or isinstance(fault, Silent):
                raise
        self.mailbox.action_connection.close()
        self.release()
        return await work()

    async def folders(self, *, fresh: bool = False) -> FolderList:
        return (await self._shown_folders(fresh)).renamed if self.confinement else await self._listed(fresh)

    async def shown_names(self) -> dict[str, str]:
        """For each folder that a turn key can open, what it calls it."""
        return (await self._shown_folders(fresh=False)).names

    async def folder(self, name: str) -> Folder:
        if name == "INBOX":
            return INBOX
        found = (await self.folders()).folders.get(name) or (await self.folders(fresh=True)).find(name)
        if not found and is_opaque(name):  # Policy's follow-up work names a mail as the turn key did.
            found = (await self._shown_folders(fresh=False)).renamed.folders.get(name)
            listed = (await self.folders()).folders.values()
            found = found and next((each for each in listed if each.on_wire == found.on_wire), None)
        if not (found and found.is_selectable):
            raise no_folder(name)
        return found

    async def special(self, role: Role) -> Folder | None:
        named = self.settings.folders
        return (await self.folders()).special(role, named) or (await self.folders(fresh=True)).special(role, named)

    async def special_or_new(self, role: Role) -> Folder:
        if found := await self.special(role):
            return found
        return await self.create(getattr(self.settings.folders, role) or USUAL_NAMES[role][0])

    async def create(self, name: str) -> Folder:
        folder = (await self.folders()).new(name)
        await (await self.connection()).create_folder(folder)
        self._began = time.monotonic()
        return (await self.folders(fresh=True)).find(folder.name) or folder

    async def open(self, folder: Folder, uidvalidity: int | None = None) -> OpenFolder:
        async with self._opening(folder) as connection:
            selected = await connection.open(folder)
        return await self._open_folder(folder, selected, uidvalidity)

    async def open_once(self, folder: Folder, uidvalidity: int) -> OpenFolder:
        """As `open`, but a folder that this call has just opened may lack the mail that has come since."""
        selected = (await self.connection()).selected
        if selected and selected is not self._left_open and selected.name == folder.on_wire:
            return await self._open_folder(folder, selected, uidvalidity)
        return await self.open(folder, uidvalidity)

    async def fetch(
        self, folder: Folder, uidvalidity: int | None, uids: list[int], limit: int | None = None, *, fresh: bool = False
    ) -> tuple[OpenFolder, list[FetchedMail]]:
        """Open the folder and fetch each mail's first `limit` bytes, or else its header. They are not judged yet."""
        async with self._opening(folder) as connection:
            selected, mails = await connection.read(folder, uids, limit, uidvalidity=uidvalidity, fresh=fresh)
        return await self._open_folder(folder, selected, uidvalidity), mails

    async def mail(
        self, folder: Folder, uidvalidity: int | None, uid: int, *, fresh: bool = False
    ) -> tuple[OpenFolder, Mail]:
        """A mail that agents can see, without its body. Raises NotFound."""
        opened, fetched = await self.fetch(folder, uidvalidity, [uid], fresh=fresh)
        async for mail in self.reader.read_headers(await self.connection(), opened, fetched):
            if mail.is_visible:
                return opened, mail
        raise no_mail(folder.name, [uid])

    async def visible(self, folder: Folder, uidvalidity: int | None, uids: list[int]) -> tuple[OpenFolder, list[int]]:
        """Those of the mails that agents can see at this moment. Raises NotFound if there is none."""
        if len(uids) == 1:
            return (await self.mail(folder, uidvalidity, uids[0], fresh=True))[0], uids
        opened = await self.open(folder, uidvalidity)
        if not (visible := [mail.uid async for mail in self.headers(opened, uids) if mail.is_visible]):
            raise no_mail(folder.name, uids)
        return opened, visible

    async def headers(self, opened: OpenFolder, uids: list[int]) -> AsyncIterator[Mail]:
        """Mails of the open folder, visible or not, in the order of `uids`."""
        connection = await self.connection()
        for start in range(0, len(uids), HEADERS_AT_ONCE):
            fetched = await connection.headers(uids[start : start + HEADERS_AT_ONCE], limit=HEADER_START)
            async for mail in self.reader.read_headers(connection, opened, fetched):
                yield mail

    async def _reserve(self, memory: contextlib.AbstractAsyncContextManager[None]) -> None:
        try:
            async with asyncio.timeout(self._work_seconds):
                await self._reserved.enter_async_context(memory)
        except TimeoutError:
            raise RateLimited(_NO_MEMORY) from None

    async def _listed(self, fresh: bool) -> FolderList:
        return await self.mailbox.action_connection.folders(await self.connection(), self._began if fresh else 0)

    async def _shown_folders(self, fresh: bool) -> _TurnFolders:
        listed = await self._listed(fresh)
        if not self._shown or self._shown.real is not listed:
            # Every worker must give the same names, and this is the one secret that they share.
            key = f"{self.worker_settings.nats_password.get_secret_value()} {self.account.ref}".encode()
            names = shown_names(listed, self.settings, key)
            self._shown = _TurnFolders(listed, names, listed.renamed(names))
        return self._shown

    @contextlib.asynccontextmanager
    async def _opening(self, folder: Folder) -> AsyncIterator[Connection]:
        """A refusal in this block is NotFound if the folder has been deleted."""
        try:
            yield await self.connection()
        except Refused:
            if folder.name not in (await self.folders(fresh=True)).folders:
                raise no_folder(folder.name) from None
            raise

    async def _open_folder(self, folder: Folder, selected: Selected, uidvalidity: int | None) -> OpenFolder:
        if uidvalidity not in (None, selected.uidvalidity):
            raise StaleUid(
                f"{folder.name} has been renumbered, so its old UIDs may now mean other mail. "
                "List or search it again, and use the new uid and uidvalidity."
            )
        role: Role | None = "inbox"
        if folder.name != "INBOX":
            role = (await self.folders()).roles(self.settings.folders).get(folder.name)
        opened = self.reader.open_folder(self.account, folder.name, selected.uidvalidity, role)
        if self.confinement:
            return opened.confined_to(self.confinement.correspondent)
        self.mailbox.action_connection.keep(opened)
        return opened


def no_folder(name: str) -> NotFound:
    return NotFound(f"There is no folder {name[:100]!r}. `folders` lists them, and `create_folder` makes one.")


def no_mail(folder: str, uids: list[int]) -> NotFound:
    """The same words for a mail that is hidden as for one that never was."""
    named = f"uid {uids[0]}" if len(uids) == 1 else "any of these uids"
    return NotFound(f"{folder} has no mail with {named}. It may have been moved. List or search for it.")
