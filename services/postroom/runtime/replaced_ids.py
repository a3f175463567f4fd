"""The Message-IDs that Outlook.com has put in place of ours, so that a bounce or an answer still finds its mail."""

import hashlib

from postroom.contract.ids import MailboxRef
from postroom.contract.wire import Model
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.table import Table


class OurMessageId(Model):
    message_id: str


def is_outlook_id(message_id: str) -> bool:
    """Only these are stored, so that other mail costs no look-up."""
    return message_id.lower().endswith(".outlook.com>")


class ReplacedIds:
    def __init__(self, bus: Bus) -> None:
        self._table = Table(bus, stores.ONCE, OurMessageId)

    async def note(self, mailbox: MailboxRef, ours: str, theirs: str) -> None:
        if theirs != ours and is_outlook_id(theirs):
            await self._table.put(_key(mailbox, theirs), OurMessageId(message_id=ours))

    async def original(self, mailbox: MailboxRef, message_id: str) -> str:
        """Our Message-ID if this one has replaced it, and else this one."""
        found = await self._table.get(_key(mailbox, message_id)) if is_outlook_id(message_id) else None
        return found.message_id if found else message_id


def _key(mailbox: MailboxRef, message_id: str) -> str:
    return f"{mailbox}.replaced.{hashlib.sha256(message_id.lower().encode()).hexdigest()[:32]}"
