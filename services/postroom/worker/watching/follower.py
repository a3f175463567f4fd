"""Bring one open folder's events up to date, one bounded step at a time.

The usual step, for mail that has just arrived, is one round trip. The unread mail of a first watch or an import is a
backlog, which is announced at a pace, with new arrivals going first.
"""

import time
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from postroom.contract.backoff import Backoff
from postroom.worker.imap.connection import HEADERS_AT_ONCE, WINDOW, Connection
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.imap.query import unread_query
from postroom.worker.reader import START_BYTES, OpenFolder, Reader
from postroom.worker.visibility import UNREAD, admits_all, is_unread
from postroom.worker.watching.announcer import Announcer
from postroom.worker.watching.cursor import Cursor, Position
from postroom.worker.watching.fetcher import FetchedBatch, Fetcher
from postroom.worker.watching.hints import Hints
from postroom.worker.watching.imports import Imports, may_be_old

BATCH = 16
UNPACED_BACKLOG = 500
_HEADER_BATCH = 4
"""The memory that a batch of headers takes, in mails."""


class Follower:
    __slots__ = (
        *("_announcer", "_arrivals", "_backlog", "_backlog_due", "_connection", "_cursor", "_fetcher", "_hints"),
        *("_imports", "_is_counted", "_knows_recent", "_memory", "_noticed", "_pace", "_reader", "_room_backoff"),
        *("_room_due", "_rules", "_unpaced", "changes", "opened"),
    )

    def __init__(
        self,
        connection: Connection,
        opened: OpenFolder,
        cursor: Cursor,
        fetcher: Fetcher,
        announcer: Announcer,
        reader: Reader,
        backlog_per_second: float,
    ) -> None:
        assert connection.selected
        self._connection, self.opened, self._cursor = connection, opened, cursor
        self._fetcher, self._announcer, self._reader, self._memory = fetcher, announcer, reader, reader.memory
        opened.index.keep(~UNREAD)
        self._hints = Hints(opened)
        self.changes = connection.follow(self._hints)
        self._imports = Imports(connection.selected.uidnext or 2**32, self._position.caught_up)
        self._rules = opened.index.rules
        self._arrivals, self._backlog = array("I"), array("I")
        self._pace, self._backlog_due, self._unpaced = backlog_per_second, 0.0, UNPACED_BACKLOG
        self._room_backoff, self._room_due = Backoff(first=1, longest=10), 0.0
        """While the tenant's share of events is full, when to look for room again."""
        self._noticed: float | None = None
        self._is_counted = self._knows_recent = False

    @property
    def count(self) -> int | None:
        """The size of the working set, once it is known."""
        return self.opened.index.working if self._is_counted else None

    @property
    def has_new_rules(self) -> bool:
        self.opened.index.follow(self.opened.account.settings)
        return self.opened.index.rules is not self._rules

    @property
    def due(self) -> float:
        """When `step` next has something to do, by the monotonic clock."""
        if self.changes.is_behind or self._hints or not (self._is_counted and self.opened.index.is_complete):
            return 0
        if self._arrivals:
            return self._room_due
        return max(self._backlog_due, self._room_due) if self._backlog else float("inf")

    @property
    def _position(self) -> Position:
        assert self._cursor.position
        return self._cursor.position

    async def step(self) -> None:
        changes = self.changes
        if self._room_due and time.monotonic() >= self._room_due:
            has_room = await self._announcer.has_room(self.opened)
            self._room_due = 0 if has_room else time.monotonic() + self._room_backoff.next()
        if self._is_counted and changes.is_behind and not (self._arrivals or self._room_due):
            self._noticed = time.monotonic()
            if 0 < (count := changes.new_count) <= BATCH:
                await self._announce_newest(count)
        if changes.is_behind:
            await self._read_window()
        if self._backlog and not self._room_due and time.monotonic() >= self._backlog_due:
            await self._announce_backlog()
        if self._arrivals and not self._room_due:
            async with self._memory.for_batch(self._connection.share_key, min(len(self._arrivals), BATCH)):
                await self._announce_arrivals(await self._fetch(self._arrivals[:BATCH]))
        if not (self._arrivals or changes.is_behind):
            self._noticed = None
        if self._is_time_to_judge():
            await self._judge()
        self._is_counted |= not changes.is_behind and self.opened.index.is_complete
        await self._announcer.hint(self.opened, self._hints.take(), self.count)

    async def check(self) -> bool:
        """Ask for what the server should have told unasked. Says whether there was mail that it had not told of."""
        changes, top = self.changes, self.changes.top
        await changes.refresh()
        await self._read_window()
        if newest := changes.uids[-WINDOW:].tolist():
            await self._note_unread(newest)
        if not self._room_due:
            await self._announce_skipped()
        return changes.top > top

    def _is_time_to_judge(self) -> bool:
        """Mail that is about to be announced is judged then, and need not have its header fetched before."""
        is_announced_soon = self._arrivals or 0 < len(self._backlog) <= self._unpaced
        return bool(self._hints or self._room_due) or not is_announced_soon

    async def _announce_newest(self, count: int) -> None:
        key = self._connection.share_key
        async with self._memory.for_batch(key, count):
            with self._memory.floods.if_overdue(key.tenant):
                await self._announce_fetched(await self.changes.fetch_new(count, START_BYTES))

    async def _announce_fetched(self, mails: list[FetchedMail]) -> None:
        uids, unread = [mail.uid for mail in mails], [mail.uid for mail in mails if is_unread(mail.flags)]
        for uid in unread:
            self.opened.index.set_unread(uid, uid in self.changes)
        imported = await self._imports.among(self._connection, uids) if any(map(may_be_old, mails)) else set()
        self._queue(uids, unread, imported)
        if mails := [mail for mail in mails if mail.uid not in imported]:
            await self._announce_arrivals(FetchedBatch([mail.uid for mail in mails], mails))

    async def _read_window(self) -> None:
        if new := await self.changes.next_window():
            position, unread = self._position, await self._note_unread(new)
            backlog_end = min(max(position.first_uidnext - 1, position.imported_uid), position.last_uid)
            self._backlog.extend(uid for uid in unread if position.backlog_uid < uid <= backlog_end)
            arrivals = new[bisect_right(new, position.last_uid) :]
            self._queue(arrivals, unread, await self._imports.among(self._connection, arrivals))

    async def _note_unread(self, uids: list[int]) -> list[int]:
        index, query = self.opened.index, unread_query(self.opened.account.settings.since)
        unread = await self._connection.uids(uids[0], uids[-1], query)
        found = set(unread)
        for uid in uids:
            if uid in found or index[uid] & UNREAD:
                index.set_unread(uid, uid in found and uid in self.changes)
        return unread

    def _queue(self, arrivals: list[int], unread: list[int], imported: set[int]) -> None:
        if deferred := [uid for uid in unread if uid in imported]:
            done = 0 if self._backlog else self._below(deferred[0])
            self._cursor.advance(imported_uid=deferred[-1], backlog_uid=done)
            self._backlog.extend(deferred)
        self._arrivals.extend(uid for uid in arrivals if uid not in imported)
        if imported:
            self._pass_arrivals()

    def _below(self, uid: int) -> int:
        """A `backlog_uid` below this UID. It never passes `last_uid`, since the mail between them would be skipped."""
        return min(uid - 1, self._position.last_uid)

    def _pass_arrivals(self) -> None:
        """Move the cursor up to the first arrival that waits."""
        if self._arrivals or self.changes.is_behind:
            self._cursor.advance(last_uid=self._arrivals[0] - 1 if self._arrivals else self.changes.top)
        else:
            self._cursor.advance(last_uid=self.changes.top, caught_up=datetime.now(UTC))

    async def _announce_arrivals(self, batch: FetchedBatch) -> None:
        if await self._announce(self._arrivals, batch, self._noticed):
            self._pass_arrivals()

    async def _announce_backlog(self) -> None:
        async with self._memory.for_batch(self._connection.share_key, min(len(self._backlog), BATCH)):
            batch = await self._fetch(self._backlog[:BATCH])
            unread = replace(batch, mails=[mail for mail in batch.mails if is_unread(mail.flags)])
            done = await self._announce(self._backlog, unread, None)
        if done:
            self._cursor.advance(backlog_uid=self._below(done[-1] + 1))
        self._unpaced -= len(done)
        if self._unpaced < 0:
            self._backlog_due = max(self._backlog_due + len(done) / self._pace, time.monotonic())

    async def _announce(self, queue: "array[int]", batch: FetchedBatch, noticed: float | None) -> list[int]:
        """Announce the head of the queue, and take out what is dealt with."""
        done = await self._announcer.announce(self._connection, self.opened, batch, noticed)
        if len(done) < len(batch.uids):
            self._room_due = time.monotonic() + self._room_backoff.next()
        else:
            self._room_backoff.reset()
        del queue[: len(done)]
        headless = (mail.uid for mail in batch.mails if mail.data is None and mail.uid in done)
        if unjudged := frozenset(uid for uid in headless if not self.opened.index.is_judged(uid)):
            self._cursor.advance(skipped=unjudged)
        self._settle(done)
        return done

    async def _announce_skipped(self) -> None:
        for uid in sorted(self._position.skipped):
            if uid in self.changes or self.changes.is_behind:
                async with self._memory.for_batch(self._connection.share_key, 1):
                    batch = await self._fetcher.fetch_again(self._connection, uid)
                    if not await self._announcer.announce(self._connection, self.opened, batch):
                        continue
            self._cursor.unskip(uid)

    async def _fetch(self, uids: Sequence[int], *, header_only: bool = False) -> FetchedBatch:
        needs_header = not admits_all(self.opened.account.settings)
        return await self._fetcher.fetch(self._connection, uids, header_only=header_only, needs_header=needs_header)

    def _settle(self, uids: list[int]) -> None:
        self._fetcher.clear_failures(uids)
        for uid in uids:
            if self.opened.index[uid] == UNREAD:  # It has left the folder, or cannot be fetched.
                self.opened.index[uid] = 0

    async def _judge(self) -> None:
        """Read the headers that the count of the working set, or a hint, is waiting for."""
        wanted: list[int] = []
        if not admits_all(self.opened.account.settings):
            wanted = self._hints.unjudged()
            # Agents hear of an expunge only if they could see the mail, and by then its header is gone.
            # So the newest mails are judged in advance.
            if not (self._knows_recent or self.changes.is_behind):
                self._knows_recent = True
                wanted += [uid for uid in self.changes.uids[-HEADERS_AT_ONCE:] if not self.opened.index.is_judged(uid)]
        wanted = sorted({*wanted, *islice(self.opened.index.unjudged(), HEADERS_AT_ONCE)})
        while wanted:
            async with self._memory.for_batch(self._connection.share_key, _HEADER_BATCH):
                batch = await self._fetch(wanted[:HEADERS_AT_ONCE], header_only=True)
                with self._fetcher.counting_failures(batch.uids):
                    async for _ in self._reader.read_headers(self._connection, self.opened, batch.mails):
                        pass  # Reading a header notes its visibility.
            self._settle(batch.uids)
            del wanted[: len(batch.uids)]
