"""Submit one mailbox's mail, one at a time, over one connection that is kept for the next.

DATA is given only by the attempt that changed the record from `queued` to `sending`, so of any number of replicas and
repeated wake-ups, one at most sends. Nothing here can approve mail.
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from postroom.contract.errors import NotFound, RateLimited, Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.internal import CLEAR_MAIL, AskClearance
from postroom.contract.outbox import OutboxRecord, advance
from postroom.contract.outgoing import State, Step
from postroom.runtime.logs import log
from postroom.runtime.service import retry_until_available
from postroom.runtime.standing import withdrawn
from postroom.sender import metrics
from postroom.sender.access import ONLY_READS, Access, Login, OnlyReads, Parked
from postroom.sender.content import Content
from postroom.sender.depot import Depot
from postroom.sender.outcome import Result, Results, conclude, for_all, pending, start_data
from postroom.sender.smtp import LoginRefused, Unreachable

PAUSED = "Sending is paused for this mailbox. The mail goes out when an operator resumes it."
_SLOWEST_BYTES_PER_SECOND = 64 * 1024
_WHILE_ANOTHER_SENDS = 1
_CLEARANCE_LIFE = timedelta(seconds=20)
_WHILE_UNCLEARED = 5
_UNCLEARED = "It waits until the mailbox can be read, to make sure that the mail is still to be sent."
_OUTCOMES = {State.SENT: "sent", State.QUEUED: "deferred", State.FAILED: "failed", State.UNCERTAIN: "uncertain"}


@dataclass(frozen=True)
class Done:
    """The wake-up has served its purpose."""


@dataclass(frozen=True)
class Later:
    """The wake-up goes back to the stream, for whichever replica is there then."""

    seconds: float


@dataclass(frozen=True)
class Rest:
    """The mailbox is paused or parked."""


@dataclass(frozen=True)
class Hold:
    """The mail is next, once the mailbox's pace allows."""

    seconds: float


Next = Done | Later | Rest | Hold


def next_for(record: OutboxRecord | None, now: datetime) -> Done | Later:
    """What becomes of a wake-up. It is kept for as long as the record may need another attempt."""
    if record is None or record.phase != "committed":
        return Done()
    if record.outgoing.state is State.SENDING:
        return Later(_WHILE_ANOTHER_SENDS)
    if record.outgoing.state is State.QUEUED:
        return Later(max((record.not_before - now).total_seconds(), 0) if record.not_before else 0)
    return Done()


class Courier:
    def __init__(self, depot: Depot, access: Access) -> None:
        self.committed = False
        """Whether the attempt in hand may have stored `sending`, and so must not be interrupted."""
        self._depot = depot
        self._access = access
        self._login: Login | None = None
        self._cleared: datetime | None = None
        """When policy was asked to clear the mail in hand."""

    @property
    def has_connection(self) -> bool:
        return self._login is not None and self._access.can_reuse(self._login)

    async def deliver(self, key: str) -> Next:
        self.committed, self._cleared = False, None
        registry = self._depot.registry
        record = await self._depot.records.get(key)
        if record is None or record.mailbox != self._access.mailbox:  # It would go out on another's login.
            return Done()
        if (due := next_for(record, datetime.now(UTC))) != Later(0):
            return due
        await registry.fresh()
        if self._is_stopped(record):
            await registry.sync()  # The mail may be newer than this view, and its key or mailbox too.
        if withdrawn(record, registry, now := datetime.now(UTC)):
            return await self._store_if_unmoved(record, lambda current: withdrawn(current, registry, now))
        if registry.pause(record.mailbox) or (mailbox := registry.mailbox(record.mailbox)) is None:
            return await self._rest(record, PAUSED)
        if not self._is_cleared(record) and (instead := await self._ask_clearance(record)):
            return instead
        try:
            return await self._attempt(record, mailbox)
        except Parked as error:
            return await self._rest(record, str(error))

    async def hang_up(self) -> None:
        if login := self._login:
            self._login = None
            metrics.CONNECTIONS.dec()
            await login.session.quit()

    async def _ask_clearance(self, record: OutboxRecord) -> Next | None:
        """None if the mail may go out now."""
        asked = datetime.now(UTC)
        try:
            await self._depot.bus.call(CLEAR_MAIL, AskClearance(key=record.key), timeout=_CLEARANCE_LIFE.seconds)
        except (Unavailable, RateLimited):
            await self._rest(record, _UNCLEARED)
            return Later(_WHILE_UNCLEARED)
        self._cleared = asked
        current = await self._depot.records.get(record.key)
        return None if current and _is_unmoved(current, record) else next_for(current, datetime.now(UTC))

    def _is_cleared(self, record: OutboxRecord) -> bool:
        since = self._depot.bus.unbroken_since
        if not record.needs_clearance(since):
            return True
        return self._cleared is not None and self._cleared > max(since, datetime.now(UTC) - _CLEARANCE_LIFE)

    async def _attempt(self, record: OutboxRecord, mailbox: Mailbox) -> Next:
        began, recipients = time.monotonic(), pending(record)
        try:
            login = await self._connected(mailbox)
            per_minute = mailbox.sends_per_minute or login.provider.sends_per_minute
            if per_minute and (wait := await self._depot.pace.take_turn(record.mailbox, per_minute)):
                return Hold(wait)
            if record.body is None:
                raise NotFound("The stored bytes are no longer there.")
            content = await Content.survey(self._depot.bodies, record.body)
            login, refused = await self._envelope(mailbox, recipients, content)
        except Unreachable as error:
            return await self._end_before_data(record, for_all(recipients, Result("deferred", str(error))), began)
        except (OnlyReads, NotFound) as error:
            failed = Result("failed", str(error) or ONLY_READS)
            return await self._end_before_data(record, for_all(recipients, failed), began)
        if taken := [address for address in recipients if address not in refused]:
            after = await self._send(record, login, content, taken, refused, began)
        else:
            after = await self._end_before_data(record, refused, began)
        await login.session.reset()
        return after

    async def _connected(self, mailbox: Mailbox) -> Login:
        if self._login is None or not self.has_connection:
            await self.hang_up()
            self._login = await self._access.log_in(mailbox)
            metrics.CONNECTIONS.inc()
        return self._login

    async def _envelope(self, mailbox: Mailbox, recipients: list[str], content: Content) -> tuple[Login, Results]:
        login = await self._connected(mailbox)
        if login.envelope_from and not mailbox.owns(login.envelope_from):  # The fleet file has changed since the login.
            await self.hang_up()
            login = await self._connected(mailbox)
        was_used = login.session.transactions > 0
        try:
            return login, await login.session.envelope(login.envelope_from or mailbox.address, recipients, content)
        except LoginRefused as error:
            await self.hang_up()
            raise self._access.refused(login.secret_digest, error) from None
        except Unreachable:
            await self.hang_up()
            if not was_used:
                raise
        return await self._envelope(mailbox, recipients, content)  # A kept connection may have gone stale: no failure.

    async def _send(
        self, record: OutboxRecord, login: Login, content: Content, taken: list[str], refused: Results, began: float
    ) -> Next:
        depot, attempt = self._depot, secrets.token_hex(8)
        allowed = timedelta(seconds=depot.settings.smtp_data_seconds + content.blob.size / _SLOWEST_BYTES_PER_SECOND)

        def claim(current: OutboxRecord | None) -> OutboxRecord | None:
            if current is None or not _is_unmoved(current, record):
                return current
            if self._is_stopped(current) or not self._access.is_current(login) or not self._is_cleared(current):
                return current
            now, files_sent = datetime.now(UTC), login.provider.files_sent
            return start_data(
                current, refused, now, attempt=attempt, deadline=now + allowed, provider_files_sent=files_sent
            )

        async def claim_by_todays_rules() -> OutboxRecord | None:
            await depot.registry.sync()
            return await depot.records.change(record.key, claim)

        def finish(current: OutboxRecord | None) -> OutboxRecord | None:
            if current is None or current.attempt != attempt:
                return current
            if current.outgoing.state not in (State.SENDING, State.UNCERTAIN):
                return current
            return conclude(current, results, datetime.now(UTC), depot.retries, time.monotonic() - began)

        # A write whose answer was lost is tried again, and the attempt's name then shows whether it had been stored.
        self.committed = True
        claimed = await retry_until_available(claim_by_todays_rules, "the outbox")
        if claimed is None or claimed.attempt != attempt:
            return next_for(claimed, datetime.now(UTC))
        if claimed.outgoing.state is State.SENDING and claimed.deadline:
            result = await login.session.data(content, claimed.deadline, depot.settings.smtp_answer_seconds)
        else:
            result = Result("deferred", "The deadline passed before DATA.")
        results = {**refused, **for_all(taken, result)}
        stored = await retry_until_available(lambda: depot.records.change(record.key, finish), "the outbox")
        if stored and stored.attempt == attempt and stored.outgoing.state in _OUTCOMES:
            _report(stored)
        else:
            log.warning("an operator decided before the outcome was known", outgoing=record.key, outcome=result.kind)
        return next_for(stored, datetime.now(UTC))

    async def _end_before_data(self, record: OutboxRecord, results: Results, began: float) -> Next:
        concluded = None

        def end(current: OutboxRecord) -> OutboxRecord:
            nonlocal concluded
            concluded = conclude(current, results, datetime.now(UTC), self._depot.retries, time.monotonic() - began)
            return concluded

        after = await self._store_if_unmoved(record, end)
        if concluded:
            _report(concluded)
        return after

    async def _rest(self, record: OutboxRecord, reason: str) -> Next:
        """Say on the Outgoing why it waits. This is no attempt, and uses none of its time for retries."""
        if record.outgoing.reason != reason:
            now = datetime.now(UTC)
            await self._store_if_unmoved(record, lambda current: advance(current, Step.DEFER, now, reason=reason))
        return Rest()

    async def _store_if_unmoved(self, seen: OutboxRecord, step: Callable[[OutboxRecord], OutboxRecord | None]) -> Next:
        def edit(current: OutboxRecord | None) -> OutboxRecord | None:
            return (step(current) or current) if current and _is_unmoved(current, seen) else current

        return next_for(await self._depot.records.change(seen.key, edit), datetime.now(UTC))

    def _is_stopped(self, record: OutboxRecord) -> bool:
        registry = self._depot.registry
        return bool(registry.pause(record.mailbox) or withdrawn(record, registry, datetime.now(UTC)))


def _is_unmoved(current: OutboxRecord, seen: OutboxRecord) -> bool:
    """Policy writes the record too, as it does its chores. Only a step changes the Outgoing's revision."""
    return (current.tag, current.outgoing.revision) == (seen.tag, seen.outgoing.revision)


def _report(record: OutboxRecord) -> None:
    outgoing = record.outgoing
    outcome = _OUTCOMES[outgoing.state]
    metrics.ATTEMPTS.labels(outgoing.tenant, outcome).inc()
    if outgoing.state is State.SENT and outgoing.decided_by is None:
        metrics.ACCEPT_TO_SENT.observe((outgoing.updated - outgoing.created).total_seconds())
    say = log.info if outgoing.state is State.SENT else log.warning
    say("attempt", mailbox=str(record.mailbox), outgoing=outgoing.id, outcome=outcome, cause=outgoing.reason)
