"""What a mail takes before it is committed: the Once lock, and room in the budgets.

A claim is only as good as the record that it names, so one that a crash leaves behind blocks nothing for long.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from postroom.contract import lifecycle
from postroom.contract.addresses import comparable
from postroom.contract.errors import RateLimited
from postroom.contract.message import Message
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import UNDELIVERED
from postroom.contract.wire import Model
from postroom.policy.budgets import Budgets, Stages
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.verdict import Taken, meters
from postroom.policy.spending import DAY, Meter, Window
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.service import wait_for_event
from postroom.runtime.table import Outdated, Table

RECORD_LIFE = timedelta(days=30)
_PATIENCE = timedelta(seconds=10)
"""How long an acceptance may keep another request waiting before that one takes it for dead."""


class OnceClaim(Model):
    record: str
    tag: str
    time: datetime


class Claims:
    def __init__(self, bus: Bus, registry: Registry, records: Records, budgets: Budgets) -> None:
        self._registry = registry
        self._records = records
        self._once = Table(bus, stores.ONCE, OnceClaim)
        self.budgets = budgets

    async def decided(self, key: str) -> OutboxRecord | None:
        """The committed record, if there is one. An acceptance that is under way is waited for, or abandoned."""
        with self._records.watch(key) as changed:
            give_up = datetime.now(UTC) + _PATIENCE
            while (record := await self._records.read(key)) and record.phase == "preparing":
                left = (min(record.outgoing.created + _PATIENCE, give_up) - datetime.now(UTC)).total_seconds()
                if left <= 0 or not await wait_for_event(changed, left):
                    await self.abandon(record)
                changed.clear()
        return record if record and record.phase == "committed" else None

    async def abandon(self, attempt: OutboxRecord) -> None:
        """Make sure that an acceptance never commits, unless it has, and free all that it took."""

        def drop(record: OutboxRecord | None) -> OutboxRecord | None:
            return None if record and record.tag == attempt.tag else record

        stored = await self._records.table.change(attempt.key, partial(lifecycle.abandon, attempt))
        if stored and stored.tag == attempt.tag and stored.phase == "committed":
            return
        stages = [*self.meters_of(attempt), self._quota_of(attempt)]
        await asyncio.gather(self.free_once(attempt), self.budgets.refund(stages, attempt.tag))
        if attempt.body:
            await self._records.bodies.delete(attempt.body.name)
        await self._records.table.change(attempt.key, drop)

    def meters_of(self, record: OutboxRecord) -> Stages:
        mailbox, mail = self._registry.mailbox(record.mailbox), record.outgoing
        recipients = [delivery.address for delivery in mail.recipients]
        return meters(record.mailbox, mailbox, recipients, mail.subject) if mailbox else []

    async def take_quota(self, record: OutboxRecord) -> None:
        """Past the tenant's quota a mail is refused, and not held: the tenant's own approver must not lift it."""
        if spent := await self.budgets.claim([self._quota_of(record)], record.tag, datetime.now(UTC)):
            raise RateLimited(
                f"This tenant may send {spent.window.limit} mails in 24 hours, so nothing was sent. "
                "Try again later, or ask an operator to raise its quota.sends_per_day.",
                retryable=False,
            )

    def _quota_of(self, record: OutboxRecord) -> list[Meter]:
        tenant = self._registry.tenants.get(record.mailbox.tenant)
        if (limit := tenant.tenant.quota.sends_per_day if tenant else None) is None:
            return []
        return [Meter(f"{record.mailbox.tenant}.QUOTA.sends", 1, (Window("sends_per_day", DAY, limit),))]

    async def look_once(self, key: str) -> Taken | None:
        return await self._holder(await self._once.get(key))

    async def look_format_1(self, key: str, original: Message) -> Taken | None:
        """Format 1 locked a mail with no Message-ID by its fingerprint alone. Only its record tells which was meant."""
        claim = None if original.message_id else await self._once.get(key.rpartition(".")[0])
        if claim is None or not (taken := await self._holder(claim)):
            return None
        record = await self._records.read(claim.record)
        if not (record and (meant := record.answers)):
            return taken
        has_moved = (meant.folder, meant.uidvalidity) != (original.folder, original.uidvalidity)
        return taken if has_moved or meant.uid == original.uid else None

    async def first_free(self, keys: Sequence[str]) -> list[str]:
        """The first of the keys that no mail holds, or none."""
        for key in keys:
            if not await self.look_once(key):
                return [key]
        return []

    async def take_once(self, record: OutboxRecord, key: str | None) -> Taken | None:
        """Take it for the record, or say who has it. A mail that has gone out takes it from one that has not."""
        while key:
            claim, revision = await self._once.read(key)
            if claim and claim.tag == record.tag:
                break
            taken = await self._holder(claim)
            is_unsent = taken and taken.first and not taken.first.has_reached_anyone
            if taken and not (is_unsent and record.outgoing.has_reached_anyone):
                return taken
            with contextlib.suppress(Outdated):
                mine = OnceClaim(record=record.key, tag=record.tag, time=record.outgoing.created)
                await self._once.put(key, mine, revision)
                break
        return None

    async def free_once(self, record: OutboxRecord) -> None:
        for key in filter(None, (record.once, record.admission)):
            await self._once.change(key, lambda claim: None if claim and claim.tag == record.tag else claim)

    async def _holder(self, claim: OnceClaim | None) -> Taken | None:
        if claim is None:
            return None
        record = await self.decided(claim.record)
        if record is None or record.tag != claim.tag:
            return Taken(None) if datetime.now(UTC) - claim.time >= RECORD_LIFE else None
        mail = record.outgoing
        if mail.state in UNDELIVERED and not mail.has_reached_anyone:
            return None
        return Taken(mail, comparable(record.correspondent or "") if record.is_confined else None)
