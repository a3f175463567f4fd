"""The stored record of an outgoing mail. `lifecycle.py` moves it on."""

import re
from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from postroom.contract.addresses import comparable
from postroom.contract.ids import Caller, MailboxRef, digest
from postroom.contract.outgoing import Outgoing, State
from postroom.contract.scopes import Scope
from postroom.contract.wire import BlobRef, Model

_MESSAGE_ID = re.compile(r"<([0-9a-f]{32})\.[0-9a-f]{16}@[^<>]+>")


class Work(StrEnum):
    """Follow-up work: what a step makes necessary. It is done in this order."""

    WAKE = "wake"
    CHARGE = "charge"
    TAKE_ONCE = "take_once"
    FREE_ONCE = "free_once"
    MARK_SEEN = "mark_seen"
    MARK_UNSEEN = "mark_unseen"
    MARK_ANSWERED = "mark_answered"
    SENT_COPY = "sent_copy"
    REMOVE_DRAFT = "remove_draft"
    NOTE_TURN = "note_turn"
    """Start the timer of `expect_reply_within`, or raise a turn for mail that did not arrive."""
    REOPEN_TURN = "reopen_turn"
    """Put the mail that is left unanswered into the thread's next turn."""


class MailRef(Model):
    """A stored mail. If it has moved, its Message-ID finds it and its fingerprint confirms it."""

    folder: str
    uid: int
    uidvalidity: int
    message_id: str | None
    fingerprint: str


class FolderUids(Model):
    folder: str
    uidvalidity: int
    uids: list[int]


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
    also_answers: list[FolderUids] = Field(default_factory=list)
    """The thread's earlier unread mail, which is marked as read with `answers`."""
    draft: MailRef | None = None
    admission: str | None = None
    """The key of its claim on one of the `replies_per_mail`, if Once does not stand for that."""
    approval_scopes: frozenset[Scope] = frozenset()
    """The entries of `approval` that would hold it."""
    correspondent: str | None = None
    """Whom a turn about this mail is with."""
    turn_thread: str | None = None
    """The thread of the turn whose key sent it. Only turns with the same agent and correspondent then see it."""
    latest: str | None = None
    """The fingerprint of the newest mail that a person had written to the thread when it was accepted."""
    yields_to_newer_mail: bool = False
    """Whether it is cancelled if a person writes after `latest`."""
    traceparent: str | None = None
    """The trace context of the request, for the sender's log."""

    owed: frozenset[Work] = frozenset()
    unannounced: list[Outgoing] = Field(default_factory=list)
    """Changes of state whose events are not yet stored."""
    settling_until: datetime | None = None
    """A policy replica is doing the follow-up work in the mailbox, and no other will before this time."""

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
    provider_draft: str | None = None
    """Microsoft Graph's id for the draft that the latest attempt sent. It is also that of the copy in Sent."""
    deferred: list[str] = Field(default_factory=list)
    """The recipients whom the server put off at RCPT, and whom the latest DATA therefore cannot have reached."""
    retried: datetime | None = None
    """When an operator last queued it again."""
    unchecked: bool = False
    """Whether it was accepted under an idempotency key while the mailbox could not be asked for an earlier copy."""

    def may_have_gone(self, store_seen_since: datetime) -> bool:
        """A record that is older than the reader's unbroken connection to NATS may have come from a backup."""
        return self.unchecked or self.outgoing.created < store_seen_since

    def needs_clearance(self, store_seen_since: datetime) -> bool:
        """Whether policy must look at the mail again just before it goes out."""
        return self.may_have_gone(store_seen_since) or self.yields_to_newer_mail or self.outgoing.send_at is not None

    @property
    def is_confined(self) -> bool:
        return self.turn_thread is not None

    def goes_by(self, writer: str | None) -> bool:
        """Whether this writer's mail in the thread bears on it. For a turn key, only the correspondent's does."""
        return not self.is_confined or turn_owner(self.outgoing.agent, writer) == self.turn_owner

    @property
    def is_scheduled(self) -> bool:
        """Whether it only waits for its `send_at`. The senders hear of it when that is due."""
        mail = self.outgoing
        is_queued = self.phase == "committed" and mail.state is State.QUEUED
        return is_queued and mail.send_at is not None and self.not_before == mail.send_at

    @property
    def turn_owner(self) -> str | None:
        return turn_owner(self.outgoing.agent, self.correspondent) if self.is_confined else None

    @property
    def key(self) -> str:
        return f"{self.outgoing.tenant}.{self.outgoing.id}"

    @property
    def mailbox(self) -> MailboxRef:
        return MailboxRef(self.outgoing.tenant, self.outgoing.mailbox)

    @property
    def caller(self) -> Caller:
        return Caller(self.outgoing.tenant, self.outgoing.agent)


def turn_owner(agent: str, correspondent: str | None) -> str | None:
    """What the turn keys of one agent and one correspondent have in common."""
    return correspondent and digest(agent, comparable(correspondent) or correspondent)


def message_id_for(outgoing_id: str, tag: str, address: str) -> str:
    return f"<{outgoing_id}.{tag}@{address.rpartition('@')[2]}>"


def outgoing_id_in(message_id: str) -> str | None:
    """The Outgoing that a Message-ID may name. Only the record's own `message_id` confirms it."""
    found = _MESSAGE_ID.fullmatch(message_id)
    return found[1] if found else None
