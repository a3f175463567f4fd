"""What a worker keeps of threads: the indexes that are in memory, saved or being built, and the hand-offs."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field

from postroom.contract.ids import MailboxRef, digest
from postroom.contract.threads import HandOff
from postroom.contract.wire import Base64, Model
from postroom.mail.limits import MIB
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table
from postroom.worker.cache import Cache
from postroom.worker.threads.index import ANNOUNCED_BYTES, ENTRY_BYTES, FolderId, FolderIndex, ThreadIndex

MEMORY = 32 * MIB
_BUILDS_AT_ONCE = 2
_ENTRIES = 256


@dataclass
class Build:
    """The reading of more headers than one call can wait for."""

    started: float = field(default_factory=time.monotonic)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    failure: Exception | None = None


class ThreadStore:
    def __init__(self, bus: Bus, shares: Shares) -> None:
        self.saved = SavedIndexes(bus, shares)
        self.hand_offs = HandOffRecords(bus, shares)
        self.spawn = bus.service.spawn
        self.builds: dict[MailboxRef, Build] = {}
        self.build_of_tenant: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """Held before a place among `build_places`, so that one tenant cannot take them all."""
        self.build_places = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._cache = Cache(MEMORY)

    def in_memory(self, mailbox: MailboxRef) -> ThreadIndex | None:
        index: ThreadIndex | None = self._cache.get(mailbox.tenant, mailbox)
        return index

    async def get(self, mailbox: MailboxRef) -> ThreadIndex:
        """As far as it has been read, by this worker or an earlier owner."""
        return self.in_memory(mailbox) or await self.saved.load(mailbox)

    def keep(self, mailbox: MailboxRef, index: ThreadIndex) -> None:
        self._cache.put(mailbox.tenant, mailbox, index, index.size + ANNOUNCED_BYTES + 300 * len(index.folders))


class HandOffRecords:
    """Which threads an agent has given to a person, and which a person has given back."""

    def __init__(self, bus: Bus, shares: Shares) -> None:
        self._table = Table(bus, stores.HAND_OFFS, HandOff)
        self._shares = shares

    async def get(self, mailbox: MailboxRef, thread_id: str) -> HandOff | None:
        return await self._table.get(f"{mailbox}.{thread_id}")

    async def put(self, mailbox: MailboxRef, thread_id: str, hand_off: HandOff) -> None:
        await self._shares.take(stores.HAND_OFFS, mailbox.tenant, len(hand_off.model_dump_json()))
        await self._table.put(f"{mailbox}.{thread_id}", hand_off)


class Segment(Model):
    folder: str
    uidvalidity: int
    after: int
    """The last UID of the segment before."""
    through: int
    entries: Base64


class SavedIndexes:
    """They spare a mailbox's next owner from reading every header. A part that is missing is read again."""

    def __init__(self, bus: Bus, shares: Shares) -> None:
        self._table = Table(bus, stores.THREADS, Segment)
        self._shares = shares

    async def load(self, mailbox: MailboxRef) -> ThreadIndex:
        index = ThreadIndex()
        segments = [row.value async for row in self._table.rows(f"{mailbox}.>")]
        for segment in sorted(segments, key=lambda segment: segment.after):
            folder = index.folders.setdefault(FolderId(segment.folder, segment.uidvalidity), FolderIndex())
            if segment.after == folder.through and len(folder) % _ENTRIES == 0:
                folder.entries += segment.entries
                folder.through, folder.saved = segment.through, len(folder)
        return index

    async def save(self, mailbox: MailboxRef, place: FolderId, folder: FolderIndex) -> None:
        """Store what is new. Raises OverShare if the tenant has no room for it."""
        while folder.saved < len(folder):
            start = folder.saved - folder.saved % _ENTRIES
            end = min(start + _ENTRIES, len(folder))
            segment = Segment(
                folder=place.name,
                uidvalidity=place.uidvalidity,
                after=folder[start - 1].uid if start else 0,
                through=folder[end - 1].uid,
                entries=bytes(folder.entries[start * ENTRY_BYTES : end * ENTRY_BYTES]),
            )
            await self._shares.take(stores.THREADS, mailbox.tenant, len(segment.entries) * 4 // 3 + len(place.name))
            await self._table.put(f"{mailbox}.{digest(*place)}.{start // _ENTRIES}", segment)
            folder.saved = end

    async def erase(self, mailbox: MailboxRef, place: FolderId) -> None:
        await self._table.erase(f"{mailbox}.{digest(*place)}.>")
