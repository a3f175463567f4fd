"""The decisions that need no server."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.contract.answers import parse_request
from postroom.contract.errors import Invalid, RateLimited, TooLarge
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.message import Message
from postroom.contract.requests import Reply, Search, Send
from postroom.contract.scopes import Scope
from postroom.contract.wire import BlobRef
from postroom.policy.cpu_share import CpuShare
from postroom.policy.ingress.prefilter import is_own_inbox
from postroom.policy.ingress.throttle import QUEUED_BYTES, Throttle, TokenBucket
from postroom.policy.outbox import compose_limiter
from postroom.policy.outbox.capacity import check_room
from postroom.policy.outbox.verdict import Proposal, Taken, judge, meters
from postroom.policy.spending import Exhausted, Meter, Spending, Window
from tests.support.without_policy import queued_record

ADA, EVE = "ada@partner.test", "eve@evil.test"
START = datetime(2030, 1, 1, tzinfo=UTC)
MANY_KEYS = {f"k{number}": 0 for number in range(1000)}
SPENT = Exhausted(Meter("key", 1, (), ADA), Window("thread_per_day", 86400, 8))


def mailbox(**settings):
    return Mailbox(**{"address": "support@acme.test", "send_to": ["partner.test"], **settings})


def reply(to=(ADA,), senders=(ADA,), again=False, **original):
    answers = Message(thread_id="", fingerprint="", from_=list(senders), **original)
    scopes = frozenset({Scope.REPLY})
    return Proposal(
        recipients=list(to), subject="", scopes=scopes, answers=answers, sender=answers.correspondent, again=again
    )


LIST = {"machine": "list", "headers": {"list-id": "Users <users.lists.test>"}}


@pytest.mark.parametrize(
    ("mail", "settings", "taken", "exhausted", "rule"),
    [
        (reply(), {}, None, None, "send_to"),
        (reply([ADA, EVE]), {}, None, None, "allowlist"),
        (reply([ADA, "Support+x@acme.test"]), {"send_to": "*"}, None, None, "self"),
        (reply(machine="auto_reply"), {}, None, None, "machine"),
        (reply(machine="auto_reply"), {"converse": ADA}, None, None, "send_to"),
        (reply(senders=["ada+7@partner.test"], machine="automated"), {"converse": ADA}, None, None, "send_to"),
        (reply(senders=[ADA, EVE], machine="auto_reply"), {"converse": ADA}, None, None, "machine"),
        (reply(machine="bounce"), {"converse": "*"}, None, None, "machine"),
        (reply(**LIST), {"converse": "users.lists.test"}, None, None, "send_to"),
        (reply(**LIST), {"converse": "other.lists.test"}, None, None, "machine"),
        (reply(), {}, Taken(None), None, "once"),
        (reply(again=True), {}, Taken(None), None, "send_to"),
        (reply(again=True), {}, Taken(None), SPENT, "thread_per_day"),
        (reply(), {"approval": "send"}, None, None, "send_to"),
        (reply(), {"approval": "reply"}, None, None, "approval"),
        (reply([EVE]), {"approval": "reply"}, None, SPENT, "allowlist"),
        (reply([EVE], [EVE]), {"reply_to_sender": True}, None, None, "reply_to_sender"),
        (reply([EVE], [ADA]), {"reply_to_sender": True}, None, None, "allowlist"),
        (reply([EVE], [EVE, ADA]), {"reply_to_sender": True}, None, None, "allowlist"),
        (reply([EVE], [EVE]), {"reply_to_sender": True}, Taken(None), None, "once"),
        (reply([EVE], [EVE], again=True), {"reply_to_sender": True}, Taken(None), None, "allowlist"),
    ],
)
def test_the_rule_that_decides(mail, settings, taken, exhausted, rule):
    assert judge(mail, mailbox(**settings), taken, exhausted).rule == rule


def counted(recipients, subject, **settings):
    stages = meters(MailboxRef("acme", "support"), mailbox(**settings), recipients, subject)
    return {meter.key: meter.amount for stage in stages for meter in stage}


def test_tags_case_and_subject_prefixes_open_no_new_budget():
    assert counted(["ADA+2@partner.test"], "AW: Re: [list]  order 7") == counted([ADA], "Order 7")
    assert counted([ADA], "Order 8") != counted([ADA], "Order 7")
    assert set(counted([ADA, "ada+2@partner.test"], "").values()) == {2}


def test_an_unmetered_recipient_still_counts_against_the_mailbox():
    assert counted([ADA], "", unmetered="partner.test") == {"acme.support.mailbox": 1}


@given(st.integers(1, 100), st.lists(st.integers(0, 12), min_size=150, max_size=250))
def test_no_sliding_window_ever_holds_more_than_its_limit_or_refuses_a_minute_late(limit, gaps):
    meter, ledger, now, taken = Meter("key", 1, (Window("w", 600, limit),)), Spending(), START, []
    for number, gap in enumerate(gaps):
        now += timedelta(seconds=gap)
        if ledger.exhausted_by(meter, now):
            assert sum(now - time < timedelta(seconds=660) for time in taken) >= limit
        else:
            ledger = ledger.with_claim(str(number), 1, now)
            taken.append(now)
            assert sum(now - time < timedelta(seconds=600) for time in taken) <= limit


def test_a_ledger_stays_small_however_much_it_counts():
    ledger = Spending()
    for minute in range(0, 3000, 2):
        ledger = ledger.with_claim(f"{minute:016}", 1000, START + timedelta(minutes=minute))
    assert len(ledger.model_dump_json()) < 20_000


def test_an_allowance_gives_its_burst_and_then_its_rate():
    allowance = TokenBucket()
    assert [allowance.take(100, rate=10, burst=20) for _ in range(21)] == [0] * 20 + [None]
    assert allowance.take(100, rate=10, burst=20, patience=1) == pytest.approx(0.1)
    assert allowance.take(100.25, rate=10, burst=20) == 0


@pytest.mark.parametrize(
    ("subject", "is_own"),
    [
        ("_INBOX.acme.helper.x.1", True),
        ("_INBOX.acme.helper", False),
        ("_INBOX.acme.helper2.x", False),
        ("_INBOX.acme.other.x", False),
        ("_INBOX.acme.helper.>", False),
        ("_INBOX.acme.helper.*", False),
        ("_INBOX.acme.helper..x", False),
        ("_INBOX.acme.helper." + "x" * 600, False),
        ("postroom.events.acme.support.message", False),
    ],
)
def test_a_reply_subject_must_be_one_plain_subject_under_the_callers_inbox(subject, is_own):
    assert is_own_inbox(Caller("acme", "helper"), subject) is is_own


def test_effort_is_paid_off_at_a_quarter_of_the_clock_and_says_how_long_to_wait():
    effort = CpuShare(burst=1)
    effort.require_room(100)
    effort.charge(3, 100)
    with pytest.raises(RateLimited, match="Wait 6 s"):
        effort.require_room(102)
    effort.require_room(108)


def test_work_that_fails_is_charged_too():
    effort = CpuShare(burst=0)
    with pytest.raises(ZeroDivisionError):
        effort.run(lambda: sum(range(100_000)) / 0)
    assert effort.debt > 0


async def test_writing_mail_is_charged_to_its_caller_alone(monkeypatch):
    monkeypatch.setattr(compose_limiter, "_BURST_SECONDS", 0)
    monkeypatch.setattr("postroom.policy.cpu_share.SHARE", 1e-9)
    limits, hog = compose_limiter.ComposeLimiter(), Caller("acme", "hog")
    await limits.run(hog, lambda: sum(range(100_000)))
    with pytest.raises(RateLimited):
        await limits.run(hog, list)
    assert await limits.run(Caller("acme", "other"), list) == []


def test_the_bytes_of_waiting_requests_are_bounded_and_given_back():
    throttle = Throttle()
    with throttle.holding(QUEUED_BYTES), pytest.raises(RateLimited), throttle.holding(1):
        pass
    with throttle.holding(1):
        pass


@pytest.mark.parametrize("to", [[ADA] * 101, ["a@ü.test," * 300], ["x" * 8000] * 5], ids=["items", "commas", "length"])
def test_too_many_recipients_are_too_large_however_they_are_written(to):
    with pytest.raises(TooLarge, match="100 recipients"):
        parse_request(Send, {"to": to, "body": ""})


@pytest.mark.parametrize("body", [MANY_KEYS, {"header": MANY_KEYS}])
def test_a_mass_of_keys_is_one_error_and_not_one_for_each(body):
    with pytest.raises(Invalid, match=r"^\w+: has far more keys than it can take\.$"):
        parse_request(Search, body)


def test_null_means_that_an_argument_is_left_out():
    nulls = b'{"uid": 1, "body": "", "folder": null, "cc": null, "again": null, "wait": null, "attachments": null}'
    assert parse_request(Reply, nulls) == Reply(uid=1, body="")


def test_a_turn_key_cannot_schedule_mail_into_the_room_that_answers_need():
    answer = queued_record([], body=BlobRef(name="", size=10, sha256=""), turn_thread="0" * 32)
    later = answer.outgoing.model_copy(update={"send_at": answer.outgoing.created})
    scheduled = answer.model_copy(update={"outgoing": later})
    check_room(scheduled, [], mailbox(), held=False, bucket=800, scheduled=40)
    with pytest.raises(RateLimited):
        check_room(scheduled, [], mailbox(), held=False, bucket=800, scheduled=41)
    check_room(answer, [], mailbox(), held=False, bucket=800, scheduled=50)


def test_a_refusal_that_no_wait_would_lift_is_not_retryable():
    mail = queued_record([], body=BlobRef(name="", size=101, sha256=""))
    with pytest.raises(TooLarge):
        check_room(mail, [], mailbox(), held=False, bucket=800)
    with pytest.raises(RateLimited) as refusal:
        check_room(mail, [], mailbox(limits={"held": 0}), held=True, bucket=8000)
    assert not refusal.value.retryable
