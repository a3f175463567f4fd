"""The thread indexes that one worker has in memory, and those that it is building."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field

from postroom.contract.ids import MailboxRef
from postroom.mail.limits import MIB
from postroom.runtime.bus import Bus
from postroom.runtime.shares import Shares
from postroom.worker.cache import Cache
from postroom.worker.threads.index import ThreadIndex
from postroom.worker.threads.saving import SavedIndexes

MEMORY = 32 * MIB
_BUILDS_AT_ONCE = 2


@dataclass
class Build:
    """The reading of more headers than one call can wait for."""

    started: float = field(default_factory=time.monotonic)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    failure: Exception | None = None


class ThreadIndexes:
    def __init__(self, bus: Bus, shares: Shares) -> None:
        self.saved = SavedIndexes(bus, shares)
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
        self._cache.put(mailbox.tenant, mailbox, index, index.size + 300 * len(index.folders))
