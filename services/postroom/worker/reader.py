"""Turn what the server sent into a Message and its visibility. Events and actions all come through here.

A Mail is returned whether or not agents may see it. Whoever hands it on asks `is_visible` or `is_work` first.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from weakref import WeakValueDictionary

from postroom.contract.ids import MailboxRef
from postroom.contract.intake import passes_intake
from postroom.contract.message import Message
from postroom.contract.outbox import OutboxRecord, outgoing_id_in
from postroom.contract.results import Role
from postroom.mail.converter import Converter
from postroom.mail.limits import KIB, MIB
from postroom.mail.reading import LISTING_HEADERS, ReadOptions, read_headers, unread_message
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.table import Table
from postroom.worker.account import Account
from postroom.worker.imap.session import Session
from postroom.worker.imap.syntax import Row
from postroom.worker.visibility import PASSES, UNREAD, VisibilityIndex, admits_all, is_visible, judge

START_BYTES = 256 * KIB
"""How much of a mail is asked for before its size is known."""
HEADERS_AT_ONCE = 200
_HEADER_BYTES = 128 * KIB
_MOST_FLAGS = 100
_FACTS = b"UID FLAGS INTERNALDATE RFC822.SIZE"
_DEFAULT = ReadOptions()


def body_items(length: int) -> bytes:
    """iCloud answers RFC822 with no body, and only PEEK leaves a mail unread."""
    return b"(%b BODY.PEEK[]<0.%d>)" % (_FACTS, length)


START = body_items(START_BYTES)
HEADER = b"(%b BODY.PEEK[HEADER.FIELDS (%b)]<0.%d>)" % (
    _FACTS,
    " ".join(dict.fromkeys(LISTING_HEADERS)).upper().encode(),
    _HEADER_BYTES,
)


@dataclass(frozen=True, slots=True)
class OpenFolder:
    """One folder of one mailbox, under one numbering."""

    account: Account
    name: str
    uidvalidity: int
    role: Role | None
    index: VisibilityIndex

    def visibility(self, uid: int) -> int:
        self.index.follow(self.account.settings)
        return self.index[uid]

    def read_options(self, options: ReadOptions = _DEFAULT) -> ReadOptions:
        """The options with the mailbox's settings. Mail in Sent and Drafts came through no relay."""
        settings = self.account.settings
        relays = () if self.role in ("sent", "drafts") else settings.relays
        return replace(options, trust=settings.trust_authentication, relays=relays)

    def shows(self, visibility: int) -> bool:
        return is_visible(visibility, self.role)


@dataclass(frozen=True, slots=True)
class Mail:
    uid: int
    message: Message
    visibility: int
    is_visible: bool
    arrived: datetime | None


class Reader:
    def __init__(self, bus: Bus, converter: Converter, mail_bytes: int) -> None:
        self._records = Table(bus, stores.RECORDS, OutboxRecord)
        self._converter = converter
        self._mail_bytes = mail_bytes
        self._indexes: WeakValueDictionary[tuple[MailboxRef, str, int], VisibilityIndex] = WeakValueDictionary()

    def open_folder(self, account: Account, name: str, uidvalidity: int, role: Role | None) -> OpenFolder:
        """A watcher and the actions on its folder share their index."""
        index = self._indexes.setdefault((account.ref, name, uidvalidity), VisibilityIndex())
        index.follow(account.settings)
        return OpenFolder(account, name, uidvalidity, role, index)

    async def read_headers(self, session: Session, opened: OpenFolder, rows: Iterable[Row]) -> list[Mail]:
        """Mails without their bodies, from rows of HEADER. Only a bounce that `intake` would hide has its body read."""
        mails = []
        for row in rows:
            message = await self._tied(opened, self._heading(opened, row, len(row.data or b"") >= _HEADER_BYTES))
            mail = self._judged(opened, row, message)
            if not mail.is_visible and _may_be_bounce(message):
                start = (await session.fetch([row.uid], START)).rows().get(row.uid)
                if start and start.data:
                    whole = (await self.read(opened, start)).message
                    found = {"machine": whole.machine, "bounce": whole.bounce}
                    mail = self._judged(opened, row, message.model_copy(update=found))
            mails.append(mail)
            if len(mails) % 8 == 0:
                await asyncio.sleep(0)
        return mails

    def is_hidden(self, opened: OpenFolder, row: Row) -> bool:
        """Whether its header alone shows that agents cannot see the mail, so that no more work is spent on it."""
        if admits_all(settings := opened.account.settings):
            return False
        message = self._heading(opened, row, is_cut=False)
        if passes_intake(settings, message) or _may_be_bounce(message):
            return False
        return not self._judged(opened, row, message).is_visible

    async def fetch_whole(self, session: Session, row: Row) -> bytes | None:
        """All of a mail, or None if it is past the limit. Raises Refused if the server cannot give it."""
        if (row.size or 0) > self._mail_bytes:
            return None
        answer = (await session.fetch([row.uid], body_items(self._mail_bytes + 1))).checked()
        data = found.data if (found := answer.rows().get(row.uid)) else None
        return data if data and len(data) <= self._mail_bytes else None

    def why_not_whole(self, row: Row) -> str:
        if (row.size or 0) > self._mail_bytes:
            return f"The mail is larger than {self._mail_bytes // MIB} MiB."
        return "The mail server did not give the whole mail."

    async def read(
        self, opened: OpenFolder, row: Row, options: ReadOptions = _DEFAULT, *, cut: str | None = None
    ) -> Mail:
        """The mail with its body. `cut` is the reason why `row` holds only its start."""
        room = options.budget - len(ascii([opened.name, shown_flags(row.flags)]))
        options = opened.read_options(replace(options, budget=room))
        message = await self._converter.read(row.data or b"", options, lane=opened.account.ref.tenant)
        if cut:
            warnings = [*message.warnings, f"{cut} Only its start was read, and its attachments are not listed."]
            changes = {"warnings": warnings, "truncated": True, "attachments": [], "size": row.size}
            message = message.model_copy(update=changes)
        return self._judged(opened, row, await self._tied(opened, message))

    async def read_without_body(self, opened: OpenFolder, row: Row) -> Mail:
        """For a mail of which the server gives only the header, or nothing at all."""
        message = unread_message(row.data or b"", opened.read_options(), "")
        what = "body" if row.data else "header or body"
        warning = f"The mail server did not give this mail's {what}. Asking for the mail again may work later."
        message = message.model_copy(update={"warnings": [warning], "size": row.size})
        return self._judged(opened, row, await self._tied(opened, message))

    def _heading(self, opened: OpenFolder, row: Row, is_cut: bool) -> Message:
        message = read_headers(row.data or b"", opened.read_options())
        if is_cut:  # Every From must pass intake, and one may lie beyond the cut.
            nobody: dict[str, Any] = {"from_": [], "correspondent": None, "relay": None}
            return message.model_copy(update=nobody | {"warnings": ["The header is too long to be listed."]})
        if row.data is None:
            return message.model_copy(update={"warnings": ["The mail server did not give this mail's header."]})
        return message

    async def _tied(self, opened: OpenFolder, message: Message) -> Message:
        """With the Outgoing that it bounces. Anybody can write an id, so the record must name the same mail."""
        bounce, ref = message.bounce, opened.account.ref
        if not (bounce and (outgoing_id := outgoing_id_in(bounce.original_message_id or ""))):
            return message
        record = await self._records.get(f"{ref.tenant}.{outgoing_id}")
        if not record or record.mailbox != ref or record.outgoing.message_id != bounce.original_message_id:
            return message
        return message.model_copy(update={"bounce": bounce.model_copy(update={"outgoing_id": outgoing_id})})

    def _judged(self, opened: OpenFolder, row: Row, message: Message) -> Mail:
        visibility = judge(opened.account.settings, message, row.arrived)
        if row.data is not None or visibility & PASSES:  # A header that could not be had must not hide a mail for good.
            opened.index[row.uid] = opened.visibility(row.uid) & UNREAD | visibility
        place: dict[str, Any] = {"folder": opened.name, "uidvalidity": opened.uidvalidity, "uid": row.uid}
        message = message.model_copy(update=place | {"flags": shown_flags(row.flags), "size": message.size or row.size})
        return Mail(row.uid, message, visibility, opened.shows(visibility), row.arrived)


def shown_flags(flags: list[str]) -> list[str]:
    """System flags first, and no more than any event has room for."""
    return [flag[:100] for flag in sorted(flags, key=lambda flag: not flag.startswith("\\"))[:_MOST_FLAGS]]


def _may_be_bounce(heading: Message) -> bool:
    has_no_return = heading.headers.get("return-path", "").strip("<> ") == ""
    return heading.machine in ("bounce", "auto_reply") or (heading.machine == "automated" and has_no_return)
