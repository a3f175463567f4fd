"""The stored record of an outgoing mail, and the one function that moves it on.

Whatever a step makes necessary is written on the record in the same compare-and-set as the step, and stays there
until it is done. A crash can therefore delay a consequence, but cannot lose it.
"""

import re
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from postroom.contract.errors import Conflict
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.outgoing import NEXT, UNDELIVERED, Delivery, Outgoing, State, Step
from postroom.contract.scopes import Scope
from postroom.contract.wire import BlobRef, Model

_MAX_UNANNOUNCED = 8
_MESSAGE_ID = re.compile(r"<([0-9a-f]{32})\.[0-9a-f]{16}@[^<>]+>")


class Chore(StrEnum):
    WAKE = "wake"
    CHARGE = "charge"
    TAKE_ONCE = "take_once"
    FREE_ONCE = "free_once"
    MARK_SEEN = "mark_seen"
    MARK_UNSEEN = "mark_unseen"
    MARK_ANSWERED = "mark_answered"
    SENT_COPY = "sent_copy"
    REMOVE_DRAFT = "remove_draft"


class MailRef(Model):
    """A stored mail. If it has moved, its Message-ID finds it and its fingerprint confirms it."""

    folder: str
    uid: int
    uidvalidity: int
    message_id: str | None
    fingerprint: str


class OutboxRecord(Model):
    outgoing: Outgoing
    phase: Literal["preparing", "committed", "abandoned"] = "preparing"
    """Only a committed record is mail. The other phases let the sweeper find and fence an interrupted acceptance."""
    tag: str
    """Marks the claims and the bytes of this one attempt to accept the mail."""
    request_digest: str
    scope: Scope
    """`reply` or `send`: the mail's effect."""
    keys: list[str] = Field(default_factory=list)
    """The ids of the agent's keys that were in use when it was accepted. An approval empties it."""
    body: BlobRef | None = None
    """The exact bytes to send. Null once they are no longer needed."""
    once: str | None = None
    """The key of its Once claim."""
    again: bool = False
    """Whether it may go out although another mail has that claim."""
    hold_seconds: float
    """How long it may wait for a decision, each time it is held."""
    answers: MailRef | None = None
    draft: MailRef | None = None

    owed: frozenset[Chore] = frozenset()
    unannounced: list[Outgoing] = Field(default_factory=list)
    """Changes of state whose events are not yet stored."""
    settling_until: datetime | None = None
    """A policy replica is doing the mailbox's chores, and no other will before this time."""

    not_before: datetime | None = None
    """When the next attempt is due."""
    attempt: str | None = None
    """Names the sender's attempt that stored `sending`. Only that attempt may store its outcome."""
    deadline: datetime | None = None
    """DATA is never finished past this time."""
    retry_seconds: float = 0
    """How much of the day of retries is used."""
    provider_files_sent: bool = False
    """Whether the SMTP server puts its own copy in Sent."""
    deferred: list[str] = Field(default_factory=list)
    """The recipients whom the server put off at RCPT, and whom the latest DATA therefore cannot have reached."""
    retried: datetime | None = None
    """When an operator last queued it again."""
    unchecked: bool = False
    """Whether it was accepted under an idempotency key while the mailbox could not be asked for an earlier copy."""

    def needs_clearance(self, store_seen_since: datetime) -> bool:
        """Whether the mailbox must be consulted before the mail goes out.

        A record that is older than the reader's unbroken connection to NATS may have come from a backup.
        """
        return self.unchecked or self.outgoing.created < store_seen_since

    @property
    def key(self) -> str:
        return f"{self.outgoing.tenant}.{self.outgoing.id}"

    @property
    def mailbox(self) -> MailboxRef:
        return MailboxRef(self.outgoing.tenant, self.outgoing.mailbox)

    @property
    def caller(self) -> Caller:
        return Caller(self.outgoing.tenant, self.outgoing.agent)


def message_id_for(outgoing_id: str, tag: str, address: str) -> str:
    return f"<{outgoing_id}.{tag}@{address.rpartition('@')[2]}>"


def outgoing_id_in(message_id: str) -> str | None:
    """The Outgoing that a Message-ID may name. Only the record's own `message_id` confirms it."""
    found = _MESSAGE_ID.fullmatch(message_id)
    return found[1] if found else None


def commit(record: OutboxRecord, state: State, reason: str | None) -> OutboxRecord:
    """The record that makes the mail accepted, as `queued` or `held`."""
    expires = record.outgoing.created + timedelta(seconds=record.hold_seconds) if state is State.HELD else None
    outgoing = record.outgoing.model_copy(update={"state": state, "reason": reason, "expires": expires})
    owed = ({Chore.WAKE} if state is State.QUEUED else set()) | ({Chore.MARK_SEEN} if record.answers else set())
    return record.model_copy(
        update={"phase": "committed", "outgoing": outgoing, "owed": frozenset(owed), "unannounced": [outgoing]}
    )


def advance(
    record: OutboxRecord,
    step: Step,
    now: datetime,
    *,
    reason: str | None = None,
    shown: dict[str, Any] | None = None,
    **kept: Any,
) -> OutboxRecord:
    """The record after `step`. `shown` changes other fields of the Outgoing, and `kept` other fields of the record."""
    before = record.outgoing
    state = NEXT.get((before.state, step))
    if state is None or record.phase != "committed":
        raise Conflict(f"Outgoing {before.id} is {before.state}, so this cannot be done to it.", outgoing=before)
    changes = {"state": state, "reason": reason, "revision": before.revision + 1, "updated": now, "expires": None}
    after = before.model_copy(update=changes | (shown or {}))
    recipients = [_delivery_after(each, step, after, record.deferred) for each in after.recipients]
    after = after.model_copy(update={"recipients": recipients})
    unannounced = record.unannounced if state is before.state else [*record.unannounced, after][-_MAX_UNANNOUNCED:]
    if step in (Step.APPROVE, Step.RETRY):  # A person has vouched for it, whichever key it came from.
        kept = {"keys": [], "not_before": None, "attempt": None, "retry_seconds": 0} | kept
    if step is Step.RETRY:
        kept["retried"] = now
    owed = _owed_after(record, step, after)
    return record.model_copy(update={"outgoing": after, "owed": owed, "unannounced": unannounced} | kept)


def _delivery_after(delivery: Delivery, step: Step, outgoing: Outgoing, deferred: list[str]) -> Delivery:
    if step is Step.CONFIRM and delivery.state == "pending":
        outcome = {"state": "failed"} if delivery.address in deferred else {"state": "sent", "reason": None}
        return delivery.model_copy(update=outcome)
    if step is Step.RETRY and delivery.state == "failed":
        return delivery.model_copy(update={"state": "pending", "reason": None})
    if outgoing.state in UNDELIVERED and delivery.state == "pending":
        return delivery.model_copy(update={"state": "failed", "reason": delivery.reason or outgoing.reason})
    return delivery


def _owed_after(record: OutboxRecord, step: Step, after: Outgoing) -> frozenset[Chore]:
    owed = set(record.owed)
    claim, undo = {Chore.TAKE_ONCE, Chore.MARK_SEEN}, {Chore.FREE_ONCE, Chore.MARK_UNSEEN}
    if step is Step.APPROVE:
        owed |= {Chore.WAKE, Chore.CHARGE}
    elif step is Step.RETRY:
        owed = owed - undo | claim | {Chore.WAKE}
    elif after.state is State.SENT or after.state in UNDELIVERED:
        if any(each.state == "sent" for each in after.recipients):
            owed |= {Chore.MARK_ANSWERED, Chore.SENT_COPY, Chore.REMOVE_DRAFT}
            if record.again:  # The mail that has the claim may yet end undelivered, and free it.
                owed.add(Chore.TAKE_ONCE)
        else:
            owed = owed - claim | undo
    if not record.answers:
        owed -= {Chore.MARK_SEEN, Chore.MARK_UNSEEN, Chore.MARK_ANSWERED}
    if not record.once:
        owed -= {Chore.TAKE_ONCE, Chore.FREE_ONCE}
    if not record.draft:
        owed.discard(Chore.REMOVE_DRAFT)
    return frozenset(owed)
