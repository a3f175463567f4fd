"""Turn what the server sent into a Message and its visibility. Events and actions all come through here.

No mail is parsed on the event loop, not even its header. A Mail is returned whether or not agents may see it.
Whoever hands it on asks `is_visible` or `is_work` first.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from postroom.contract.errors import TooLarge, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.message import Message
from postroom.contract.outbox import OutboxRecord, outgoing_id_in
from postroom.contract.outgoing import Outgoing
from postroom.contract.results import Role
from postroom.mail.child_pool import Data
from postroom.mail.converter import Converter
from postroom.mail.limits import KIB, MIB
from postroom.mail.reading import ReadOptions
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.replaced_ids import ReplacedIds
from postroom.runtime.table import Table
from postroom.worker.account import Account
from postroom.worker.confinement import shown_mail
from postroom.worker.imap.connection import HEADER_BYTES, Connection
from postroom.worker.imap.faults import Refused
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.memory import MailMemory
from postroom.worker.visibility import PASSES, UNREAD, VisibilityIndex, admits_all, is_visible, judge

START_BYTES = 256 * KIB
"""How much of a mail is asked for before its size is known."""
HEADER_START = 8 * KIB
"""How much of each header is asked for when many are. The few that are longer are then fetched again."""
PIECE_BYTES = 4 * MIB
"""A large mail is fetched in pieces of this size."""
_MOST_FLAGS = 100
_DEFAULT = ReadOptions()


@dataclass(frozen=True, slots=True)
class OpenFolder:
    """One folder of one mailbox, under one numbering."""

    account: Account
    name: str
    uidvalidity: int
    role: Role | None
    index: VisibilityIndex
    correspondent: str | None = None
    """For a turn key. The index is then the call's own."""

    @property
    def shows_all(self) -> bool:
        return self.correspondent is None and admits_all(self.account.settings)

    def confined_to(self, correspondent: str) -> "OpenFolder":
        return replace(self, index=VisibilityIndex(), correspondent=correspondent)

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


class Watched(NamedTuple):
    """A watcher's connection, and the folder that it follows."""

    connection: Connection
    opened: OpenFolder


@dataclass(frozen=True, slots=True)
class Mail:
    uid: int
    message: Message
    visibility: int
    is_visible: bool
    arrived: datetime | None
    size: int | None
    """As the server tells it."""
    cut: str | None = None
    """The reason, if only its start was read."""
    provider_thread: int | None = None


class _NotGiven(Unavailable):
    def __init__(self) -> None:
        super().__init__("The mail server did not give the whole mail.")


class Reader:
    def __init__(self, bus: Bus, converter: Converter, memory: MailMemory, mail_bytes: int) -> None:
        self._records, self._replaced_ids = Table(bus, stores.RECORDS, OutboxRecord), ReplacedIds(bus)
        self.converter, self.memory = converter, memory
        self._mail_bytes = mail_bytes
        self._indexes: WeakValueDictionary[tuple[MailboxRef, str, int], VisibilityIndex] = WeakValueDictionary()

    def open_folder(self, account: Account, name: str, uidvalidity: int, role: Role | None) -> OpenFolder:
        """A watcher and the actions on its folder share their index."""
        index = self._indexes.setdefault((account.ref, name, uidvalidity), VisibilityIndex())
        index.follow(account.settings)
        return OpenFolder(account, name, uidvalidity, role, index)

    async def read_headers(
        self, connection: Connection, opened: OpenFolder, mails: Iterable[FetchedMail]
    ) -> AsyncIterator[Mail]:
        """Mails without their bodies, a few at a time. Only a bounce that `intake` would hide has its body read."""
        for group in _groups(mails):
            if cut := [fetched.uid for fetched in group if len(fetched.data or b"") == HEADER_START]:
                again = {each.uid: each for each in await connection.headers(cut)}
                group[:] = [
                    again.get(fetched.uid, replace(fetched, data=None)) if fetched.uid in cut else fetched
                    for fetched in group
                ]
            for count, (fetched, header) in enumerate(zip(group, await self._headers(opened, group), strict=True), 1):
                message = await self._link_bounce(opened, _with_warning(header, fetched))
                mail = self._judged(opened, fetched, message)
                if not mail.is_visible and _may_be_bounce(opened, message):
                    with contextlib.suppress(_NotGiven):
                        start = await fetch_piece(connection, fetched.uid, 0, START_BYTES)
                        whole = (await self.read(opened, fetched, raw=start)).message
                        found = {"machine": whole.machine, "bounce": whole.bounce}
                        mail = self._judged(opened, fetched, message.model_copy(update=found))
                yield mail
                if count % 8 == 0:
                    await asyncio.sleep(0)

    async def without_hidden(self, opened: OpenFolder, mails: Sequence[FetchedMail]) -> list[FetchedMail]:
        """Leave out the mails that their header alone hides from agents, so that no more work is spent on them."""
        if opened.shows_all:
            return list(mails)
        kept = []
        for group in _groups(mails):
            for fetched, header in zip(group, await self._headers(opened, group), strict=True):
                if _may_be_bounce(opened, header) or self._judged(opened, fetched, header).is_visible:
                    kept.append(fetched)
        return kept

    async def read(
        self, opened: OpenFolder, fetched: FetchedMail, options: ReadOptions = _DEFAULT, raw: Data = b""
    ) -> Mail:
        """The mail with its body, from `raw` if that is given, and else from what was fetched."""
        room = options.budget - len(ascii([opened.name, shown_flags(fetched.flags), shown_flags(fetched.labels or [])]))
        options = opened.read_options(replace(options, budget=room))
        message = await self.converter.read(raw or fetched.data or b"", options, tenant=opened.account.ref.tenant)
        return self._judged(opened, fetched, await self._link_bounce(opened, message))

    async def read_large(
        self, connection: Connection, opened: OpenFolder, fetched: FetchedMail, options: ReadOptions = _DEFAULT
    ) -> Mail:
        """`fetched` holds the start of the mail. If the rest cannot be had, that start is read, with a warning."""
        try:
            async with self.whole(connection, fetched) as raw:
                return await self.read(opened, fetched, options, raw)
        except (TooLarge, _NotGiven) as error:
            cut = error.message
        mail = await self.read(opened, fetched, options)
        warnings = [*mail.message.warnings, f"{cut} Only its start was read, and its attachments are not listed."]
        size = mail.message.size and fetched.size
        changes = {"warnings": warnings, "truncated": True, "attachments": [], "size": size}
        return replace(mail, message=mail.message.model_copy(update=changes), cut=cut)

    @contextlib.asynccontextmanager
    async def whole(self, connection: Connection, fetched: FetchedMail) -> AsyncIterator[bytearray]:
        """All of a mail, of which `fetched` holds the start or nothing. Raises TooLarge or Unavailable.

        Memory is reserved for it until the block ends.
        """
        limit = self._mail_bytes
        # Exchange tells the size before encoding, and any server may tell a wrong one.
        likely = min((fetched.size or limit) * 3 // 2, limit)
        # A server that ignores ranges has sent all of it, and would send the start again in place of the rest.
        start = fetched.data if fetched.data and len(fetched.data) < (fetched.size or 0) else b""
        for room in sorted({likely, limit}) if (fetched.size or 0) <= limit else ():
            async with self.memory.for_whole_mail(connection.share_key, room):
                raw = bytearray(start)
                while len(raw) <= room:
                    length = min(PIECE_BYTES, room + 1 - len(raw))
                    before = len(raw)
                    raw += await fetch_piece(connection, fetched.uid, len(raw), length)
                    if len(raw) - before < length:
                        yield raw
                        return
                del raw
        raise TooLarge(f"The mail is larger than {limit // MIB} MiB.")

    async def read_without_body(self, opened: OpenFolder, fetched: FetchedMail) -> Mail:
        """For a mail of which the server gives only the header, or nothing at all."""
        (message,) = await self._headers(opened, [fetched])
        what = "body" if fetched.data else "header or body"
        warning = f"The mail server did not give this mail's {what}. Asking for the mail again may work later."
        no_body = {"warnings": [warning], "markdown": "", "attachments": [], "truncated": True}
        return self._judged(opened, fetched, await self._link_bounce(opened, message.model_copy(update=no_body)))

    async def outgoing(self, mailbox: MailboxRef, message_id: str) -> Outgoing | None:
        """What this mailbox sent under a Message-ID. Anybody can write an id, so the record must name the same mail."""
        message_id = await self._replaced_ids.original(mailbox, message_id)
        outgoing_id = outgoing_id_in(message_id)
        record = await self._records.get(f"{mailbox.tenant}.{outgoing_id}") if outgoing_id else None
        is_same = record and (record.mailbox, record.outgoing.message_id) == (mailbox, message_id)
        return record.outgoing if record and is_same else None

    async def _headers(self, opened: OpenFolder, mails: list[FetchedMail]) -> list[Message]:
        blocks = [fetched.data or b"" for fetched in mails]
        return await self.converter.headers(blocks, opened.read_options(), tenant=opened.account.ref.tenant)

    async def _link_bounce(self, opened: OpenFolder, message: Message) -> Message:
        """If the mail is a bounce of this mailbox's own Outgoing, name that in it."""
        bounce = message.bounce if opened.correspondent is None else None
        if not (bounce and (outgoing := await self.outgoing(opened.account.ref, bounce.original_message_id or ""))):
            return message
        return message.model_copy(update={"bounce": bounce.model_copy(update={"outgoing_id": outgoing.id})})

    def _judged(self, opened: OpenFolder, fetched: FetchedMail, message: Message) -> Mail:
        visibility = judge(opened.account.settings, message, fetched.arrived, opened.role, opened.correspondent)
        if opened.role not in ("sent", "drafts", "junk"):
            opened.account.look_for_relay(message)
        # A header that could not be had must not hide a mail for good.
        if fetched.data is not None or visibility & PASSES:
            opened.index[fetched.uid] = opened.visibility(fetched.uid) & UNREAD | visibility
        labels = fetched.labels and shown_flags(fetched.labels)
        place: dict[str, Any] = {"folder": opened.name, "uidvalidity": opened.uidvalidity, "uid": fetched.uid}
        message = message.model_copy(
            update=place | {"flags": shown_flags(fetched.flags), "labels": labels, "size": message.size or fetched.size}
        )
        if opened.correspondent is not None:
            message = shown_mail(message, opened.role)
        is_visible, thread = opened.shows(visibility), fetched.provider_thread
        return Mail(fetched.uid, message, visibility, is_visible, fetched.arrived, fetched.size, provider_thread=thread)


async def fetch_piece(connection: Connection, uid: int, offset: int, length: int) -> bytes:
    """The bytes from `offset`, which must lie in the mail or at its end. Fewer than `length` means that it ends."""
    overlap = min(offset, 1)  # With the byte before, an empty answer is always a failure, and never the end.
    with contextlib.suppress(Refused):
        if (fetched := await connection.raw(uid, length + overlap, offset - overlap)) and fetched.data:
            return fetched.data[overlap : overlap + length]
    raise _NotGiven


def _groups(mails: Iterable[FetchedMail]) -> Iterator[list[FetchedMail]]:
    """As many mails as one job of a converter should take, counting a cut header at the most that it can be."""
    group, size = list[FetchedMail](), 0
    for fetched in mails:
        group.append(fetched)
        length = len(fetched.data or b"")
        size += min(fetched.size or HEADER_BYTES, HEADER_BYTES) if length == HEADER_START else length
        if size >= 2 * HEADER_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _with_warning(header: Message, fetched: FetchedMail) -> Message:
    if fetched.data is None:
        return header.model_copy(update={"warnings": ["The mail server did not give this mail's header."]})
    if len(fetched.data) >= HEADER_BYTES:  # Every From must pass intake, and one may lie beyond the cut.
        nobody: dict[str, Any] = {"from_": [], "correspondent": None, "relay": None}
        return header.model_copy(update=nobody | {"warnings": ["The header is too long to be listed."]})
    return header


def shown_flags(flags: list[str]) -> list[str]:
    """System flags first, and no more than any event has room for."""
    return [flag[:100] for flag in sorted(flags, key=lambda flag: not flag.startswith("\\"))[:_MOST_FLAGS]]


def _may_be_bounce(opened: OpenFolder, header: Message) -> bool:
    """Whether its body may show it to be a bounce, which passes `intake`. That opens nothing to a turn key."""
    if opened.correspondent is not None:
        return False
    has_no_return = header.headers.get("return-path", "").strip("<> ") == ""
    return header.machine in ("bounce", "auto_reply") or (header.machine == "automated" and has_no_return)
