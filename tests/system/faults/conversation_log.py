"""Account for every turn, timer and scheduled mail of a trial. Times are seconds since the epoch, on one machine."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.system.faults.observations import Discrepancy

TIMING = frozenset(
    {
        "two live claims",
        "a turn key outlived its claim",
        "a timer fired before its time",
        "a timer fired after an answer",
        "sent before its time",
        "sent after an answer",
    }
)
"""What holds only while the services' clocks are right."""
FORGOTTEN = frozenset({"never answered", "a timer never fired", "sent, but never accepted"})
"""What a restore does to an answer that was accepted after the backup began."""


class Period(NamedTuple):
    start: float
    end: float

    def overlaps(self, others: Iterable["Period"]) -> bool:
        return any(self.start <= other.end and other.start <= self.end for other in others)


class Submitted(NamedTuple):
    message_id: str
    time: float
    in_reply_to: str


class Answer(NamedTuple):
    """An Outgoing."""

    state: str
    in_reply_to: str


@dataclass
class Conversation:
    """One customer's thread."""

    kind: str
    way: str = "nats"
    opened: float = 0
    # What the customer and the agent did.
    answered_at: float | None = None
    """When the customer's answer to the agent was certainly in the mailbox."""
    timer_due: float | None = None
    """The earliest that `expect_reply_within` can run out."""
    send_at: float | None = None
    cancelled_at: float | None = None
    """When `cancel` said that it had worked."""
    replying: list[Period] = field(default_factory=list)
    """When the agent was waiting for the result of a `reply`."""

    # Read from the mail servers.
    arrived: list[str] = field(default_factory=list)
    """Oldest first."""
    submitted: list[Submitted] = field(default_factory=list)

    # Reported by the fleet.
    claims: list[Period] = field(default_factory=list)
    """When a copy of the agent certainly held the thread's claim."""
    worked: set[str] = field(default_factory=set)
    """The mails of the turns that the agent did not abandon."""
    truncated_turns: int = 0
    timer_turns: dict[str, float] = field(default_factory=dict)
    """When each `no_reply` turn first came, by its id."""
    refused: list[str] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)
    """By Message-ID."""
    seen_by_key: set[str] = field(default_factory=set)
    """The mails that a turn key found when it searched the whole INBOX."""
    late_keys: list[bool] = field(default_factory=list)
    """Whether each turn key that was tried after its claim still worked."""

    # What the faults excuse.
    met_wrong_clock: bool = False
    may_be_forgotten: bool = False

    def note_faults(self, wrong_clocks: list[Period], forgotten: list[Period]) -> None:
        moments = [*self.timer_turns.values(), *(each.time for each in self.submitted)]
        periods = [*self.claims, *self.replying, *(Period(each, each) for each in moments)]
        self.met_wrong_clock = any(each.overlaps(wrong_clocks) for each in periods)
        self.may_be_forgotten = any(each.overlaps(forgotten) for each in self.replying)


Conversations = dict[str, Conversation]
"""By subject."""


def discrepancies(conversations: Conversations) -> list[Discrepancy]:
    return sorted(
        Discrepancy(kind, subject)
        for subject, each in conversations.items()
        for kind in _findings(each) - _excuses(each)
    )


def figures(conversations: Conversations) -> dict[str, int]:
    each = conversations.values()
    scheduled = Counter(answer.state for one in each if one.send_at for answer in one.answers.values())
    claims = Counter(one.way for one in each for claim in one.claims if claim.start < claim.end)
    return {
        "conversations": len(each),
        "their mails in": sum(len(one.arrived) for one in each),
        "their mails out": sum(len(one.submitted) for one in each),
        **{f"claims of turns, by {way}": count for way, count in sorted(claims.items())},
        "truncated turns": sum(one.truncated_turns for one in each),
        "turn keys that searched": sum(bool(one.seen_by_key) for one in each),
        "turn keys tried too late": sum(len(one.late_keys) for one in each),
        "timers that fired": sum(len(one.timer_turns) for one in each),
        "timers that an answer stopped": sum(
            bool(one.timer_due and not one.timer_turns and one.answered_at) for one in each
        ),
        **{f"scheduled, and {state}": scheduled[state] for state in ("sent", "uncertain", "cancelled")},
        "threads that met a wrong clock": sum(one.met_wrong_clock for one in each),
        "threads that a restore reached": sum(one.may_be_forgotten for one in each),
        **Counter(f"excused: {kind}" for one in each for kind in sorted(_findings(one) & _excuses(one))),
    }


def _findings(conversation: Conversation) -> set[str]:
    return {kind for check in (_turns, _timers, _outgoing) for kind in check(conversation)}


def _excuses(conversation: Conversation) -> set[str]:
    return {*(TIMING if conversation.met_wrong_clock else ()), *(FORGOTTEN if conversation.may_be_forgotten else ())}


def _turns(conversation: Conversation) -> Iterator[str]:
    if set(conversation.arrived) - conversation.worked:
        yield "a mail is in no turn"
    held = sorted(claim for claim in conversation.claims if claim.start < claim.end)
    if any(later.start < earlier.end for earlier, later in itertools.pairwise(held)):
        yield "two live claims"
    if conversation.seen_by_key.difference(conversation.arrived):
        yield "a turn key saw another's mail"
    if any(conversation.late_keys):
        yield "a turn key outlived its claim"
    yield from (f"refused for no reason: {refusal}" for refusal in conversation.refused)


def _timers(conversation: Conversation) -> Iterator[str]:
    due, answered_at, turns = conversation.timer_due, conversation.answered_at, conversation.timer_turns
    if len(turns) > 1:
        yield "a timer fired twice"
    if turns and (due is None or min(turns.values()) < due):
        yield "a timer fired before its time"
    if turns and due and answered_at and answered_at < due:
        yield "a timer fired after an answer"
    was_sent = any(answer.state == "sent" for answer in conversation.answers.values())
    if due and not turns and len(conversation.arrived) == 1 and was_sent:
        yield "a timer never fired"


def _outgoing(conversation: Conversation) -> Iterator[str]:
    send_at, answered_at, submitted = conversation.send_at, conversation.answered_at, conversation.submitted
    went_out, answered = {each.message_id for each in submitted}, {each.in_reply_to for each in submitted}
    is_burst = conversation.kind == "burst"
    # A second answer to a mail either names that mail too, or follows the first answer up.
    if len(submitted) > (len(answered.intersection(conversation.arrived)) if is_burst else 1):
        yield "sent twice"
    standing = {each.in_reply_to for each in conversation.answers.values() if each.state != "cancelled"}
    if conversation.arrived and not (conversation.arrived[-1] in standing if is_burst else conversation.answers):
        yield "never answered"
    if submitted and conversation.cancelled_at:
        yield "sent after its cancellation"
    if submitted and send_at and answered_at and answered_at < send_at:
        yield "sent after an answer"
    if send_at and any(each.time < send_at for each in submitted):
        yield "sent before its time"
    may_be_cancelled = conversation.kind == "cancelled" or len(conversation.arrived) > 1
    for message_id, (state, _) in conversation.answers.items():
        if state == "sent" and message_id not in went_out:
            yield "called sent, but lost"
        elif state == "cancelled" and message_id in went_out:
            yield "sent after its cancellation"
        elif state not in ("sent", "uncertain") and not (state == "cancelled" and may_be_cancelled):
            yield f"left {state}"
    if went_out - conversation.answers.keys():
        yield "sent, but never accepted"
