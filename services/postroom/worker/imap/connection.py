"""The one interface to a mail server, in the words of mail. Providers' habits end here.

Methods that name no folder work on the open one. Each may raise a ServerFault. No answer grows with the folder.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from postroom.contract.results import Quota
from postroom.mail.limits import KIB
from postroom.mail.mime import LISTING_HEADERS
from postroom.worker.imap import filing, folders
from postroom.worker.imap.changes import WINDOW, FolderChanges, Observer
from postroom.worker.imap.faults import Refused, RefusedForGood
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.imap.filing import GMAIL, Filed
from postroom.worker.imap.folders import Folder, FolderList
from postroom.worker.imap.query import EVERYTHING, Query
from postroom.worker.imap.session import Responses, Selected, Session, fetching
from postroom.worker.imap.syntax import fetch_items, may_have_attachment, read_string, string

__all__ = ["HEADERS_AT_ONCE", "HEADER_BYTES", "WINDOW", "Connection", "FolderCounts", "Matches", "Selected"]

HEADERS_AT_ONCE = 200
HEADER_BYTES = 128 * KIB
"""Where the header fields of one mail are cut."""
_YAHOO_VIEW = 10_000
_MATCHED_BYTES = 16 * KIB
_FOLDERS_AT_ONCE = _PARTS_AT_ONCE = 100
_STATUS = re.compile(rb"\* STATUS (.+) \(([^()]*)\)\s*", re.IGNORECASE)


class Matches(NamedTuple):
    uids: list[int]
    """Newest first."""
    rest: int | None
    """The UID below which the search goes on, or None after its last window."""


class FolderCounts(NamedTuple):
    uidvalidity: int
    uidnext: int | None
    exists: int


class Connection:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.share_key, self.login = session.share_key, session.login

    @property
    def is_open(self) -> bool:
        return self._session.is_open

    @property
    def can_idle(self) -> bool:
        return self._session.offers("IDLE")

    @property
    def has_labels(self) -> bool:
        return self._session.offers(GMAIL)

    @property
    def selected(self) -> Selected | None:
        """The open folder, as it was when it was opened."""
        return self._session.selected

    @property
    def followed(self) -> FolderChanges | None:
        """What `follow` has given for the open folder."""
        listener = self._session.listener
        return listener if isinstance(listener, FolderChanges) else None

    @property
    def hides_older_mail(self) -> bool:
        """Whether the open folder is as full as Yahoo lets a client see it."""
        limit = self._session.message_limit
        return bool(limit and self.selected and self.selected.exists in (limit, _YAHOO_VIEW))

    def is_alive(self) -> bool:
        """Whether a connection that has lain unused is still worth a try."""
        return self._session.is_alive()

    def close(self) -> None:
        self._session.close()

    async def folders(self) -> FolderList:
        return await folders.list_folders(self._session)

    async def create_folder(self, folder: Folder) -> None:
        await self._session.call("to create the folder", lambda client: client.create_folder(folder.on_wire))
        with contextlib.suppress(Refused):  # Many mail programs show only subscribed folders.
            await self._session.call("to subscribe", lambda client: client.subscribe_folder(folder.on_wire))

    async def delete_folder(self, folder: Folder) -> None:
        """With all its mail. No action of an agent's leads here."""
        await self.open(folders.INBOX)  # A server may refuse to delete the open folder, or hang up afterwards.
        with contextlib.suppress(Refused):
            await self._session.call("to unsubscribe", lambda client: client.unsubscribe_folder(folder.on_wire))
        await self._session.call("to delete the folder", lambda client: client.delete_folder(folder.on_wire))

    async def folder_counts(self, among: Sequence[Folder]) -> dict[str, FolderCounts]:
        """By name, without opening them. A folder of which the server tells nothing is left out."""
        names, counts = {folder.on_wire: folder.name for folder in among}, {}
        commands = [(b"STATUS", string(name), b"(UIDVALIDITY UIDNEXT MESSAGES)") for name in names]
        for start in range(0, len(commands), _FOLDERS_AT_ONCE):
            answer = await self._session.run(*commands[start : start + _FOLDERS_AT_ONCE])
            for refused in answer.refusals.values():
                if not isinstance(refused, RefusedForGood):
                    raise refused
            for text, literals in answer.about_folders:
                if (found := _STATUS.fullmatch(text)) and (name := names.get(read_string(found[1], iter(literals)))):
                    told = {key: int(number) for key, number in re.findall(rb"(\w+) (\d{1,19})", found[2].upper())}
                    counts[name] = FolderCounts(
                        told.get(b"UIDVALIDITY", 0), told.get(b"UIDNEXT"), told.get(b"MESSAGES", 0)
                    )
        return counts

    async def quota(self) -> Quota:
        found: dict[str, int] = {}
        if self._session.offers("QUOTA"):
            with contextlib.suppress(Refused):
                quotas = await self._session.call("to tell the quota", lambda client: client.get_quota("INBOX"))
                for each in sorted(quotas, key=lambda each: each.usage - each.limit):  # The tightest comes last.
                    if each.resource.upper() == "STORAGE":  # RFC 9208 §5.1: in units of 1,024 bytes.
                        found |= {"used_bytes": each.usage * 1024, "limit_bytes": each.limit * 1024}
                    elif each.resource.upper() == "MESSAGE":
                        found |= {"used_messages": each.usage, "limit_messages": each.limit}
        return Quota(**found)

    async def open(self, folder: Folder) -> Selected:
        return (await self._session.select(folder.on_wire))[0]

    def follow(self, observer: Observer) -> FolderChanges:
        """Follow the open folder."""
        return FolderChanges(self._session, observer)

    async def read(
        self,
        folder: Folder,
        uids: Sequence[int],
        limit: int | None = None,
        *,
        uidvalidity: int | None = None,
        fresh: bool = False,
    ) -> tuple[Selected, list[FetchedMail]]:
        """Open the folder and fetch, in one round trip: each mail's first `limit` bytes, or else its header.

        Unless `fresh`, a folder that is open under `uidvalidity` is opened again only if the answer leaves doubt.
        """
        session = self._session
        items = fetch_items(limit or HEADER_BYTES, () if limit else LISTING_HEADERS, gmail=self.has_labels)
        known = session.selected
        if not fresh and known and known.name == folder.on_wire and max(uids) < (known.uidnext or 0):
            answer = await session.fetch(uids, items)
            mails = _among(answer, uids)
            is_sure = len(mails) == len(uids) and all(mail.data for mail in mails) and not answer.saw_expunge
            if is_sure and not answer.refusals and uidvalidity in (None, known.uidvalidity):
                return known, mails
        selected, answer = await session.select(folder.on_wire, fetching(uids, items))
        if answer.stopped_at is not None:
            answer = await session.fetch(uids, items)
        if not (mails := _among(answer, uids)) and answer.refusals and await self.uids(uids[0], uids[0]):
            mails = [FetchedMail(uids[0])]  # It is there, but the server cannot give it.
        return selected, mails

    async def headers(
        self, uids: Sequence[int], fields: Sequence[str] = LISTING_HEADERS, limit: int = HEADER_BYTES
    ) -> list[FetchedMail]:
        """The named header fields, in the order of `uids`. A mail that is gone, or cannot be had, is left out."""
        items, mails = fetch_items(limit, tuple(fields), gmail=self.has_labels), []
        for start in range(0, len(uids), HEADERS_AT_ONCE):
            some = uids[start : start + HEADERS_AT_ONCE]
            answer = await self._session.fetch(some, items)
            rows = answer.rows()
            for uid in [uid for uid in some if uid not in rows] if answer.refusals else ():
                rows |= (await self._session.fetch([uid], items)).rows()  # One bad mail may have ended the answer.
            mails += [rows[uid] for uid in some if uid in rows]
        return list(mails)

    async def try_fetch(self, uids: Sequence[int], limit: int, *, header_only: bool = False) -> dict[int, FetchedMail]:
        """By UID, whatever one try gives of these mails' first `limit` bytes."""
        items = fetch_items(limit, LISTING_HEADERS if header_only else (), gmail=self.has_labels)
        return dict((await self._session.fetch(uids, items)).rows())

    async def arrivals(self, uids: Sequence[int]) -> dict[int, datetime]:
        """When each of these mails arrived, to the second."""
        rows = (await self._session.fetch(uids, b"(UID INTERNALDATE)")).checked().rows()
        return {uid: row.arrived for uid, row in rows.items() if row.arrived}

    async def may_have_attachment(self, uids: Sequence[int], text: str = "") -> list[int]:
        """These mails, less those that by the server's account have no attachment with `text` in its name or type."""
        rows = (await self._session.fetch(uids, b"(UID BODYSTRUCTURE)")).rows()
        return [uid for uid in uids if uid not in rows or may_have_attachment(rows[uid].parts, text)]

    async def end_uids(self) -> list[int]:
        """The UIDs of the first and the last mail of a folder that is not empty."""
        return await self._session.search(b"1,*")

    async def raw(self, uid: int, limit: int, offset: int = 0) -> FetchedMail | None:
        """Up to `limit` bytes of the mail. None if it is gone, and Refused if the server cannot give it."""
        items = fetch_items(limit, offset=offset, gmail=self.has_labels)
        return (await self._session.fetch([uid], items)).checked().rows().get(uid)

    async def uids(self, first: int, last: int | None = None, query: Query = EVERYTHING) -> list[int]:
        """The matches from `first` to `last`, ascending, in one answer. The caller keeps the range small."""
        span = b"UID %d:%b" % (first, b"*" if last is None else b"%d" % last)
        found = await self._session.search(span, *query.criteria())
        return [uid for uid in found if first <= uid <= (last or 2**32 - 1)]  # `n:*` also names the last mail below n.

    async def search(
        self, query: Query = EVERYTHING, before_uid: int | None = None, *, after_uid: int = 0
    ) -> AsyncIterator[Matches]:
        """Walk the folder from its newest mail down, a window at a time."""
        assert self.selected
        exists, first = self.selected.exists, after_uid + 1
        if not exists or not (possible := self._possible(query)):
            return
        starts = {first}
        if min(exists, (self.selected.uidnext or 2**32) - first) > WINDOW:
            # UIDs may be sparse, so the windows are cut at every ten thousandth mail.
            numbers = b",".join(b"%d" % number for number in range(exists - WINDOW + 1, 1, -WINDOW))
            starts |= {uid for uid in await self._session.search(numbers) if uid > first}
        below = before_uid
        for start in sorted(starts, reverse=True):
            if below is None or start < below:
                async for matches in self._search_window(possible, start, below, start if start > first else None):
                    async for narrowed in self._by_attachment(matches, query.attachment):
                        yield narrowed
                below = start

    async def set_flags(self, uids: Sequence[int], add: Sequence[str], remove: Sequence[str]) -> None:
        await filing.set_flags(self._session, uids, add, remove)

    async def set_labels(self, uids: Sequence[int], add: Sequence[str], remove: Sequence[str]) -> None:
        await filing.set_labels(self._session, uids, add, remove)

    async def move(self, uids: Sequence[int], target: Folder) -> Filed:
        """Afterwards, as after `copy` and `erase`, another folder may be open."""
        return await filing.refile(self._session, uids, target, keep=False)

    async def copy(self, uids: Sequence[int], target: Folder) -> Filed:
        return await filing.refile(self._session, uids, target, keep=True)

    async def append(self, folder: Folder, raw: bytes, flags: Sequence[str]) -> tuple[int, int] | None:
        """The new mail's UIDVALIDITY and UID, if the server tells them."""
        return await filing.append(self._session, folder, raw, flags)

    async def erase(self, uids: Sequence[int]) -> list[str]:
        """Erase for good. Returns a warning if the server could only do less."""
        return await filing.erase(self._session, uids)

    def _possible(self, query: Query) -> Query | None:
        """Without the keywords that no mail here can have, which Exchange refuses. None if nothing can match."""
        assert self.selected
        storable = self.selected.permanent_flags
        if query.labels and not self.has_labels:
            return None
        if storable is None or "\\*" in storable:
            return query
        known = storable | (self.selected.flags or frozenset())

        def existing(names: Sequence[str]) -> list[str]:
            return [name for name in names if name.startswith("\\") or name.lower() in known]

        is_possible = len(existing(query.flags)) == len(query.flags)
        return replace(query, without_flags=existing(query.without_flags)) if is_possible else None

    async def _by_attachment(self, matches: Matches, text: str | None) -> AsyncIterator[Matches]:
        uids, rest = matches
        while text is not None and len(uids) > _PARTS_AT_ONCE:
            some, uids = uids[:_PARTS_AT_ONCE], uids[_PARTS_AT_ONCE:]
            yield Matches(await self.may_have_attachment(some, text), some[-1])
        yield Matches(await self.may_have_attachment(uids, text) if uids and text is not None else uids, rest)

    async def _search_window(
        self, query: Query, start: int, below: int | None, rest: int | None
    ) -> AsyncIterator[Matches]:
        """Header terms that the server cannot search for are matched here, a few hundred mails at a time.

        Exchange knows only ASCII, and finds nothing if it is asked without a charset. Yahoo fails on most headers.
        """
        last = below - 1 if below else None
        try:
            yield Matches((await self.uids(start, last, query))[::-1], rest)
            return
        except Refused as refused:
            is_lasting = isinstance(refused, RefusedForGood) or refused.code == "SERVERBUG"
            if refused.code == "BADCHARSET" and not (query.text or "").isascii():
                cause = "it finds only ASCII text in bodies; search by subject instead."
                raise RefusedForGood("the search", cause) from None
            if not (query.header_terms or query.any_of) or not is_lasting:
                raise
        uids = (await self.uids(start, last, query.without_header_terms()))[::-1]
        if not (fields := [name for name, _ in query.header_terms]):
            yield Matches(uids, rest)
            return

        def matching(mails: list[FetchedMail]) -> list[int]:
            return [mail.uid for mail in mails if query.matches_header(mail.data or b"")]

        while some := uids[:HEADERS_AT_ONCE]:
            del uids[:HEADERS_AT_ONCE]
            found = await asyncio.to_thread(matching, await self.headers(some, fields, _MATCHED_BYTES))
            yield Matches(found, some[-1] if uids else rest)


def _among(answer: Responses, uids: Iterable[int]) -> list[FetchedMail]:
    rows = answer.rows()
    return [rows[uid] for uid in uids if uid in rows]
