"""What a tenant uses, beside its quota."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from postroom.contract import subjects
from postroom.contract.ids import MailboxRef
from postroom.contract.tenants import InTenant, TenantUsage
from postroom.policy.admin.targets import known_tenant
from postroom.policy.call import Call
from postroom.policy.outbox.records import Records
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.streams import count_from


@dataclass(eq=False)
class UsageReport:
    _bus: Bus
    _registry: Registry
    _shares: Shares
    _records: Records

    async def usage(self, _: Call, request: InTenant) -> TenantUsage:
        name, record = await known_tenant(self._registry, request.tenant)
        since, tenant = datetime.now(UTC) - timedelta(days=1), record.tenant
        announced = subjects.stored_event(MailboxRef(name, "*"), "message")
        shares = await asyncio.gather(*(self._shares.usage(store, name) for store in stores.SHARED))
        await self._records.mirror.sync()
        outboxes = [listed for mailbox, listed in self._records.listed.items() if mailbox.tenant == name]
        return TenantUsage(
            tenant=name,
            quota=tenant.quota,
            mailboxes=len(tenant.mailboxes),
            agents=len(tenant.agents),
            storage_mb=round(sum(share.used for share in shares) / 2**20, 2),
            mails_out=sum(each.created > since for listed in outboxes for each in listed.values()),
            mails_in=await count_from(self._bus, stores.EVENTS.name, announced, since),
        )
