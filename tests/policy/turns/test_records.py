"""The steps of a turn's record, and the order in which records fall due."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from postroom.contract.fleet import Agent
from postroom.contract.threads import ThreadMail, ThreadState
from postroom.contract.turns import MAX_CAUSES, Cause, Claim, TurnRecord, TurnRef
from postroom.policy.turns.choice import choose
from postroom.policy.turns.schedule import Schedule

START = datetime(2030, 1, 1, tzinfo=UTC)
REF = TurnRef("acme", "support", "0" * 32, "helper")
AGENT = Agent(mailboxes={"support": ["read"]}, feed=["turn"])


def at(seconds):
    return START + timedelta(seconds=seconds)


def mail(number, **fields):
    usual = {"author": "correspondent", "is_answerable": True, "is_work": True, "arrived": at(number)}
    place = {"folder": "INBOX", "uid": number, "uidvalidity": 1, "message_id": f"<{number}@mail.test>"}
    return ThreadMail(fingerprint=f"mail-{number}", correspondent="ada@mail.test", **place, **usual | fields)


def chosen(record, mails, now=1000):
    return choose(REF, record, ThreadState(thread_id=REF.thread_id, mails=mails), AGENT, at(now))


def test_each_mail_restarts_the_quiet_but_a_steady_writer_delays_a_turn_at_most_sixfold():
    record = TurnRecord().with_mail("a", at(0), 5).with_mail("b", at(4), 5)
    assert record.due == at(9)
    for second in range(8, 100, 4):
        record = record.with_mail("c", at(second), 5)
    assert record.due == at(30)


def test_a_timer_fires_once_and_only_a_persons_later_mail_stops_it():
    timer = Cause(id="timer", reason="no_reply", due=at(900), after="mail-1", since=at(500))
    record, asked = TurnRecord().with_cause(timer), mail(1, is_work=False)
    assert chosen(record, [asked], now=899).content is None
    assert chosen(record, [asked, mail(600, is_work=False)]).moot == [timer]
    content = chosen(record, [asked, mail(600, is_answerable=False, machine="auto_reply")]).content
    assert content.cause == timer
    assert record.done(content, at(1000)).with_cause(timer).due is None


def test_a_correspondents_many_causes_push_out_only_their_own():
    timer = Cause(id="timer", reason="no_reply", due=START, correspondent="ada@partner.test")
    record = TurnRecord().with_cause(timer)
    for number in range(MAX_CAUSES + 1):
        record = record.with_cause(Cause(id=str(number), reason="rejected", due=START, correspondent="eve@evil.test"))
    assert [cause.id for cause in record.causes] == ["timer", *map(str, range(2, MAX_CAUSES + 1))]


def test_mail_whose_answer_was_stale_comes_again_under_a_new_id():
    record = TurnRecord().with_mail("mail-1", at(1), 0).reserved("claim", at(9))
    first = chosen(record, [mail(1)]).content
    record = record.claimed(Claim(id="claim", until=at(9), content=first), {"mail-1"})
    assert chosen(record.released(), [mail(1)]).content.id == first.id
    second = chosen(record.superseded(at(2), 0).done(first, at(3)), [mail(1)]).content
    assert (second.mails, second.id == first.id) == (first.mails, False)


@given(st.lists(st.sampled_from(["mail", "claim", "ack", "release", "superseded"]), max_size=30))
def test_in_any_order_of_steps_every_mail_is_in_exactly_one_finished_turn(steps):
    record, mails, finished = TurnRecord(), [], []
    for now, step in enumerate([*steps, "ack", "claim", "ack"], 1):
        claim = record.claim
        if step == "mail":
            mails.append(mail(now))
            record = record.with_mail(f"mail-{now}", at(now), 0)
        elif step == "claim" and not claim and record.due:
            record = record.reserved("claim", at(10_000))
            content = chosen(record, mails).content
            claim = Claim(id="claim", until=at(10_000), content=content)
            record = record.claimed(claim, {each.identity for each in mails}) if content else record.idle()
        elif step == "ack" and claim:
            finished += () if claim.is_superseded else claim.content.mails
            record = record.done(claim.content, at(now))
        elif step == "release" and claim:
            record = record.released()
        elif step == "superseded":
            record = record.superseded(at(now), 0)
    assert finished == [each.identity for each in mails]
    assert record.due is None


@given(st.lists(st.tuples(st.integers(0, 9), st.none() | st.integers(1, 50)), max_size=80))
def test_the_schedule_gives_each_due_record_once_the_longest_due_first(changes):
    schedule, expected = Schedule(), {}
    for number, due in changes:
        schedule.put(ref := REF._replace(thread_id=str(number)), due)
        expected[ref] = due
    due = [ref for _, ref in sorted((due, ref) for ref, due in expected.items() if due and due <= 30)]
    assert schedule.count_due(30) == len(due)
    assert list(iter(lambda: schedule.take(30), None)) == due
