import asyncio
import json
import time

import pytest

from postroom.contract import subjects
from postroom.contract.lifecycle import Step
from tests.support.scripted_smtp import ScriptedSmtp
from tests.support.waiting import eventually
from tests.support.without_policy import TenantWithoutPolicy


def states(outgoing):
    return [each.state for each in outgoing.recipients]


async def test_a_queued_mail_reaches_its_recipient_and_its_wake_up_is_finished(stack, outbox):
    sent = await outbox.reaches(await outbox.queue(), "sent")
    await outbox.settles()
    assert (sent.attempts, states(sent), sent.reason) == (1, ["sent"], None)
    [submission] = outbox.submissions()
    assert (submission["sender"], submission["recipients"]) == (outbox.address(), [outbox.partner])
    assert submission["message_id"] == sent.message_id
    assert submission["options"][0].startswith("SIZE=")
    assert stack.metric("sender", "postroom_smtp_attempts_total", tenant=outbox.id, outcome="sent") == 1


async def test_mail_woken_many_times_on_two_replicas_goes_out_once_over_few_connections(stack, outbox):
    records = await asyncio.gather(*(outbox.queue(wake_ups=4) for _ in range(30)))
    await outbox.settles()
    assert sorted(each["message_id"] for each in outbox.submissions()) == sorted(
        record.outgoing.message_id for record in records
    )
    assert stack.metric("sender", "postroom_smtp_logins_total", tenant=outbox.id) <= 4


async def test_a_large_mail_full_of_dots_arrives_unchanged(stack, outbox):
    body = b".\r\n..\r\n.QUIT\r\n" + (b"." + b"x" * 900 + b"\r\n") * 1300
    await outbox.reaches(await outbox.queue(body=body), "sent")
    with stack.mail.imap(outbox.partner) as imap:
        assert imap.fetch([1], ["BODY[TEXT]"])[1][b"BODY[TEXT]"] == body


async def test_each_recipient_has_a_result_of_their_own_and_only_the_deferred_are_tried_again(outbox):
    good, late, never = outbox.to("ada", "rcpt-450-x2.bob", "rcpt-550.eve")
    sent = await outbox.reaches(await outbox.queue([good, late, never]), "sent")
    assert (states(sent), sent.attempts) == (["sent", "sent", "failed"], 3)
    assert sent.recipients[2].reason.startswith("550 ")
    assert "1 of 3 recipients" in sent.warnings[0]
    assert [(each["recipients"], each["message_id"]) for each in outbox.submissions()] == [
        ([good], sent.message_id),
        ([late], sent.message_id),
    ]


@pytest.mark.parametrize(
    ("recipient", "state", "reason", "attempts", "copies"),
    [
        ("rcpt-550", "failed", "550 5.0.0", 1, 0),
        ("data-554", "failed", "554 5.0.0", 1, 0),
        ("data-451-x2", "sent", "", 3, 1),
        ("data-421-x1", "sent", "", 2, 1),
        ("rcpt-421-x1", "sent", "", 2, 1),
        ("data-lost", "uncertain", "may have taken it", 1, 1),
        ("data-drop", "uncertain", "may have taken it", 1, 0),
        ("quit-drop", "sent", "", 1, 1),
    ],
)
async def test_the_servers_answer_decides_the_state(stack, outbox, recipient, state, reason, attempts, copies):
    record = await outbox.queue(outbox.to(recipient))
    await outbox.reaches(record, state, reason)
    await outbox.wake(record)
    await outbox.settles()
    assert (await outbox.reaches(record, state)).attempts == attempts
    assert len(outbox.submissions()) == copies
    logged = [json.loads(line) for line in stack.logs("sender").splitlines() if record.outgoing.id in line]
    outcomes = [each["outcome"] for each in sorted(logged, key=lambda each: each["time"]) if each["event"] == "attempt"]
    assert outcomes == ["deferred"] * (attempts - 1) + [state]


async def test_temporary_failures_end_when_the_time_for_retries_is_over(outbox):
    failed = await outbox.reaches(await outbox.queue(outbox.to("rcpt-450")), "failed", "time for retries is over")
    assert failed.attempts > 1
    assert failed.recipients[0].reason.startswith("450 ")


async def test_an_uncertain_mail_goes_out_again_on_an_operators_word(outbox):
    record = await outbox.queue(outbox.to("data-drop-x1"))
    await outbox.reaches(record, "uncertain")
    await outbox.wake(await outbox.step(record, Step.RETRY))
    await outbox.reaches(record, "sent")
    assert len(outbox.submissions()) == 1


async def test_a_mail_past_the_servers_size_fails_without_being_offered(outbox):
    await outbox.reaches(await outbox.queue(body=b"line\r\n" * 400_000), "failed", "takes at most 2000000")


async def test_smtputf8_and_8bitmime_are_declared_when_needed(outbox):
    await outbox.reaches(await outbox.queue(outbox.to("zoë"), body="Grüße\r\n".encode()), "sent")
    assert {"SMTPUTF8", "BODY=8BITMIME"} < set(outbox.submissions()[0]["options"])


async def test_a_server_without_an_extension_gets_nothing_that_needs_it(outbox):
    async with ScriptedSmtp(extensions=["AUTH PLAIN"]) as server:
        outbox.write_secret(email_url=server.url())
        await outbox.reaches(await outbox.queue(header="To: zoë@x.test\r\n".encode()), "failed", "lacks SMTPUTF8")
        await outbox.reaches(await outbox.queue(body="é\r\n".encode()), "failed", "lacks 8BITMIME")
        assert "MAIL" not in server.steps
        assert states(await outbox.reaches(await outbox.queue(outbox.to("zoë", "ada")), "sent")) == ["failed", "sent"]
        assert "".join(server.lines).isascii()


async def test_bytes_that_are_not_those_accepted_are_never_sent(outbox):
    record = await outbox.queue(wake_ups=0)
    await outbox.bodies.put(record.body.name, b"From: someone@else.test\r\n\r\n")
    await outbox.wake(record)
    await outbox.reaches(record, "failed", "not those that were accepted")
    assert outbox.submissions() == []


async def test_wake_ups_that_name_nothing_or_another_mailboxs_mail_are_dropped(stack, bus):
    outbox = await TenantWithoutPolicy(stack, bus, {"support": {}, "sales": {}}).apply()
    record = await outbox.queue(wake_ups=0)
    for payload in (b"", b"\xff >", b"0" * 32, record.outgoing.id.encode()):
        await bus.store(subjects.wake_up(outbox.mailbox_ref("sales")), payload)
    await outbox.settles()
    assert outbox.submissions() == []


async def test_a_kept_connection_that_has_gone_stale_costs_the_mail_no_attempt(outbox):
    async with ScriptedSmtp() as server:
        outbox.write_secret(email_url=server.url())
        server.mails_per_connection = 1
        for _ in range(5):  # More than the replicas have connections.
            assert (await outbox.reaches(await outbox.queue(), "sent")).attempts == 1
        assert server.steps.count("MAIL") > len(server.mails) == 5


async def test_the_pace_of_a_mailbox_is_shared_by_the_replicas(stack, bus):
    outbox = await TenantWithoutPolicy(stack, bus, {"support": {"sends_per_minute": 240}}).apply()
    began = time.monotonic()
    for record in [await outbox.queue() for _ in range(6)]:
        await outbox.reaches(record, "sent")
    assert time.monotonic() - began >= 5 * 0.25


async def test_a_stalled_server_with_a_backlog_holds_up_no_other_mailbox(stack, bus):
    outbox = await TenantWithoutPolicy(stack, bus, {"support": {}, "sales": {}}).apply()
    async with ScriptedSmtp(stalls=["MAIL"]) as server:
        outbox.write_secret(email_url=server.url())
        for _ in range(60):  # More than both replicas' queues hold.
            await outbox.queue()
        await outbox.reaches(await outbox.queue(mailbox="sales"), "sent")
        assert server.connections <= 4
        server.go()
        await eventually(lambda: len(server.mails) >= 60)
        await outbox.settles()
        assert len(server.mails) == len(set(server.mails)) == 60
