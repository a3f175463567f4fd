"""The mail that only waits for its `send_at`. No record is kept in memory, and no time is spent until one is due."""

import heapq
from collections import Counter
from datetime import datetime
from typing import NamedTuple

from postroom.contract.ids import MailboxRef
from postroom.contract.outbox import OutboxRecord


class _Entry(NamedTuple):
    time: datetime
    key: str
    mailbox: MailboxRef
    size: int


class ScheduledMail:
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
