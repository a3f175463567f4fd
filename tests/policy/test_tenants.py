"""An agent does the worst that its key allows, and another tenant notices nothing."""

import asyncio
import base64
import json
from urllib.parse import urlsplit

import pytest

from postroom.contract.actions import ACTIONS
from postroom.contract.operations import OPERATIONS
from tests.support.outbox import arrival
from tests.support.waiting import eventually

READ_WRITE = ["read", "write", "delete"]


@pytest.fixture
async def victim(make_tenant):
    return await make_tenant({"support": {"approval": ["send"]}})


@pytest.fixture
async def hijacked(make_tenant):
    """Its `helper` has `support`, but not `payroll`."""
    agents = {"helper": {"mailboxes": {"support": READ_WRITE}}, "clerk": {"mailboxes": {"payroll": READ_WRITE}}}
    agents["approver"] = {"mailboxes": {"support": ["approve"]}}
    return await make_tenant({"support": {}, "payroll": {"approval": ["send"]}}, agents)


def violations(agent):
    return [error for error in agent.errors if "permissions violation" in str(error).lower()]


async def test_no_subscription_shows_what_is_outside_the_grant(victim, hijacked):
    agent, owner, clerk = await hijacked.connect(), await victim.connect(), await hijacked.connect("clerk")
    denied = [">", "*.>", "postroom.>", "postroom.events.>", "postroom.events.*.support.>", "postroom.api.>"]
    denied += [f"postroom.events.{victim.id}.support.>", f"postroom.events.{hijacked.id}.*.message"]
    denied += [f"postroom.events.{hijacked.id}.payroll.>", f"postroom.api.{hijacked.id}.helper.*"]
    denied += ["_INBOX.>", f"_INBOX.{victim.id}.helper.>", f"_INBOX.{hijacked.id}.*.>", "$SYS.>", "$JS.>", "event.>"]
    heard = []

    async def hear(message):
        heard.append(message.subject)

    for subject in denied:
        await agent.nats.subscribe(subject, cb=hear)
        await agent.nats.subscribe(subject, queue="policy", cb=hear)
    own = await agent.subscribe()
    await arrival(victim, owner)
    await arrival(hijacked, clerk, "payroll")
    hijacked.deliver()
    await own.next("message")
    assert heard == []
    assert len(violations(agent)) == 2 * len(denied)
    assert {(event.tenant, event.mailbox) for event in own.seen} == {(hijacked.id, "support")}


async def test_nothing_can_be_published_but_the_agents_own_requests(victim, hijacked):
    agent, owner = await hijacked.connect(), await victim.connect()
    events = await owner.subscribe()
    denied = [f"postroom.api.{victim.id}.helper.next", f"postroom.api.{hijacked.id}.clerk.next"]
    denied += ["postroom.api.system.admin.key_create", f"postroom.api.{hijacked.id}.helper.next.more"]
    denied += [f"postroom.events.{tenant.id}.support.message" for tenant in (victim, hijacked)]
    denied += [f"event.{victim.id}.support.message", f"_INBOX.{victim.id}.helper.x", "leases.issue", "outbox.a.b"]
    denied += ["$JS.API.STREAM.DELETE.EVENTS", "$JS.API.STREAM.PURGE.OUTBOX", "$KV.registry.key.x", "$JS.ACK.EVENTS.x"]
    denied += ["$SYS.REQ.USER.AUTH", "$SYS.REQ.SERVER.PING.CONNZ", "postroom.api.*.*.next", "postroom.api.>"]
    for subject in denied:
        await agent.nats.publish(subject, b'{"type": "message", "data": {}}', f"_INBOX.{hijacked.id}.helper.x")
    await agent.call("mailboxes")
    assert len(violations(agent)) == len(denied)
    sent = victim.deliver()
    assert (await events.next("message")).data.message_id == sent.message_id


async def test_a_request_with_a_foreign_reply_subject_is_not_carried_out(stack, admin, victim, hijacked):
    agent, owner = await hijacked.connect(), await victim.connect()
    events, inbox = await owner.subscribe(), await owner.nats.subscribe(f"_INBOX.{victim.id}.helper.x")
    waiting = victim.deliver()
    await events.next("message")
    replies = [f"postroom.events.{victim.id}.support.message", inbox.subject, f"_INBOX.{hijacked.id}.clerk.x"]
    replies += [f"_INBOX.{hijacked.id}.helper2.x", f"postroom.api.{victim.id}.helper.next"]
    replies += ["$JS.API.STREAM.DELETE.EVENTS", "$JS.API.STREAM.PURGE.EVENTS", f"event.{victim.id}.support.message"]
    before = stack.metric("policy", "postroom_requests_dropped_total")
    mail = json.dumps({"to": hijacked.partner, "body": "Hello"}).encode()
    for reply in replies:
        await agent.nats.publish(f"postroom.api.{hijacked.id}.helper.send", mail, reply)
    await eventually(lambda: stack.metric("policy", "postroom_requests_dropped_total") == before + len(replies))

    assert (await agent.call("list_outbox")).outgoing == []
    [claimed] = (await owner.call("next", max=10, wait=5)).events
    assert (claimed.event.data.message_id, claimed.attempt) == (waiting.message_id, 1)
    assert inbox.pending_msgs == 0
    assert all(event.get("specversion") for event in events.seen)
    noted = await eventually(lambda: _entries(admin, tenant=hijacked.id, kind="refusal"))
    assert noted[0].rule == "reply_subject"


async def _entries(admin, **query):
    return (await admin.call("audit", **query)).entries


async def test_an_error_does_not_say_whether_another_mailbox_exists(victim, hijacked):
    agent = await hijacked.connect()
    names = ["payroll", "nothing", victim.ref(), f"{victim.id}.nothing", victim.address(), hijacked.address("payroll")]
    names += ["*", ">", f"../{victim.id}/support", f"support.{victim.id}", ""]
    for action in ("list_unread", "list_outbox"):
        errors = [await agent.refusal(action, mailbox=name) for name in names]
        assert errors == [errors[0]] * len(names)
        assert errors[0].code == "forbidden"
    assert (await agent.refusal("list_outbox", tenant=victim.id)) == await agent.refusal("list_outbox", tenant="none")
    assert [each.mailbox for each in (await agent.call("mailboxes")).mailboxes] == ["support"]


async def test_receipts_uploads_outbox_ids_and_idempotency_keys_are_worthless_to_another_agent(victim, hijacked):
    agent, approver = await hijacked.connect(), await hijacked.connect("approver")
    for tenant, name, mailbox in ((victim, "helper", "support"), (hijacked, "clerk", "payroll")):
        owner = await tenant.connect(name)
        tenant.deliver(mailbox)
        [claimed] = (await owner.call("next", wait=30)).events
        upload = await owner.call("upload", data=base64.b64encode(b"secret").decode())
        held = await owner.call("send", to=tenant.partner, body="Private", idempotency_key=name)

        for action in ("ack", "extend", "release"):
            assert (await agent.refusal(action, receipts=[claimed.receipt])).code == "invalid"
        attach = {"to": hijacked.partner, "body": "", "attachments": [{"upload": upload.id}]}
        assert (await agent.refusal("send", **attach)).code == "not_found"
        assert (await agent.refusal("upload", id=upload.id, offset=6, data="eA==")).code == "not_found"
        for caller, action in ((agent, "outbox"), (approver, "preview"), (approver, "approve"), (approver, "reject")):
            assert await caller.refusal(action, id=held.id) == await caller.refusal(action, id="0" * 32)
        mine = await agent.call("send", to=hijacked.partner, body="Private", idempotency_key=name)
        assert mine.id != held.id
        assert held.id not in [each.id for each in (await agent.call("list_outbox")).outgoing]

        assert (await owner.call("outbox", id=held.id)).state == "held"
        await owner.call("release", receipts=[claimed.receipt])
        assert (await owner.call("next", wait=30)).events[0].event.id == claimed.event.id


async def test_an_agent_cannot_operate_and_an_operator_cannot_read(tenant, agent, admin):
    for name in OPERATIONS:
        assert (await agent.refusal(name)).code == "forbidden"
    for name in ACTIONS.keys() - {
        "mailboxes",
        "outbox",
        "list_outbox",
        "preview",
        "approve",
        "reject",
        "hand_back",
        "list_threads",
    }:
        assert (await admin.refusal(name, mailbox=tenant.ref())).code == "forbidden"


async def test_bytes_that_a_client_library_would_never_send_do_not_shut_the_door(stack, tenant, agent):
    api, inbox = f"postroom.api.{tenant.ref('helper')}.".encode(), f"_INBOX.{tenant.ref('helper')}.".encode()
    server = urlsplit(stack.nats_url)
    reader, writer = await asyncio.open_connection(server.hostname, server.port)
    login = json.dumps({"auth_token": tenant.key(), "headers": True, "verbose": False}).encode()
    writer.write(b"CONNECT %b\r\nSUB %b> 1\r\n" % (login, inbox))
    for subject, reply in ((b"\xff", b"x"), (b"next", b"\xff"), (b"ne\x0cxt", b"x"), (b"next", b"x" * 3000)):
        writer.write(b"PUB %b %b 0\r\n\r\n" % (api + subject, inbox + reply))
    for header in (b"x", b"NATS/1.0 \xff\xfe\r\n\r\n", b"NATS/1.0 503\r\n\r\n", b"NATS/1.0\r\n\xff: \r\n\r\n"):
        writer.write(b"HPUB %bmailboxes %bx %d %d\r\n%b\r\n" % (api, inbox, len(header), len(header), header))
    writer.write(b"PUB %bmailboxes %blast 0\r\n\r\n" % (api, inbox))
    try:
        await asyncio.wait_for(reader.readuntil(inbox + b"last"), 30)
    finally:
        writer.close()
    assert (await agent.call("mailboxes")).agent == "helper"


@pytest.mark.parametrize(
    ("action", "body", "named"),
    [
        ("get_message", b"{}", "uid: required"),
        ("get_message", b'{"uid": "first"}', "uid:"),
        ("get_message", b'{"uid": true}', "uid:"),
        ("list_unread", b'{"limt": 5}', "limt: unknown key. The keys are: before_uid, compact, folder,"),
        ("list_unread", b"[]", "request:"),
        ("list_unread", b"\xff{", "request:"),
        ("send", b'{"to": "a@b.test", "body": "", "subject": "a\\nBcc: c@d.test"}', "subject:"),
        ("send", b'{"body": ""}', "to:"),
        ("send", b'{"to": "a@b.test", "body": null}', "body: required"),
        ("send", b'{"to": "a@b.test", "body": "\\ud800"}', "request:"),
        ("frobnicate", b"{}", "no such action"),
    ],
)
async def test_a_malformed_request_is_invalid_and_names_the_field(make_tenant, action, body, named):
    tenant = await make_tenant(wait=False, store_secrets=False)
    answer = await (await tenant.connect()).request(action, body)
    assert (answer.error.code, answer.error.retryable) == ("invalid", False)
    assert named in answer.error.message
