"""A tenant's admin reaches no other tenant, sets no quota, and is no operator: over the whole table of actions."""

import json

import pytest

from postroom.contract.actions import ACTIONS
from postroom.contract.operations import OPERATIONS
from postroom.policy.admin.own_tenant import FOR_ADMINS

AGENTS = {"helper": {"mailboxes": {"support": ["read", "write"]}}, "owner": {"admin": True}}
HOLDING = {"support": {"approval": ["send"], "reply_to_sender": True}}
EVERY_ACTION = ACTIONS | OPERATIONS


class Customer:
    """A tenant with something of every kind: mail, a held answer, a key, a pause and an audit trail."""

    @classmethod
    async def make(cls, make_tenant):
        self = cls()
        self.tenant = tenant = await make_tenant(HOLDING, AGENTS)
        self.owner, helper = await tenant.connect("owner"), await tenant.connect()
        tenant.deliver()
        self.thread_id = (await helper.next_message()).thread_id
        self.held = (await helper.call("send", to=tenant.partner, subject="Held", body="Held.")).id
        self.key_id = (await self.owner.call("key_list", target=tenant.ref("helper")))["keys"][0].id
        await self.owner.call("pause", target=tenant.ref())
        return self

    def values(self, action):
        """For each field that can name something, every way in which it can name something of this tenant."""
        tenant = self.tenant
        ids = [self.held, self.key_id, tenant.ref("helper"), "helper", "support"]
        return {
            "tenant": [tenant.id],
            "target": [tenant.id, tenant.ref(), f" {tenant.id.upper()} "],
            "mailbox": [tenant.ref(), tenant.address()],
            "agent": [tenant.ref("helper")],
            "who": [tenant.ref("helper")],
            "search": [tenant.id],
            "recipient": [tenant.partner],
            "thread_id": [self.thread_id],
            "id": ids[:3] if action == "key_revoke" else ids[:1] if "outbox" in action else ids[:1] + ids[3:],
        }


def requests_naming(theirs, action):
    """Valid requests, each with one field aimed at the other tenant, and one with none."""
    fields = EVERY_ACTION[action].request.model_fields
    filler = {"id": "0" * 32, "target": "x", "agent": "x", "thread_id": "0" * 32, "settings": {}}
    if action == "put_mailbox":
        filler["settings"] = {"address": "x@x.test"}
    base = {name: filler[name] for name, field in fields.items() if field.is_required()}
    yield base
    for name, values in theirs.values(action).items():
        for value in values if name in fields else ():
            if not (name == "id" and action.startswith(("put_", "remove_"))):  # That id lies in the admin's own tenant.
                yield base | {name: value}
            if name == "tenant" and "id" in fields:
                yield base | {name: value, "id": "helper" if "agent" in action else "support"}


async def test_no_action_shows_or_changes_another_tenant(make_tenant, admin):
    mine, theirs = await Customer.make(make_tenant), await Customer.make(make_tenant)
    other = theirs.tenant

    async def state():
        return [
            await admin.call("get_tenant", tenant=other.id),
            [(key.id, key.state) for key in (await admin.call("key_list", target=other.id))["keys"]],
            (await admin.call("outbox", id=theirs.held)).state,
            [each.paused for each in (await admin.call("health", target=other.id)).mailboxes],
        ]

    before, answered = await state(), set()
    for action in sorted(FOR_ADMINS):
        for request in requests_naming(theirs, action):
            answer = await mine.owner.request(action, request)
            answered |= {action} if answer.ok else set()
            if answer.ok and action != "audit":  # Its own trail quotes its own requests.
                assert other.id not in json.dumps(answer), (action, request)
            assert not (answer.ok and action == "audit") or {each.tenant for each in answer.result.entries} <= {
                mine.tenant.id
            }
    assert await state() == before
    assert answered >= {"audit", "health", "key_list", "list_outbox", "mailboxes", "feed_list", "doctor", "usage"}
    assert [pause.target for pause in (await mine.owner.call("pause", target=mine.tenant.id)).paused] == [
        mine.tenant.id,
        mine.tenant.ref(),
    ]


@pytest.fixture
async def customer(make_tenant):
    return await Customer.make(make_tenant)


async def test_every_other_action_is_closed_to_an_admin(customer):
    closed = EVERY_ACTION.keys() - FOR_ADMINS
    assert closed >= {"put_tenant", "remove_tenant", "apply", "stage_fleet", "get_message", "send", "next"}
    for action in closed:
        assert (await customer.owner.refusal(action)).code == "forbidden", action


async def test_an_admin_cannot_become_an_operator_or_lift_an_operators_limits(customer, admin):
    owner, tenant = customer.owner, customer.tenant
    for action, request in (
        ("key_create", {"agent": "system.mallory"}),
        ("put_agent", {"tenant": "system", "id": "mallory", "settings": {}}),
        ("put_agent", {"id": "fast", "settings": {"requests_per_second": 10_000}}),
        ("key_list", {"target": "system"}),
    ):
        assert (await owner.refusal(action, **request)).code == "forbidden"
    assert (await owner.refusal("key_revoke", id="system.admin")).code == "not_found"
    assert (await owner.refusal("put_mailbox", id="a", settings={"address": "a@a.test"}, quota={})).code == "invalid"
    wide = {"address": "a@a.test", "send_to": [f"partner-{number}.test" for number in range(3000)]}
    assert (await owner.refusal("put_mailbox", id="a", settings=wide)).code == "too_large"
    await admin.call("pause", target=tenant.id)
    for action in ("resume", "pause"):
        assert (await owner.refusal(action, target=tenant.id)).code == "forbidden"
    await admin.call("resume", target=tenant.id)


async def test_an_admin_looks_after_its_own_tenant(customer, postroom):
    owner, tenant = customer.owner, customer.tenant
    assert [each.id for each in (await owner.call("list_outbox", state="held")).outgoing] == [customer.held]
    await owner.call("resume", target=tenant.ref())
    assert (await owner.call("approve", id=customer.held, wait=30)).state == "sent"
    await owner.call("put_agent", id="reader", settings={"mailboxes": {"support": ["read"]}})
    reader = await tenant.connect(key=(await owner.call("key_create", agent="reader")).key)
    assert (await reader.call("has_unread")).count == 1
    assert (await owner.call("key_revoke", id=customer.key_id))["keys"][0].state == "revoked"
    assert "put_agent" in {each.what for each in (await owner.call("audit", who=tenant.ref("owner"))).entries}
    checks = {each.check for each in (await owner.call("doctor", mailbox="support")).findings}
    assert {"imap", "smtp"} <= {check.split()[0].lower() for check in checks}
    assert not checks & {"nats", "vault", "workers"}
    postroom.as_agent(tenant, "owner")
    assert (await postroom("tenant", "usage", "--json")).json["mails_out"] == 1
    assert tenant.ref("reader") in (await postroom("key", "list")).out
