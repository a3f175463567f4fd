import itertools
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from postroom.contract.lifecycle import Step, advance, overdue
from postroom.contract.message import Bounce, FailedRecipient
from postroom.contract.outgoing import Delivery
from postroom.contract.turns import TurnRecord
from postroom.policy.outbox.bounces import after_bounce
from postroom.policy.outbox.follow_up_work import with_causes
from postroom.policy.outbox.records import Records
from tests.support.without_policy import queued_record

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def scheduled(seconds):
    record, time = queued_record([Delivery(address="ada@partner.test")]), NOW + timedelta(seconds=seconds)
    outgoing = record.outgoing.model_copy(update={"send_at": time, "size": 10})
    return record.model_copy(update={"outgoing": outgoing, "not_before": time, "owed": frozenset(), "unannounced": []})


async def test_scheduled_mail_is_in_no_sweep_until_it_is_due():
    records, mails = Records(SimpleNamespace()), [scheduled(seconds) for seconds in range(100, 0, -1)]
    revisions = itertools.count(1)

    async def store(record):
        await records._apply(record.key, record.model_dump_json().encode(), next(revisions))

    for record in mails * 3:
        await store(record)
    assert (records.unfinished(), records.scheduled.due(NOW), overdue(mails[-1], NOW)) == ([], {}, None)
    assert records.scheduled.bytes[mails[0].mailbox] == 1000
    soon = NOW + timedelta(seconds=2)
    assert list(records.scheduled.due(soon)) == [mails[-1].key, mails[-2].key]
    await store(due := overdue(mails[-1], soon))
    assert (records.unfinished(), list(records.scheduled.due(soon))) == ([due], [mails[-2].key])


def test_a_timer_is_set_once_and_ends_when_the_mail_bounces_for_everyone():
    record = queued_record([Delivery(address="ada@partner.test")])
    record = record.model_copy(update={"outgoing": record.outgoing.model_copy(update={"expect_reply_within": 60})})
    sent = advance(record, Step.CONFIRM, NOW)
    turn = with_causes(with_causes(TurnRecord(), sent), sent)
    assert [(cause.reason, cause.due) for cause in turn.causes] == [("no_reply", NOW + timedelta(seconds=60))]
    bounce = Bounce(recipients=[FailedRecipient(address="ada@partner.test")])
    bounced = after_bounce(bounce, NOW, sent)
    assert after_bounce(bounce, NOW, bounced) is bounced
    assert [cause.reason for cause in with_causes(turn, bounced).causes] == ["bounced"]
