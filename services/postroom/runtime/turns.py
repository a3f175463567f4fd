"""Note on a turn's record that its thread needs a look. Every note can be made twice without harm."""

from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from postroom.contract.fleet import Agent
from postroom.contract.ids import MailboxRef
from postroom.contract.turns import Cause, TurnRecord, TurnRef
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.streams import scan
from postroom.runtime.table import Table

_NOTE_BYTES = 400
_KEPT = timedelta(days=30)
"""How long an idle record remembers the unread mail that has had its turn."""


class TurnRecords:
    def __init__(self, bus: Bus, registry: Registry, shares: Shares) -> None:
        self.table = Table(bus, stores.TURNS, TurnRecord, recent=256)
        self._registry = registry
        self._shares = shares

    def agents_of(self, mailbox: MailboxRef) -> dict[str, Agent]:
        """The agents that are given this mailbox's turns."""
        record = self._registry.tenants.get(mailbox.tenant)
        agents = record.tenant.agents.items() if record else ()
        return {name: agent for name, agent in agents if agent.takes_turns(mailbox.mailbox)}

    def agent_of(self, ref: TurnRef) -> Agent | None:
        """The record's agent, if it is still given that mailbox's turns."""
        agent = self._registry.agent(ref.caller)
        return agent if agent and agent.takes_turns(ref.mailbox) else None

    async def is_wanted(self, ref: TurnRef) -> bool:
        """As `agent_of`, but it catches up with the registry before it says no: a dropped record is gone for good."""
        if not self.agent_of(ref):
            await self._registry.sync()
        return bool(self.agent_of(ref))

    async def note_mail(self, ref: TurnRef, fingerprint: str | None) -> None:
        """Raises OverShare while the tenant has too many threads waiting."""
        if agent := self.agent_of(ref):
            await self._shares.take(stores.TURNS, ref.tenant, _NOTE_BYTES)
            await self.change(ref, lambda record: record.with_mail(fingerprint, datetime.now(UTC), agent.settle))

    async def add_cause(self, mailbox: MailboxRef, agent: str, thread_id: str, cause: Cause) -> None:
        if self.agent_of(ref := TurnRef(*mailbox, thread_id, agent)):
            await self._shares.take(stores.TURNS, ref.tenant, _NOTE_BYTES + len(cause.model_dump_json()), force=True)
            await self.change(ref, lambda record: record.with_cause(cause))

    async def note(self, ref: TurnRef, step: Callable[[TurnRecord], TurnRecord]) -> None:
        """For what follows from mail that the outbox has accepted, and so is never refused."""
        await self._shares.take(stores.TURNS, ref.tenant, 2 * _NOTE_BYTES, force=True)
        await self.change(ref, step)

    async def note_superseded(self, mailbox: MailboxRef, agent: str, thread_id: str) -> None:
        """An answer was refused as stale, so the mail of the claimed turn must come again in the next."""
        if settings := self.agent_of(ref := TurnRef(*mailbox, thread_id, agent)):
            await self.change(ref, lambda record: record.superseded(datetime.now(UTC), settings.settle))

    async def delete_waiting(self, keys: str) -> None:
        """Delete the records that replicas have in memory, in a way that they see. A purge may then follow."""
        for key in [row.key async for row in self.table.rows(keys) if row.value.due]:
            await self.table.delete(key)

    async def erase_old(self) -> None:
        """The bucket is in the order of its writes, so this reads only the records that are old."""
        bucket, oldest = stores.TURNS, datetime.now(UTC) - _KEPT
        async with aclosing(scan(self.table.bus, bucket.stream.name, f"{bucket.prefix}>", batch=50)) as records:
            async for stored in records:
                if stored.time > oldest:
                    break
                key = stored.subject.removeprefix(bucket.prefix)
                if not (stored.data and TurnRecord.model_validate_json(stored.data).due):
                    await self.table.erase(key, up_to=stored.seq)
                elif not await self.is_wanted(TurnRef(*key.split("."))):
                    await self.table.delete(key)

    async def change(self, ref: TurnRef, step: Callable[[TurnRecord], TurnRecord]) -> TurnRecord:
        """Store `step` of the record, or of an empty one, and return what now stands."""

        def edit(stored: TurnRecord | None) -> TurnRecord | None:
            before = stored or TurnRecord()
            return stored if (after := step(before)) is before else after

        return await self.table.change(str(ref), edit) or TurnRecord()

    async def change_claimed(
        self, ref: TurnRef, claim_id: str, step: Callable[[TurnRecord], TurnRecord]
    ) -> TurnRecord | None:
        """As `change`, if this is still the record's claim. Otherwise nothing changes, and the answer is None."""
        stands = False

        def if_it_stands(record: TurnRecord) -> TurnRecord:
            nonlocal stands
            stands = record.claim is not None and record.claim.id == claim_id
            return step(record) if stands else record

        record = await self.change(ref, if_it_stands)
        return record if stands else None
