"""Account for every turn, timer and scheduled mail of a trial. Times are seconds since the epoch, on one machine."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.system.faults.observations import Discrepancy


class Held(NamedTuple):
    """A time during which a copy of the agent certainly held a thread's claim."""

    start: float
    end: float


class Submitted(NamedTuple):
    message_id: str
    time: float


@dataclass
class Conversation:
    """One customer's thread."""

    kind: str
    opened: float = 0
    # What the customer and the agent did.
    answered_at: float | None = None
    """When the customer's answer to the agent was certainly in the mailbox."""
    timer_due: float | None = None
    """The earliest that `expect_reply_within` can run out."""
    send_at: float | None = None
    is_cancelled: bool = False
    """Whether `cancel` said that it had worked."""

    # Read from the mail servers.
    arrived: set[str] = field(default_factory=set)
    submitted: list[Submitted] = field(default_factory=list)

    # Reported by the fleet.
    claims: list[Held] = field(default_factory=list)
    worked: set[str] = field(default_factory=set)
    """The mails of the turns that the agent did not abandon."""
    timer_turns: dict[str, float] = field(default_factory=dict)
    """When each `no_reply` turn first came, by its id."""
    refused: list[str] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)
    """Of each Outgoing, by its Message-ID."""


Conversations = dict[str, Conversation]
"""By subject."""


def discrepancies(conversations: Conversations) -> list[Discrepancy]:
    checks = (_turns, _timers, _outgoing)
    found = ((kind, subject) for subject, each in conversations.items() for check in checks for kind in check(each))
    return sorted(set(itertools.starmap(Discrepancy, found)))


def figures(conversations: Conversations) -> dict[str, int]:
    each = conversations.values()
    scheduled = Counter(state for one in each if one.send_at for state in one.states.values())
    return {
        "conversations": len(each),
        "their mails in": sum(len(one.arrived) for one in each),
        "claims of turns": sum(claim.start < claim.end for one in each for claim in one.claims),
        "timers that fired": sum(len(one.timer_turns) for one in each),
        "timers that an answer stopped": sum(
            bool(one.timer_due and not one.timer_turns and one.answered_at) for one in each
        ),
        **{f"scheduled, and {state}": scheduled[state] for state in ("sent", "uncertain", "cancelled")},
    }


def _turns(conversation: Conversation) -> Iterator[str]:
    if conversation.arrived - conversation.worked:
        yield "a mail is in no turn"
    held = sorted(claim for claim in conversation.claims if claim.start < claim.end)
    if any(later.start < earlier.end for earlier, later in itertools.pairwise(held)):
        yield "two live claims"
    yield from (f"refused for no reason: {refusal}" for refusal in conversation.refused)


def _timers(conversation: Conversation) -> Iterator[str]:
    due, answered_at, turns = conversation.timer_due, conversation.answered_at, conversation.timer_turns
    if len(turns) > 1:
        yield "a timer fired twice"
    if turns and (due is None or min(turns.values()) < due):
        yield "a timer fired before its time"
    if turns and due and answered_at and answered_at < due:
        yield "a timer fired after an answer"
    if due and not turns and len(conversation.arrived) == 1 and "sent" in conversation.states.values():
        yield "a timer never fired"


def _outgoing(conversation: Conversation) -> Iterator[str]:
    send_at, answered_at, times = conversation.send_at, conversation.answered_at, defaultdict(list)
    for message_id, time in conversation.submitted:
        times[message_id].append(time)
    if any(len(each) > 1 for each in times.values()) or (send_at and len(times) > 1):
        yield "sent twice"
    if conversation.arrived and not conversation.states:
        yield "never answered"
    must_not_go = conversation.is_cancelled or bool(send_at and answered_at and answered_at < send_at)
    may_be_cancelled = must_not_go or conversation.kind == "cancelled" or len(conversation.arrived) > 1
    if times and must_not_go:
        yield "sent after its cancellation"
    if send_at and any(time < send_at for _, time in conversation.submitted):
        yield "sent before its time"
    for message_id, state in conversation.states.items():
        if state == "sent" and message_id not in times:
            yield "called sent, but lost"
        elif state == "cancelled" and message_id in times:
            yield "sent after its cancellation"
        elif state not in ("sent", "uncertain") and not (state == "cancelled" and send_at and may_be_cancelled):
            yield f"left {state}"
    if times.keys() - conversation.states.keys():
        yield "sent, but never accepted"
