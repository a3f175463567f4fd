"""Store which threads an agent has given to a person, and which a person has given back."""

from postroom.contract.ids import MailboxRef
from postroom.contract.threads import HandOff
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table


class HandOffRecords:
    def __init__(self, bus: Bus, shares: Shares) -> None:
        self._table = Table(bus, stores.HAND_OFFS, HandOff)
        self._shares = shares

    async def get(self, mailbox: MailboxRef, thread_id: str) -> HandOff | None:
        return await self._table.get(f"{mailbox}.{thread_id}")

    async def of(self, mailbox: MailboxRef) -> dict[str, HandOff]:
        """By thread id."""
        return {row.key.rpartition(".")[2]: row.value async for row in self._table.rows(f"{mailbox}.>")}

    async def put(self, mailbox: MailboxRef, thread_id: str, hand_off: HandOff) -> None:
        await self._shares.take(stores.HAND_OFFS, mailbox.tenant, len(hand_off.model_dump_json()))
        await self._table.put(f"{mailbox}.{thread_id}", hand_off)
