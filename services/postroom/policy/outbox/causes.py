"""The turns that an outgoing mail calls for, by what has become of it. No I/O."""

from datetime import timedelta

from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import UNDELIVERED, State
from postroom.contract.turns import MAX_DETAIL, Cause, Reason, TurnRecord


def with_causes(turn: TurnRecord, record: OutboxRecord) -> TurnRecord:
    """The same record always gives the same causes, so a repeat adds none."""
    mail = record.outgoing
    bounced = [f"{each.address}: {each.reason}" for each in mail.recipients if each.bounced]
    if bounced:
        turn = turn.with_cause(_cause(record, "bounced", f"bounce-{len(bounced)}", " ".join(bounced)))
    elif mail.state in UNDELIVERED:
        reason: Reason = "bounced" if mail.state is State.FAILED else "rejected"
        turn = turn.with_cause(_cause(record, reason, str(mail.revision), mail.reason))
    if mail.expect_reply_within and mail.has_reached_anyone:
        due = mail.updated + timedelta(seconds=mail.expect_reply_within)
        timer = _cause(record, "no_reply", "timer", None)
        timer = timer.model_copy(update={"due": due, "after": record.latest, "since": mail.created})
        can_be_answered = any(each.state == "sent" for each in mail.recipients)
        turn = turn.with_cause(timer) if can_be_answered else turn.without_causes([timer])
    return turn


def _cause(record: OutboxRecord, reason: Reason, name: str, detail: str | None) -> Cause:
    mail = record.outgoing
    return Cause(
        id=f"{mail.id}.{name}",
        reason=reason,
        due=mail.updated,
        correspondent=record.correspondent,
        subject=mail.subject,
        detail=detail and detail[:MAX_DETAIL],
        outgoing=mail.id,
    )
