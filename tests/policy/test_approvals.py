import base64
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.outbox import arrival, edit_record, reaches, settled
from tests.support.waiting import eventually


@pytest.fixture
async def tenant(make_tenant):
    agents = {"helper": {"mailboxes": {"support": ["read", "write"]}}, "boss": {"mailboxes": {"support": ["approve"]}}}
    return await make_tenant({"support": {"approval": ["send", "reply"], "limits": {"held": 2}}}, agents)


@pytest.fixture
async def boss(tenant):
    return await tenant.connect("boss")


async def test_what_is_approved_is_exactly_what_was_shown(tenant, agent, boss):
    bob = f"bob@{tenant.partners}"
    upload = await agent.call("upload", data=base64.b64encode(b"1,2").decode(), filename="a.csv")
    mail = {"to": tenant.partner, "bcc": bob, "subject": "Größe", "body": "[Pay here](https://evil.test)"}
    held = await agent.call("send", attachments=[{"upload": upload.id}], wait=30, **mail)
    assert held.state == "held"

    shown = await boss.call("preview", id=held.id)
    assert [each.address for each in shown.outgoing.recipients] == [tenant.partner, bob]
    assert ["Subject", "Größe"] in shown.headers
    assert [part.content_type for part in shown.parts] == ["text/plain", "text/html", "text/csv"]
    assert 'href="https://evil.test"' in shown.parts[1].text
    raw = base64.b64decode((await boss.call("preview", id=held.id, raw_offset=0)).raw.data)

    assert (await boss.refusal("approve", id=held.id, digest="0" * 64)).code == "conflict"
    sent = await boss.call("approve", id=held.id, digest=shown.digest, wait=30)
    assert (sent.state, sent.decided_by) == ("sent", tenant.ref("boss"))
    with tenant.stack.mail.imap(bob) as imap:
        assert imap.fetch([1], ["BODY.PEEK[]"])[1][b"BODY[]"].endswith(raw)


async def test_a_rejected_reply_is_final_and_frees_the_mail(tenant, agent, boss):
    mail = await arrival(tenant, agent)
    held = await agent.call("reply", uid=mail.uid, body="Rude")
    assert (await agent.refusal("reply", uid=mail.uid, body="Kind")).code == "already_replied"
    assert not (await agent.call("has_unread")).unread

    await boss.call("reject", id=held.id, reason="Be kind.")
    event = await agent.next_event("outbox")
    assert (event.data.state, event.data.reason) == ("rejected", "Be kind.")
    assert (await boss.refusal("approve", id=held.id)).code == "conflict"

    async def is_unread():
        return (await agent.call("has_unread")).unread

    await eventually(is_unread)
    assert (await agent.call("reply", uid=mail.uid, body="Kind")).state == "held"


async def test_an_approval_lifts_the_hold_and_no_other_rule(tenant, agent, boss):
    held = await agent.call("send", to=tenant.partner, body="")
    tenant.mailboxes["support"]["send_to"] = []
    tenant.agents["helper"]["mailboxes"]["support"] = ["approve"]
    await tenant.apply()
    assert (await boss.refusal("approve", id=held.id)).code == "recipient_not_allowed"
    assert "its own mail" in (await (await tenant.connect()).refusal("approve", id=held.id)).message
    assert (await boss.call("outbox", id=held.id)).state == "held"


async def test_held_mail_is_capped_and_expires_after_three_days(stack, tenant, agent, boss):
    first, _ = [await agent.call("send", to=tenant.partner, body="") for _ in range(2)]
    assert (await agent.refusal("send", to=tenant.partner, body="")).code == "rate_limited"
    assert datetime.fromisoformat(first.expires) - datetime.fromisoformat(first.created) == timedelta(days=3)

    def three_days_later(record):
        return record.model_copy(update={"outgoing": record.outgoing.model_copy(update={"expires": datetime.now(UTC)})})

    await edit_record(stack, first, three_days_later)
    assert (await boss.refusal("approve", id=first.id)).code == "conflict"
    await reaches(agent, first, "expired")
    assert (await agent.next_event("outbox")).data.id == first.id
    assert (await agent.call("send", to=tenant.partner, body="")).state == "held"


async def test_a_mail_stays_answered_whichever_of_two_replies_is_rejected(tenant, agent, boss):
    for rejected in (0, 1):
        mail = await arrival(tenant, agent)
        held = [await agent.call("reply", uid=mail.uid, body="Hello", again=again) for again in (False, True)]
        sent = await boss.call("approve", id=held[1 - rejected].id, wait=30)
        await settled(tenant.stack, sent)
        await settled(tenant.stack, await boss.call("reject", id=held[rejected].id))
        assert "\\Seen" in (await agent.call("get_message", uid=mail.uid)).flags
        assert (await agent.refusal("reply", uid=mail.uid, body="Hello")).outgoing.id == sent.id


async def test_no_header_spares_a_reply_to_others_its_approval(make_tenant):
    tenant = await make_tenant({"support": {"approval": ["send"]}})
    agent, cfo = await tenant.connect(), f"cfo@{tenant.partners}"
    for headers, state in (
        ({"Reply-To": cfo}, "held"),
        ({"Cc": cfo}, "held"),
        ({"Reply-To": tenant.partner.upper()}, "queued"),
    ):
        mail = await arrival(tenant, agent, headers=headers)
        assert (await agent.call("reply", uid=mail.uid, body="Pay", reply_all=True)).state == state
    two = await arrival(tenant, agent, raw=f"From: {tenant.partner}, {cfo}\r\n\r\nHello".encode())
    assert (await agent.call("reply", uid=two.uid, body="Pay")).state == "held"
