"""An outgoing mail as agents and operators see it."""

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


IN_FLIGHT = frozenset({State.QUEUED, State.SENDING})
UNDELIVERED = frozenset({State.FAILED, State.REJECTED, State.EXPIRED, State.CANCELLED})


def place_in_listing(created: datetime, outgoing_id: str) -> str:
    return f"{created.isoformat()} {outgoing_id}"


class Delivery(Model):
    """What became of one envelope recipient."""

    address: str
    state: Literal["pending", "sent", "failed"] = "pending"
    reason: str | None = None
    bounced: bool = False
    """Whether the server took the mail, and a bounce then said that it was not delivered. The state is `failed`."""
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
    thread_id: str | None = None
    """The thread that it answers or starts. Null for mail that release 0.1.0 accepted."""
    send_at: datetime | None = None
    """When it is to go out, if it was scheduled."""
    cancel_if_reply: bool = False
    expect_reply_within: float | None = None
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
    approved_by: str | None = None
    corrected_by: str | None = None
    """The approver who replaced the agent's text."""
    retried_by: str | None = None
    """Who last had it sent again."""
    version: int = 1
    """Of its text. It grows with each correction."""
    warnings: list[str] = Field(default_factory=list)
    repeated: bool = False
    """If true, an earlier call made this mail, and this call sent nothing. A repeat under your own key has no mark."""
    dry_run: bool = False
    """If true, this is only the verdict: nothing was stored or sent."""

    @property
    def place(self) -> str:
        """As the `before` of a listing, it gives the mail that is older than this one."""
        return place_in_listing(self.created, self.id)

    @property
    def has_reached_anyone(self) -> bool:
        """Whether the server has taken it for any recipient."""
        return any(each.state == "sent" or each.bounced for each in self.recipients)
