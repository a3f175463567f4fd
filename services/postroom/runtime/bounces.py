"""Bounces on their way from the worker to policy, which alone changes the Outgoing. Neither waits for the other."""

import contextlib

from postroom.contract.ids import MailboxRef
from postroom.contract.message import Bounce
from postroom.contract.requests import MAX_RECIPIENTS
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.shares import OverShare, Shares
from postroom.runtime.table import Table


class BounceNotes:
    def __init__(self, bus: Bus, shares: Shares) -> None:
        self._table = Table(bus, stores.BOUNCES, Bounce)
        self._shares = shares

    async def note(self, mailbox: MailboxRef, bounce: Bounce) -> None:
        """It can be repeated. A tenant that is past its share still gets the bounce as a mail."""
        failed = [each for each in bounce.recipients if not each.delayed]
        if not (bounce.outgoing_id and failed):
            return

        def add(stored: Bounce | None) -> Bounce:
            known = {each.address: each for each in [*(stored.recipients if stored else ()), *failed]}
            return Bounce(recipients=list(known.values())[:MAX_RECIPIENTS])

        with contextlib.suppress(OverShare):
            await self._shares.take(stores.BOUNCES, mailbox.tenant, len(bounce.model_dump_json()))
            await self._table.change(f"{mailbox}.{bounce.outgoing_id}", add)
