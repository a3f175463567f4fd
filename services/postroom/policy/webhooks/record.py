"""What is stored of one agent's webhook, and the steps of that record. No I/O.

Turns keep their order and their tries in their own records. The other events pass through `queue`, where only the
oldest of each thread can be posted.
"""

import random
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Self

from pydantic import Field

from postroom.contract.webhooks import EndpointAnswer
from postroom.contract.wire import Model

WAITS = (5, 300, 1800, *(hours * 3600 for hours in (2, 5, 10, 14, 20, 24)))
"""The seconds between tries, as in Standard Webhooks: 75 hours and 35 minutes in all."""
TRIES = len(WAITS) + 1
MAX_QUEUED = 100
"""Later events wait in the feed, where they use up no tries."""
_OVERLOADED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
_LONGEST_PAUSE = 3600
_OLD_SECRETS = 4


@dataclass(frozen=True)
class RetrySchedule:
    factor: float = 1

    def after(self, tries: int) -> timedelta:
        return timedelta(seconds=WAITS[min(tries, len(WAITS)) - 1] * self.factor * random.uniform(1, 1.1))

    @property
    def outage(self) -> timedelta:
        """An endpoint that fails every post for this long is down, and not just failing on one event."""
        return timedelta(seconds=WAITS[1] * self.factor)

    def pause(self, answer: EndpointAnswer) -> timedelta:
        """For how long a failed answer asks that nothing at all is posted."""
        usual = WAITS[0] * self.factor if answer.status in _OVERLOADED else 0
        return timedelta(seconds=min(answer.retry_after, _LONGEST_PAUSE) or usual)


class Queued(Model):
    seq: int
    """Where the event is in EVENTS."""
    ack: str
    """JetStream's acknowledgement subject."""
    thread: str
    due: datetime
    tries: int = 0
    claimed_until: datetime | None = None

    def is_claimed(self, now: datetime) -> bool:
        return self.claimed_until is not None and now < self.claimed_until


class WebhookRecord(Model):
    secret: str | None = Field(None, repr=False)
    old_secrets: dict[str, datetime] = Field(default_factory=dict, repr=False)
    """Each with the time until which it signs too."""
    queue: tuple[Queued, ...] = ()
    """Oldest first."""
    last_pulled: int = 0
    """The consumer's sequence number of the last event that was queued."""
    paused_until: datetime | None = None
    url_digest: str | None = None
    """Of the URL that the fields below are about."""
    is_disabled: bool = False
    last_success: datetime | None = None
    failing_since: datetime | None = None
    last_failure: datetime | None = None
    error: str | None = None
    next_probe: datetime | None = None

    def secrets(self, now: datetime) -> list[str]:
        return [*filter(None, [self.secret]), *(old for old, until in self.old_secrets.items() if now < until)]

    def rotated(self, secret: str, now: datetime, overlap_until: datetime) -> Self:
        ends = {old: min(self.old_secrets.get(old, overlap_until), overlap_until) for old in self.secrets(now)}
        kept = [(old, until) for old, until in ends.items() if now < until]
        return self._with(secret=secret, old_secrets=dict(kept[:_OLD_SECRETS]))

    def is_open(self, now: datetime) -> bool:
        return not self.is_disabled and (self.paused_until is None or self.paused_until <= now)

    def ready(self, now: datetime) -> list[Queued]:
        """The events that may be posted now."""
        heads = {each.thread: each for each in reversed(self.queue)}
        ready = [each for each in heads.values() if each.due <= now and not each.is_claimed(now)]
        if ready or len(self.queue) < MAX_QUEUED or any(each.is_claimed(now) for each in heads.values()):
            return sorted(ready, key=lambda each: each.seq)
        # A full queue lets no new event show that the endpoint is back, so the oldest gets an extra try.
        return [self.queue[0]] if self.next_probe and self.next_probe <= now else []

    def with_events(self, events: Iterable[Queued], pulled: range, lost_until: datetime) -> Self:
        """Queue the events, whose sequence numbers in the consumer are `pulled`.

        A gap before those means that a replica took an event and died. To keep the order, nothing is posted until
        `lost_until`, by when JetStream has offered that event again.
        """
        queue = {each.seq: each for each in (*events, *self.queue)}
        record = self._with(queue=tuple(queue[seq] for seq in sorted(queue)), last_pulled=pulled[-1])
        return record._paused(lost_until) if 0 < self.last_pulled < pulled[0] - 1 else record

    def without(self, seqs: Collection[int]) -> Self:
        return self._with(queue=tuple(each for each in self.queue if each.seq not in seqs))

    def without_queue(self) -> Self:
        return self._with(queue=(), last_pulled=0)

    def claimed(self, seqs: Collection[int], now: datetime, until: datetime) -> Self:
        def claim(each: Queued) -> Queued:
            return each.model_copy(update={"claimed_until": until, "tries": each.tries + (each.due <= now)})

        return self._with(queue=tuple(claim(each) if each.seq in seqs else each for each in self.queue))

    def postponed(self, seq: int, tries: int, now: datetime, due: datetime) -> Self:
        """After a failed try. One that was made early, to probe the endpoint, leaves the event's `due` as it was."""

        def postpone(each: Queued) -> Queued:
            return each.model_copy(update={"claimed_until": None, "due": each.due if each.due > now else due})

        queue = tuple(postpone(each) if (each.seq, each.tries) == (seq, tries) else each for each in self.queue)
        return self._with(queue=queue)

    def answered(self, answer: EndpointAnswer, now: datetime, schedule: RetrySchedule) -> Self:
        if not answer.problem:
            return self._with(last_success=now, failing_since=None, error=None)
        return self._paused(now + schedule.pause(answer))._with(
            is_disabled=self.is_disabled or answer.status == HTTPStatus.GONE,
            failing_since=self.failing_since or now,
            last_failure=now,
            error=answer.problem,
            next_probe=now + schedule.outage,
        )

    def is_down(self, schedule: RetrySchedule) -> bool:
        since, last = self.failing_since, self.last_failure
        return since is not None and last is not None and last - since >= schedule.outage

    def resumed(self, now: datetime) -> Self:
        queue = tuple(each.model_copy(update={"due": min(each.due, now)}) for each in self.queue)
        return self._with(queue=queue, is_disabled=False, paused_until=None)

    def moved(self, url_digest: str | None) -> Self:
        """What the earlier URL answered says nothing of this one."""
        return self._with(url_digest=url_digest, last_success=None, failing_since=None, last_failure=None, error=None)

    def _paused(self, until: datetime) -> Self:
        return self._with(paused_until=max(until, self.paused_until or until))

    def _with(self, **changes: object) -> Self:
        return self.model_copy(update=changes)
