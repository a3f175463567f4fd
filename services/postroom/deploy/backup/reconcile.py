"""Make restored stores agree with each other, and with what people decided after the backup began."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from postroom.contract import subjects
from postroom.contract.audit import AuditEntry
from postroom.contract.keys import StoredKey
from postroom.contract.lifecycle import STEPS, Step, advance
from postroom.contract.operations import Pause
from postroom.contract.outbox import OutboxRecord, Work
from postroom.contract.outgoing import State
from postroom.contract.wire import Model
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.stores import Store
from postroom.runtime.stream_configs import retrying
from postroom.runtime.streams import scan
from postroom.runtime.table import Table

_MARGIN = timedelta(minutes=5)
"""For clocks that differ, and for an entry that was written just before the change that it records."""
_REVOKED = re.compile(r"revoked the key (\S+) of ")
_ENDINGS = {
    "reject": (Step.REJECT, "It was rejected after the backup."),
    "cancelled": (Step.WITHDRAW, "It was cancelled after the backup."),
    "sent": (Step.CONFIRM, "The audit trail shows that it went out after the backup. It was not sent again."),
    "uncertain": (Step.LOSE_ANSWER, "The audit trail shows that it may have gone out after the backup."),
}


@dataclass
class LaterDecisions:
    """What the audit trail shows of the time after a backup. An entry may be noted twice, and in any order."""

    started: datetime
    revocations: dict[str, datetime] = field(default_factory=dict)
    pauses: dict[str, AuditEntry] = field(default_factory=dict)
    """The last `pause` or `resume` of each target."""
    endings: dict[str, AuditEntry] = field(default_factory=dict)
    """By the key of the mail's record."""
    changed_tenants: set[str] = field(default_factory=set)
    last: datetime | None = None

    @property
    def since(self) -> datetime:
        return self.started - _MARGIN

    def note(self, entry: AuditEntry) -> None:
        if entry.time < self.since:
            return
        self.last = max(entry.time, self.last or entry.time)
        if entry.kind == "key" and (revoked := _REVOKED.match(entry.detail or "")):
            self.revocations[revoked[1]] = entry.time
        elif entry.kind == "fleet" and entry.what in ("pause", "resume"):
            target = ".".join(filter(None, (entry.tenant, entry.mailbox)))
            self.pauses[target] = max(entry, self.pauses.get(target, entry), key=lambda each: each.time)
        elif entry.kind == "fleet" and entry.time > self.started:
            self.changed_tenants.add(entry.tenant)
        elif entry.kind in ("send", "approval") and entry.outgoing and entry.what in _ENDINGS:
            key = f"{entry.tenant}.{entry.outgoing}"
            if entry.what != "uncertain" or self.endings.get(key, entry).what == "uncertain":  # The others are final.
                self.endings[key] = entry


class Reapplied(Model):
    """What a restore did again, because the backup was older."""

    revoked_keys: list[str]
    paused: list[str]
    ended_mail: int
    changed_tenants: list[str]
    """Their settings changed after the backup, in ways that the trail does not hold."""
    known_until: datetime
    """The time of the last audit entry that was found. Later decisions are forgotten."""


async def reconcile(bus: Bus, marks: dict[Store, int], decisions: LaterDecisions) -> Reapplied:
    """What lies after its mark in a store was written while the backup ran."""
    registry, revoked, paused = Registry(bus), [], []
    await retrying(registry.sync)
    for key in registry.all_keys():
        if not key.revoked and (time := decisions.revocations.get(key.id)):
            await Table(bus, stores.REGISTRY, StoredKey).put(f"key.{key.id}", key.model_copy(update={"revoked": time}))
            revoked.append(key.id)
    for target, entry in decisions.pauses.items():  # A `resume` is left to the operator.
        if entry.what == "pause" and target not in registry.pauses and entry.tenant in registry.tenants:
            pause = Pause(target=target, by=entry.who, time=entry.time, reason=entry.detail)
            await Table(bus, stores.REGISTRY, Pause).put(f"pause.{target}", pause)
            paused.append(target)
    return Reapplied(
        revoked_keys=revoked,
        paused=paused,
        ended_mail=await retrying(lambda: _reconcile_outbox(bus, marks, decisions)),
        changed_tenants=sorted(decisions.changed_tenants),
        known_until=max(decisions.started, decisions.last or decisions.started),
    )


async def _reconcile_outbox(bus: Bus, marks: dict[Store, int], decisions: LaterDecisions) -> int:
    """Returns how many waiting mails the trail has ended."""
    records, ended = Table(bus, stores.RECORDS, OutboxRecord), 0
    changed: list[OutboxRecord] = []
    late_bodies = await _bodies_after(bus, marks[stores.BODIES])
    async for row in records.rows():
        record = row.value
        late_bodies.discard(record.body.name if record.body else "")
        if record.phase != "committed":
            continue
        if row.revision > marks[stores.RECORDS]:
            record = _with_follow_ups_again(record)
        if after := _ended(record, decisions.endings.get(record.key)):
            record, ended = after, ended + 1
        if record is not row.value:
            changed.append(record)
        if record.outgoing.state in (State.QUEUED, State.SENDING, State.UNCERTAIN) and not record.is_scheduled:
            await bus.store(subjects.wake_up(record.mailbox), record.outgoing.id.encode())
    for record in changed:
        await records.put(record.key, record)
    for name in late_bodies:  # Their mail was accepted after the records were copied.
        await Blobs(bus, stores.BODIES).delete(name)
    return ended


async def _bodies_after(bus: Bus, mark: int) -> set[str]:
    prefix = stores.BODIES.prefix
    chunks = scan(bus, stores.BODIES.stream.name, f"{prefix}>", start=mark + 1, batch=8)
    return {chunk.subject.removeprefix(prefix).rpartition(".")[0] async for chunk in chunks}


def _with_follow_ups_again(record: OutboxRecord) -> OutboxRecord:
    """Turns and events were copied before this record, so they may lack a timer or event that it counts as done."""
    work = set[Work]()
    if record.outgoing.state is not State.CANCELLED:
        work = {Work.NOTE_TURN}
    elif record.answers:
        work = {Work.REOPEN_TURN}
    return record.model_copy(
        update={"owed": record.owed | work, "unannounced": record.unannounced or [record.outgoing]}
    )


def _ended(record: OutboxRecord, entry: AuditEntry | None) -> OutboxRecord | None:
    if entry is None or entry.time < record.outgoing.created:
        return None
    step, reason = _ENDINGS[entry.what]
    if step is Step.REJECT and record.outgoing.state is not State.HELD:  # It was held later.
        step = Step.CANCEL
    if step is Step.LOSE_ANSWER and record.retried and entry.time < record.retried:  # An operator has dealt with it.
        return None
    if step is Step.LOSE_ANSWER and record.outgoing.state is State.QUEUED:
        record = advance(record, Step.START_DATA, datetime.now(UTC), not_before=None)
    return advance(record, step, datetime.now(UTC), reason=reason) if (record.outgoing.state, step) in STEPS else None
