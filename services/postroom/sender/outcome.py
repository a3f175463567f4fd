"""What a server's answers mean for an Outgoing. No I/O.

A recipient who has the mail is never pending again, and a mail that the server may have is never queued again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from postroom.contract.outbox import OutboxRecord, advance
from postroom.contract.outgoing import Delivery, State, Step

LONGEST_BACK_OFF = 900


class Result(NamedTuple):
    """What one attempt came to, for one recipient."""

    kind: Literal["sent", "deferred", "failed", "uncertain"]
    reason: str | None = None


Results = Mapping[str, Result]
"""By address."""


@dataclass(frozen=True)
class Retries:
    first: float
    total: float

    def wait_after(self, attempts: int) -> float:
        return min(self.first * (1 << min(attempts - 1, 30)), max(LONGEST_BACK_OFF, self.first))


def pending(record: OutboxRecord) -> list[str]:
    return list(dict.fromkeys(each.address for each in record.outgoing.recipients if each.state == "pending"))


def for_all(addresses: Iterable[str], result: Result) -> Results:
    return dict.fromkeys(addresses, result)


def start_data(record: OutboxRecord, refused: Results, now: datetime, **kept: Any) -> OutboxRecord:
    """The `sending` record. It has the answers to RCPT, which a crash would otherwise lose."""
    shown = {"recipients": _recipients(record, refused), "attempts": record.outgoing.attempts + 1}
    deferred = [address for address, result in refused.items() if result.kind == "deferred"]
    return advance(record, Step.START_DATA, now, shown=shown, not_before=None, deferred=deferred, **kept)


def conclude(record: OutboxRecord, results: Results, now: datetime, retries: Retries, took: float) -> OutboxRecord:
    """The record after an attempt that lasted `took` seconds, whether or not it got as far as DATA."""
    if record.outgoing.state is State.UNCERTAIN:
        return _concluded_late(record, results, now)
    recipients = _recipients(record, results)
    attempts = record.outgoing.attempts + (record.outgoing.state is State.QUEUED)
    shown: dict[str, Any] = {"recipients": recipients, "attempts": attempts}
    if lost := next((each for each in results.values() if each.kind == "uncertain"), None):
        return advance(record, Step.LOSE_ANSWER, now, reason=lost.reason, shown=shown)
    if waiting := [each for each in recipients if each.state == "pending"]:
        used = record.retry_seconds + took
        if used >= retries.total:
            reason = f"The time for retries is over. The last answer: {waiting[0].reason}"
            return advance(record, Step.FAIL, now, reason=reason, shown=shown, retry_seconds=used)
        wait = min(retries.wait_after(attempts), retries.total - used)
        kept: dict[str, Any] = {"retry_seconds": used + wait, "not_before": now + timedelta(seconds=wait)}
        return advance(
            record, Step.DEFER, now, reason=waiting[0].reason, shown=shown, deadline=None, deferred=[], **kept
        )
    if not any(each.state == "sent" for each in recipients):
        return advance(record, Step.FAIL, now, reason=recipients[0].reason, shown=shown)
    if record.outgoing.state is State.QUEUED:  # An earlier attempt reached some, and now the rest are refused for good.
        record = advance(record, Step.START_DATA, now)
    return advance(record, Step.ACCEPTED, now, shown=shown | _warned(record, recipients))


def _concluded_late(record: OutboxRecord, results: Results, now: datetime) -> OutboxRecord:
    """The deadline passed first, and people have been told `uncertain`. Only a 250 takes that back."""
    kinds = {each.kind for each in results.values()}
    if "sent" in kinds:
        final = {to: each._replace(kind="failed") if each.kind == "deferred" else each for to, each in results.items()}
        recipients = _recipients(record, final)
        return advance(record, Step.ACCEPTED, now, shown={"recipients": recipients} | _warned(record, recipients))
    if "uncertain" in kinds:
        return record
    reason = "The sender has since learnt that this attempt delivered nothing, so a retry sends no second copy."
    changes = {"reason": reason, "recipients": _recipients(record, results), "updated": now}
    outgoing = record.outgoing.model_copy(update=changes | {"revision": record.outgoing.revision + 1})
    return record.model_copy(update={"outgoing": outgoing})


def _recipients(record: OutboxRecord, results: Results) -> list[Delivery]:
    def after(delivery: Delivery) -> Delivery:
        if delivery.state != "pending" or (result := results.get(delivery.address)) is None:
            return delivery
        state = result.kind if result.kind in ("sent", "failed") else "pending"
        return delivery.model_copy(update={"state": state, "reason": result.reason})

    return [after(each) for each in record.outgoing.recipients]


def _warned(record: OutboxRecord, recipients: list[Delivery]) -> dict[str, Any]:
    failed = sum(each.state == "failed" for each in recipients)
    warning = f"{failed} of {len(recipients)} recipients did not get it. Each one's `reason` says why."
    return {"warnings": [*record.outgoing.warnings, warning]} if failed else {}
