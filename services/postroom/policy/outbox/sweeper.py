"""Move every outbox record on that nobody else will: by the clock, by the registry, or after a crash.

The replicas divide the mailboxes among them to save work. Nothing breaks when two sweep the same record.
"""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from postroom.contract.backoff import Backoff
from postroom.contract.errors import Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.lifecycle import FINAL, overdue
from postroom.contract.outbox import OutboxRecord, Work
from postroom.contract.outgoing import State
from postroom.policy.outbox.claims import RECORD_LIFE, Claims
from postroom.policy.outbox.corrections import first_name
from postroom.policy.outbox.follow_up_work import FollowUpWork, is_reserved, may_reserve, only_needs_waking, owes_stores
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.sent_history import SentHistory
from postroom.policy.replicas import Replicas
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.readmission import withdrawn
from postroom.runtime.registry import Registry
from postroom.runtime.streams import stream_info
from postroom.runtime.table import Outdated

FAILED_BODY_LIFE = timedelta(days=7)
"""How long an operator can retry a failed mail."""
_PREPARING_LIFE = timedelta(seconds=60)
_BRIEF = timedelta(seconds=1)
"""A first `queued` or a `sending` that is shorter is announced together with the mail's outcome."""
_AT_ONCE = 64
_DUE_AT_ONCE = 1000

Job = Callable[..., Awaitable[None]]
"""It takes a record's key."""


def has_spare_body(record: OutboxRecord, now: datetime) -> bool:
    mail = record.outgoing
    is_over = mail.state in FINAL or (mail.state is State.FAILED and now - mail.updated > FAILED_BODY_LIFE)
    return is_over and record.body is not None and Work.SENT_COPY not in record.owed


@dataclass(eq=False)
class Sweeper:
    _bus: Bus
    _registry: Registry
    _records: Records
    _claims: Claims
    _work: FollowUpWork
    _history: SentHistory
    _replicas: Replicas

    def __post_init__(self) -> None:
        self._compared: dict[str, tuple[int, datetime]] = {}
        self._busy: set[tuple[Job, str]] = set()
        self._retry: dict[tuple[Job, str], tuple[float, Backoff]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._mailbox_locks: dict[MailboxRef, asyncio.Lock] = defaultdict(asyncio.Lock)

    def start(self) -> None:
        changed = asyncio.Event()
        self._registry.on_change(changed.set)
        self._records.on_change(self._consider)
        self._bus.service.every(1, self._sweep, "sweeping the outbox", changed)
        self._bus.service.every(30, self._wake_forgotten, "waking queued mail")

    async def _sweep(self) -> None:
        due = self._records.scheduled.due(datetime.now(UTC))
        mine = (key for key, mailbox in due.items() if self._replicas.is_mine(mailbox))
        for key in list(itertools.islice(mine, _DUE_AT_ONCE)):
            self._begin(self._step, key)
        for count, record in enumerate(self._records.unfinished(), 1):
            self._consider(record)
            if count % 500 == 0:
                await asyncio.sleep(0)
        self._retry = {job: when for job, when in self._retry.items() if self._records.latest(job[1])}
        self._compared = {key: when for key, when in self._compared.items() if self._records.latest(key)}
        await asyncio.sleep(0.05)

    def _consider(self, record: OutboxRecord) -> None:
        if not self._replicas.is_mine(record.mailbox):
            return
        now = datetime.now(UTC)
        if record.phase != "committed":
            if now - record.outgoing.created > _PREPARING_LIFE:
                self._begin(self._abandon, record.key)
            return
        is_new = record.outgoing.revision == 1 and is_reserved(record, now)  # Its acceptance is still at work on it.
        # Work that overlaps the sender's next step, or other work, makes one of two writes fail and be done again.
        is_with_sender = record.outgoing.state is State.SENDING or only_needs_waking(record)
        is_brief = is_with_sender and abs(now - record.outgoing.updated) < _BRIEF
        if owes_stores(record) and not (is_new or is_brief):
            self._begin(self._work_in_stores, record.key)
        is_busy = (self._work_in_stores, record.key) in self._busy
        if may_reserve(record, now) and not is_busy:
            self._begin(self._work_in_mailbox, record.key)
        if overdue(record, now) or withdrawn(record, self._registry, now):
            self._begin(self._step, record.key)
        if has_spare_body(record, now):
            self._begin(self._drop_body, record.key)
        mail, since = record.outgoing, self._bus.unbroken_since
        may_be_out = mail.state is State.UNCERTAIN or (mail.state is State.HELD and record.may_have_gone(since))
        if may_be_out and self._compared.get(record.key) != (mail.revision, since):
            self._begin(self._compare, record.key)

    def _begin(self, work: Job, key: str, *more: object) -> None:
        job = (work, key)
        not_before, backoff = self._retry.get(job) or (0, Backoff(0.25, 120))
        if job in self._busy or time.monotonic() < not_before:
            return

        async def run() -> None:
            before = self._records.latest(key)
            self._retry[job] = time.monotonic() + 60, backoff  # This long wait stays if the work raises a bug.
            try:
                with contextlib.suppress(Outdated):
                    await work(key, *more)
                self._retry.pop(job, None)  # A sweep has dropped it already if the work finished the record.
            except Unavailable:
                self._retry[job] = time.monotonic() + backoff.next(), backoff
            finally:
                self._busy.discard(job)
            if (latest := self._records.latest(key)) and latest is not before:
                self._consider(latest)

        self._busy.add(job)
        self._bus.service.spawn(run(), "sweeping the outbox")

    async def _abandon(self, key: str) -> None:
        record = await self._records.read(key)
        if record and record.phase != "committed" and datetime.now(UTC) - record.outgoing.created > _PREPARING_LIFE:
            await self._claims.abandon(record)

    async def _work_in_stores(self, key: str) -> None:
        async with self._slots:
            if (record := await self._records.read(key)) and owes_stores(record):
                has_failed = (self._work_in_mailbox, key) in self._retry
                is_next = not (has_failed or self._mailbox_locks[record.mailbox].locked())
                if reserved := await self._work.do_in_stores(record, then_reserve=is_next):
                    self._begin(self._work_in_mailbox, key, reserved)

    async def _work_in_mailbox(self, key: str, reserved: OutboxRecord | None = None) -> None:
        if record := reserved or self._records.latest(key):
            async with self._mailbox_locks[record.mailbox]:
                if reserved := reserved or await self._work.reserve(key):
                    await self._work.do(reserved, in_stores=False)

    async def _compare(self, key: str) -> None:
        """Look for the mail in the mailbox, so that nobody is asked to decide on one that has already gone out."""
        if record := self._records.latest(key):
            as_of = record.outgoing.revision, self._bus.unbroken_since
            async with self._mailbox_locks[record.mailbox]:
                await self._history.compare(key)
            self._compared[key] = as_of

    async def _step(self, key: str) -> None:
        async with self._slots:
            await self._registry.sync()  # The mail may have come from a key that this replica has not heard of.
            record, revision = await self._records.table.read(key)
            now = datetime.now(UTC)
            if not record or record.phase != "committed":
                await self._records.read(key)
            elif stepped := overdue(record, now) or withdrawn(record, self._registry, now):
                await self._records.table.put(key, stepped, revision)

    async def _drop_body(self, key: str) -> None:
        def without(record: OutboxRecord | None) -> OutboxRecord | None:
            spare = record and has_spare_body(record, datetime.now(UTC))
            return record.model_copy(update={"body": None}) if record and spare else record

        async with self._slots:
            record = await self._records.read(key)
            if record and record.body and has_spare_body(record, datetime.now(UTC)):
                await self._records.bodies.delete(first_name(record.body))
                await self._records.table.change(key, without)

    async def _wake_forgotten(self) -> None:
        """Queued mail keeps its wake-up, unless the stream was lost or restored from another moment."""
        mine = (each for each in self._records.unfinished() if self._replicas.is_mine(each.mailbox))
        queued = [each for each in mine if each.phase == "committed" and each.outgoing.state is State.QUEUED]
        if queued and not (await stream_info(self._bus, stores.OUTBOX.name)).state.messages:
            for record in queued:
                await self._work.wake(record)

    async def forget_old(self) -> None:
        """Drop the records that have been over for a month, and the markers that the last round left."""

        def drop(record: OutboxRecord | None) -> OutboxRecord | None:
            if record is None or record.is_scheduled or self._records.latest(record.key):
                return record
            return None if record.outgoing.updated < horizon else record

        horizon = datetime.now(UTC) - RECORD_LIFE
        for key, revision in list(self._records.tombstones.items()):
            await self._records.table.erase(key, up_to=revision)
            self._records.tombstones.pop(key, None)
        for mailbox, listed in list(self._records.listed.items()):
            if self._replicas.is_mine(mailbox):
                old = [each.key for each in listed.values() if each.created < horizon]
                for key in [key for key in old if key not in self._records.scheduled]:
                    await self._records.table.change(key, drop)
