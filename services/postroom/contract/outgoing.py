"""An outgoing mail as agents and operators see it, and the table of its life."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from postroom.contract.wire import Model


class State(StrEnum):
    HELD = "held"
    QUEUED = "queued"
    SENDING = "sending"
    SENT = "sent"
    FAILED = "failed"
    UNCERTAIN = "uncertain"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Step(StrEnum):
    APPROVE = "an approver agrees"
    REJECT = "an approver disagrees"
    EXPIRE = "nobody decides in time"
    CANCEL = "an operator cancels it, or its recipients are no longer allowed"
    HOLD = "its key or grant is revoked"
    START_DATA = "the sender is about to give DATA"
    ACCEPTED = "the server has it, and no recipient is pending"
    DEFER = "a temporary failure"
    FAIL = "a permanent failure, or a day of retries is over"
    LOSE_ANSWER = "the answer to DATA is lost or overdue"
    RETRY = "an operator says to send it again"
    CONFIRM = "an operator, or a copy in Sent, says that it was delivered"


NEXT: dict[tuple[State, Step], State] = {
    (State.HELD, Step.APPROVE): State.QUEUED,
    (State.HELD, Step.REJECT): State.REJECTED,
    (State.HELD, Step.EXPIRE): State.EXPIRED,
    (State.HELD, Step.CANCEL): State.CANCELLED,
    (State.HELD, Step.CONFIRM): State.SENT,
    (State.QUEUED, Step.START_DATA): State.SENDING,
    (State.QUEUED, Step.DEFER): State.QUEUED,
    (State.QUEUED, Step.CANCEL): State.CANCELLED,
    (State.QUEUED, Step.FAIL): State.FAILED,
    (State.QUEUED, Step.HOLD): State.HELD,
    (State.QUEUED, Step.CONFIRM): State.SENT,
    (State.SENDING, Step.ACCEPTED): State.SENT,
    (State.SENDING, Step.DEFER): State.QUEUED,
    (State.SENDING, Step.FAIL): State.FAILED,
    (State.SENDING, Step.LOSE_ANSWER): State.UNCERTAIN,
    (State.UNCERTAIN, Step.ACCEPTED): State.SENT,
    (State.UNCERTAIN, Step.RETRY): State.QUEUED,
    (State.UNCERTAIN, Step.CANCEL): State.CANCELLED,
    (State.UNCERTAIN, Step.CONFIRM): State.SENT,
    (State.FAILED, Step.RETRY): State.QUEUED,
}

IN_FLIGHT = frozenset({State.QUEUED, State.SENDING})
UNDELIVERED = frozenset({State.FAILED, State.REJECTED, State.EXPIRED, State.CANCELLED})
FINAL = frozenset(State) - {state for state, _ in NEXT}


class Delivery(Model):
    """What became of one envelope recipient."""

    address: str
    state: Literal["pending", "sent", "failed"] = "pending"
    reason: str | None = None
    rule: str = ""
    """What admitted it: `send_to:<entry>` or `reply_to_sender`."""


class Outgoing(Model):
    id: str
    tenant: str
    mailbox: str
    agent: str
    action: Literal["send", "reply", "forward", "send_draft"]
    state: State
    reason: str | None = None
    """Why it is held, waiting or undelivered."""
    message_id: str
    """The same through every retry."""
    subject: str
    recipients: list[Delivery]
    """The whole envelope: To, Cc and Bcc."""
    in_reply_to: str | None = None
    size: int = 0
    revision: int = 1
    """Grows with every step."""
    attempts: int = 0
    """How many times the sender has tried it."""
    created: datetime
    updated: datetime
    expires: datetime | None = None
    """When it expires, if it is held."""
    decided_by: str | None = None
    """Who last approved, rejected, retried, confirmed or cancelled it."""
    warnings: list[str] = Field(default_factory=list)
    repeated: bool = False
    """If true, an earlier call made this mail, and this call sent nothing. A repeat under your own key has no mark."""
    dry_run: bool = False
    """If true, this is only the verdict: nothing was stored or sent."""
