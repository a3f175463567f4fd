"""Events that an agent failed on five times, kept where an operator can see and replay them."""

from collections import Counter
from datetime import UTC, datetime

from postroom.contract import subjects
from postroom.contract.ids import Caller
from postroom.contract.operations import SetAside
from postroom.policy.feed.entitlement import AnyEvent
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.streams import get_stored
from postroom.runtime.table import Table


class DeadLetter(SetAside):
    seq: int
    """Where the event is in EVENTS. A copy would let one failing agent fill this bucket."""


class DeadLetters:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._table = Table(bus, stores.DEAD_LETTERS, DeadLetter)
        self._counted: tuple[object, Counter[Caller]] = (None, Counter())

    async def put(self, caller: Caller, event: AnyEvent, seq: int, reason: str | None) -> None:
        entry = DeadLetter(
            id=event.id,
            mailbox=event.mailbox,
            type=event.type,
            folder=event.data.get("folder"),
            uid=event.data.get("uid"),
            time=datetime.now(UTC),
            reason=reason and reason[:300],
            seq=seq,
        )
        await self._table.put(f"{caller}.{event.mailbox}.{event.id}", entry)

    async def of(self, caller: Caller) -> list[DeadLetter]:
        return [row.value async for row in self._table.rows(f"{caller}.>")]

    async def erase(self, caller: Caller) -> None:
        await self._table.erase(f"{caller}.>")

    async def counts(self) -> Counter[Caller]:
        state = (await self._bus.api(f"STREAM.INFO.{stores.DEAD_LETTERS.stream.name}"))["state"]
        if (version := (state["last_seq"], state["messages"])) != self._counted[0]:
            self._counted = version, Counter([Caller(*row.key.split(".")[:2]) async for row in self._table.rows()])
        return self._counted[1]

    async def replay(self, caller: Caller, ids: list[str] | None) -> int:
        """Put them back, with five new tries. One that is past retention is dropped, and not counted."""
        count = 0
        for row in [row async for row in self._table.rows(f"{caller}.>") if ids is None or row.value.id in ids]:
            if stored := await get_stored(self._bus, stores.EVENTS.name, seq=row.value.seq):
                await self._bus.store(subjects.direct_event(caller, row.value.mailbox), stored.data)
                count += 1
            await self._table.erase(row.key, up_to=row.revision)
        return count
