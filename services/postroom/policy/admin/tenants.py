"""The API that changes tenants, mailboxes and agents one at a time. A request that is refused changes nothing."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from postroom.contract import tenants as api
from postroom.contract.errors import Conflict, Invalid, NotFound
from postroom.contract.fleet import Agent, Mailbox, Tenant
from postroom.contract.ids import SYSTEM, Caller
from postroom.contract.pages import ROOM
from postroom.policy.admin import exposure, tenant_rules
from postroom.policy.admin.changes import changes, changes_by
from postroom.policy.admin.keys import KeyAdmin
from postroom.policy.admin.locks import FleetLocks
from postroom.policy.admin.targets import known_tenant
from postroom.policy.admin.tenant_writer import TenantWriter
from postroom.policy.call import Call
from postroom.policy.webhooks.urls import check_webhook
from postroom.runtime.hosts import HostRules
from postroom.runtime.registry import Registry
from postroom.runtime.tenant_record import TenantEdit, TenantRecord


@dataclass(eq=False)
class TenantAdmin:
    _registry: Registry
    _locks: FleetLocks
    _writer: TenantWriter
    _keys: KeyAdmin
    _hosts: HostRules

    async def get_tenant(self, _: Call, request: api.GetTenant) -> api.StoredTenant:
        name, record = await known_tenant(self._registry, request.tenant)
        tenant, room, last = record.tenant, ROOM, None
        page = api.TenantSettings(quota=tenant.quota, people=tenant.people, mailboxes={}, agents={})
        places = [*(f"agents.{id}" for id in tenant.agents), *(f"mailboxes.{id}" for id in tenant.mailboxes)]
        for place in sorted(place for place in places if place > (request.after or "")):
            kind, _dot, id = place.partition(".")
            settings: Agent | Mailbox = getattr(tenant, kind)[id]
            if (room := room - len(place) - len(settings.model_dump_json().encode())) < 0 and last:
                return api.StoredTenant(tenant=name, revision=record.revision, settings=page, next=last)
            getattr(page, kind)[id], last = settings, place
        return api.StoredTenant(tenant=name, revision=record.revision, settings=page)

    async def put_tenant(self, call: Call, request: api.PutTenant) -> api.Revised:
        async with self._locked(request) as (name, record):
            edit = TenantEdit(quota=request.quota, people=request.people)
            if record:
                if request.people == () and any(agent.people for agent in record.tenant.agents.values()):
                    raise Invalid("people: some of the tenant's agents still have `people`. Empty those first.")
                return await self._edit(call, name, record, edit)
            made = TenantRecord(tenant=edit.own_settings_on(Tenant()), is_from_api=True)
            revision = await self._writer.write(call, name, made, changes({}, {name: made.tenant}))
            return api.Revised(tenant=name, revision=revision, changed=True)

    async def remove_tenant(self, call: Call, request: api.ChangeTenant) -> api.Revised:
        async with self._locked(request) as (name, record):
            if record is None:
                raise NotFound(f"tenant: the fleet has no tenant {name}.")
            await self._writer.write(call, name, None, changes({name: record.tenant}, {name: None}))
            return api.Revised(tenant=name, revision=0, changed=True)

    async def put_mailbox(self, call: Call, request: api.PutMailbox) -> api.Revised:
        def edit(_: str, tenant: Tenant) -> TenantEdit:
            tenant_rules.check_mailbox(tenant, request.id, request.settings, by_admin=call.is_admin)
            return TenantEdit(mailboxes={request.id: request.settings})

        return await self._change(call, request, edit)

    async def put_agent(self, call: Call, request: api.PutAgent) -> api.Revised:
        def edit(name: str, tenant: Tenant) -> TenantEdit:
            if Caller(name, request.id).is_turn:
                raise Invalid("id: that is the name of a turn key. Give the agent another.")
            tenant_rules.check_agent(tenant, request.id, request.settings, by_admin=call.is_admin)
            check_webhook(self._hosts, "settings", request.settings, tenant.agents.get(request.id))
            self._keys.check_declared(Caller(name, request.id), request.settings)
            return TenantEdit(agents={request.id: request.settings})

        return await self._change(call, request, edit)

    async def remove_mailbox(self, call: Call, request: api.ChangeMember) -> api.Revised:
        def edit(name: str, tenant: Tenant) -> TenantEdit:
            if request.id not in tenant.mailboxes:
                raise NotFound(f"id: {name} has no mailbox {request.id}.")
            granted = {id: agent for id, agent in tenant.agents.items() if request.id in agent.mailboxes}
            agents = {id: tenant_rules.without_grant(agent, request.id) for id, agent in granted.items()}
            return TenantEdit(mailboxes={request.id: None}, agents=dict(agents))

        return await self._change(call, request, edit)

    async def remove_agent(self, call: Call, request: api.ChangeMember) -> api.Revised:
        def edit(name: str, tenant: Tenant) -> TenantEdit:
            if request.id not in tenant.agents:
                raise NotFound(f"id: {name} has no agent {request.id}.")
            return TenantEdit(agents={request.id: None})

        return await self._change(call, request, edit)

    async def _change(
        self, call: Call, request: api.ChangeMember, edit: Callable[[str, Tenant], TenantEdit]
    ) -> api.Revised:
        async with self._locked(request) as (name, record):
            if record is None:
                raise NotFound(f"tenant: the fleet has no tenant {name}. An operator makes one with `put_tenant`.")
            return await self._edit(call, name, record, edit(name, record.tenant))

    async def _edit(self, call: Call, name: str, record: TenantRecord, edit: TenantEdit) -> api.Revised:
        if not (found := changes_by(name, record.tenant, edit)):
            return api.Revised(tenant=name, revision=record.revision, changed=False)
        edit = edit.model_copy(update={"last_event": await self._writer.last_event()})
        revision = await self._writer.write(call, name, new := record.edited(edit), found, edit)
        await self._registry.sync()
        warnings = self._keys.revoked_among(name, edit.agents) + _exposures(name, new.tenant, edit)
        return api.Revised(tenant=name, revision=revision, changed=True, warnings=warnings[:20])

    @contextlib.asynccontextmanager
    async def _locked(self, request: api.ChangeTenant) -> AsyncIterator[tuple[str, TenantRecord | None]]:
        if request.tenant is None:
            raise Invalid("tenant: required of an operator.")
        if request.tenant == SYSTEM:
            raise Invalid(f"tenant: {SYSTEM!r} is reserved for operators.")
        async with self._locks.of_tenant(request.tenant):
            await self._registry.sync()
            record = self._registry.tenants.get(request.tenant)
            if request.if_revision not in (None, revision := record.revision if record else 0):
                raise Conflict(
                    f"if_revision: {request.tenant} is at revision {revision}, so nothing was changed. "
                    "Read it again with `get_tenant`."
                )
            yield request.tenant, record


def _exposures(name: str, tenant: Tenant, edit: TenantEdit) -> list[str]:
    """Of the agents that the edit names, or whose mailbox it names."""
    named = edit.agents.keys() | {
        id for id, agent in tenant.agents.items() for box in edit.mailboxes if box in agent.mailboxes
    }
    part = tenant.model_copy(update={"agents": {id: tenant.agents[id] for id in named if id in tenant.agents}})
    return [f"{each} {exposure.FIX}" for each in exposure.exposures({name: part})]
