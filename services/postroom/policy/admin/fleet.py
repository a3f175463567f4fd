"""Apply a fleet file. Each tenant changes in one write, and what leads up to that write is harmless without it.

So an interrupted apply leaves every tenant either old or new, and running it again finishes it.
"""

import asyncio
import contextlib
import hashlib
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Iterable
from datetime import UTC, datetime

from postroom.contract.answers import parse_request
from postroom.contract.errors import Conflict, Invalid, NotFound, TooLarge, Unavailable
from postroom.contract.fleet import Fleet, Tenant
from postroom.contract.ids import Caller
from postroom.contract.operations import Applied, Apply, Change, GetFleet, StageFleet
from postroom.contract.results import Chunk
from postroom.contract.wire import BlobRef, Empty
from postroom.policy.admin import exposure
from postroom.policy.admin.changes import changes, with_feed_starts
from postroom.policy.admin.keys import KeyAdmin
from postroom.policy.call import Call
from postroom.policy.feed.consumers import Consumers
from postroom.policy.feed.dead_letters import DeadLetters
from postroom.policy.pages import chunk_of, fitting
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry, Removal, TenantRecord
from postroom.runtime.streams import last_seq, purge
from postroom.runtime.table import Outdated, Table

STAGED = "STAGED"
_MAX_UNPACKED = 256 * 2**20
_LOCK = "lock.apply"
_AT_ONCE = 8


class FleetAdmin:
    def __init__(
        self,
        bus: Bus,
        registry: Registry,
        consumers: Consumers,
        dead_letters: DeadLetters,
        keys: KeyAdmin,
        audit: Audit,
    ) -> None:
        self._bus = bus
        self._registry = registry
        self._consumers = consumers
        self._dead_letters = dead_letters
        self._keys = keys
        self._audit = audit
        self._blobs = Blobs(bus, stores.FLEET)
        self._heads = Table(bus, stores.REGISTRY, BlobRef)
        self._removals = Table(bus, stores.REGISTRY, Removal)
        self._locks = Table(bus, stores.MEMBERS, Empty)

    async def stage_fleet(self, _: Call, request: StageFleet) -> Empty:
        await self._blobs.put_chunk(f"{STAGED}.{request.sha256}", request.index, request.data)
        return Empty()

    async def fleet(self, _: Call, request: GetFleet) -> Chunk:
        await self._registry.sync()
        tenants = self._registry.tenants
        fleet = Fleet(
            tenants={name: tenants[name].tenant for name in sorted(tenants) if request.tenant in (None, name)}
        )
        return chunk_of(await asyncio.to_thread(_packed, fleet), request.offset)

    async def apply(self, call: Call, request: Apply) -> Applied:
        fleet = await self._staged(request.staged)
        async with contextlib.nullcontext() if request.dry_run else self.alone():
            await self._registry.sync()
            before = {name: record.tenant for name, record in self._registry.tenants.items()}
            after: dict[str, Tenant | None] = {**dict.fromkeys(before if request.prune else ()), **fleet.tenants}
            found = await asyncio.to_thread(changes, before, after)
            removed = [f"{change.kind} {change.name}" for change in found if change.change == "remove"]
            if removed and not (request.allow_remove or request.dry_run):
                listed = ", ".join(removed[:10]) + (f" and {len(removed) - 10} more" if len(removed) > 10 else "")
                raise Conflict(f"This would remove {listed}. Nothing was changed. To go on, add --allow-remove.")
            if not request.dry_run:
                by_tenant: dict[str, list[Change]] = {name: [] for name in after}
                for change in found:
                    by_tenant[change.name.partition(".")[0]].append(change)
                await _several(self._replace(call, name, after[name], by_tenant[name]) for name in after)
                await self._registry.sync()
                await self._drop_ownerless_feeds()
        shown = fitting(found)
        warnings = [f"{each} {exposure.FIX}" for each in await asyncio.to_thread(exposure.exposures, fleet.tenants)]
        return Applied(changes=shown, omitted=len(found) - len(shown), dry_run=request.dry_run, warnings=warnings)

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """One apply or purge at a time in the whole fleet. The lock of a replica that dies expires."""
        give_up = time.monotonic() + 120
        while True:
            try:
                revision = await self._locks.put(_LOCK, Empty(), 0)
                break
            except Outdated:
                if time.monotonic() > give_up:
                    raise Unavailable("Another apply is still running. Try again when it has finished.") from None
                await asyncio.sleep(0.02)

        async def renew() -> None:
            nonlocal revision
            while True:
                await asyncio.sleep(2)
                revision = await self._locks.put(_LOCK, Empty(), revision)

        renewing = self._bus.service.spawn(renew(), "holding the lock on the fleet")
        try:
            yield
        finally:
            renewing.cancel()
            with contextlib.suppress(Unavailable):
                await self._locks.erase(_LOCK, up_to=revision)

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

    async def _replace(self, call: Call, name: str, tenant: Tenant | None, found: list[Change]) -> None:
        old = self._registry.tenants.get(name)
        old_agents, agents = old.tenant.agents if old else {}, tenant.agents if tenant else {}
        last_event = await last_seq(self._bus, stores.EVENTS.name)
        if found:
            # A feed must be in place before the mailbox is watched, and must not narrow until the grant has.
            await _several(
                self._consumers.ensure(Caller(name, agent), [grant, old_agents.get(agent, grant)], last_event)
                for agent, grant in agents.items()
                if grant != old_agents.get(agent)
            )
            for change in found:
                await self._prepare(call, change)
            await self._audit.record(call.entry("fleet", tenant=name, detail=_summary(found)))
            await self._store(name, with_feed_starts(tenant, old, last_event) if tenant else None)
        await _several(
            self._consumers.ensure(Caller(name, agent), [grant], last_event) for agent, grant in agents.items()
        )
        present = {name, *(f"{name}.{mailbox}" for mailbox in tenant.mailboxes)} if tenant else set()
        for target in present & self._registry.removals.keys():
            await self._removals.delete(f"removed.{target}")

    async def _drop_ownerless_feeds(self) -> None:
        """Found by listing them, because an apply that was interrupted no longer knows whom it removed."""

        async def drop(caller: Caller) -> None:
            await self._dead_letters.erase(caller)
            await self._consumers.delete(caller)

        await _several(drop(caller) for caller in await self._consumers.states() if not self._registry.agent(caller))

    async def _prepare(self, call: Call, change: Change) -> None:
        if change.change == "remove" and change.kind == "agent":
            await self._keys.revoke_all(call, Caller.parse(change.name))
        elif change.change == "remove":
            await self._removals.put(f"removed.{change.name}", Removal(target=change.name, time=datetime.now(UTC)))

    async def _store(self, name: str, record: TenantRecord | None) -> None:
        key, stream = f"tenant.{name}", stores.FLEET.stream.name
        revision = (await self._heads.read(key))[1]
        earlier = await last_seq(self._bus, stream)
        if record is None:
            await self._heads.delete(key, revision)
        else:
            packed = await asyncio.to_thread(_packed, record)
            blob = await self._blobs.put(f"{name}.{hashlib.sha256(packed).hexdigest()[:32]}", packed)
            await self._heads.put(key, blob, revision)
        if earlier:
            await purge(self._bus, stream, f"{stores.FLEET.prefix}{name}.>", up_to=earlier)


def _packed(model: Fleet | TenantRecord) -> bytes:
    return zlib.compress(model.model_dump_json(exclude_defaults=True).encode())


def _summary(found: list[Change]) -> str:
    lines = (" ".join([change.change, change.kind, change.name, *change.details]) for change in found[:200])
    return "; ".join(lines)[:20_000] + (f"; and {len(found) - 200} more" if len(found) > 200 else "")


async def _several(jobs: Iterable[Awaitable[None]]) -> None:
    """Do the jobs a few at a time. If one fails, those in hand end before it is raised."""
    waiting = iter(jobs)
    failures: list[Exception] = []

    async def work() -> None:
        while not failures and (job := next(waiting, None)):
            try:
                await job
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    if failures:
        raise failures[0]
