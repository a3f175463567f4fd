"""Apply a fleet file. An interrupted apply leaves every tenant either old or new, and running it again finishes it."""

import asyncio
import contextlib
import zlib
from dataclasses import dataclass

from postroom.contract.answers import parse_request
from postroom.contract.errors import Conflict, Invalid, NotFound, TooLarge
from postroom.contract.fleet import Fleet, Tenant
from postroom.contract.ids import Caller
from postroom.contract.operations import Applied, Apply, Change, FleetChunk, GetFleet, StageFleet
from postroom.contract.pages import chunk_of, fitting
from postroom.contract.wire import BlobRef, Empty
from postroom.policy.admin import exposure
from postroom.policy.admin.changes import changes
from postroom.policy.admin.keys import KeyAdmin
from postroom.policy.admin.locks import FleetLocks
from postroom.policy.admin.tenant_writer import TenantWriter, packed
from postroom.policy.call import Call
from postroom.policy.feed.consumers import Consumers
from postroom.policy.webhooks.urls import check_webhook
from postroom.runtime import stores
from postroom.runtime.batches import in_batches
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.hosts import HostRules
from postroom.runtime.registry import Registry
from postroom.runtime.tenant_record import TenantRecord

STAGED = "STAGED"
_MAX_UNPACKED = 256 * 2**20


@dataclass(eq=False)
class FleetAdmin:
    _bus: Bus
    _registry: Registry
    _locks: FleetLocks
    _writer: TenantWriter
    _consumers: Consumers
    _keys: KeyAdmin
    _hosts: HostRules

    def __post_init__(self) -> None:
        self._blobs = Blobs(self._bus, stores.FLEET)

    async def stage_fleet(self, _: Call, request: StageFleet) -> Empty:
        await self._blobs.put_chunk(f"{STAGED}.{request.sha256}", request.index, request.data)
        return Empty()

    async def fleet(self, _: Call, request: GetFleet) -> FleetChunk:
        await self._registry.sync()
        records = {
            name: each for name, each in sorted(self._registry.tenants.items()) if request.tenant in (None, name)
        }
        fleet = Fleet(tenants={name: record.tenant for name, record in records.items()})
        chunk = chunk_of(await asyncio.to_thread(packed, fleet), request.offset)
        return FleetChunk(**dict(chunk), revision=max((record.revision for record in records.values()), default=0))

    async def apply(self, call: Call, request: Apply) -> Applied:
        fleet = await self._staged(request.staged)
        async with contextlib.nullcontext() if request.dry_run else self._locks.of_fleet():
            await self._registry.sync()
            self._check_webhooks(fleet)
            records = dict(self._registry.tenants)
            pruned = [name for name, record in records.items() if request.prune and not record.is_from_api]
            after: dict[str, Tenant | None] = {**dict.fromkeys(pruned), **fleet.tenants}
            found = await asyncio.to_thread(changes, {name: each.tenant for name, each in records.items()}, after)
            by_tenant: dict[str, list[Change]] = {name: [] for name in after}
            for change in found:
                by_tenant[change.name.partition(".")[0]].append(change)
            self._check_revision([name for name in after if by_tenant[name]], request.if_revision)
            removed = [f"{change.kind} {change.name}" for change in found if change.change == "remove"]
            if removed and not (request.allow_remove or request.dry_run):
                raise Conflict(
                    f"This would remove {_some(removed)}. Nothing was changed. To go on, add --allow-remove."
                )
            if not request.dry_run:
                await in_batches(
                    self._replace(call, name, records.get(name), after[name], by_tenant[name]) for name in after
                )
                await self._registry.sync()
                await self._drop_ownerless_feeds()
        shown = fitting(found)
        warnings = [
            each for name, tenant in fleet.tenants.items() for each in self._keys.revoked_among(name, tenant.agents)
        ]
        warnings += [f"{each} {exposure.FIX}" for each in await asyncio.to_thread(exposure.exposures, fleet.tenants)]
        return Applied(changes=shown, omitted=len(found) - len(shown), dry_run=request.dry_run, warnings=warnings[:20])

    def _check_webhooks(self, fleet: Fleet) -> None:
        for name, tenant in fleet.tenants.items():
            for id, agent in tenant.agents.items():
                check_webhook(self._hosts, f"tenants.{name}.agents.{id}", agent, self._registry.agent(Caller(name, id)))

    def _check_revision(self, tenants: list[str], known: int | None) -> None:
        def revision_of(name: str) -> int:
            record = self._registry.tenants.get(name)
            return record.revision if record else self._registry.removed_at.get(name, 0) if known else 0

        if known is not None and known > self._registry.revision:
            raise Conflict(f"if_revision: the fleet has had no revision {known}, so nothing was changed.")
        if stale := [name for name in tenants if known is not None and revision_of(name) > known]:
            raise Conflict(
                f"if_revision: {_some(stale)} changed after revision {known}, so nothing was changed. "
                "Start again from what `postroom fleet` prints."
            )

    async def _staged(self, staged: BlobRef) -> Fleet:
        if len(staged.sha256) != 64 or not staged.sha256.isalnum():
            raise Invalid("staged.sha256: must be 64 hexadecimal digits.")
        try:
            packed = await self._blobs.get(staged.model_copy(update={"name": f"{STAGED}.{staged.sha256}"}))
            unpacker = zlib.decompressobj()
            text = unpacker.decompress(packed, _MAX_UNPACKED)
        except (NotFound, zlib.error):
            raise Invalid("staged: these are not the zlib-compressed chunks that `stage_fleet` stored.") from None
        if unpacker.unconsumed_tail:
            raise TooLarge(f"A fleet is at most {_MAX_UNPACKED // 2**20} MB as JSON. Apply it a few tenants at a time.")
        return await asyncio.to_thread(parse_request, Fleet, text)

    async def _replace(
        self, call: Call, name: str, old: TenantRecord | None, tenant: Tenant | None, found: list[Change]
    ) -> None:
        async with self._locks.of_tenant(name):
            await self._registry.sync()
            now = self._registry.tenants.get(name)
            if (now and now.revision) != (old and old.revision):
                raise Conflict(f"{name} was changed through the API meanwhile, and is left as it is. Apply again.")
            last_event = await self._writer.last_event()
            if found:
                new = (old or TenantRecord(tenant=tenant)).replaced(tenant, last_event) if tenant else None
                await self._writer.write(call, name, new, found)
            # Also when nothing has changed: an earlier apply may have stopped between its write and the feeds.
            agents = tenant.agents.items() if tenant else ()
            await in_batches(self._writer.fit_feed(Caller(name, id), agent, last_event) for id, agent in agents)

    async def _drop_ownerless_feeds(self) -> None:
        """Found by listing them, because a change that was interrupted no longer knows whom it removed."""
        ownerless = [caller for caller in await self._consumers.states() if not self._registry.agent(caller)]
        await in_batches(self._writer.fit_feed(caller, None) for caller in ownerless)


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
