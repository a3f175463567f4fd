"""The outbox records, with an index of them in memory.

The index answers "which records?". Whatever changes a record reads it from the bucket, and is a compare-and-set.
"""

import asyncio
import contextlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from postroom.contract.ids import MailboxRef
from postroom.contract.lifecycle import FINAL, is_unmoved
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import State
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror
from postroom.runtime.table import Outdated, Row, Table

WAITING = frozenset({State.HELD, State.QUEUED, State.SENDING})


class _Entry(NamedTuple):
    time: datetime
    key: str
    mailbox: MailboxRef
    size: int


class ScheduledMail:
    """The mail that only waits for its `send_at`. No record is kept in memory, and no time is spent until it is due."""

    def __init__(self) -> None:
        self.bytes = Counter[MailboxRef]()
        self.counts = Counter[str]()
        """By tenant."""
        self._entries: dict[str, _Entry] = {}
        self._heap: list[_Entry] = []
        """It also holds entries that have been removed."""
        self._due: dict[str, MailboxRef] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def add(self, record: OutboxRecord) -> None:
        mail = record.outgoing
        assert mail.send_at
        self._entries[record.key] = entry = _Entry(mail.send_at, record.key, record.mailbox, mail.size)
        self.bytes[entry.mailbox] += entry.size
        self.counts[mail.tenant] += 1
        heapq.heappush(self._heap, entry)

    def remove(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.bytes[entry.mailbox] -= entry.size
            self.counts[entry.mailbox.tenant] -= 1
            self._due.pop(key, None)
            if len(self._heap) > 2 * len(self._entries) + 16:
                self._heap = sorted(self._entries.values())

    def due(self, now: datetime) -> dict[str, MailboxRef]:
        """By key, the longest due first. A mail stays here until it is removed."""
        while self._heap and self._heap[0].time <= now:
            entry = heapq.heappop(self._heap)
            if self._entries.get(entry.key) is entry:
                self._due[entry.key] = entry.mailbox
        return self._due


class Listed(NamedTuple):
    """What the index keeps of every committed record, in the order of a listing."""

    created: datetime
    id: str
    key: str
    state: State
    thread_id: str | None
    turn_owner: str | None


class Records:
    def __init__(self, bus: Bus) -> None:
        self.table = Table(bus, stores.RECORDS, OutboxRecord, recent=256)
        self.bodies = Blobs(bus, stores.BODIES)
        self.mirror = Mirror(bus, stores.RECORDS, self._apply)
        self.listed: dict[MailboxRef, dict[str, Listed]] = defaultdict(dict)
        self.waiting: dict[MailboxRef, dict[str, set[str]]] = defaultdict(dict)
        """The keys of the mail that may yet go out, by thread."""
        self.scheduled = ScheduledMail()
        self.tombstones: dict[str, int] = {}
        self._unfinished: dict[str, dict[str, Row[OutboxRecord]]] = defaultdict(dict)
        self._mailbox_of: dict[str, MailboxRef] = {}
        self._listeners: list[Callable[[OutboxRecord], None]] = []
        self._watchers: dict[str, set[asyncio.Event]] = defaultdict(set)

    def on_change(self, listener: Callable[[OutboxRecord], None]) -> None:
        self._listeners.append(listener)

    def unfinished(self) -> list[OutboxRecord]:
        """The records that may still change, or that still hold bytes, apart from those that are only scheduled."""
        return [row.value for rows in self._unfinished.values() for row in rows.values()]

    def unfinished_of(self, tenant: str) -> list[Row[OutboxRecord]]:
        return list(self._unfinished.get(tenant, {}).values())

    def unfinished_in(self, mailbox: MailboxRef) -> list[Row[OutboxRecord]]:
        return [row for row in self.unfinished_of(mailbox.tenant) if row.value.mailbox == mailbox]

    def latest(self, key: str) -> OutboxRecord | None:
        """The record as the index has it, if it is unfinished."""
        row = self._unfinished.get(key.partition(".")[0], {}).get(key)
        return row.value if row else None

    def key_of(self, outgoing_id: str) -> str | None:
        mailbox = self._mailbox_of.get(outgoing_id)
        return mailbox and f"{mailbox.tenant}.{outgoing_id}"

    async def read(self, key: str) -> OutboxRecord | None:
        """The record as it is stored now."""
        before = self.latest(key), key in self.scheduled
        record = await self.table.get(key)
        if record is None and before[0] is self.latest(key) and before[1] == (key in self.scheduled):
            self._drop(key)  # A purge leaves no trace for the mirror to see.
        return record

    async def change_unmoved(self, seen: OutboxRecord, step: Callable[[OutboxRecord], OutboxRecord]) -> None:
        """Store `step` of the record. Raises `Outdated` if another step has been taken since `seen`."""

        def edit(current: OutboxRecord | None) -> OutboxRecord:
            if not is_unmoved(current, seen):
                raise Outdated("The mail moved on meanwhile.")
            return step(current)

        await self.table.change(seen.key, edit)

    @contextlib.contextmanager
    def watch(self, key: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever the record changes."""
        self._watchers[key].add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            self._watchers[key].discard(changed)
            if not self._watchers[key]:
                del self._watchers[key]

    async def _apply(self, key: str, data: bytes, revision: int) -> None:
        self._drop(key)
        if data:
            row = self.table.recent(key)
            if not (row and row.revision == revision):
                self.table.note(row := Row(key, OutboxRecord.model_validate_json(data), revision))
            self._index(row)
        else:
            self.tombstones[key] = revision
        for changed in self._watchers.get(key, ()):
            changed.set()

    def _index(self, row: Row[OutboxRecord]) -> None:
        record, mail = row.value, row.value.outgoing
        self._mailbox_of[mail.id] = record.mailbox
        if record.phase == "committed":
            self.listed[record.mailbox][row.key] = Listed(
                mail.created, mail.id, row.key, mail.state, mail.thread_id, record.turn_owner
            )
            if mail.thread_id and mail.state in WAITING:
                self.waiting[record.mailbox].setdefault(mail.thread_id, set()).add(row.key)
        if record.is_scheduled and not (record.owed or record.unannounced):
            self.scheduled.add(record)
            return
        is_over = record.phase == "committed" and mail.state in FINAL | {State.FAILED}
        if not is_over or record.body or record.owed or record.unannounced:
            self._unfinished[mail.tenant][row.key] = row
            for listener in self._listeners:
                listener(record)

    def _drop(self, key: str) -> None:
        tenant, _, outgoing_id = key.partition(".")
        self.tombstones.pop(key, None)
        self.scheduled.remove(key)
        self._unfinished.get(tenant, {}).pop(key, None)
        if (mailbox := self._mailbox_of.get(outgoing_id)) and mailbox.tenant == tenant:
            del self._mailbox_of[outgoing_id]
            listed, threads = self.listed[mailbox].pop(key, None), self.waiting[mailbox]
            if listed and listed.thread_id in threads:
                threads[listed.thread_id].discard(key)
                if not threads[listed.thread_id]:
                    del threads[listed.thread_id]
