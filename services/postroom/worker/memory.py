"""Divide a worker's memory for mail among all that holds mail, and give each tenant a share of each part.

Memory is reserved before the mail is fetched, always in this order: for a batch or call, for a thread, for a whole
mail, in a converter. Each has a part of its own, so nobody waits for memory that only a waiter can free.
"""

from contextlib import AbstractAsyncContextManager

from postroom.mail.converter import usual_memory
from postroom.mail.limits import KIB, MIB
from postroom.runtime.logs import log
from postroom.worker.cache import Cache
from postroom.worker.fair_semaphore import FairSemaphore, ShareKey
from postroom.worker.flood_pause import FloodPause
from postroom.worker.settings import WorkerSettings
from postroom.worker.threads.store import MEMORY as INDEX_MEMORY

_MAIL_IN_BATCH = 512 * KIB
"""The start of a mail, and its Message."""
_FLOOD = 24 * _MAIL_IN_BATCH
"""A tenant that holds this much for its batches and calls has a flood."""
_CALL = 2 * MIB
"""What an action has fetched and not yet read, and its answer."""
THREAD_BYTES = 24 * MIB
"""The most that one call holds of a thread: the headers of its mails, and the text of two dozen."""
_THREADS = 2 * THREAD_BYTES
"""One tenant's longest thread leaves room for any other."""
_LEAST_WORKING = 32 * MIB


class MailMemory:
    def __init__(self, settings: WorkerSettings) -> None:
        cache = settings.chunk_cache_mb * MIB
        fixed = cache + usual_memory(settings.converters) + INDEX_MEMORY + _THREADS
        rest = settings.memory_mb * MIB - fixed
        working = max(rest // 4, _LEAST_WORKING)
        whole = max(rest // 4, 2 * settings.mail_bytes)  # One tenant's slow download leaves room for any other mail.
        self.large_conversion = max(rest - working - whole, 4 * settings.mail_bytes)
        self.cache = Cache(cache)
        self._working = FairSemaphore(working, per_server=working // 2)
        self.floods = FloodPause(lambda tenant: self._working.held_by(tenant) >= _FLOOD)
        self._threads = FairSemaphore(_THREADS, share=0.5)
        self._whole = FairSemaphore(whole, share=0.5)
        if (needed := (fixed + working + whole + self.large_conversion) // MIB) > settings.memory_mb:
            log.warning("the other settings need more memory than POSTROOM_MEMORY_MB allows", needed_mb=needed)

    @property
    def has_queue(self) -> bool:
        """Whether mail or a call is waiting for its turn."""
        return self._working.has_waiters

    def for_batch(self, share_key: ShareKey, mails: int) -> AbstractAsyncContextManager[None]:
        """For a watcher's mails, from their FETCH until their events are stored."""
        return self._working.reserve(share_key, mails * _MAIL_IN_BATCH)

    def for_call(self, share_key: ShareKey) -> AbstractAsyncContextManager[None]:
        return self._working.reserve(share_key, _CALL)

    def for_thread(self, share_key: ShareKey, size: int) -> AbstractAsyncContextManager[None]:
        return self._threads.reserve(share_key, min(size, THREAD_BYTES))

    def for_whole_mail(self, share_key: ShareKey, size: int) -> AbstractAsyncContextManager[None]:
        return self._whole.reserve(share_key, size)
