"""Events and turns that an agent failed on at every try, kept where an operator can see and replay them."""

from collections import Counter
from datetime import UTC, datetime
from functools import partial

from postroom.contract import subjects
from postroom.contract.fleet import Agent
from postroom.contract.ids import Caller
from postroom.contract.operations import SetAside
from postroom.contract.turns import TurnContent, TurnRecord, TurnRef
from postroom.policy.feed.entitlement import AnyEvent
from postroom.policy.webhooks import record as webhooks
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.shares import Shares
from postroom.runtime.streams import get_stored, stream_info
from postroom.runtime.table import Table
from postroom.runtime.turns import TurnRecords

TRIES = 5


def tries_for(agent: Agent | None) -> int:
    return webhooks.TRIES if agent and agent.webhook else TRIES


class DeadLetter(SetAside):
    seq: int = 0
    """Where the event is in EVENTS. A copy would let one failing agent fill this bucket."""
    turn: TurnContent | None = None


class DeadLetters:
    def __init__(self, bus: Bus, shares: Shares, turns: TurnRecords) -> None:
        self._bus = bus
        self._shares = shares
        self._turns = turns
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
        await self._store(caller, entry)

    async def put_turn(self, ref: TurnRef, turn: TurnContent, reason: str) -> None:
        entry = DeadLetter(
            id=turn.id,
            mailbox=ref.mailbox,
            type="turn",
            thread_id=ref.thread_id,
            time=datetime.now(UTC),
            reason=reason[:300],
            turn=turn,
        )
        await self._store(ref.caller, entry)

    async def _store(self, caller: Caller, entry: DeadLetter) -> None:
        await self._shares.take(stores.DEAD_LETTERS, caller.tenant, len(entry.model_dump_json()))
        await self._table.put(f"{caller}.{entry.mailbox}.{entry.id}", entry)

    async def of(self, caller: Caller) -> list[DeadLetter]:
        return [row.value async for row in self._table.rows(f"{caller}.>")]

    async def erase(self, caller: Caller) -> None:
        await self._table.erase(f"{caller}.>")

    async def counts(self) -> Counter[Caller]:
        state = (await stream_info(self._bus, stores.DEAD_LETTERS.stream.name)).state
        if (version := (state.last_seq, state.messages)) != self._counted[0]:
            self._counted = version, Counter([Caller(*row.key.split(".")[:2]) async for row in self._table.rows()])
        return self._counted[1]

    async def replay(self, caller: Caller, ids: list[str] | None) -> int:
        """Put them back, with all their tries. One that is past retention is dropped, and not counted."""
        count = 0
        for row in [row async for row in self._table.rows(f"{caller}.>") if ids is None or row.value.id in ids]:
            if turn := row.value.turn:
                ref = TurnRef(caller.tenant, row.value.mailbox, row.value.thread_id or "", caller.agent)
                await self._turns.change(ref, partial(TurnRecord.replayed, content=turn, now=datetime.now(UTC)))
                count += 1
            elif stored := await get_stored(self._bus, stores.EVENTS.name, seq=row.value.seq):
                await self._bus.store(subjects.direct_event(caller, row.value.mailbox), stored.data)
                count += 1
            await self._table.erase(row.key, up_to=row.revision)
        return count
