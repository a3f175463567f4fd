"""The life of an outgoing mail: one table of steps, each with its follow-up work. No I/O.

A record starts as `preparing`, and only this module changes its phase or state. The work is written on it in the same
compare-and-set as the step, and stays there until it is done, so a crash can delay it and cannot lose it.
"""

from datetime import datetime, timedelta
from enum import StrEnum
from typing import TypedDict, TypeGuard, Unpack

from postroom.contract.errors import Conflict
from postroom.contract.outbox import OutboxRecord, Work
from postroom.contract.outgoing import UNDELIVERED, Delivery, Outgoing, State

_MAX_UNANNOUNCED = 8
_MISSED = "recipients did not get it. Each one's `reason` says why."
_CLOCK_SKEW = timedelta(seconds=2)


class Step(StrEnum):
    APPROVE = "an approver agrees"
    REJECT = "an approver disagrees"
    EXPIRE = "nobody decides in time"
    CANCEL = "an operator cancels it, or its recipients are no longer allowed"
    WITHDRAW = "its agent cancels it"
    OVERTAKE = "a person writes in its thread, or takes the thread over"
    HOLD = "its key or grant is revoked, or it needs approval when its `send_at` is due"
    FALL_DUE = "its `send_at` is due"
    START_DATA = "the sender is about to give DATA"
    ACCEPTED = "the server has it, and no recipient is pending"
    DEFER = "a temporary failure"
    FAIL = "a permanent failure, or a day of retries is over"
    LOSE_ANSWER = "the answer to DATA is lost or overdue"
    REFUSED_LATE = "the overdue answer shows that nothing was delivered"
    RETRY = "an operator says to send it again"
    CONFIRM = "an operator, or a copy in Sent, says that it was delivered"
    BOUNCE = "a bounce says that a recipient did not get it"


_FILE = {Work.TAKE_ONCE, Work.MARK_ANSWERED, Work.SENT_COPY, Work.REMOVE_DRAFT, Work.NOTE_TURN}
_UNDO = {Work.FREE_ONCE, Work.MARK_UNSEEN}
_UNDO_AND_TELL = _UNDO | {Work.NOTE_TURN}

STEPS: dict[tuple[State, Step], tuple[State, set[Work]]] = {
    (State.HELD, Step.APPROVE): (State.QUEUED, {Work.WAKE, Work.CHARGE}),
    (State.HELD, Step.REJECT): (State.REJECTED, _UNDO_AND_TELL),
    (State.HELD, Step.EXPIRE): (State.EXPIRED, _UNDO_AND_TELL),
    (State.HELD, Step.CANCEL): (State.CANCELLED, _UNDO_AND_TELL),
    (State.HELD, Step.WITHDRAW): (State.CANCELLED, _UNDO),
    (State.HELD, Step.OVERTAKE): (State.CANCELLED, _UNDO | {Work.REOPEN_TURN}),
    (State.HELD, Step.CONFIRM): (State.SENT, _FILE),
    (State.QUEUED, Step.FALL_DUE): (State.QUEUED, {Work.WAKE}),
    (State.QUEUED, Step.START_DATA): (State.SENDING, set()),
    (State.QUEUED, Step.ACCEPTED): (State.SENT, _FILE),  # An earlier attempt reached some, and the rest are refused.
    (State.QUEUED, Step.DEFER): (State.QUEUED, set()),
    (State.QUEUED, Step.CANCEL): (State.CANCELLED, _UNDO_AND_TELL),
    (State.QUEUED, Step.WITHDRAW): (State.CANCELLED, _UNDO),
    (State.QUEUED, Step.OVERTAKE): (State.CANCELLED, _UNDO | {Work.REOPEN_TURN}),
    (State.QUEUED, Step.BOUNCE): (State.QUEUED, {Work.NOTE_TURN}),
    (State.QUEUED, Step.FAIL): (State.FAILED, _UNDO_AND_TELL),
    (State.QUEUED, Step.HOLD): (State.HELD, set()),
    (State.QUEUED, Step.CONFIRM): (State.SENT, _FILE),
    (State.SENDING, Step.ACCEPTED): (State.SENT, _FILE),
    (State.SENDING, Step.DEFER): (State.QUEUED, set()),
    (State.SENDING, Step.FAIL): (State.FAILED, _UNDO_AND_TELL),
    (State.SENDING, Step.LOSE_ANSWER): (State.UNCERTAIN, set()),
    (State.SENT, Step.BOUNCE): (State.SENT, {Work.NOTE_TURN}),
    (State.UNCERTAIN, Step.ACCEPTED): (State.SENT, _FILE),
    (State.UNCERTAIN, Step.REFUSED_LATE): (State.UNCERTAIN, set()),
    (State.UNCERTAIN, Step.RETRY): (State.QUEUED, {Work.WAKE, Work.TAKE_ONCE, Work.MARK_SEEN}),
    (State.UNCERTAIN, Step.CANCEL): (State.CANCELLED, _UNDO_AND_TELL),
    (State.UNCERTAIN, Step.CONFIRM): (State.SENT, _FILE),
    (State.FAILED, Step.RETRY): (State.QUEUED, {Work.WAKE, Work.TAKE_ONCE, Work.MARK_SEEN}),
}
FINAL = frozenset(State) - {state for (state, _), (after, _) in STEPS.items() if after is not state}
_OPPOSITES = ({Work.TAKE_ONCE, Work.FREE_ONCE}, {Work.MARK_SEEN, Work.MARK_UNSEEN})


class Details(TypedDict, total=False):
    """What only the taker of a step can know. Each is a field of the Outgoing or of its record."""

    recipients: list[Delivery]
    attempts: int
    message_id: str
    decided_by: str
    attempt: str
    deadline: datetime | None
    not_before: datetime | None
    retry_seconds: float
    deferred: list[str]
    provider_files_sent: bool
    provider_draft: str | None


def is_unmoved(current: OutboxRecord | None, seen: OutboxRecord) -> TypeGuard[OutboxRecord]:
    """Whether no step has been taken since `seen`. Follow-up work changes a record too, but not its revision."""
    if current is None or current.phase != seen.phase:  # A restore can put a record back to `preparing`.
        return False
    return (current.tag, current.outgoing.revision) == (seen.tag, seen.outgoing.revision)


def abandon(attempt: OutboxRecord, stored: OutboxRecord | None) -> OutboxRecord | None:
    """What replaces `stored` so that this attempt at acceptance can never commit, unless it has already."""
    is_preparing = stored and stored.tag == attempt.tag and stored.phase == "preparing"
    return attempt.model_copy(update={"phase": "abandoned"}) if is_preparing else stored


def to_be_held(prepared: OutboxRecord) -> OutboxRecord:
    """Still `preparing`, but other replicas now count it among its mailbox's held mail."""
    return prepared.model_copy(update={"outgoing": prepared.outgoing.model_copy(update={"state": State.HELD})})


def commit(record: OutboxRecord, state: State, reason: str | None) -> OutboxRecord:
    """The record that makes the mail accepted, as `queued` or `held`."""
    expires = record.outgoing.created + timedelta(seconds=record.hold_seconds) if state is State.HELD else None
    outgoing = record.outgoing.model_copy(update={"state": state, "reason": reason, "expires": expires})
    changes = {"phase": "committed", "outgoing": outgoing, "unannounced": [outgoing], "not_before": outgoing.send_at}
    record = record.model_copy(update=changes)
    return _owing(record, {Work.WAKE, Work.MARK_SEEN} if state is State.QUEUED else {Work.MARK_SEEN})


def advance(
    record: OutboxRecord, step: Step, now: datetime, *, reason: str | None = None, **details: Unpack[Details]
) -> OutboxRecord:
    """The record after `step`. Raises `Conflict` if its state has no such step."""
    before = record.outgoing
    if (before.state, step) not in STEPS or record.phase != "committed":
        raise Conflict(f"Outgoing {before.id} is {before.state}, so this cannot be done to it.", outgoing=before)
    state, work = STEPS[before.state, step]
    expires = now + timedelta(seconds=record.hold_seconds) if state is State.HELD else None
    changes: dict[str, object] = {"state": state, "reason": reason, "expires": expires, **details}
    changes |= {"revision": before.revision + 1, "updated": now}
    if step in (Step.APPROVE, Step.RETRY):  # A person has vouched for it, whichever key it came from.
        ahead = before.send_at if before.send_at and before.send_at > now else None
        changes |= {"keys": [], "not_before": ahead, "attempt": None, "retry_seconds": 0}
    if step is Step.APPROVE:
        changes["approved_by"] = details.get("decided_by")
    if step is Step.RETRY:
        changes |= {"retried": now, "retried_by": details.get("decided_by")}
    after = before.model_copy(update={name: changes.pop(name) for name in changes.keys() & Outgoing.model_fields})
    after = _with_recipients(after, step, record.deferred)
    if state is not before.state or step is Step.BOUNCE:
        changes["unannounced"] = [*record.unannounced, after][-_MAX_UNANNOUNCED:]
    if after.has_reached_anyone and work >= _UNDO:  # Some recipients have it, so it is filed as sent, not undone.
        work = work - _UNDO | _FILE
    if state is State.SENT and not record.again:  # It took the Once lock when it was accepted.
        work = work - {Work.TAKE_ONCE}
    return _owing(record.model_copy(update=changes | {"outgoing": after}), work)


def overdue(record: OutboxRecord, now: datetime) -> OutboxRecord | None:
    """The record after the step that time alone has made due, if one is."""
    mail = record.outgoing
    if record.is_scheduled and mail.send_at and now >= mail.send_at:
        return advance(record, Step.FALL_DUE, now, not_before=None)
    if mail.state is State.HELD and mail.expires and now >= mail.expires:
        return advance(record, Step.EXPIRE, now, reason="Nobody approved it in time.")
    if mail.state is State.SENDING and record.deadline and now >= record.deadline + _CLOCK_SKEW:
        reason = "The sender stopped during the submission, so the mail may or may not have gone out."
        return advance(record, Step.LOSE_ANSWER, now, reason=reason)
    return None


def _with_recipients(mail: Outgoing, step: Step, deferred: list[str]) -> Outgoing:
    def after(delivery: Delivery) -> Delivery:
        if step is Step.CONFIRM and delivery.state == "pending":
            outcome = {"state": "failed"} if delivery.address in deferred else {"state": "sent", "reason": None}
            return delivery.model_copy(update=outcome)
        if step is Step.RETRY and delivery.state == "failed" and not delivery.bounced:
            return delivery.model_copy(update={"state": "pending", "reason": None})
        if mail.state in UNDELIVERED and delivery.state == "pending":
            return delivery.model_copy(update={"state": "failed", "reason": delivery.reason or mail.reason})
        return delivery

    recipients = list(map(after, mail.recipients))
    warnings = [each for each in mail.warnings if not each.endswith(_MISSED)]
    if mail.state is State.SENT and (failed := sum(each.state == "failed" for each in recipients)):
        warnings.append(f"{failed} of {len(recipients)} {_MISSED}")
    return mail.model_copy(update={"recipients": recipients, "warnings": warnings})


def _owing(record: OutboxRecord, work: set[Work]) -> OutboxRecord:
    """The record with as much of `work` as applies to its mail, in place of any opposite work."""
    needs = {
        **dict.fromkeys((Work.MARK_SEEN, Work.MARK_UNSEEN, Work.MARK_ANSWERED), record.answers),
        **dict.fromkeys((Work.TAKE_ONCE, Work.FREE_ONCE), record.once),
        Work.REMOVE_DRAFT: record.draft,
        Work.REOPEN_TURN: record.answers,
        Work.WAKE: not record.is_scheduled,
    }
    kept = record.owed.difference(*(pair for pair in _OPPOSITES if pair & work))
    return record.model_copy(update={"owed": kept.union(each for each in work if needs.get(each, True))})
