from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.contract.errors import Conflict
from postroom.contract.lifecycle import STEPS, Step, advance, is_unmoved
from postroom.contract.outbox import MailRef, Work
from postroom.contract.outgoing import Delivery, State
from tests.support.without_policy import queued_record

NOW = datetime.now(UTC)
ORIGINAL = MailRef(folder="INBOX", uid=1, uidvalidity=1, message_id="<1@partner.test>", fingerprint="f")


def reply():
    return queued_record([Delivery(address="ada@partner.test")], answers=ORIGINAL, once="acme.support.f")


def test_only_an_operator_can_queue_mail_that_may_have_gone_out():
    ways_back = {
        step for (state, step), (after, _) in STEPS.items() if state is State.UNCERTAIN and after is State.QUEUED
    }
    assert ways_back == {Step.RETRY}
    assert {after for (state, _), (after, _) in STEPS.items() if state is State.SENT} == {State.SENT}


def test_a_record_has_moved_after_a_step_or_a_restore_but_not_after_follow_up_work():
    seen = reply()
    assert is_unmoved(seen.model_copy(update={"owed": seen.owed | {Work.MARK_SEEN}}), seen)
    for current in (advance(seen, Step.START_DATA, NOW), seen.model_copy(update={"phase": "preparing"}), None):
        assert not is_unmoved(current, seen)


@given(st.lists(st.sampled_from(Step), max_size=30))
def test_no_run_of_steps_owes_a_thing_and_its_opposite(steps):
    record = reply()
    for step in steps:
        if (record.outgoing.state, step) not in STEPS:
            with pytest.raises(Conflict):
                advance(record, step, NOW)
            continue
        before, record = record, advance(record, step, NOW)
        assert record.outgoing.revision == before.outgoing.revision + 1
        assert record.unannounced[-1].state is record.outgoing.state
        assert not {Work.MARK_SEEN, Work.MARK_UNSEEN} <= record.owed
        assert not {Work.TAKE_ONCE, Work.FREE_ONCE} <= record.owed


def test_a_reply_that_reached_somebody_keeps_once_even_if_it_then_fails():
    partly = [Delivery(address="ada@partner.test", state="sent"), Delivery(address="bob@partner.test")]
    failed = advance(reply(), Step.FAIL, NOW, reason="A day is over.", recipients=partly)
    assert Work.FREE_ONCE not in failed.owed
    retried = advance(failed, Step.RETRY, NOW)
    assert [each.state for each in retried.outgoing.recipients] == ["sent", "pending"]
