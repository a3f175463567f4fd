"""Account for every mail of a trial. What the fleet reported is compared with what the mail servers hold.

A mail is known by its subject, which has its number.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class SeenEvent(NamedTuple):
    """A `message` event, as an agent received it."""

    mail: str
    event_id: str


class Outcome(NamedTuple):
    """An Outgoing in some state."""

    mail: str
    outgoing_id: str
    state: str


class Discrepancy(NamedTuple):
    kind: str
    mail: str


@dataclass
class Observations:
    # Read from the mail servers.
    arrived: set[str] = field(default_factory=set)
    """What is in the fleet's mailboxes."""
    answered: set[str] = field(default_factory=set)
    """Those of them that are flagged as seen and answered."""
    submitted: list[str] = field(default_factory=list)
    """Each mail that the SMTP server took, as often as it took it."""

    # Reported by the fleet.
    fed: list[SeenEvent] = field(default_factory=list)
    """From a feed, by `next` or by a webhook."""
    live: list[SeenEvent] = field(default_factory=list)
    """From a plain subscription, which may miss events."""
    accepted: list[Outcome] = field(default_factory=list)
    """The answers to `send` and `reply`."""
    refused: list[str] = field(default_factory=list)
    reported: set[Outcome] = field(default_factory=set)
    """The `outbox` events of the feed."""
    outbox: list[Outcome] = field(default_factory=list)
    """Every Outgoing, as it stands now."""

    # Only counted.
    posts: int = 0
    repeats_after_restore: int = 0
    dead_letters: int = 0


def discrepancies(observed: Observations) -> list[Discrepancy]:
    return sorted({*_incoming(observed), *_outgoing(observed)})


def figures(observed: Observations) -> dict[str, int]:
    taken = set(observed.submitted)
    states = Counter((each.state, each.mail in taken) for each in observed.outbox)
    return {
        "mails in": len(observed.arrived),
        "announced": len(observed.arrived & {each.mail for each in observed.fed}),
        "repeated events": len(observed.fed) - len({each.mail for each in observed.fed}),
        "events posted to a webhook": observed.posts,
        "dead letters replayed": observed.dead_letters,
        "mails out": len({each.mail for each in observed.accepted}),
        "repeated requests": len(observed.accepted) - len({each.mail for each in observed.accepted}),
        "of those, after a restore": observed.repeats_after_restore,
        "sent": states["sent", True],
        "uncertain, and did go out": states["uncertain", True],
        "uncertain, and did not": states["uncertain", False],
        "sent twice": len(observed.submitted) - len(taken),
    }


def _incoming(observed: Observations) -> Iterator[Discrepancy]:
    for mail in observed.arrived - {each.mail for each in observed.fed}:
        yield Discrepancy("never announced", mail)
    events = {*observed.fed, *observed.live}
    ids_of = Counter(each.mail for each in events)
    mails_of = Counter(each.event_id for each in events)
    for mail, event_id in events:
        if mail not in observed.arrived:
            yield Discrepancy("announced, but never arrived", mail)
        if ids_of[mail] > 1:
            yield Discrepancy("repeated under another id", mail)
        if mails_of[event_id] > 1:
            yield Discrepancy("announced under another mail's id", mail)


def _outgoing(observed: Observations) -> Iterator[Discrepancy]:
    times = Counter(observed.submitted)
    accepted = {each.mail for each in observed.accepted}
    ids = defaultdict(set)
    for each in (*observed.accepted, *observed.outbox):
        ids[each.mail].add(each.outgoing_id)

    yield from (Discrepancy("sent twice", mail) for mail in times if times[mail] > 1)
    yield from (Discrepancy("sent, but never accepted", mail) for mail in times.keys() - accepted)
    yield from (Discrepancy("accepted twice", mail) for mail in ids if len(ids[mail]) > 1)
    yield from (Discrepancy("refused for no reason", mail) for mail in observed.refused)
    yield from (Discrepancy("accepted, and forgotten", mail) for mail in accepted - {o.mail for o in observed.outbox})
    for outcome in observed.outbox:
        if kind := _fault_in(outcome, bool(times[outcome.mail]), observed):
            yield Discrepancy(kind, outcome.mail)


def _fault_in(outcome: Outcome, went_out: bool, observed: Observations) -> str | None:
    if outcome.state not in ("sent", "uncertain"):  # Every fault is temporary, so no mail may fail.
        return f"left {outcome.state}"
    if outcome.state == "sent" and not went_out:
        return "called sent, but lost"
    if outcome not in observed.reported:
        return f"{outcome.state}, and the agent was not told"
    original = outcome.mail.removeprefix("Re: ")
    if outcome.state == "sent" and original != outcome.mail and original not in observed.answered:
        return "sent, and its original is not marked"
    return None
