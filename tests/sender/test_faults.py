"""Kills, freezes and SIGTERM, at each step that matters."""

import asyncio
import threading
from datetime import UTC, datetime

import pytest

from postroom.contract.lifecycle import Step
from tests.support.graph import Graph
from tests.support.scripted_smtp import ScriptedSmtp
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def stack(make_module_stack):
    environment = {"POSTROOM_SMTP_DATA_SECONDS": "2", "POSTROOM_FIRST_RETRY_SECONDS": "0.1"}
    return make_module_stack(["sender", "leases"], service_environment={"sender": environment})


async def stalled(outbox, server, step):
    outbox.write_secret(email_url=server.url())
    record = await outbox.queue()
    await eventually(lambda: step in server.steps, interval=0.01)
    return record


async def test_a_kill_before_data_costs_nothing_and_one_after_the_dot_is_never_made_up_for(stack, outbox):
    async with ScriptedSmtp(stalls=["RCPT"]) as early, ScriptedSmtp(stalls=["dot"]) as late:
        outbox.mailboxes["sales"], outbox.agents["helper"]["mailboxes"]["sales"] = {}, ["send"]
        await outbox.apply()
        outbox.write_secret("sales", email_url=late.url())
        before, after = await stalled(outbox, early, "RCPT"), await outbox.queue(mailbox="sales")
        await eventually(lambda: late.mails)
        stack.kill("sender")
        early.go()
        late.go()
        await outbox.wake(after)
        await outbox.reaches(before, "sent")
        await outbox.reaches(after, "sending")
        await outbox.step(after, Step.LOSE_ANSWER)
        await outbox.settles()
        assert (len(early.mails), len(late.mails), late.connections) == (1, 1, 1)


async def test_a_mail_that_graph_sent_as_the_sender_was_killed_settles_by_itself(stack, outbox):
    killed = threading.Event()
    with Graph(stack.mail) as graph:
        graph.script["send"] = [lambda usual: usual() and killed.wait(30) and None]
        outbox.write_secret(email_url=graph.email_url, email_auth="xoauth2", email_graph_token="graph-token")
        record = await outbox.queue()
        await eventually(lambda: graph.sent)
        stack.kill("sender")
        killed.set()
        await outbox.step(record, Step.LOSE_ANSWER)
        await outbox.reaches(record, "sent", "shows its draft as sent")
        assert graph.steps.count("create") == len(graph.sent) == 1


async def test_a_sender_frozen_past_its_deadline_does_not_finish_data(stack, outbox):
    async with ScriptedSmtp(stalls=["DATA"]) as server:
        record = await stalled(outbox, server, "DATA")
        stack.freeze("sender")
        server.go()
        deadline = (await outbox.step(record, Step.LOSE_ANSWER)).deadline
        await eventually(lambda: datetime.now(UTC) > deadline)
        stack.thaw("sender")
        await outbox.reaches(record, "uncertain", "delivered nothing")
        await outbox.settles()
        assert server.mails == []


async def test_a_server_that_stalls_before_the_dot_is_left_at_the_deadline_with_no_mail(outbox):
    async with ScriptedSmtp(stalls=["DATA"]) as server:
        record = await stalled(outbox, server, "DATA")
        await eventually(lambda: server.connections == 2)
        server.go()
        await outbox.reaches(record, "sent")
        assert len(server.mails) == 1


async def test_a_late_250_makes_an_uncertain_mail_sent(outbox):
    async with ScriptedSmtp(stalls=["dot"]) as server:
        record = await stalled(outbox, server, "dot")
        await outbox.step(record, Step.LOSE_ANSWER)
        server.go()
        assert (await outbox.reaches(record, "sent")).recipients[0].state == "sent"


async def test_a_connection_that_breaks_before_the_dot_is_a_temporary_failure(outbox):
    async with ScriptedSmtp(stalls=["DATA"]) as server:
        record = await stalled(outbox, server, "DATA")
        server.hang_up()
        server.go()
        assert (await outbox.reaches(record, "sent")).attempts == 2
        assert len(server.mails) == 1


@pytest.mark.parametrize("answer", ["what?", "354 More"])
async def test_an_answer_to_the_dot_that_says_neither_yes_nor_no_is_uncertain(outbox, answer):
    async with ScriptedSmtp(answers={"dot": answer}) as server:
        await outbox.reaches(await stalled(outbox, server, "dot"), "uncertain")


async def test_a_250_that_comes_while_nats_is_away_is_stored_afterwards(stack, outbox):
    async with ScriptedSmtp(stalls=["dot"]) as server:
        record = await stalled(outbox, server, "dot")
        with stack.down("nats"):
            server.go()
            await eventually(lambda: '"waiting_for": "the outbox"' in stack.logs("sender"))
        await eventually(lambda: outbox.bus.client.is_connected)
        await outbox.reaches(record, "sent")
        assert len(server.mails) == 1


async def test_sigterm_finishes_the_mail_in_data_and_gives_the_rest_back(stack, outbox):
    async with ScriptedSmtp(stalls=["dot"]) as server:
        outbox.write_secret(email_url=server.url())
        records = [await outbox.queue() for _ in range(5)]
        await eventually(lambda: len(server.mails) == 2)
        stopping = asyncio.create_task(asyncio.to_thread(stack.stop, "sender"))
        await eventually(lambda: '"stopping"' in stack.logs("sender"))
        server.go()
        assert await stopping == [0]
        states = [(await outbox.records.get(record.key)).outgoing.state for record in records]
        assert set(states) <= {"sent", "queued"} and states.count("sent") == len(server.mails) >= 2
        await asyncio.to_thread(stack.start, "sender")
        await outbox.settles()
        assert len(server.mails) == len(set(server.mails)) == 5
