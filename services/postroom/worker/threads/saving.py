"""Keep a thread index in its bucket, so that the next owner of the mailbox need not read every header again.

What is stored only saves work. Any part that is missing, or does not follow on, is read from the mailbox again.
"""

from postroom.contract.ids import MailboxRef, digest
from postroom.contract.wire import Base64, Model
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table
from postroom.worker.threads.index import ENTRY_BYTES, FolderId, FolderIndex, ThreadIndex

_ENTRIES = 256


class Segment(Model):
    folder: str
    uidvalidity: int
    after: int
    """The last UID of the segment before."""
    through: int
    entries: Base64


class SavedIndexes:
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
