"""Store a folder's events. A `message` event is tried until JetStream has it; a hint is tried once."""

import asyncio
import random
import time
from collections.abc import Sequence

from postroom.contract.errors import Unavailable
from postroom.contract.events import Expunged, FlagsChanged, UnreadChanged
from postroom.contract.wire import Model
from postroom.runtime.events import store_event
from postroom.runtime.logs import log
from postroom.worker import metrics
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.imap.session import Session
from postroom.worker.reader import START_BYTES, Mail, OpenFolder, shown_flags
from postroom.worker.shared import Shared
from postroom.worker.visibility import admits_all, is_work
from postroom.worker.watching.fetcher import Fetched, Fetcher
from postroom.worker.watching.ledger import Ledger

_HINTS_AT_ONCE = 50
_LONGEST_PAUSE = 3


class Announcer:
    __slots__ = ("_fetcher", "_shared", "count", "held_back")

    def __init__(self, shared: Shared, fetcher: Fetcher) -> None:
        self._shared = shared
        self._fetcher = fetcher
        self.count: int | None = None
        """The size of the working set as it was last announced."""
        self.held_back: str | None = None
        """Why JetStream does not store this folder's mail."""

    async def announce(self, session: Session, opened: OpenFolder, fetched: Fetched, noticed: float | None) -> None:
        """Returns once every mail that agents should hear of is stored, in the order of the rows."""
        reader = self._shared.reader
        if fetched.is_degraded:
            for header in fetched.rows:
                self._report(opened, header, "The mail server cannot give the mail.")
                await self._store([await reader.read_without_body(opened, header)], opened, noticed)
            return
        small: list[FetchedMail] = []
        for row in await reader.without_hidden(opened, fetched.rows):
            if len(row.data or b"") < START_BYTES:
                small.append(row)
                continue
            await self._announce_small(opened, small, noticed)
            small = []
            await self._store([await self._read_large(session, opened, row)], opened, noticed)
        await self._announce_small(opened, small, noticed)

    async def hint(self, opened: OpenFolder, ledger: Ledger, count: int | None) -> None:
        """Announce the ledger's changes, and `count` if it is news."""
        sees_all = admits_all(opened.account.settings)
        folder, uidvalidity = opened.name, opened.uidvalidity
        hints: list[Model] = [
            FlagsChanged(folder=folder, uidvalidity=uidvalidity, uid=uid, flags=shown_flags(flags))
            for uid, flags in ledger.flagged.items()
            if sees_all or opened.shows(opened.visibility(uid))
        ]
        hints += [
            Expunged(folder=folder, uidvalidity=uidvalidity, uid=uid)
            for uid, visibility in ledger.expunged.items()
            if sees_all or opened.shows(visibility)
        ]
        ledger.flagged, ledger.expunged = {}, {}
        for start in range(0, len(hints), _HINTS_AT_ONCE):
            if any(await self._try(opened, hints[start : start + _HINTS_AT_ONCE])):
                break
        if count not in (None, self.count):
            failures = await self._try(opened, [UnreadChanged(folder=folder, count=count or 0)])
            self.count = self.count if any(failures) else count

    async def _announce_small(self, opened: OpenFolder, rows: list[FetchedMail], noticed: float | None) -> None:
        read = self._shared.reader.read
        if len(rows) == 1:
            await self._store([await read(opened, rows[0])], opened, noticed)
            return
        reading = [asyncio.create_task(read(opened, row)) for row in rows]
        try:
            while reading:  # Whatever is ready goes out together, and does not wait for a slow mail behind it.
                ready = [await reading[0]]
                del reading[0]
                while reading and reading[0].done():
                    ready.append(reading.pop(0).result())
                await self._store(ready, opened, noticed)
        finally:
            for task in reading:
                if not task.cancel() and not task.cancelled():
                    task.exception()

    async def _read_large(self, session: Session, opened: OpenFolder, row: FetchedMail) -> Mail:
        with self._fetcher.blaming([row.uid]):
            mail = await self._shared.reader.read_large(Connection(session), opened, row)
        if mail.cut:
            self._report(opened, row, mail.cut)
        return mail

    async def _store(self, mails: list[Mail], opened: OpenFolder, noticed: float | None) -> None:
        unstored = [mail.message for mail in mails if is_work(mail.visibility)]
        count, pause = len(unstored), 0.1
        try:
            while any(failures := await self._try(opened, unstored)):
                unstored = [message for message, failure in zip(unstored, failures, strict=True) if failure]
                self._hold_back(opened, next(filter(None, failures)))
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_PAUSE)
        finally:
            self._hold_back(opened, None)
        metrics.ANNOUNCED.labels(opened.account.ref.tenant).inc(count)
        for _ in range(count if noticed else 0):
            metrics.ARRIVAL_SECONDS.observe(time.monotonic() - (noticed or 0))

    async def _try(self, opened: OpenFolder, events: Sequence[Model]) -> Sequence[str | None]:
        """Store them together and in order. For each, the reason if it was not stored."""

        async def store(data: Model) -> str | None:
            try:
                await store_event(self._shared.bus, opened.account.ref, data)
            except Unavailable as error:
                return error.message
            return None

        return [await store(events[0])] if len(events) == 1 else await asyncio.gather(*map(store, events))

    def _hold_back(self, opened: OpenFolder, cause: str | None) -> None:
        if cause and not self.held_back:
            log.warning("holding mail back", mailbox=str(opened.account.ref), folder=opened.name, cause=cause)
        if bool(cause) != bool(self.held_back):
            metrics.HELD_BACK.inc(1 if cause else -1)
        self.held_back = cause

    def _report(self, opened: OpenFolder, row: FetchedMail, cause: str) -> None:
        metrics.DEGRADED.labels(opened.account.ref.tenant).inc()
        log.warning("degraded mail", mailbox=str(opened.account.ref), folder=opened.name, uid=row.uid, cause=cause)
