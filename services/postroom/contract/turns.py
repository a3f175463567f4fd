"""A turn, the record from which it is made, and the steps of that record. No I/O.

There is one record for each agent and thread, and it holds the only claim, so a thread never has two. The record says
when to look at the thread. What the turn then holds is read from the mailbox.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Set
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self

from pydantic import Field

from postroom.contract.addresses import comparable
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.message import Message
from postroom.contract.wire import Model

Reason = Literal["mail", "no_reply", "bounced", "rejected", "handed_back"]

LONGEST_SETTLE = 6
"""A steady writer delays a turn by at most this many times `settle`."""
MAX_CAUSES = 20
MAX_DETAIL = 900


class Turn(Model):
    """A thread needs the agent."""

    thread_id: str
    correspondent: str | None
    """Whom the agent is talking to."""
    subject: str
    reason: Reason
    """`mail`: people wrote. `no_reply`: `expect_reply_within` ran out. `bounced`, `rejected`: the agent's mail did not
    go out. `handed_back`: a person gave the thread back."""
    messages: list[Message] = Field(default_factory=list)
    """The thread's unread mail that is in no finished turn, oldest first."""
    latest: str | None = None
    """The fingerprint of the thread's newest mail. Pass it as `if_latest`."""
    detail: str | None = None
    """Why the mail did not go out, or the note of the person who gave the thread back."""
    outgoing: str | None = None
    """The id of the Outgoing that the turn is about."""
    truncated: bool = False
    """Whether older unread mail was left out of `messages`. `get_thread` has it."""


class TurnRef(NamedTuple):
    """One agent's work on one thread."""

    tenant: str
    mailbox: str
    thread_id: str
    agent: str

    @property
    def mailbox_ref(self) -> MailboxRef:
        return MailboxRef(self.tenant, self.mailbox)

    @property
    def caller(self) -> Caller:
        return Caller(self.tenant, self.agent)

    def __str__(self) -> str:
        return ".".join(self)


class LiveTurn(NamedTuple):
    """A confined agent's claimed turn: all that its turn key stands for."""

    ref: TurnRef
    name: Caller
    """The caller that the turn key names."""
    id: str
    """The event's id."""
    correspondent: str
    latest: str | None
    until: datetime
    keys: tuple[str, ...]
    """The ids of the agent's keys that were in use when it was claimed."""
    reason: Reason = "mail"


class Cause(Model):
    """A reason for a turn, other than new mail. One that is due later is a timer."""

    id: str
    """A repeat has the same id, and adds nothing."""
    reason: Reason
    due: datetime
    correspondent: str | None = None
    subject: str = ""
    detail: str | None = None
    outgoing: str | None = None
    after: str | None = None
    """For `no_reply`: the fingerprint of the mail that the Outgoing answered or followed up."""
    since: datetime | None = None
    """For `no_reply`: when the Outgoing was accepted."""


class TurnContent(Model):
    """What one turn covers, and what is finished when it is acknowledged."""

    id: str
    """The event's id."""
    mails: tuple[str, ...] = ()
    """The `identity` of each."""
    cause: Cause | None = None
    correspondent: str | None = None
    latest: str | None = None
    leaves_mail: bool = False
    """Whether the thread has unread mail that needs a turn of its own."""


class Claim(Model):
    id: str
    until: datetime
    content: TurnContent | None = None
    """Null while a replica reads the thread, before any agent has the turn."""
    is_confined: bool = False
    """Whether a turn key works while the claim lasts."""
    keys: tuple[str, ...] = ()
    """The ids of the agent's keys that were in use when it was claimed."""
    is_superseded: bool = False
    """Whether an answer was refused as stale, so that the turn's mail belongs in the next turn too."""
    is_posted: bool = False
    """Whether the agent's webhook has taken the turn."""
    is_answered: bool = False
    """Whether such an agent has replied, or handed the thread off."""
    is_finished: bool = False
    """Whether the claim is left only so that its key works. It then gives way to the thread's next turn."""


class TurnRecord(Model):
    mail_due: datetime | None = None
    """When the mail that has come is settled. Null if none is waiting."""
    settled_by: datetime | None = None
    """The latest that `mail_due` can become. Null if no mail has come since the last claim."""
    last_mail: str | None = None
    """The fingerprint of the mail that came last."""
    causes: tuple[Cause, ...] = ()
    past_causes: tuple[str, ...] = ()
    finished: tuple[str, ...] = ()
    """The `identity` of each mail that has had its turn."""
    claim: Claim | None = None
    superseded_turns: int = 0
    """It is part of a turn's id, so that the same mail, when it needs a new answer, comes in a new turn."""
    tried: str | None = None
    """The id of the turn that `tries` counts."""
    tries: int = 0
    interruptions: int = 0
    """How often in a row the turn's mails could not all be read."""
    not_before: datetime | None = None

    @property
    def due(self) -> datetime | None:
        """When it can next be claimed. Other causes wait for mail that is settling, which may make them moot."""
        due = self.mail_due or min((cause.due for cause in self.causes), default=None)
        if self.claim:
            return min(due, self.claim.until) if due and self.claim.is_finished else self.claim.until
        return due and max(due, self.not_before or due)

    def with_mail(self, fingerprint: str | None, now: datetime, settle: float) -> Self:
        settled_by = self.settled_by or now + timedelta(seconds=LONGEST_SETTLE * settle)
        mail_due = min(now + timedelta(seconds=settle), settled_by)
        return self._with(mail_due=mail_due, settled_by=settled_by, last_mail=fingerprint or self.last_mail)

    def with_cause(self, cause: Cause) -> Self:
        if cause.id in (*self.past_causes, *(each.id for each in self.causes)):
            return self
        causes = [*self.causes, cause]
        if len(causes) > MAX_CAUSES:  # Whoever has the most loses their oldest, so nobody can push another's timer out.
            people = [comparable(each.correspondent or "") for each in causes]
            del causes[people.index(Counter(people).most_common(1)[0][0])]
        return self._with(causes=tuple(causes))

    def without_causes(self, ended: Iterable[Cause]) -> Self:
        ids = [cause.id for cause in ended]
        causes = tuple(cause for cause in self.causes if cause.id not in ids)
        return self._with(causes=causes, past_causes=(*self.past_causes, *ids)[-MAX_CAUSES:]) if ids else self

    def reserved(self, claim_id: str, until: datetime) -> Self:
        """Mail that comes from now on may be missing from the turn, and `settled_by` will show it."""
        return self._with(claim=Claim(id=claim_id, until=until), settled_by=None, not_before=None)

    def tries_of(self, content: TurnContent) -> int:
        return self.tries if content.id == self.tried else 0

    def claimed(self, claim: Claim, present: Set[str]) -> Self:
        """`present` has the `identity` of every mail that the thread still holds."""
        assert claim.content
        finished = tuple(filter(present.__contains__, self.finished))
        tries = self.tries_of(claim.content) + 1
        return self._with(claim=claim, finished=finished, tried=claim.content.id, tries=tries, interruptions=0)

    def interrupted(self, not_before: datetime) -> Self:
        return self.released(not_before)._with(interruptions=self.interruptions + 1)

    def extended(self, until: datetime) -> Self:
        return self._with_claim(until=until)

    def posted(self, until: datetime, now: datetime, *, is_kept: bool) -> Self:
        """A webhook has taken the turn. One that it keeps is finished only by an answer or an `ack`."""
        record = self._with_claim(until=until, is_posted=True)
        return record if is_kept and not (self.claim and self.claim.is_answered) else record._finished(now)

    def answered(self, now: datetime) -> Self:
        if not (self.claim and self.claim.content) or self.claim.is_answered:
            return self
        record = self._with_claim(is_answered=True)
        return record._finished(now) if self.claim.is_posted else record

    def hurried(self) -> Self:
        """The record without its wait for the next try."""
        return self._with(not_before=None) if self.not_before else self

    def superseded(self, now: datetime, settle: float) -> Self:
        if not (self.claim and self.claim.content):
            return self
        claim = self.claim.model_copy(update={"is_superseded": True})
        finished = self.finished
        if claim.is_finished:
            finished = tuple(each for each in finished if each not in self.claim.content.mails)
        return self.with_mail(None, now, settle)._with(claim=claim, finished=finished)

    def reopened(self, unread: Collection[str], now: datetime) -> Self:
        """An answer was cancelled after its turn, so the mail with these identities needs a turn again."""
        record = self.superseded(now, 0) if self.claim and self.claim.content else self.with_mail(None, now, 0)
        finished = tuple(each for each in self.finished if each not in unread)
        return record._with(finished=finished, mail_due=self.mail_due or now)

    def released(self, not_before: datetime | None = None, *, was_tried: bool = True) -> Self:
        return self._with(claim=None, not_before=not_before, tries=self.tries - (not was_tried))

    def done(self, content: TurnContent, now: datetime) -> Self:
        """The record once the turn is acknowledged, or given up as a dead letter."""
        is_superseded = self.claim is not None and self.claim.is_superseded
        finished = self.finished if is_superseded else tuple(dict.fromkeys((*self.finished, *content.mails)))
        record = self.without_causes([content.cause] if content.cause else []).idle()
        record = record._with(finished=finished, superseded_turns=self.superseded_turns + is_superseded)
        return record._with(mail_due=self.mail_due or now) if content.leaves_mail else record

    def idle(self) -> Self:
        """The record once the thread needs nothing more, unless mail has come since it was read."""
        return self._with(claim=None, mail_due=self.settled_by and self.mail_due, tried=None, tries=0, interruptions=0)

    def replayed(self, content: TurnContent, now: datetime) -> Self:
        """The record with a dead letter put back."""
        finished = tuple(each for each in self.finished if each not in content.mails)
        causes = tuple(dict.fromkeys((*self.causes, *filter(None, [content.cause]))))
        return self.with_mail(None, now, 0)._with(finished=finished, causes=causes)

    def _finished(self, now: datetime) -> Self:
        if not (self.claim and self.claim.content) or self.claim.is_finished:
            return self
        record = self.done(self.claim.content, now)._with(claim=self.claim)
        return record._with_claim(is_finished=True, is_superseded=False)

    def _with_claim(self, **changes: object) -> Self:
        return self._with(claim=self.claim and self.claim.model_copy(update=changes))

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)
