"""`doctor --full`: try on a mailbox's own server what the actions need of it, in two scratch folders.

It touches no mail but its own, sends nothing, and removes what it made. The report is fit to publish: it has fixed
sentences and response codes, and none of the server's own words, which may name the login or other folders.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from email.utils import formatdate

from postroom.contract.errors import PostroomError
from postroom.contract.fleet import SpecialFolders
from postroom.contract.operations import Finding, Findings
from postroom.contract.wire import Empty
from postroom.mail.encoding import text_field
from postroom.runtime.secret import NoSecret
from postroom.worker.account import Account
from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.faults import Refused, RefusedForGood, ServerFault
from postroom.worker.imap.fetched import DELETED, FLAGGED, SEEN
from postroom.worker.imap.folders import USUAL_NAMES, Folder
from postroom.worker.imap.query import Query

_CHECK_SECONDS = 60
_CLEAN_UP_SECONDS = 30
_NOTICE_SECONDS = 15
_SENDER = "doctor@postroom.invalid"
_SUBJECTS = ("Grüße", "Second", "Third", "Fourth")
_KEYWORD = "postroom-doctor"
_FAULTS = (ServerFault, PostroomError, NoSecret, TimeoutError)
_REPORT = "Send this report to Postroom's maintainers, with the provider's name."


class _Wrong(Exception):
    """The server said OK, and did something else. The text is fit for the report."""


class _NoObserver:
    def on_flags(self, uid: int, flags: list[str], *, is_change: bool) -> None: ...
    def on_expunge(self, uid: int) -> None: ...


async def check_imap_fully(context: ActionContext, _: Empty) -> Findings:
    tests = _ScratchTests(context.account, context.settings.folders)
    findings, deadline = [], time.monotonic() + _CHECK_SECONDS
    try:
        for name, check in tests.checks().items():
            findings.append(await _run(name, check, deadline - time.monotonic(), context.account))
            if not (findings[-1].ok or tests.can_go_on) or time.monotonic() > deadline:
                break
        cleaned = await _run("clean-up", tests.clean_up, _CLEAN_UP_SECONDS, context.account)
    finally:
        tests.close()
    fix = None if cleaned.ok else f"Delete the folders whose names start with {tests.name!r}."
    return Findings(findings=[*findings, cleaned.model_copy(update={"fix": fix})])


async def _run(name: str, check: Callable[[], Awaitable[str]], seconds: float, account: Account) -> Finding:
    try:
        async with asyncio.timeout(seconds):
            return Finding(check=name, ok=True, detail=await check())
    except _Wrong as wrong:
        detail = str(wrong)
    except _FAULTS as fault:
        account.note(fault)
        detail = f"The server refused it [{fault.code}]." if isinstance(fault, Refused) else f"{type(fault).__name__}."
    return Finding(check=name, ok=False, detail=detail, fix=_REPORT)


def _expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise _Wrong(otherwise)


class _ScratchTests:
    """It has connections of its own, so that agents' actions need not wait for it."""

    def __init__(self, account: Account, named: SpecialFolders) -> None:
        self._account, self._named, self._token = account, named, secrets.token_hex(4)
        self.name = f"Postroom doctor {self._token}"
        self._connections: list[Connection] = []
        self._folders: list[Folder] = []
        self._uids: list[int] = []
        self._mails = [self._mail(number) for number in range(len(_SUBJECTS))]

    @property
    def can_go_on(self) -> bool:
        return bool(self._uids) and self._imap.is_open

    def checks(self) -> dict[str, Callable[[], Awaitable[str]]]:
        return {
            "folders": self._make_folders,
            "new mail": self._append,
            "reading": self._read,
            "search": self._search,
            "flags": self._flag,
            "keywords": self._keyword,
            "erase": self._erase,
            "move and copy": self._refile,
            "stable uids": self._reconnect,
        }

    async def clean_up(self) -> str:
        if not self._folders:
            return "Nothing was made."
        if not self._imap.is_open:
            await self._connect()
        imap = self._imap
        for folder in self._folders:
            if folder.name in (await imap.folders()).folders:
                selected = await imap.open(folder)
                ours = await imap.headers(await imap.uids(1), ["from"]) if selected.exists else []
                _expect(all(_SENDER.encode() in (mail.data or b"") for mail in ours), "Other mail is in the folder.")
                if ours:  # On Gmail, deleting a folder leaves its mail in All Mail.
                    await imap.erase([mail.uid for mail in ours])
                await imap.delete_folder(folder)
        _expect(not any(self.name in name for name in (await imap.folders()).folders), "A folder is still listed.")
        return "The scratch folders and their mail are gone."

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    @property
    def _imap(self) -> Connection:
        return self._connections[-1]

    async def _connect(self) -> Connection:
        self._connections.append(await self._account.open(self.close, urgent=True))
        return self._imap

    async def _make_folders(self) -> str:
        listed = await (await self._connect()).folders()
        for name in (self.name, f"{self.name} ä"):
            self._folders.append(listed.new(name))
            await self._imap.create_folder(self._folders[-1])
        after = await self._imap.folders()
        _expect(all(each.name in after.folders for each in self._folders), "A new folder is not listed by its name.")
        missing = sorted(USUAL_NAMES.keys() - set(listed.roles(self._named).values()))
        return f"They can be made. Special folders that are missing: {', '.join(missing) or 'none'}."

    async def _append(self) -> str:
        watching, writing = self._imap, await self._connect()
        await watching.open(self._folders[0])
        changes = watching.follow(_NoObserver())
        is_idling = watching.can_idle and await changes.idle(time.monotonic(), lambda: True)
        told = [await writing.append(self._folders[0], mail, [SEEN]) for mail in self._mails]
        if is_idling:
            await changes.idle(time.monotonic() + _NOTICE_SECONDS, lambda: changes.is_behind)
        watching.close()
        await writing.open(self._folders[0])
        uids = await writing.uids(1)
        _expect(len(uids) == len(told), "The folder does not list the mails that were saved.")
        self._uids = uids
        _expect(all(not each or each[1] == uid for each, uid in zip(told, uids, strict=True)), "APPENDUID is wrong.")
        if not is_idling:
            return "The server has no IDLE, so folders are polled."
        return "IDLE tells of it." if changes.is_behind else "IDLE is slow or silent, so mail may be minutes late."

    async def _read(self) -> str:
        mail = await self._imap.raw(self._uids[0], 2**16)
        body = self._mails[0].partition(b"\r\n\r\n")[2].strip()
        _expect(mail and body in (mail.data or b""), "A mail's body does not come back as it was saved.")
        headers = await self._imap.headers(self._uids)
        ids = [self._id(number).encode() in (each.data or b"") for number, each in enumerate(headers)]
        _expect(ids == [True] * len(self._uids), "The headers do not come back with their Message-IDs.")
        return "Bodies and headers come back as they were saved."

    async def _search(self) -> str:
        searches = {
            "a subject": (Query(subject="Second"), [1]),
            "a non-ASCII subject": (Query(subject="Grüße"), [0]),
            "a Message-ID": (Query(headers={"Message-ID": self._id(2)}), [2]),
            "References": (Query(headers={"References": self._id(0)}), [1, 2, 3]),
            "a word of the body": (Query(text=f"word{self._token}x3"), [3]),
        }
        wrong = [
            name for name, (query, places) in searches.items() if await self._found(query) != self._uids_at(places)
        ]
        _expect(not wrong, f"It finds the wrong mail by {', '.join(wrong)}. Some servers index new mail late.")
        return f"It finds mail by {', '.join(searches)}."

    async def _flag(self) -> str:
        await self._imap.set_flags(self._uids[:1], [FLAGGED], [])
        await self._imap.open(self._folders[0])
        _expect(await self._found(Query(flags=[FLAGGED])) == self._uids[:1], "A flag that was set is not found.")
        await self._imap.set_flags(self._uids[:1], [], [FLAGGED])
        _expect(not await self._found(Query(flags=[FLAGGED])), "A flag that was removed is still found.")
        return "They are kept, and can be removed."

    async def _keyword(self) -> str:
        try:
            await self._imap.set_flags(self._uids[:1], [_KEYWORD], [])
        except RefusedForGood:
            return "The server keeps none, so rules must use flags or folders."
        await self._imap.open(self._folders[0])
        _expect(await self._found(Query(flags=[_KEYWORD])) == self._uids[:1], "A keyword is accepted, and not kept.")
        return "They are kept."

    async def _erase(self) -> str:
        if not self._imap.has_labels:  # Gmail acts on this mark at once.
            await self._imap.set_flags(self._uids[2:3], [DELETED], [])
        warnings = await self._imap.erase(self._uids[3:])
        await self._imap.open(self._folders[0])
        left = await self._imap.uids(1)
        _expect(left[:3] == self._uids[:3], "Erasing one mail also erased another.")
        _expect(warnings or len(left) == 3, "An erased mail is still there.")
        return "The server can only mark single mails as deleted." if warnings else "It erases the named mail alone."

    async def _refile(self) -> str:
        source, target = self._folders
        await self._imap.open(source)
        copied = await self._imap.copy(self._uids[:1], target)
        await self._imap.open(source)
        moved = await self._imap.move(self._uids[1:2], target)
        await self._imap.open(target)
        found = [await self._found(Query(headers={"Message-ID": self._id(number)})) for number in (0, 1)]
        _expect([len(uids) for uids in found] == [1, 1], "The mails are not in the target folder once each.")
        for filed, uids in zip((copied, moved), found, strict=True):
            _expect(list(filed.new_uids.values()) in ([], uids), "COPYUID names the wrong mail.")
        await self._imap.open(source)
        _expect(self._uids[1] not in await self._found(Query(without_flags=[DELETED])), "A moved mail is still there.")
        return "Both work, and the server tells the new UIDs." if moved.new_uids else "Both work."

    async def _reconnect(self) -> str:
        before = await self._imap.open(self._folders[0])
        self._imap.close()
        after = await (await self._connect()).open(self._folders[0])
        is_same = await self._found(Query(headers={"Message-ID": self._id(0)})) == self._uids[:1]
        _expect(is_same and before.uidvalidity == after.uidvalidity, "A new session numbers the mail differently.")
        return "A new session gives the same UIDVALIDITY and UIDs."

    async def _found(self, query: Query) -> list[int]:
        return sorted([uid async for matches in self._imap.search(query) for uid in matches.uids])

    def _uids_at(self, places: list[int]) -> list[int]:
        return [self._uids[place] for place in places]

    def _id(self, number: int) -> str:
        return f"<{self._token}.{number}@postroom.invalid>"

    def _mail(self, number: int) -> bytes:
        lines = [f"From: {_SENDER}", f"To: {_SENDER}", f"Date: {formatdate()}", f"Message-ID: {self._id(number)}"]
        lines += [f"References: {self._id(0)}"] if number else []
        lines += ["Auto-Submitted: auto-generated", "", f"A test by postroom doctor: word{self._token}x{number}", ""]
        return text_field("Subject", _SUBJECTS[number]) + "\r\n".join(lines).encode()
