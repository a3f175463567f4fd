"""Erase what is stored of a removed tenant or mailbox: a week after its removal, or at once by `purge`.

Only `purge` erases the secret. The audit trail is append-only, and keeps its entries until they age out.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from postroom.contract import internal, subjects
from postroom.contract.errors import Conflict
from postroom.contract.ids import SYSTEM
from postroom.contract.operations import Target
from postroom.contract.pages import is_under
from postroom.contract.wire import Empty
from postroom.policy.admin.fleet import STAGED
from postroom.policy.admin.keys import KeyAdmin
from postroom.policy.admin.locks import FleetLocks
from postroom.policy.admin.targets import is_in_fleet, parse_target, target_name
from postroom.policy.call import Call
from postroom.policy.feed.consumers import Consumers
from postroom.policy.outbox.drafts import EVERY_DRAFT
from postroom.policy.outbox.records import Records
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.streams import last_seq, purge
from postroom.runtime.table import Table
from postroom.runtime.turns import TurnRecords

_BY_MAILBOX = (
    stores.CURSORS,
    stores.BODIES,
    stores.BOUNCES,
    stores.UPLOADS,
    stores.ONCE,
    stores.BUDGETS,
    stores.TURNS,
    stores.THREADS,
    stores.HAND_OFFS,
)
_TEMPORARY = {stores.FLEET: f"{STAGED}.>", stores.BODIES: f"{EVERY_DRAFT}.>"}


@dataclass(eq=False)
class Erasure:
    _bus: Bus
    _registry: Registry
    _records: Records
    _turns: TurnRecords
    _locks: FleetLocks
    _keys: KeyAdmin
    _consumers: Consumers
    _audit: Audit

    def __post_init__(self) -> None:
        self._entries = Table(self._bus, stores.REGISTRY, Empty)
        self._marks: dict[stores.Bucket, int] = {}
        """Each bucket's last sequence number at the previous round of `erase_leftovers`."""

    async def purge(self, call: Call, request: Target) -> Empty:
        tenant, mailbox = parse_target(request.target)
        async with self._locks.of_tenant(tenant):
            await self._registry.sync()
            if is_in_fleet(self._registry, tenant, mailbox) or tenant == SYSTEM:
                target = target_name(tenant, mailbox)
                raise Conflict(f"{target} is still in the fleet. Remove it first, by the fleet file or the API.")
            await self._audit.record(call.entry("fleet", tenant=tenant, mailbox=mailbox, detail=request.reason))
            await self._bus.call(internal.ERASE_SECRETS, internal.Erase(tenant=tenant, mailbox=mailbox), timeout=500)
            await self._erase(tenant, mailbox)
        return Empty()

    async def erase_overdue(self, kept_seconds: float) -> None:
        def overdue() -> list[str]:
            now, removals = datetime.now(UTC), self._registry.removals.values()
            old = [removal.target for removal in removals if (now - removal.time).total_seconds() > kept_seconds]
            return [target for target in old if not is_in_fleet(self._registry, *parse_target(target))]

        while targets := overdue():
            tenant, mailbox = parse_target(target := min(targets))
            async with self._locks.of_tenant(tenant):
                await self._registry.sync()
                if target in overdue():
                    await self._erase(tenant, mailbox)

    async def erase_leftovers(self) -> None:
        """Drop staged fleets, and the bytes of interrupted drafts, that were there at the last round."""
        for bucket, keys in _TEMPORARY.items():
            if self._marks.get(bucket):
                await purge(self._bus, bucket.stream.name, bucket.prefix + keys, up_to=self._marks[bucket])
            self._marks[bucket] = await last_seq(self._bus, bucket.stream.name)

    async def _erase(self, tenant: str, mailbox: str | None) -> None:
        target, which = target_name(tenant, mailbox), mailbox or "*"
        await self._erase_records(tenant, target)
        await self._turns.delete_waiting(f"{target}.>")
        for bucket in _BY_MAILBOX:
            await purge(self._bus, bucket.stream.name, f"{bucket.prefix}{target}.>")
        await purge(self._bus, stores.DEAD_LETTERS.stream.name, f"{stores.DEAD_LETTERS.prefix}{tenant}.*.{which}.>")
        await purge(self._bus, stores.EVENTS.name, f"{subjects.STORED_EVENTS}.{target}.>")
        await purge(self._bus, stores.EVENTS.name, f"{subjects.DIRECT_EVENTS}.{tenant}.*.{which}")
        await purge(self._bus, stores.OUTBOX.name, f"outbox.{tenant}.{which}")
        if mailbox is None:
            await self._keys.erase(tenant)
            for bucket in (stores.FEEDS, stores.WEBHOOKS, stores.TOKENS, stores.SHARES):
                await purge(self._bus, bucket.stream.name, f"{bucket.prefix}{tenant}.>")
            for caller in await self._consumers.states():
                if caller.tenant == tenant:
                    await self._consumers.delete(caller)
        for kind, entries in (("pause", self._registry.pauses), ("removed", self._registry.removals)):
            for name in [name for name in entries if is_under(target, name)]:
                await self._entries.delete(f"{kind}.{name}")
        await self._registry.sync()

    async def _erase_records(self, tenant: str, target: str) -> None:
        await self._records.mirror.sync()
        keys = {key for ref, listed in self._records.listed.items() if is_under(target, str(ref)) for key in listed}
        keys |= {row.key for row in self._records.unfinished_of(tenant) if is_under(target, str(row.value.mailbox))}
        for key in keys:
            await self._records.table.delete(key)
