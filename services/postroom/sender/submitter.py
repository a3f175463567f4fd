"""Submit one mailbox's mail, one at a time, over one connection that is kept for the next.

DATA is given only by the attempt that changed the record from `queued` to `sending`, so of any number of replicas and
repeated wake-ups, one at most sends. Nothing here can approve mail.
"""

import contextlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from postroom.contract.errors import NotFound, RateLimited, Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.internal import CLEAR_MAIL, AskClearance
from postroom.contract.lifecycle import Step, advance, is_unmoved
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import State
from postroom.contract.trace import traced
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.readmission import withdrawn
from postroom.runtime.registry import Registry
from postroom.runtime.replaced_ids import ReplacedIds
from postroom.runtime.service import retry_until_available
from postroom.runtime.table import Table
from postroom.sender import metrics
from postroom.sender.account import ONLY_READS, Account, Connection, OnlyReads, Parked
from postroom.sender.outcome import (
    LONGEST_BACK_OFF,
    Result,
    Results,
    Retries,
    conclude,
    for_all,
    pause_in,
    pending,
    start_data,
)
from postroom.sender.pace import Pace
from postroom.sender.settings import SenderSettings
from postroom.sender.stored_mail import StoredMail
from postroom.sender.transport import LoginRefused, Unreachable

PAUSED = "Sending is paused for this mailbox. The mail goes out when an operator resumes it."
_SLOWEST_BYTES_PER_SECOND = 64 * 1024
_WHILE_SENDING_SECONDS = 1
_CLEARANCE_LIFE = timedelta(seconds=20)
_WHILE_UNCLEARED_SECONDS = 5
_UNCLEARED = "It waits until the mailbox can be read, to make sure that the mail is still to be sent."
_ASK_PROVIDER_FOR = timedelta(days=1)
_SHOWN_AS_SENT = "The provider shows its draft as sent."
_OUTCOMES = {State.SENT: "sent", State.QUEUED: "deferred", State.FAILED: "failed", State.UNCERTAIN: "uncertain"}


@dataclass(frozen=True)
class Done:
    """The mail needs nothing more from the sender, so its wake-up is acknowledged."""


@dataclass(frozen=True)
class Later:
    """The wake-up goes back to the stream, for whichever replica is there then."""

    seconds: float


@dataclass(frozen=True)
class Blocked:
    """The mailbox is paused or parked."""


@dataclass(frozen=True)
class Paced:
    """The mail is next, once the mailbox's pace allows."""

    seconds: float


Next = Done | Later | Blocked | Paced


def next_for(record: OutboxRecord | None, now: datetime) -> Done | Later:
    """What becomes of a wake-up. It is kept for as long as the record may need another attempt."""
    if record is None or record.phase != "committed":
        return Done()
    if record.outgoing.state is State.SENDING:
        return Later(_WHILE_SENDING_SECONDS)
    if record.outgoing.state is State.QUEUED:
        return Later(max((record.not_before - now).total_seconds(), 0) if record.not_before else 0)
    if _may_settle(record) and (age := now - record.outgoing.updated) < _ASK_PROVIDER_FOR:
        return Later(min(max(age.total_seconds() / 2, 1), LONGEST_BACK_OFF))
    return Done()


def _may_settle(record: OutboxRecord) -> bool:
    return record.outgoing.state is State.UNCERTAIN and record.provider_draft is not None


class Submitter:
    def __init__(self, bus: Bus, registry: Registry, account: Account, settings: SenderSettings) -> None:
        self.committed = False
        """Whether the attempt in hand may have stored `sending`, and so must not be interrupted."""
        self._bus, self._registry, self._account, self._settings = bus, registry, account, settings
        self._records = Table(bus, stores.RECORDS, OutboxRecord, recent=1)
        self._bodies = Blobs(bus, stores.BODIES)
        self._pace, self._replaced_ids = Pace(bus), ReplacedIds(bus)
        self._retries = Retries(settings.first_retry_seconds, settings.retry_for_seconds)
        self._connection: Connection | None = None
        self._cleared: datetime | None = None
        """When policy was asked to clear the mail in hand."""

    @property
    def has_connection(self) -> bool:
        return self._connection is not None and self._account.can_reuse(self._connection)

    async def submit(self, key: str) -> Next:
        self.committed, self._cleared = False, None
        record = await self._records.get(key)
        if record is None or record.mailbox != self._account.ref:  # It would go out on another mailbox's login.
            return Done()
        with traced(record.traceparent):
            return await self._submit(record)

    async def _submit(self, record: OutboxRecord) -> Next:
        registry = self._registry
        if _may_settle(record):
            return await self._settle(record)
        if (due := next_for(record, datetime.now(UTC))) != Later(0):
            return due
        await registry.fresh()
        if self._is_stopped(record):
            await registry.sync()  # The mail may be newer than this view, and its key or mailbox too.
        if withdrawn(record, registry, now := datetime.now(UTC)):
            return await self._store_if_unmoved(record, lambda current: withdrawn(current, registry, now))
        if registry.pause(record.mailbox) or (mailbox := registry.mailbox(record.mailbox)) is None:
            return await self._block(record, PAUSED)
        # A parked mailbox is tried every few seconds, perhaps for a day, and each clearance reads the mailbox.
        if not (self._account.parked or self._is_cleared(record)) and (instead := await self._ask_clearance(record)):
            return instead
        try:
            return await self._attempt(record, mailbox)
        except Parked as error:
            return await self._block(record, str(error))

    async def disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            metrics.CONNECTIONS.dec()
            await connection.transport.close()

    async def _settle(self, record: OutboxRecord) -> Next:
        """Ask the provider about an uncertain mail. Only `sent` is proof, so this never queues it again."""
        await self._registry.fresh()
        with contextlib.suppress(Parked, OnlyReads, Unreachable, LoginRefused):
            if (mailbox := self._registry.mailbox(record.mailbox)) and record.provider_draft:
                connection = await self._connected(mailbox)
                if await connection.transport.was_sent(record.provider_draft):
                    return await self._confirm(record)
        await self.disconnect()  # The next look gets a fresh token.
        return next_for(record, datetime.now(UTC))

    async def _confirm(self, record: OutboxRecord) -> Next:
        now = datetime.now(UTC)
        return await self._store_if_unmoved(record, partial(advance, step=Step.CONFIRM, now=now, reason=_SHOWN_AS_SENT))

    async def _ask_clearance(self, record: OutboxRecord) -> Next | None:
        """None if the mail may go out now."""
        asked = datetime.now(UTC)
        try:
            request = AskClearance(key=record.key, may_have_gone=record.may_have_gone(self._bus.unbroken_since))
            await self._bus.call(CLEAR_MAIL, request, timeout=_CLEARANCE_LIFE.seconds)
        except (Unavailable, RateLimited):
            await self._block(record, _UNCLEARED)
            return Later(_WHILE_UNCLEARED_SECONDS)
        self._cleared = asked
        current = await self._records.get(record.key)
        return None if is_unmoved(current, record) else next_for(current, datetime.now(UTC))

    def _is_cleared(self, record: OutboxRecord) -> bool:
        since = self._bus.unbroken_since
        if not record.needs_clearance(since):
            return True
        return self._cleared is not None and self._cleared > max(since, datetime.now(UTC) - _CLEARANCE_LIFE)

    async def _attempt(self, record: OutboxRecord, mailbox: Mailbox) -> Next:
        began, recipients = time.monotonic(), pending(record)
        try:
            connection = await self._connected(mailbox)
            # An operator's retry may be of a mail that has gone out after all.
            if record.provider_draft and await connection.transport.was_sent(record.provider_draft, discard=True):
                return await self._confirm(record)
            per_minute = mailbox.sends_per_minute or connection.provider.sends_per_minute
            if per_minute and (wait := await self._pace.reserve(record.mailbox, per_minute)):
                return Paced(wait)
            if record.body is None:
                raise NotFound("The stored bytes are no longer there.")
            content = await StoredMail.survey(self._bodies, record.body)
            connection, refused = await self._prepare(mailbox, recipients, content)
        except (Unreachable, LoginRefused) as error:
            await self.disconnect()
            return await self._end_before_data(record, for_all(recipients, Result("deferred", str(error))), began)
        except (OnlyReads, NotFound) as error:
            failed = Result("failed", str(error) or ONLY_READS)
            return await self._end_before_data(record, for_all(recipients, failed), began)
        try:
            # The mail may have been parked until now, or a long upload may have outlasted its clearance.
            if not self._is_cleared(record) and (instead := await self._ask_clearance(record)):
                return instead
            if not (taken := [address for address in recipients if address not in refused]):
                self._pause_if_told(connection, refused)
                return await self._end_before_data(record, refused, began)
            return await self._send(record, connection, content, taken, refused, began)
        finally:
            await connection.transport.reset()

    def _pause_if_told(self, connection: Connection, results: Results) -> None:
        """The mail's wake-up then comes again, finds the account parked, and waits with the rest."""
        if paused := pause_in(results):
            self._account.pause(connection.login_digest, paused.reason or "", paused.pause)

    async def _connected(self, mailbox: Mailbox) -> Connection:
        kept = self._connection if self.has_connection else None
        # The fleet file may have dropped the alias since the login.
        if kept is None or (kept.envelope_from and not mailbox.owns(kept.envelope_from)):
            await self.disconnect()
            kept = self._connection = await self._account.connect(mailbox)
            metrics.CONNECTIONS.inc()
        return kept

    async def _prepare(
        self, mailbox: Mailbox, recipients: list[str], content: StoredMail
    ) -> tuple[Connection, Results]:
        connection = await self._connected(mailbox)
        transport, sender = connection.transport, connection.envelope_from or mailbox.address
        was_used = transport.transactions > 0
        try:
            return connection, await transport.prepare(sender, recipients, content)
        except LoginRefused as error:
            await self.disconnect()
            raise self._account.park(connection.login_digest, error) from None
        except Unreachable:
            await self.disconnect()
            if not was_used:
                raise
        return await self._prepare(mailbox, recipients, content)  # A stale kept connection costs no attempt.

    async def _send(
        self,
        record: OutboxRecord,
        connection: Connection,
        content: StoredMail,
        taken: list[str],
        refused: Results,
        began: float,
    ) -> Next:
        attempt = secrets.token_hex(8)
        allowed = timedelta(seconds=self._settings.smtp_data_seconds + content.blob.size / _SLOWEST_BYTES_PER_SECOND)

        def start(current: OutboxRecord | None) -> OutboxRecord | None:
            if not is_unmoved(current, record):
                return current
            if self._is_stopped(current) or not self._account.is_current(connection) or not self._is_cleared(current):
                return current
            now = datetime.now(UTC)
            return start_data(
                current,
                refused,
                now,
                attempt=attempt,
                deadline=now + allowed,
                provider_files_sent=connection.provider.files_sent,
                provider_draft=connection.transport.draft_id,
            )

        async def store_sending() -> OutboxRecord | None:
            await self._registry.sync()
            return await self._records.change(record.key, start)

        def finish(current: OutboxRecord | None) -> OutboxRecord | None:
            if current is None or current.attempt != attempt:
                return current
            if current.outgoing.state not in (State.SENDING, State.UNCERTAIN):
                return current
            return conclude(current, results, datetime.now(UTC), self._retries, time.monotonic() - began)

        # A write whose answer was lost is tried again, and the attempt's id then shows whether it had been stored.
        self.committed = True
        started = await retry_until_available(store_sending, "the outbox")
        if started is None or started.attempt != attempt:
            return next_for(started, datetime.now(UTC))
        if started.outgoing.state is State.SENDING and started.deadline:
            result = await connection.transport.submit(content, started.deadline, self._settings.smtp_answer_seconds)
        else:
            result = Result("deferred", "The deadline passed before DATA.")
        results = {**refused, **for_all(taken, result)}
        self._pause_if_told(connection, results)
        if result.message_id:  # First, because a bounce can be quick.
            with contextlib.suppress(Unavailable):
                await self._replaced_ids.note(record.mailbox, record.outgoing.message_id, result.message_id)
        stored = await retry_until_available(lambda: self._records.change(record.key, finish), "the outbox")
        if stored and stored.attempt == attempt and stored.outgoing.state in _OUTCOMES:
            _report(stored)
        else:
            log.warning("an operator decided before the outcome was known", outgoing=record.key, outcome=result.kind)
        return next_for(stored, datetime.now(UTC))

    async def _end_before_data(self, record: OutboxRecord, results: Results, began: float) -> Next:
        concluded = None

        def end(current: OutboxRecord | None) -> OutboxRecord | None:
            nonlocal concluded
            now, seconds = datetime.now(UTC), time.monotonic() - began
            concluded = conclude(current, results, now, self._retries, seconds) if is_unmoved(current, record) else None
            return concluded or current

        stored = await self._records.change(record.key, end)
        if concluded:
            _report(concluded)
        return next_for(stored, datetime.now(UTC))

    async def _block(self, record: OutboxRecord, reason: str) -> Next:
        """Say on the Outgoing why it waits. This is no attempt, and uses none of its time for retries."""
        if record.outgoing.reason != reason:
            now = datetime.now(UTC)
            await self._store_if_unmoved(record, lambda current: advance(current, Step.DEFER, now, reason=reason))
        return Blocked()

    async def _store_if_unmoved(self, seen: OutboxRecord, step: Callable[[OutboxRecord], OutboxRecord | None]) -> Next:
        def edit(current: OutboxRecord | None) -> OutboxRecord | None:
            return (step(current) or current) if is_unmoved(current, seen) else current

        return next_for(await self._records.change(seen.key, edit), datetime.now(UTC))

    def _is_stopped(self, record: OutboxRecord) -> bool:
        return bool(self._registry.pause(record.mailbox) or withdrawn(record, self._registry, datetime.now(UTC)))


def _report(record: OutboxRecord) -> None:
    outgoing = record.outgoing
    outcome = _OUTCOMES[outgoing.state]
    metrics.ATTEMPTS.labels(outgoing.tenant, outcome).inc()
    if outgoing.state is State.SENT and outgoing.decided_by is None:
        metrics.ACCEPT_TO_SENT.observe((outgoing.updated - (outgoing.send_at or outgoing.created)).total_seconds())
    say = log.info if outgoing.state is State.SENT else log.warning
    say("attempt", mailbox=str(record.mailbox), outgoing=outgoing.id, outcome=outcome, cause=outgoing.reason)
