"""Outlook.com replaces the Message-ID, and names the new one only in its answer to DATA."""

import pytest

from tests.support.conversations import TURNS, SupportDesk
from tests.support.scripted_smtp import ScriptedSmtp
from tests.support.waiting import TIMEOUT

THEIRS = "<AB1PR01MB0001C0FFEE@AB1PR01MB0001.EURPRD01.PROD.OUTLOOK.COM>"
BOUNCE = """From: postmaster@outlook.test
Subject: Undeliverable
Content-Type: multipart/report; report-type=delivery-status; boundary=b

--b
Content-Type: message/delivery-status

Reporting-MTA: dns; outlook.test

Final-Recipient: rfc822; {recipient}
Action: failed
Status: 5.1.1

--b
Content-Type: text/rfc822-headers

Message-ID: {id}

--b--
"""


@pytest.fixture
async def sent(make_tenant):
    """The desk of a mailbox, and a mail that it has sent."""
    tenant = await make_tenant({"support": {"sent_copy": "never"}}, {"helper": TURNS})
    desk = await SupportDesk.open(tenant)
    async with ScriptedSmtp(answers={"dot": f"250 2.0.0 OK {THEIRS} [Hostname=AB1PR01MB0001]"}) as server:
        tenant.write_secret(email_url=f"{tenant.mail.url.split()[0]} {server.url().split()[1]}")
        return desk, await desk.agent.call("send", to=tenant.partner, body="Hello.", wait=TIMEOUT)


async def test_a_bounce_that_names_only_the_new_id_finds_our_mail_in_that_mailbox_alone(sent, tenant, agent):
    desk, outgoing = sent
    bounce = BOUNCE.format(recipient=desk.tenant.partner, id=THEIRS).replace("\n", "\r\n").encode()
    for each in (desk.tenant, tenant):
        each.deliver(raw=bounce, sender="")
    assert (await desk.live.next("message")).data.bounce.outgoing_id == outgoing.id
    assert (await agent.next_message()).bounce.outgoing_id is None
    turn = await desk.turn()
    assert (turn.reason, turn.outgoing) == ("bounced", outgoing.id)
    assert (await desk.agent.call("outbox", id=outgoing.id)).recipients[0].bounced


async def test_an_answer_that_names_only_the_new_id_joins_our_mails_thread(sent):
    desk, outgoing = sent
    desk.write("Hello to you.", headers={"In-Reply-To": THEIRS, "References": THEIRS})
    assert (await desk.turn()).thread_id == outgoing.thread_id
