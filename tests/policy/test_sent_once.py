"""What the mailbox shows as done is not done again, whatever the store has forgotten."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from postroom.client import Client, Unavailable
from postroom.contract.actions import SEND
from postroom.contract.outbox import OutboxRecord
from postroom.contract.requests import Send
from postroom.policy.outbox.claims import OnceClaim
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.table import Table
from tests.support.core import core_bus
from tests.support.outbox import arrival, edit_record, reaches, settled
from tests.support.waiting import eventually


async def wipe(tenant):
    """Forget the tenant's outgoing mail, as a lost store would."""
    async with core_bus(tenant.stack) as bus:
        for bucket in (stores.RECORDS, stores.ONCE):
            await Table(bus, bucket, OutboxRecord).erase(f"{tenant.id}.>")


async def back_up(tenant, outgoing):
    """Returns what puts the record and its bytes back as they are now, dated before every service's start."""
    await settled(tenant.stack, outgoing)
    record = await edit_record(tenant.stack, outgoing, lambda record: record)
    async with core_bus(tenant.stack) as bus:
        body = await Blobs(bus, stores.BODIES).get(record.body)

    async def restore():
        async def body_is_dropped():
            return (await edit_record(tenant.stack, outgoing, lambda record: record)).body is None

        await eventually(body_is_dropped)
        async with core_bus(tenant.stack) as bus:
            await Blobs(bus, stores.BODIES).put(record.body.name, body)
        old = record.outgoing.model_copy(update={"created": record.outgoing.created - timedelta(hours=6)})
        await edit_record(tenant.stack, outgoing, lambda _: record.model_copy(update={"outgoing": old}))

    return restore


async def send(tenant, agent, action, **request):
    sent = await agent.call(action, wait=30, **request)
    assert sent.state == "sent"
    await settled(tenant.stack, sent)
    return sent


def form_mail(tenant, body):
    return f"From: {tenant.partner}\r\nSubject: Form\r\nDate: Mon, 1 Jan 2029 10:00:00 +0000\r\n\r\n{body}\r\n".encode()


async def test_a_confirmed_reply_is_sent_filed_and_stays_answered(tenant, agent, admin, postroom):
    lost = f"data-lost@{tenant.partners}"
    mail = await arrival(tenant, agent, sender=lost, headers={"Cc": f"rcpt-450@{tenant.partners}"})
    reply = await agent.call("reply", uid=mail.uid, body="Hello", reply_all=True, wait=30)
    assert reply.state == "uncertain"
    postroom.as_operator(tenant.stack)
    await postroom("outbox", "confirm", reply.id)
    await settled(tenant.stack, reply)
    sent = await reaches(agent, reply, "sent")
    assert [each.state for each in sent.recipients] == ["sent", "failed"]
    assert {"\\Seen", "\\Answered"} <= set((await agent.call("get_message", uid=mail.uid)).flags)
    assert (await agent.refusal("reply", uid=mail.uid, body="Hello")).outgoing.id == reply.id
    assert len(tenant.received(lost)) == len(tenant.stack.mail.messages(tenant.address(), "Sent")) == 1
    assert (await admin.refusal("outbox_retry", id=reply.id)).code == "conflict"


@pytest.mark.parametrize("named", [{"attempt": 1}, {}], ids=["named", "as released"])
async def test_a_retry_that_is_clicked_twice_sends_one_more_copy(tenant, agent, admin, named):
    lost = f"data-lost@{tenant.partners}"
    mail = await agent.call("send", to=lost, body="Hello", wait=30)
    assert (await admin.call("outbox_retry", id=mail.id, wait=30, **named)).state == "uncertain"
    refusal = await admin.refusal("outbox_retry", id=mail.id, **named)
    assert (refusal.code, refusal.outgoing.attempts, len(tenant.received(lost))) == ("conflict", 2, 2)
    answers = await asyncio.gather(
        *(admin.request("outbox_retry", {"id": mail.id, "attempt": 2, "wait": 30}) for _ in "ab")
    )
    assert Counter(answer.ok for answer in answers) == {True: 1, False: 1}
    assert len(tenant.received(lost)) == 3


async def test_imported_mail_that_is_flagged_as_answered_needs_again(make_tenant):
    tenant = await make_tenant({"support": {"send_to": [], "reply_to_sender": True}})
    agent = await tenant.connect()
    with tenant.imap() as imap:
        imap.append("INBOX", b"Message-ID: <2017@x.test>\r\n" + form_mail(tenant, "Old"), ["\\Seen", "\\Answered"])
    assert (await agent.refusal("reply", uid=1, body="Hello")).code == "already_replied"
    await send(tenant, agent, "reply", uid=1, body="Hello", again=True)


@pytest.mark.parametrize("trace", ["flag", "copy"])
async def test_after_a_wipe_either_trace_stops_a_second_reply(make_tenant, trace):
    tenant = await make_tenant({"support": {"sent_copy": "never" if trace == "flag" else "auto"}})
    agent = await tenant.connect()
    mail = await arrival(tenant, agent)
    await send(tenant, agent, "reply", uid=mail.uid, body="Hello")
    if trace == "copy":
        await agent.call("flag", uid=mail.uid, remove=["\\Answered"])
    await wipe(tenant)
    assert (await agent.refusal("reply", uid=mail.uid, body="Hello")).code == "already_replied"


async def test_after_a_wipe_an_idempotency_key_still_gives_the_first_mail(tenant, agent):
    mail = await arrival(tenant, agent)
    asked = {
        "forward": {"uid": mail.uid, "to": tenant.partner},
        "send": {"to": tenant.partner, "subject": "Größe", "body": "Hello"},
        "reply": {"uid": mail.uid, "body": "Hello", "again": True},
    }
    first = [await send(tenant, agent, action, idempotency_key=action, **how) for action, how in asked.items()]
    await wipe(tenant)
    second = [await send(tenant, agent, action, idempotency_key=action, **how) for action, how in asked.items()]
    assert [(each.id, each.message_id) for each in second] == [(each.id, each.message_id) for each in first]
    await wipe(tenant)
    other = await agent.refusal("send", to=f"bob@{tenant.partners}", body="Hello", idempotency_key="send")
    assert (other.code, other.outgoing.recipients[0].address) == ("conflict", tenant.partner)
    assert len(tenant.received()) == 3


@pytest.mark.parametrize("is_wiped", [False, True])
async def test_the_sdk_searches_sent_only_when_it_tries_a_send_again(make_tenant, proxy, monkeypatch, is_wiped):
    tenant = await make_tenant(apply=False)
    tenant.write_secret(email_url=f"{proxy.url} {tenant.mail.url.split()[1]}")
    await tenant.apply(store_secrets=False)
    await tenant.wait_until()
    with tenant.imap() as imap:
        imap.append("Sent", b"Subject: An empty folder is never searched\r\n\r\n")
    async with Client(tenant.stack.nats_url, tenant.key()) as client:
        call, tries = client.connection.call, []

        async def lose_the_first_answer(*request, **options):
            tries.append(sent := await call(*request, **options))
            if len(tries) > 1:
                return sent
            await settled(tenant.stack, sent)
            assert not proxy.sent(rb"(?i)original-message-id")
            if is_wiped:
                await wipe(tenant)
            raise Unavailable("The answer was lost.")

        monkeypatch.setattr(client.connection, "call", lose_the_first_answer)
        await client.send(tenant.partner, "Hello", "Hello.", wait=30)
    assert [(each.state, each.message_id) for each in tries] == [("sent", tries[0].message_id)] * 2
    assert len(tenant.received()) == 1 and bool(proxy.sent(rb"(?i)original-message-id")) == is_wiped


async def test_a_false_claim_that_a_key_is_new_sends_nothing_twice(tenant):
    request = Send(to=[tenant.partner], body="Hello", idempotency_key="used", wait=30)
    async with Client(tenant.stack.nats_url, tenant.key()) as client:
        first, second = [await client.connection.call(SEND, request, is_first_try=True) for _ in range(2)]
    assert first.message_id == second.message_id and len(tenant.received()) == 1


@pytest.mark.parametrize(("sent_copy", "ends"), [("auto", "sent"), ("never", "cancelled")])
@pytest.mark.parametrize("approval", [[], ["reply"]], ids=["queued", "held"])
async def test_mail_that_waited_in_the_backup_and_has_gone_out_since_is_not_sent_again(
    make_tenant, admin, approval, sent_copy, ends
):
    tenant = await make_tenant({"support": {"approval": approval, "sent_copy": sent_copy}})
    agent = await tenant.connect()
    mail = await arrival(tenant, agent)
    await admin.call("pause", target=tenant.id)
    reply = await agent.call("reply", uid=mail.uid, body="Hello")
    restore = await back_up(tenant, reply)
    await admin.call("resume", target=tenant.id)
    if approval:
        await admin.call("approve", id=reply.id)
    await reaches(agent, reply, "sent")

    await admin.call("pause", target=tenant.id)
    await restore()
    await admin.call("resume", target=tenant.id)
    await settled(tenant.stack, await reaches(agent, reply, ends))
    assert len(tenant.received()) == 1
    assert not (await agent.call("has_unread")).unread
    assert (await agent.refusal("reply", uid=mail.uid, body="Hello")).code == "already_replied"


async def test_two_form_mails_that_differ_only_in_their_bodies_are_each_answered_once(tenant, agent):
    first, second, twin = [await arrival(tenant, agent, raw=form_mail(tenant, body)) for body in ("Ada", "Bob", "Bob")]
    assert first.fingerprint == second.fingerprint
    for mail in (first, second):
        await send(tenant, agent, "reply", uid=mail.uid, body="Hello")
    assert (await agent.refusal("reply", uid=twin.uid, body="Hello")).code == "already_replied"


async def test_a_lock_of_format_1_still_holds_for_the_form_mail_that_it_was_taken_for(make_tenant):
    tenant = await make_tenant({"support": {"approval": ["reply"]}})
    agent = await tenant.connect()
    first, second = [await arrival(tenant, agent, raw=form_mail(tenant, body)) for body in ("Ada", "Bob")]
    held = await agent.call("reply", uid=first.uid, body="Hello")
    key = (await edit_record(tenant.stack, held, lambda record: record)).once
    async with core_bus(tenant.stack) as bus:
        once = Table(bus, stores.ONCE, OnceClaim)
        await once.put(key.rpartition(".")[0], await once.get(key))
        await once.erase(key)
    assert (await agent.refusal("reply", uid=first.uid, body="Hello")).code == "already_replied"
    assert (await agent.call("reply", uid=second.uid, body="Hello")).state == "held"


async def test_a_draft_to_an_address_that_cyrus_would_alter_is_refused(make_tenant, cyrus, tenant, agent):
    on_cyrus = await make_tenant(mail=cyrus)
    refusal = await (await on_cyrus.connect()).refusal("draft", to=f"jörg@{on_cyrus.partners}", body="Hello")
    assert (refusal.code, "not ASCII" in refusal.message) == ("invalid", True)
    assert not cyrus.messages(on_cyrus.address(), "Drafts")
    draft = await agent.call("draft", to=f"jörg@{tenant.partners}", body="Hello")
    verdict = await agent.call("send_draft", uid=draft.uid, dry_run=True)
    assert [each.address for each in verdict.recipients] == [f"jörg@{tenant.partners}"]


async def test_mail_whose_copy_cyrus_has_altered_is_not_followed_up_to_someone_else(make_tenant, cyrus):
    tenant = await make_tenant(mail=cyrus)
    agent = await tenant.connect()
    sent = await send(tenant, agent, "send", to=f"jörg@{tenant.partners}", body="Hello")
    assert "altered an address" in (await agent.refusal("reply", thread_id=sent.thread_id, body="Well?")).message
