"""Apply, removal, purge and the audit trail."""

import asyncio
import json
import random

import pytest

from postroom.client.fleet import apply_fleet, stored_fleet
from postroom.contract.errors import Conflict
from postroom.contract.fleet import Fleet
from postroom.contract.wire import MAX_PAYLOAD
from postroom.dev.enrolment import connect_operator
from postroom.runtime import stores
from postroom.runtime.bus import JetStreamError
from postroom.runtime.streams import scan, subject_counts
from tests.support.core import core_bus
from tests.support.outbox import arrival
from tests.support.waiting import eventually


@pytest.fixture
async def operator(stack):
    async with await connect_operator(stack) as connection:
        yield connection


def fleet_of(tenant):
    return Fleet.model_validate(tenant.fleet())


async def test_apply_shows_what_changes_and_removes_only_when_told_to(make_tenant, operator):
    tenant = await make_tenant({"support": {}, "sales": {}}, store_secrets=False)
    before = fleet_of(tenant)
    assert (await apply_fleet(operator, before)).changes == []

    del tenant.mailboxes["sales"], tenant.agents["helper"]["mailboxes"]["sales"]
    tenant.mailboxes["support"]["limits"] = {"thread_per_day": 2}
    shown = (await apply_fleet(operator, fleet_of(tenant), dry_run=True)).changes
    assert [(each.change, each.name) for each in shown] == [
        ("remove", tenant.ref("sales")),
        ("update", tenant.ref()),
        ("update", tenant.ref("helper")),
    ]
    assert shown[1].details == ["limits.thread_per_day: 8 -> 2"]
    with pytest.raises(Conflict, match=f"mailbox {tenant.ref('sales')}.*--allow-remove"):
        await apply_fleet(operator, fleet_of(tenant))
    pruned = await apply_fleet(operator, Fleet(tenants={}), prune=True, dry_run=True)
    assert pruned.changes[0].change == "remove"
    assert await stored_fleet(operator, tenant.id) == before


async def test_a_fleet_larger_than_a_nats_message_is_applied(make_tenant, operator):
    noise = random.Random(1)
    send_to = [".".join(noise.randbytes(30).hex() for _ in range(4)) for _ in range(8000)]
    tenant = await make_tenant({"support": {"send_to": send_to}}, store_secrets=False)
    assert len(json.dumps(tenant.fleet())) > MAX_PAYLOAD
    assert await stored_fleet(operator, tenant.id) == fleet_of(tenant)
    agent = await tenant.connect()
    assert (await agent.call("send", to=f"ada@{send_to[-1]}", body="", dry_run=True)).state == "queued"
    assert [each.mailbox for each in (await agent.call("mailboxes")).mailboxes] == ["support"]


async def test_a_mailbox_removed_by_mistake_comes_back_with_its_cursor_and_locks(tenant, agent, admin):
    mail = await arrival(tenant, agent)
    await agent.call("reply", uid=mail.uid, body="Hello", wait=30)
    await agent.call("mark_unseen", uid=mail.uid)
    mailboxes, tenant.mailboxes, tenant.agents["helper"]["mailboxes"] = tenant.mailboxes, {}, {}
    await tenant.apply()

    async def has_no_lease():
        return (await admin.call("lease_list", target=tenant.id)).leases == []

    await eventually(has_no_lease)
    tenant.deliver(subject="Meanwhile")
    tenant.mailboxes, tenant.agents["helper"]["mailboxes"] = mailboxes, {"support": ["read", "write"]}
    await tenant.apply()
    agent = await tenant.connect()
    assert (await agent.next_message()).subject == "Meanwhile"
    assert (await agent.refusal("reply", uid=mail.uid, body="Hello")).code == "already_replied"


async def test_the_keys_of_a_removed_agent_do_not_come_back_with_its_name(tenant, admin):
    agent = await tenant.connect(allow_reconnect=False)
    agents, tenant.agents = tenant.agents, {}
    await tenant.apply()
    await eventually(lambda: agent.nats.is_closed)
    tenant.agents = agents
    await tenant.apply()
    keys = (await admin.call("key_list", target=tenant.id))["keys"]
    assert sorted(key.state for key in keys) == ["active", "revoked"]


async def traces_of(stack, tenant):
    """The streams and buckets that hold a value which names the tenant."""
    name, found = tenant.id.encode(), set()
    async with core_bus(stack) as bus:
        if await subject_counts(bus, stores.OUTBOX.name, f"outbox.{tenant.id}.>"):
            found.add(stores.OUTBOX.name)
        for stream in set(stores.STREAMS) - {stores.OUTBOX}:
            async for each in scan(bus, stream.name, ">"):
                if each.data and (name in each.data or tenant.id in each.subject):
                    found.add(stream.name)
    return found


async def test_purge_leaves_nothing_but_the_audit_trail(stack, make_tenant, admin):
    bystander, tenant = await make_tenant(), await make_tenant({"support": {"approval": ["send"]}})
    agent = await tenant.connect()
    mail = await arrival(tenant, agent)
    await agent.call("reply", uid=mail.uid, body="Hello", wait=30)
    await agent.call("send", to=tenant.partner, body="Held")
    await agent.call("upload", data="eA==")
    await admin.call("pause", target=tenant.ref())
    assert (await admin.refusal("purge", target=tenant.id)).code == "conflict"
    assert len(await traces_of(stack, tenant)) >= 10

    async with await connect_operator(stack) as operator:
        others = (await stored_fleet(operator)).tenants
        del others[tenant.id]
        await apply_fleet(operator, Fleet(tenants=others), prune=True, allow_remove=True)
    await admin.call("purge", target=tenant.id)
    assert await traces_of(stack, tenant) == {"AUDIT"}
    assert stack.vault.read_secret(tenant.ref()) is None
    assert stack.vault.read_secret(bystander.ref())
    assert await arrival(bystander, await bystander.connect())


async def test_the_audit_trail_has_every_decision_key_and_lease_and_no_content(stack, tenant, agent, admin):
    friends = [f"{number}@{tenant.partners}" for number in range(50)]
    start = (await admin.call("audit", limit=1)).next
    following = asyncio.create_task(admin.call("audit", tenant=tenant.id, what="send", after=start, wait=30))
    sent = await agent.call("send", to=tenant.partner, subject="Confidential", body="Confidential")
    assert [entry.outgoing for entry in (await following).entries] == [sent.id]
    await agent.refusal("send", to=[*friends, "eve@evil.test"], subject="Confidential", body="Confidential")
    await agent.refusal("expunge", uid=1)
    await agent.call("search", text="Confidential")

    helper = tenant.ref("helper")
    expected = {
        ("fleet", "system.admin", "apply", "allowed", None),
        ("key", "system.admin", "key_create", "allowed", None),
        ("login", helper, "login", "allowed", None),
        ("send", helper, "send", "allowed", "send_to"),
        ("refusal", helper, "send", "refused", "allowlist"),
        ("refusal", helper, "expunge", "refused", "forbidden"),
        ("access", helper, "search", "allowed", None),
    }

    async def all_are_there():
        entries = (await admin.call("audit", tenant=tenant.id)).entries
        assert expected <= {(each.kind, each.who, each.what, each.verdict, each.rule) for each in entries}
        assert any(each.kind == "lease" and each.mailbox == "support" for each in entries)
        return json.dumps(entries)

    text = await eventually(all_are_there)
    assert not any(secret in text for secret in ("Confidential", agent.key[-20:], stack.mail.password, "hvs."))
    [refused] = (await admin.call("audit", tenant=tenant.id, recipient="EVIL.test")).entries
    assert (refused.recipients, refused.detail) == (["eve@evil.test", *friends[:2]], "51 recipients")


async def test_not_even_policy_can_purge_or_delete_from_the_audit_trail(stack):
    async with core_bus(stack) as bus:
        for operation, body in (("PURGE", None), ("MSG.DELETE", {"seq": 1})):
            with pytest.raises(JetStreamError, match="not permitted"):
                await bus.api(f"STREAM.{operation}.AUDIT", body)
