"""One call's use of a mailbox. Mail reaches an action only through here, and only mail that agents can see."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterable

from postroom.contract.errors import NotFound, RateLimited, StaleUid
from postroom.contract.fleet import Mailbox
from postroom.contract.results import Role
from postroom.contract.scopes import Scope
from postroom.worker.imap.faults import Refused
from postroom.worker.imap.folders import INBOX, USUAL_NAMES, Folder, FolderList, create
from postroom.worker.imap.session import Answer, Selected, Session, fetching
from postroom.worker.imap.syntax import Command, Row
from postroom.worker.mailbox import OwnedMailbox
from postroom.worker.reader import HEADERS, HEADERS_AT_ONCE, Mail, OpenFolder
from postroom.worker.shared import Shared

WORK_SECONDS = 8
"""After this long, a call that can give a part of its answer does so."""
_NO_MEMORY = "Other mail and requests fill this tenant's share of the worker's memory. Try again shortly."


class ActionContext:
    def __init__(self, shared: Shared, mailbox: OwnedMailbox, scopes: frozenset[Scope], deadline: float) -> None:
        self.shared, self.mailbox, self.scopes = shared, mailbox, scopes
        self.account = mailbox.account
        self.has_changed = False
        """Set just before a command that must not be repeated."""
        self._began = time.monotonic()
        self._patience = min(WORK_SECONDS, (deadline - self._began) / 2)
        self._enough = self._began + self._patience
        self._has_connection = False
        self._session: Session | None = None
        self._memory = contextlib.AsyncExitStack()

    @property
    def settings(self) -> Mailbox:
        return self.account.settings

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._enough

    @property
    def is_connected(self) -> bool:
        return self._session is not None

    async def acquire(self) -> None:
        if not self._has_connection:
            await self._memory.aclose()  # The call that has the connection may be waiting for this memory.
            await self.mailbox.action_connection.acquire()
            self._has_connection = True

    async def session(self) -> Session:
        await self.acquire()
        if not self._session:
            session = await self.mailbox.action_connection.session()
            try:
                async with asyncio.timeout(self._patience):
                    await self._memory.enter_async_context(self.shared.memory.for_call(session.lane))
            except TimeoutError:
                raise RateLimited(_NO_MEMORY) from None
            self._session = session
        return self._session

    def release(self) -> None:
        """Let the next call have the connection."""
        if self._has_connection:
            self.mailbox.action_connection.release()
        self._has_connection, self._session = False, None

    async def close(self) -> None:
        self.release()
        await self._memory.aclose()

    async def catalogue(self, *, fresh: bool = False) -> FolderList:
        return await self.mailbox.action_connection.catalogue(await self.session(), self._began if fresh else 0)

    async def folder(self, name: str) -> Folder:
        if name == "INBOX":
            return INBOX
        found = (await self.catalogue()).folders.get(name) or (await self.catalogue(fresh=True)).find(name)
        if not (found and found.is_selectable):
            raise no_folder(name)
        return found

    async def special(self, role: Role) -> Folder | None:
        named = self.settings.folders
        return (await self.catalogue()).special(role, named) or (await self.catalogue(fresh=True)).special(role, named)

    async def special_or_new(self, role: Role) -> Folder:
        if found := await self.special(role):
            return found
        return await self.create(getattr(self.settings.folders, role) or USUAL_NAMES[role][0])

    async def create(self, name: str) -> Folder:
        folder = (await self.catalogue()).new(name)
        await create(await self.session(), folder)
        self._began = time.monotonic()
        return (await self.catalogue(fresh=True)).find(folder.name) or folder

    async def open(self, folder: Folder, uidvalidity: int | None = None) -> OpenFolder:
        return (await self._select(folder, uidvalidity))[0]

    async def rows(
        self, folder: Folder, uidvalidity: int | None, uids: list[int], items: bytes, *, fresh: bool = False
    ) -> tuple[OpenFolder, list[Row]]:
        """Open the folder and fetch, in one round trip. The rows are not judged yet."""
        session = await self.session()
        known = session.selected
        if not fresh and known and known.name == folder.on_wire and max(uids) < (known.uidnext or 0):
            answer = await session.fetch(uids, items)
            rows = _among(answer, uids)
            is_sure = len(rows) == len(uids) and all(row.data for row in rows) and not answer.saw_expunge
            if is_sure and not answer.refusals and uidvalidity in (None, known.uidvalidity):
                return await self._open_folder(folder, known, uidvalidity), rows
        opened, answer = await self._select(folder, uidvalidity, fetching(uids, items))
        if not (rows := _among(answer, uids)) and answer.refusals and await session.search(b"UID %d" % uids[0]):
            rows = [Row(uids[0])]  # It is there, but the server cannot give it.
        return opened, rows

    async def mail(
        self, folder: Folder, uidvalidity: int | None, uid: int, *, fresh: bool = False
    ) -> tuple[OpenFolder, Mail]:
        """A mail that agents can see, without its body. Raises NotFound."""
        opened, rows = await self.rows(folder, uidvalidity, [uid], HEADERS, fresh=fresh)
        async for mail in self.shared.reader.read_headers(await self.session(), opened, rows):
            if mail.is_visible:
                return opened, mail
        raise no_mail(folder.name, [uid])

    async def visible(self, folder: Folder, uidvalidity: int | None, uids: list[int]) -> tuple[OpenFolder, list[int]]:
        """Those of the mails that agents can see at this moment. Raises NotFound if there is none."""
        opened, rows = await self.rows(folder, uidvalidity, uids[:HEADERS_AT_ONCE], HEADERS, fresh=True)
        first = self.shared.reader.read_headers(await self.session(), opened, rows)
        rest = self.headers(opened, uids[HEADERS_AT_ONCE:])
        if not (visible := [mail.uid for mails in (first, rest) async for mail in mails if mail.is_visible]):
            raise no_mail(folder.name, uids)
        return opened, visible

    async def headers(self, opened: OpenFolder, uids: list[int]) -> AsyncIterator[Mail]:
        """Mails of the open folder, visible or not, in the order of `uids`."""
        session = await self.session()
        for start in range(0, len(uids), HEADERS_AT_ONCE):
            some = uids[start : start + HEADERS_AT_ONCE]
            answer = await session.fetch(some, HEADERS)
            rows = {row.uid: row for row in _among(answer, some)}
            for uid in [uid for uid in some if uid not in rows] if answer.refusals else ():
                rows |= (await session.fetch([uid], HEADERS)).rows()  # One bad mail may have ended the answer.
            async for mail in self.shared.reader.read_headers(session, opened, [rows[u] for u in some if u in rows]):
                yield mail

    async def _select(self, folder: Folder, uidvalidity: int | None, *then: Command) -> tuple[OpenFolder, Answer]:
        try:
            selected, answer = await (await self.session()).select(folder.on_wire, *then)
        except Refused:
            if folder.name not in (await self.catalogue(fresh=True)).folders:
                raise no_folder(folder.name) from None
            raise
        return await self._open_folder(folder, selected, uidvalidity), answer

    async def _open_folder(self, folder: Folder, selected: Selected, uidvalidity: int | None) -> OpenFolder:
        if uidvalidity not in (None, selected.uidvalidity):
            raise StaleUid(
                f"{folder.name} has been renumbered, so its old UIDs may now mean other mail. "
                "List or search it again, and use the new uid and uidvalidity."
            )
        role: Role | None = "inbox"
        if folder.name != "INBOX":
            role = (await self.catalogue()).roles(self.settings.folders).get(folder.name)
        opened = self.shared.reader.open_folder(self.account, folder.name, selected.uidvalidity, role)
        self.mailbox.action_connection.keep(opened)
        return opened


def _among(answer: Answer, uids: Iterable[int]) -> list[Row]:
    rows = answer.rows()
    return [rows[uid] for uid in uids if uid in rows]


def no_folder(name: str) -> NotFound:
    return NotFound(f"There is no folder {name[:100]!r}. `folders` lists them, and `create_folder` makes one.")


def no_mail(folder: str, uids: list[int]) -> NotFound:
    """The same words for a mail that is hidden as for one that never was."""
    named = f"uid {uids[0]}" if len(uids) == 1 else "any of these uids"
    return NotFound(f"{folder} has no mail with {named}. It may have been moved. List or search for it.")
