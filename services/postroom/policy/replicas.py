"""The live replicas of one service, and which of them looks after a mailbox."""

import asyncio

from postroom.contract.ids import MailboxRef
from postroom.runtime.bus import Bus
from postroom.runtime.membership import Members, owner_of


class Replicas:
    def __init__(self, bus: Bus, service: str) -> None:
        self._my_id = bus.service.id
        self.members = Members(bus, service)
        self.live: list[str] = []
        self._owners: dict[MailboxRef, str | None] = {}

    async def refresh(self) -> None:
        live = await self.members.live()
        if live != self.live:
            self.live, self._owners = live, {}

    def owner(self, mailbox: MailboxRef) -> str | None:
        if mailbox not in self._owners:
            self._owners[mailbox] = owner_of(mailbox, self.live)
        return self._owners[mailbox]

    def is_mine(self, mailbox: MailboxRef) -> bool:
        return self.owner(mailbox) == self._my_id

    async def mailboxes_owned(self) -> int:
        return sum(member.mailboxes for member in await asyncio.gather(*map(self.members.get, self.live)) if member)
