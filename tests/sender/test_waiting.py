"""Mail that may not go out yet, or any more."""

import pytest

from postroom.contract.internal import CHECK_SMTP, REVOKE_LEASES, ForMailbox
from postroom.contract.lifecycle import Step
from postroom.contract.operations import RevokeLeases
from tests.support.scripted_smtp import ScriptedSmtp
from tests.support.waiting import eventually
from tests.support.without_policy import TenantWithoutPolicy


async def narrow(outbox, _record):
    outbox.mailboxes["support"]["send_to"] = []
    await outbox.apply(store_secrets=False)


@pytest.mark.parametrize(
    ("change", "state", "reason"),
    [
        (lambda outbox, _: outbox.pause(), "queued", "paused"),
        (lambda outbox, _: outbox.revoke_key(), "held", "revoked"),
        (lambda outbox, _: outbox.remove("support"), "held", "removed"),
        (narrow, "cancelled", "no longer an allowed recipient"),
        (lambda outbox, record: outbox.step(record, Step.CANCEL), "cancelled", ""),
    ],
    ids=["pause", "revoked key", "removed mailbox", "narrowed allowlist", "cancel"],
)
async def test_a_change_as_late_as_rcpt_stops_the_mail_before_data(outbox, change, state, reason):
    async with ScriptedSmtp(stalls=["RCPT"]) as server:
        outbox.write_secret(email_url=server.url())
        record = await outbox.queue()
        await eventually(lambda: "RCPT" in server.steps)
        await change(outbox, record)
        server.go()
        await eventually(lambda: "RSET" in server.steps)
        await outbox.reaches(record, state, reason)
        assert "DATA" not in server.steps


async def test_paused_mail_uses_none_of_its_retries_and_goes_out_on_resume(outbox):
    await outbox.pause()
    records = [await outbox.queue() for _ in range(3)]
    for record in records:
        await outbox.reaches(record, "queued", "paused")
    assert outbox.submissions() == []
    await outbox.resume()
    for record in records:
        assert (await outbox.reaches(record, "sent")).attempts == 1
        assert (await outbox.records.get(record.key)).retry_seconds == 0


async def test_mail_waits_for_a_new_password_and_the_old_one_is_not_hammered(stack, outbox):
    outbox.write_secret(email_token=f"{outbox.address()}:wrong-password")
    records = [await outbox.queue() for _ in range(6)]
    for record in records:
        assert (await outbox.reaches(record, "queued", "refused the login: 535")).attempts == 0
    await eventually(lambda: stack.metric("sender", "postroom_sender_parked_mailboxes"))
    outbox.write_secret()  # Nobody announces it.
    for record in records:
        await outbox.reaches(record, "sent")
    assert stack.metric("sender", "postroom_smtp_logins_total", tenant=outbox.id, outcome="refused") <= 2
    assert "wrong-password" not in stack.logs("sender")


async def test_an_operator_can_have_a_parked_login_tried_again(outbox):
    async with ScriptedSmtp(answers={"AUTH": ["535 Locked: hunter2", "235 Welcome"]}) as server:
        outbox.write_secret(email_url=server.url(), email_token="ada:hunter2")
        record = await outbox.queue()
        await outbox.reaches(record, "queued", "535 Locked: [hidden]")
        await outbox.announce()
        await outbox.reaches(record, "sent")


@pytest.mark.parametrize(
    ("secret", "state", "reason"),
    [
        ({"email_token": "no colon"}, "queued", "login:password"),
        ({"email_url": "{imap} {smtp}?from=boss@else.test"}, "queued", "?from="),
        ({"email_url": "{imap}"}, "failed", "only reads"),
    ],
)
async def test_a_secret_that_cannot_send_is_named_on_the_outgoing(stack, outbox, secret, state, reason):
    imap, smtp = stack.mail.url.split()
    outbox.write_secret(**{name: value.format(imap=imap, smtp=smtp) for name, value in secret.items()})
    await outbox.reaches(await outbox.queue(), state, reason)


async def test_implicit_tls_and_an_alias_as_envelope_sender_are_honoured(stack, outbox):
    alias = f"bounces@{outbox.domain}"
    outbox.mailboxes["support"]["aliases"] = [alias]
    await outbox.apply()
    imap = stack.mail.url.split()[0]
    outbox.write_secret(email_url=f"{imap} smtps://localhost:{stack.mail.ports.smtps}?from={alias}")
    await outbox.reaches(await outbox.queue(), "sent")
    assert outbox.submissions()[0]["sender"] == alias


@pytest.mark.parametrize("extensions", [["AUTH PLAIN"], ["AUTH PLAIN", "STARTTLS"]])
async def test_starttls_that_is_missing_or_refused_never_falls_back(outbox, extensions):
    async with ScriptedSmtp(extensions=extensions, answers={"STARTTLS": "454 Not now"}) as server:
        outbox.write_secret(email_url=server.url("smtp"))
        record = await outbox.queue()
        await eventually(lambda: server.connections and not server.open)
        assert set(server.steps) <= {"greeting", "EHLO", "STARTTLS"}
        assert (await outbox.records.get(record.key)).outgoing.state != "sent"


async def test_a_revoked_lease_closes_the_mailboxs_connection(outbox):
    async with ScriptedSmtp() as server:
        outbox.write_secret(email_url=server.url())
        await outbox.reaches(await outbox.queue(), "sent")
        assert server.open == 1
        await outbox.bus.call(REVOKE_LEASES, RevokeLeases(target=outbox.id))
        await eventually(lambda: server.open == 0, timeout=10)  # An idle connection is kept for longer than this.


async def test_the_check_tests_the_login_and_names_the_fix(outbox):
    async def check():
        return (await outbox.bus.call(CHECK_SMTP, ForMailbox(tenant=outbox.id, mailbox="support"))).findings[-1]

    assert (await check()).ok
    outbox.write_secret(email_token=f"{outbox.address()}:wrong")
    refused = await check()
    assert not refused.ok and "535" in refused.detail and "postroom secret set" in refused.fix
    assert outbox.submissions() == []
    for step in ("MAIL", "RCPT"):
        async with ScriptedSmtp(answers={step: "553 5.7.1 Sender address rejected"}) as server:
            outbox.write_secret(email_url=server.url())
            refused = await check()
            assert (refused.check, refused.ok) == ("smtp sending", False) and "553 5.7.1" in refused.detail
            assert "DATA" not in server.steps


@pytest.mark.parametrize(
    ("step", "answer"),
    [
        ("RCPT", "550 5.4.5 Daily user sending limit exceeded."),
        ("dot", "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException"),
    ],
)
async def test_a_daily_quota_pauses_its_mailbox_alone_and_loses_nothing(stack, bus, step, answer):
    outbox = await TenantWithoutPolicy(stack, bus, {"support": {}, "sales": {}}).apply()
    async with ScriptedSmtp(answers={step: answer}) as server:
        outbox.write_secret(email_url=server.url())
        records = [await outbox.queue() for _ in range(10)]
        for record in records:
            await outbox.reaches(record, "queued", f"until the provider takes mail again. {answer}")
            assert (await outbox.records.get(record.key)).retry_seconds == 0
        await outbox.reaches(await outbox.queue(mailbox="sales"), "sent")
        assert server.steps.count(step) <= 4  # Once for each connection of the two replicas.
        del server.answers[step]
        server.mails.clear()
        await outbox.announce()
        await outbox.settles()
        assert len(server.mails) == len(set(server.mails)) == 10


async def test_a_refusal_that_repeats_a_strangers_address_pauses_nothing(outbox):
    async with ScriptedSmtp(answers={"RCPT": '550 5.1.1 <"5.4.5 Daily throttled 99999 ms"@x.test> unknown'}) as server:
        outbox.write_secret(email_url=server.url())
        await outbox.reaches(await outbox.queue(), "failed")


async def test_smtp_may_have_a_login_of_its_own(stack, outbox):
    delegate, relay = f"delegate@{outbox.domain}", f"relay@{outbox.domain}"
    stack.mail.passwords.set(relay, "another:password")
    for token in (delegate, f"{relay}:another:password"):
        outbox.write_secret(email_smtp_token=token)
        await outbox.announce()
        await outbox.reaches(await outbox.queue(), "sent")
    assert [(each["login"], each["sender"]) for each in outbox.submissions()] == [
        (delegate, outbox.address()),
        (relay, outbox.address()),
    ]
