"""Store a folder's events. A `message` event is tried until JetStream has it; a hint is tried once."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from postroom.contract.backoff import Backoff
from postroom.contract.errors import Unavailable
from postroom.contract.events import UnreadChanged
from postroom.contract.message import Message
from postroom.contract.wire import Model
from postroom.runtime.events import Events
from postroom.runtime.logs import log
from postroom.runtime.shares import OverShare
from postroom.worker import metrics
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.reader import START_BYTES, Mail, OpenFolder, Reader, Watched
from postroom.worker.visibility import is_work
from postroom.worker.watching.cursor import Cursor
from postroom.worker.watching.fetcher import FetchedBatch, Fetcher
from postroom.worker.watching.restores import landmark

Prepare = Callable[[Watched, list[Message]], Awaitable[list[Message]]]
"""Takes the new mails of a folder. It notes their turns, and returns them with their thread ids."""
_HINTS_AT_ONCE = 50


class _NoRoom(Exception):
    def __init__(self, uid: int) -> None:
        self.uid = uid


class Announcer:
    __slots__ = ("_cursor", "_events", "_fetcher", "_prepare", "_reader", "count", "held_back")

    def __init__(self, reader: Reader, events: Events, fetcher: Fetcher, cursor: Cursor, prepare: Prepare) -> None:
        self._prepare = prepare
        self._reader, self._events, self._fetcher, self._cursor = reader, events, fetcher, cursor
        self.count: int | None = None
        """The size of the working set as it was last announced."""
        self.held_back: str | None = None
        """Why this folder's mail is not being stored."""

    async def announce(
        self, connection: Connection, opened: OpenFolder, batch: FetchedBatch, noticed: float | None = None
    ) -> list[int]:
        """Store the mails that agents should hear of, in order, and return the batch's UIDs that are dealt with.

        Those are all, unless the tenant's share is full. That wait is the caller's, who can first give back its memory.
        """
        try:
            await self._announce(Watched(connection, opened), batch, noticed)
        except _NoRoom as stop:
            return [uid for uid in batch.uids if uid < stop.uid]
        self.end_hold_back()
        return batch.uids

    async def has_room(self, opened: OpenFolder) -> bool:
        """Whether mail that was held back is worth fetching again."""
        with contextlib.suppress(Unavailable):
            return not await self._events.is_full(opened.account.ref.tenant)
        return False

    async def hint(self, opened: OpenFolder, hints: list[Model], count: int | None) -> None:
        """Announce the changes, and `count` if it is news."""
        ref = opened.account.ref
        with contextlib.suppress(Unavailable):
            for start in range(0, len(hints), _HINTS_AT_ONCE):
                await self._events.store(ref, *hints[start : start + _HINTS_AT_ONCE])
        if count is not None and count != self.count:
            with contextlib.suppress(Unavailable):
                await self._events.store(ref, UnreadChanged(folder=opened.name, count=count))
                self.count = count

    def end_hold_back(self) -> None:
        if self.held_back:
            metrics.HELD_BACK.dec()
        self.held_back = None

    def _hold_back(self, opened: OpenFolder, cause: str) -> None:
        if not self.held_back:
            log.warning("holding mail back", mailbox=str(opened.account.ref), folder=opened.name, cause=cause)
            metrics.HELD_BACK.inc()
        self.held_back = cause

    async def _announce(self, watched: Watched, batch: FetchedBatch, noticed: float | None) -> None:
        connection, opened = watched
        if batch.is_degraded:
            for fetched in batch.mails:
                self._report(opened, fetched, "The mail server cannot give the mail.")
                await self._store(watched, [(fetched, await self._reader.read_without_body(opened, fetched))], noticed)
            return
        small: list[FetchedMail] = []
        for fetched in await self._reader.without_hidden(opened, batch.mails):
            if len(fetched.data or b"") < START_BYTES:
                small.append(fetched)
                continue
            await self._announce_small(watched, small, noticed)
            small = []
            with self._fetcher.counting_failures([fetched.uid]):
                mail = await self._reader.read_large(connection, opened, fetched)
            if mail.cut:
                self._report(opened, fetched, mail.cut)
            await self._store(watched, [(fetched, mail)], noticed)
        await self._announce_small(watched, small, noticed)

    async def _announce_small(self, watched: Watched, mails: list[FetchedMail], noticed: float | None) -> None:
        async def read(fetched: FetchedMail) -> tuple[FetchedMail, Mail]:
            return fetched, await self._reader.read(watched.opened, fetched)

        if len(mails) == 1:
            await self._store(watched, [await read(mails[0])], noticed)
            return
        reading = [asyncio.create_task(read(fetched)) for fetched in mails]
        try:
            while reading:  # Whatever is ready goes out together, and does not wait for a slow mail behind it.
                ready = [await reading[0]]
                del reading[0]
                while reading and reading[0].done():
                    ready.append(reading.pop(0).result())
                await self._store(watched, ready, noticed)
        finally:
            for task in reading:
                if not task.cancel() and not task.cancelled():
                    task.exception()

    async def _store(self, watched: Watched, mails: list[tuple[FetchedMail, Mail]], noticed: float | None) -> None:
        work = [(fetched, mail.message) for fetched, mail in mails if is_work(mail.visibility)]
        opened = watched.opened
        ref, position, backoff = opened.account.ref, self._cursor.position, Backoff(first=0.1, longest=3)
        assert position
        while work:
            try:
                messages = await self._prepare(watched, [message for _, message in work])
                await self._events.store(ref, *messages, is_reused=position.is_reused)
                break
            except OverShare as error:
                self._hold_back(opened, error.message)
                raise _NoRoom(work[0][0].uid) from None
            except Unavailable as error:
                self._hold_back(opened, error.message)
                await backoff.sleep()
        marks = {fetched.uid: landmark(fetched, message.fingerprint) for fetched, message in work if fetched.data}
        if marks:
            self._cursor.advance(landmarks=marks)
        metrics.ANNOUNCED.labels(ref.tenant).inc(len(work))
        if noticed:
            for _ in work:
                metrics.ARRIVAL_SECONDS.observe(time.monotonic() - noticed)

    def _report(self, opened: OpenFolder, mail: FetchedMail, cause: str) -> None:
        metrics.DEGRADED.labels(opened.account.ref.tenant).inc()
        log.warning("degraded mail", mailbox=str(opened.account.ref), folder=opened.name, uid=mail.uid, cause=cause)
