"""Count in sliding windows. No I/O.

The latest claims are kept one by one, each under its tag, so that one can be repeated or taken back. Older ones are
summed by the minute, which bounds the record's size whatever the limit, and errs by under a minute on the strict side.
"""

import math
import secrets
from datetime import datetime
from typing import NamedTuple

from pydantic import Field

from postroom.contract.wire import Model

DAY = 86400
_TAGGED = 64


class Window(NamedTuple):
    name: str
    seconds: float
    limit: int


class Meter(NamedTuple):
    """One thing that is counted, and how much a request adds to it."""

    key: str
    amount: int
    windows: tuple[Window, ...]
    about: str = ""


class Exhausted(NamedTuple):
    meter: Meter
    window: Window


class Spending(Model):
    claims: list[tuple[str, float, int]] = Field(default_factory=list)
    """Tag, time and amount."""
    minutes: dict[int, int] = Field(default_factory=dict)
    """Amounts by the time at which their minute ended."""

    def has(self, tag: str) -> bool:
        return any(claimed == tag for claimed, _, _ in self.claims)

    def exhausted_by(self, meter: Meter, now: datetime) -> Exhausted | None:
        """The first window that has no room for the meter's amount."""
        for window in meter.windows:
            start = now.timestamp() - window.seconds
            spent = sum(amount for _, time, amount in self.claims if time > start)
            spent += sum(amount for time, amount in self.minutes.items() if time > start)
            if spent + meter.amount > window.limit:
                return Exhausted(meter, window)
        return None

    def with_claim(self, tag: str, amount: int, now: datetime) -> "Spending":
        claims = [*self.claims, (tag, round(now.timestamp(), 3), amount)]
        minutes = dict(self.minutes)
        for _, time, older in claims[:-_TAGGED]:
            end = math.ceil(time / 60) * 60
            minutes[end] = minutes.get(end, 0) + older
        start = now.timestamp() - DAY
        return Spending(
            claims=[claim for claim in claims[-_TAGGED:] if claim[1] > start],
            minutes={time: total for time, total in minutes.items() if time > start},
        )

    def without(self, tag: str) -> "Spending":
        return Spending(claims=[claim for claim in self.claims if claim[0] != tag], minutes=self.minutes)


def new_tag() -> str:
    return secrets.token_hex(8)
