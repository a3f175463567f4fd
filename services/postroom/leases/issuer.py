"""Issue, list and revoke leases.

A lease leaves here only for a mailbox in the registry, only wrapped, and only once it is recorded and its holder is
in the audit trail. This service never sees the token inside.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from postroom.contract import pages
from postroom.contract.audit import AuditEntry
from postroom.contract.errors import Invalid, NotFound
from postroom.contract.ids import MailboxRef, is_id
from postroom.contract.internal import LEASE_REVOKED, AskLease, RevokedLeases, WrappedLease
from postroom.contract.operations import LeaseInfo, Leases, RevokeLeases, Selection
from postroom.contract.results import Counted
from postroom.leases import metrics
from postroom.leases.provision import VaultLayout
from postroom.leases.vault_session import VaultSession
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.batches import in_batches
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.streams import scan, subject_counts
from postroom.runtime.table import Outdated, Row, Table
from postroom.runtime.vault import Rejected

WRAP_SECONDS = 30
_EVERY_LEASE = "*.*.*"


class LeaseRecord(LeaseInfo):
    """Stored at `<tenant>.<mailbox>.<id>`."""

    accessor: str
    """Vault's handle for the token. It can revoke it, and cannot read with it."""

    @property
    def ref(self) -> MailboxRef:
        return MailboxRef(self.tenant, self.mailbox)


def audit_entry(what: str, tenant: str, mailbox: str | None, detail: str) -> AuditEntry:
    return AuditEntry(kind="lease", who="service.leases", what=what, tenant=tenant, mailbox=mailbox, detail=detail)


def lease_keys(target: str | None) -> str:
    """The keys of the leases of a tenant, of a mailbox, or of all."""
    if target is None:
        return _EVERY_LEASE
    return f"{target}.*.*" if is_id(target) else f"{MailboxRef.parse(target)}.*"


class Issuer:
    def __init__(self, bus: Bus, registry: Registry, vault: VaultSession, audit: Audit, ttl: int) -> None:
        self._bus = bus
        self._registry = registry
        self._vault = vault
        self._audit = audit
        self._ttl = ttl
        self._role = VaultLayout(vault.mount).lease
        self._records = Table(bus, stores.LEASES, LeaseRecord)

    async def issue(self, request: AskLease) -> WrappedLease:
        await self._require(request.ref)
        now = datetime.now(UTC)
        with metrics.ISSUE_SECONDS.time():
            wrapped = await self.mint(str(request.ref), self._ttl)
            record = LeaseRecord(
                **request.model_dump(),
                id=secrets.token_hex(8),
                issued=now,
                expires=datetime.now(UTC) + timedelta(seconds=self._ttl),
                accessor=wrapped["wrapped_accessor"],
            )
            if not await self._is_renewal(request):
                await self._audit.record(audit_entry("issue", *record.ref, f"{record.id} to {record.holder}"))
            await self._records.put(f"{record.ref}.{record.id}", record)
        await self._require(request.ref)  # A removal in the meantime may have looked before the record was there.
        metrics.ISSUED.labels(record.tenant).inc()
        return WrappedLease(id=record.id, wrapping_token=wrapped["token"], ttl=self._ttl)

    async def _is_renewal(self, request: AskLease) -> bool:
        """Renewals are not audited: they would crowd everything else out of the trail."""
        prefix = stores.LEASES.prefix
        found = await subject_counts(self._bus, stores.LEASES.stream.name, prefix + lease_keys(str(request.ref)))
        leases = await asyncio.gather(*(self._records.get(subject.removeprefix(prefix)) for subject in found))
        return any(lease and lease.holder == request.holder for lease in leases)

    async def mint(self, alias: str, ttl: int) -> dict[str, str]:
        """Vault's `wrap_info` for a new token that reads the secret of this name."""
        body = {"entity_alias": alias, "ttl": f"{ttl}s", "explicit_max_ttl": f"{ttl}s", "display_name": alias}
        answer = await self._vault.call("post", f"auth/token/create/{self._role}", body, wrap_seconds=WRAP_SECONDS)
        return dict(answer["wrap_info"])

    async def page(self, selection: Selection) -> Leases:
        live = await self.live(lease_keys(selection.target))
        leases, after = pages.page(
            live, selection, name=lambda row: row.key, show=lambda row: LeaseInfo.model_validate(row.value.model_dump())
        )
        return Leases(leases=leases, next=after)

    async def revoke_on_request(self, request: RevokeLeases) -> Counted:
        if request.id is None and request.target is None:
            raise Invalid("Name a tenant, a mailbox or a lease's id.")
        keys = lease_keys(request.target)
        if request.id is None:
            rows = await self.live(keys)
        elif not is_id(request.id) or not (rows := await self.live(keys.removesuffix("*") + request.id)):
            raise NotFound("No live lease has this id. `postroom lease list` shows them.")
        await self.revoke(rows, "an operator asked")
        return Counted(count=len(rows))

    async def live(self, keys: str = _EVERY_LEASE) -> list[Row[LeaseRecord]]:
        now = datetime.now(UTC)
        return [row async for row in self._records.rows(keys) if row.value.expires > now]

    async def revoke(self, rows: Sequence[Row[LeaseRecord]], why: str) -> None:
        await in_batches(self._revoke(row, why) for row in rows)

    async def forget_expired(self) -> None:
        """Records are stored in order of issue, so the expired ones are at the front."""
        now, last = datetime.now(UTC), 0
        stored = scan(self._bus, stores.LEASES.stream.name, stores.LEASES.prefix + _EVERY_LEASE)
        async with contextlib.aclosing(stored):
            async for each in stored:
                if each.data and LeaseRecord.model_validate_json(each.data).expires > now:
                    break
                last = each.seq
        if last:
            await self._records.erase(_EVERY_LEASE, up_to=last)

    async def _revoke(self, row: Row[LeaseRecord], why: str) -> None:
        lease = row.value
        with contextlib.suppress(Rejected):  # Vault no longer knows it.
            await self._vault.call("post", "auth/token/revoke-accessor", {"accessor": lease.accessor})
        await self._bus.publish(LEASE_REVOKED, RevokedLeases(ids=[lease.id]).model_dump_json().encode())
        with contextlib.suppress(Outdated):  # Another replica was first, and writes the entry.
            await self._records.delete(row.key, row.revision)
            metrics.REVOKED.labels(lease.tenant).inc()
            self._audit.note(audit_entry("revoke", *lease.ref, f"{lease.id} of {lease.holder}: {why}"))

    async def _require(self, mailbox: MailboxRef) -> None:
        await self._registry.fresh()
        if self._registry.mailbox(mailbox) is None:
            await self._registry.sync()  # The holder may have seen a new mailbox first.
        if self._registry.mailbox(mailbox) is None:
            raise NotFound(f"{mailbox} is not in the fleet, so it gets no lease.")
