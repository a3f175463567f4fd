"""Have leases make a connect link. What is then given at the link never comes through policy."""

from dataclasses import dataclass

from postroom.contract.connect import CREATE_LINK, NewLink
from postroom.contract.tenants import ConnectLink, CreateConnectLink
from postroom.policy.admin.targets import known_tenant
from postroom.policy.call import Call
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry


@dataclass(eq=False)
class ConnectLinks:
    _bus: Bus
    _registry: Registry
    _audit: Audit

    async def connect_link(self, call: Call, request: CreateConnectLink) -> ConnectLink:
        tenant, _ = await known_tenant(self._registry, request.tenant)
        asked = NewLink(tenant=tenant, mailbox=request.id, return_url=request.return_url, keys=call.keys[:8])
        link = await self._bus.call(CREATE_LINK, asked, timeout=15)
        detail = f"until {link.expires.isoformat(timespec='seconds')}"
        await self._audit.record(call.entry("fleet", tenant=tenant, mailbox=request.id, detail=detail))
        return link
