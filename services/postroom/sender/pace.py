"""Space a mailbox's submissions evenly. The time of the last one is stored, so the pace is that of all replicas."""

from datetime import UTC, datetime

from postroom.contract.ids import MailboxRef
from postroom.contract.wire import Model
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.table import Table


class LastSend(Model):
    time: datetime


class Pace:
    def __init__(self, bus: Bus) -> None:
        self._table = Table(bus, stores.BUDGETS, LastSend)

    async def reserve(self, mailbox: MailboxRef, per_minute: int) -> float:
        """Zero if the caller may send now; else the seconds to wait before asking again."""
        mine, interval = LastSend(time=datetime.now(UTC)), 60 / per_minute

        def left(last: LastSend | None) -> float:
            return min(interval - (mine.time - last.time).total_seconds(), interval) if last else 0

        last = await self._table.change(f"{mailbox}.pace", lambda last: last if left(last) > 0 else mine)
        return 0 if last is mine else left(last)
