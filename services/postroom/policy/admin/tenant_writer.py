"""Store a change of one tenant, for a fleet file and for the API alike. The caller holds the tenant's lock.

The tenant changes in one write, and what leads up to that write only takes access away or prepares a feed. So an
interrupted change leaves the tenant either old or new, and making it again finishes it.
"""

import asyncio
import hashlib
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime

from postroom.contract.fleet import Agent
from postroom.contract.ids import Caller
from postroom.contract.operations import Change
from postroom.contract.wire import Model
from postroom.policy.admin.keys import KeyAdmin
from postroom.policy.call import Call
from postroom.policy.feed.consumers import Consumers
from postroom.policy.feed.dead_letters import DeadLetters
from postroom.policy.webhooks.store import WebhookRecords
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.batches import in_batches
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry, Removal
from postroom.runtime.streams import last_seq, purge
from postroom.runtime.table import Table
from postroom.runtime.tenant_record import TenantEdit, TenantHead, TenantRecord


@dataclass(eq=False)
class TenantWriter:
    _bus: Bus
    _registry: Registry
    _consumers: Consumers
    _dead_letters: DeadLetters
    _webhooks: WebhookRecords
    _keys: KeyAdmin
    _audit: Audit

    def __post_init__(self) -> None:
        self._blobs = Blobs(self._bus, stores.FLEET)
        self._heads = Table(self._bus, stores.REGISTRY, TenantHead)
        self._removals = Table(self._bus, stores.REGISTRY, Removal)

    async def last_event(self) -> int:
        """Where the feed of a grant that is made now starts."""
        return await last_seq(self._bus, stores.EVENTS.name)

    async def write(
        self, call: Call, name: str, new: TenantRecord | None, changes: list[Change], edit: TenantEdit | None = None
    ) -> int:
        """Returns the new revision. With `edit`, which leads to `new`, the cost does not grow with the tenant."""
        old, last_event = self._registry.tenants.get(name), await self.last_event()
        before, after = old.tenant.agents if old else {}, new.tenant.agents if new else {}
        agents = [Caller.parse(change.name) for change in changes if change.kind == "agent"]

        async def prepare(caller: Caller) -> None:
            was, now = before.get(caller.agent), after.get(caller.agent)
            await self._keys.follow_agent(call, caller, was, now)
            if now:  # A feed must be in place before the mailbox is watched, and must not narrow until the grant has.
                await self._consumers.ensure(caller, [now, was or now], last_event)

        await in_batches(map(prepare, agents))
        for change in changes:
            if change.change == "remove" and change.kind != "agent":
                await self._removals.put(f"removed.{change.name}", Removal(target=change.name, time=datetime.now(UTC)))
        await self._audit.record(call.entry("fleet", tenant=name, detail=_summary(changes)))
        revision = await self._store(name, old, new, edit)
        await in_batches(self.fit_feed(caller, after.get(caller.agent), last_event) for caller in agents)
        for change in changes:
            if change.change == "add" and change.kind != "agent" and change.name in self._registry.removals:
                await self._removals.delete(f"removed.{change.name}")
        return revision

    async def fit_feed(self, caller: Caller, agent: Agent | None, last_event: int = 0) -> None:
        """Make the feed follow the grant, or drop it with its agent."""
        if agent:
            await self._consumers.ensure(caller, [agent], last_event)
        else:
            await self._dead_letters.erase(caller)
            await self._webhooks.erase(caller)
            await self._consumers.delete(caller)

    async def _store(
        self, name: str, old: TenantRecord | None, new: TenantRecord | None, edit: TenantEdit | None
    ) -> int:
        key, stream = f"tenant.{name}", stores.FLEET.stream.name
        head, revision = await self._heads.read(key)
        # The write rests on the view, so that a replica which has lost its lock by freezing changes nothing.
        revision = old.revision if old else 0 if head else revision
        if head and edit and (longer := head.with_edit(revision, edit)):
            return await self._heads.put(key, longer, revision)
        earlier = await last_seq(self._bus, stream)
        if new is None:
            await self._heads.delete(key, revision)
        else:
            data = await asyncio.to_thread(packed, new)
            blob = await self._blobs.put(f"{name}.{hashlib.sha256(data).hexdigest()[:32]}", data)
            revision = await self._heads.put(key, TenantHead.of(blob, revision, edit), revision)
        if earlier:
            await purge(self._bus, stream, f"{stores.FLEET.prefix}{name}.>", up_to=earlier)
        return revision if new else 0


def packed(model: Model) -> bytes:
    return zlib.compress(model.model_dump_json(exclude_defaults=True).encode())


def _summary(changes: list[Change]) -> str:
    lines = (" ".join([change.change, change.kind, change.name, *change.details]) for change in changes[:200])
    return "; ".join(lines)[:20_000] + (f"; and {len(changes) - 200} more" if len(changes) > 200 else "")
