"""What a server's answers mean for an Outgoing. No I/O.

A recipient who has the mail is never pending again, and a mail that the server may have is never queued again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Unpack

from postroom.contract.backoff import doubled
from postroom.contract.lifecycle import Details, Step, advance
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import Delivery, State

LONGEST_BACK_OFF = 900


class Result(NamedTuple):
    """What one attempt came to, for one recipient."""

    kind: Literal["sent", "deferred", "failed", "uncertain"]
    reason: str | None = None
    pause: float = 0
    """Seconds for which the provider takes no mail from this mailbox. That is not the mail's fault."""
    message_id: str | None = None
    """The Message-ID under which the provider says that it has sent the mail."""


Results = Mapping[str, Result]
"""By address."""


@dataclass(frozen=True)
class Retries:
    first: float
    total: float

    def wait_after(self, attempts: int) -> float:
        return doubled(attempts - 1, self.first, max(LONGEST_BACK_OFF, self.first))


def pending(record: OutboxRecord) -> list[str]:
    return list(dict.fromkeys(each.address for each in record.outgoing.recipients if each.state == "pending"))


def for_all(addresses: Iterable[str], result: Result) -> Results:
    return dict.fromkeys(addresses, result)


def pause_in(results: Results) -> Result | None:
    return next((each for each in results.values() if each.pause), None)


def start_data(record: OutboxRecord, refused: Results, now: datetime, **details: Unpack[Details]) -> OutboxRecord:
    """The `sending` record. It has the answers to RCPT, which a crash would otherwise lose."""
    details["recipients"] = _recipients(record, refused)
    details |= {"attempts": record.outgoing.attempts + 1, "not_before": None}
    details["deferred"] = [address for address, result in refused.items() if result.kind == "deferred"]
    return advance(record, Step.START_DATA, now, **details)


def conclude(record: OutboxRecord, results: Results, now: datetime, retries: Retries, took: float) -> OutboxRecord:
    """The record after an attempt that lasted `took` seconds, whether or not it got as far as DATA."""
    if record.outgoing.state is State.UNCERTAIN:
        return _concluded_late(record, results, now)
    recipients = _recipients(record, results)
    attempts = record.outgoing.attempts + (record.outgoing.state is State.QUEUED)
    details = Details(recipients=recipients, attempts=attempts)
    if lost := next((each for each in results.values() if each.kind == "uncertain"), None):
        return advance(record, Step.LOSE_ANSWER, now, reason=lost.reason, **details)
    if waiting := [each for each in recipients if each.state == "pending"]:
        details |= {"deadline": None, "deferred": []}
        if paused := pause_in(results):  # However long this lasts, it uses none of the time for retries.
            return advance(record, Step.DEFER, now, reason=paused.reason, **details)
        used = details["retry_seconds"] = record.retry_seconds + took
        if used >= retries.total:
            reason = f"The time for retries is over. The last answer: {waiting[0].reason}"
            return advance(record, Step.FAIL, now, reason=reason, **details)
        wait = min(retries.wait_after(attempts), retries.total - used)
        due = now + timedelta(seconds=wait)
        details |= {"retry_seconds": used + wait, "not_before": due}
        return advance(record, Step.DEFER, now, reason=waiting[0].reason, **details)
    if not any(each.state == "sent" for each in recipients):
        return advance(record, Step.FAIL, now, reason=recipients[0].reason, **details)
    return advance(record, Step.ACCEPTED, now, **details)


def _concluded_late(record: OutboxRecord, results: Results, now: datetime) -> OutboxRecord:
    """The answer came after the deadline had made the mail `uncertain`. Only an acceptance changes that state."""
    kinds = {each.kind for each in results.values()}
    if "sent" in kinds:
        final = {to: each._replace(kind="failed") if each.kind == "deferred" else each for to, each in results.items()}
        return advance(record, Step.ACCEPTED, now, recipients=_recipients(record, final))
    if "uncertain" in kinds:
        return record
    reason = "The sender has since learnt that this attempt delivered nothing, so a retry sends no second copy."
    return advance(record, Step.REFUSED_LATE, now, reason=reason, recipients=_recipients(record, results))


def _recipients(record: OutboxRecord, results: Results) -> list[Delivery]:
    def after(delivery: Delivery) -> Delivery:
        if delivery.state != "pending" or (result := results.get(delivery.address)) is None:
            return delivery
        state = result.kind if result.kind in ("sent", "failed") else "pending"
        return delivery.model_copy(update={"state": state, "reason": result.reason})

    return [after(each) for each in record.outgoing.recipients]
