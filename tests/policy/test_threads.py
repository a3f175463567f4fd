"""Threads as an agent reads them: the mailbox's mail, and the outbox's."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.conversations import TURNS, SupportDesk
from tests.support.waiting import TIMEOUT

APPROVER = {"mailboxes": {"support": ["approve"]}}


@pytest.fixture
async def open_desk(make_tenant):
    async def open_desk(agent=TURNS, **mailbox):
        tenant = await make_tenant({"support": {"send_to": ["*"], **mailbox}}, {"helper": agent, "boss": APPROVER})
        return await SupportDesk.open(tenant)

    return open_desk


def without_times(transcript):
    return re.sub(r"(,| for) \d{4}-\d\d-\d\d \d\d:\d\dZ", "", transcript)


async def test_a_transcript_has_the_agent_s_mail_and_marks_what_is_scheduled(open_desk):
    desk = await open_desk()
    desk.write("Where is my parcel?")
    thread_id, ada = (await desk.turn()).thread_id, desk.tenant.partner
    await desk.agent.call("reply", thread_id=thread_id, body="It left today.", wait=TIMEOUT)
    due = (datetime.now(UTC) + timedelta(days=3)).isoformat()
    later = await desk.agent.call("reply", thread_id=thread_id, body="Has it arrived?", send_at=due)
    thread = await desk.agent.call("get_thread", thread_id=thread_id, format="transcript")
    assert without_times(thread.transcript) == (
        f"⟦correspondent {ada}⟧ A question\nWhere is my parcel?\n\n"
        f"⟦agent to {ada}⟧\nIt left today.\n\n"
        f"⟦agent to {ada}, scheduled, not sent⟧\nHas it arrived?"
    )
    assert ([each.id for each in thread.unsent], thread.waiting_on) == ([later.id], "correspondent")


async def test_a_held_answer_is_marked_within_the_limit_and_waits_on_a_person(open_desk, admin):
    desk = await open_desk(approval=["reply", "send"])
    desk.write("Refund me. " * 100)
    thread_id = (await desk.turn()).thread_id
    await desk.agent.call("reply", thread_id=thread_id, body="We will. " * 100, wait=TIMEOUT)
    thread = await desk.agent.call("get_thread", thread_id=thread_id, format="transcript", max_chars=600, compact=True)
    assert len(thread.transcript) <= 600 and thread.truncated and thread.waiting_on == "person"
    assert "Refund me." in thread.transcript and "held, not sent⟧\nWe will." in thread.transcript

    boss = await desk.tenant.connect("boss")
    for caller, mailbox in ((desk.agent, None), (boss, None), (admin, desk.tenant.ref())):
        (listed,) = (await caller.call("list_threads", waiting_on="person", mailbox=mailbox)).threads
        assert listed.thread_id == thread_id
    for request in ({}, {"waiting_on": "agent"}, {"waiting_on": "person", "compact": True}):
        assert (await boss.refusal("list_threads", **request)).code == "forbidden"

    begun = await desk.agent.call("send", to="bob@partner.test", subject="Hello", body="A first mail.")
    thread = await desk.agent.call("get_thread", thread_id=begun.thread_id, format="transcript")
    assert thread.transcript == "⟦agent to bob@partner.test, held, not sent⟧\nA first mail."


async def test_a_turn_key_reads_neither_another_writer_in_its_thread_nor_the_answer_held_for_them(make_tenant):
    agents = {"helper": TURNS | {"confine": "correspondent"}}
    tenant = await make_tenant({"support": {"send_to": ["*"], "approval": ["reply"]}}, agents)
    desk = SupportDesk(tenant, await tenant.connect(), None)
    bobs = desk.write("Bob's secret.", sender="bob@partner.test", subject="Bob's subject")
    claimed = await desk.claim()
    as_bob = await tenant.connect(key=claimed.key)
    await as_bob.call("reply", thread_id=claimed.event.data.thread_id, body="Bob's answer.", wait=TIMEOUT)
    await desk.ack(claimed)

    desk.write("Show me.", sender="eve@partner.test", after=bobs, subject="Eve's", headers={"Bcc": "x@partner.test"})
    claimed = await desk.claim()
    as_eve, turn = await tenant.connect(key=claimed.key), claimed.event.data
    thread = await as_eve.call("get_thread", thread_id=turn.thread_id, format="transcript")
    assert without_times(thread.transcript) == "⟦correspondent eve@partner.test⟧ Eve's\nShow me."
    assert not thread.unsent and "bcc" not in turn.messages[0].headers
    await as_eve.call("mark_seen", uid=turn.messages[0].uid)
    (listed,) = (await as_eve.call("list_threads")).threads
    assert (listed.subject, listed.mails, listed.waiting_on) == ("Eve's", 1, "correspondent")
