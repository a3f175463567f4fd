"""Bring one selected folder's events up to date, one bounded step at a time.

The usual step, for mail that has just arrived, is one round trip. A first watch reads the folder in windows, and
announces its old unread mail at a pace, with new arrivals going first.
"""

import time
from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import islice

from postroom.contract.fleet import Mailbox
from postroom.worker.imap.connection import HEADERS_AT_ONCE, Connection
from postroom.worker.imap.session import Session
from postroom.worker.imap.syntax import day
from postroom.worker.reader import OpenFolder
from postroom.worker.shared import Shared
from postroom.worker.visibility import JUDGED, UNREAD, admits_all, is_unread
from postroom.worker.watching.announcer import Announcer
from postroom.worker.watching.cursor import Cursor
from postroom.worker.watching.fetcher import HEADERS, START, Fetched, Fetcher, has_data
from postroom.worker.watching.ledger import Ledger

WINDOW = 10_000
"""Mails in one SEARCH. Servers and libraries fail on answers of some 150,000."""
BATCH = 16
UNPACED_BACKLOG = 500


def unread_criteria(settings: Mailbox) -> bytes:
    """SINCE compares days in the server's own zone, so it only narrows the search."""
    if settings.since and settings.since.date() > date(1971, 1, 1):
        return b"UNSEEN UNDELETED SINCE " + day(settings.since.date() - timedelta(days=2))
    return b"UNSEEN UNDELETED"


class Follower:
    __slots__ = (
        *("_announcer", "_arrivals", "_backlog", "_backlog_due", "_cursor", "_fetcher", "_is_counted", "_moved"),
        *("_noticed", "_knows_recent", "_rules", "_session", "_shared", "_uidnext", "_unpaced", "ledger", "opened"),
    )

    def __init__(
        self,
        shared: Shared,
        session: Session,
        opened: OpenFolder,
        cursor: Cursor,
        fetcher: Fetcher,
        announcer: Announcer,
        moved: Callable[[], None],
    ) -> None:
        """`moved` is called whenever the cursor has."""
        assert session.selected
        self._shared, self._session, self._cursor = shared, session, cursor
        self._fetcher, self._announcer, self._moved = fetcher, announcer, moved
        self.opened = opened
        self.ledger = session.listener = Ledger(session.selected.exists, opened.index)
        self._uidnext = session.selected.uidnext or 1
        self._rules = opened.index.rules
        self._arrivals, self._backlog = array("I"), array("I")
        self._backlog_due, self._unpaced = 0.0, UNPACED_BACKLOG
        self._noticed: float | None = None
        self._is_counted = False
        self._knows_recent = False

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
        ledger = self.ledger
        if ledger.is_behind or self._arrivals or ledger.flagged or ledger.expunged:
            return 0
        if not (self._is_counted and self.opened.index.is_complete):
            return 0
        return self._backlog_due if self._backlog else float("inf")

    async def step(self) -> None:
        ledger = self.ledger
        if self._is_counted and ledger.is_behind and not self._arrivals:
            self._noticed = time.monotonic()
            await self._announce_newest()
        if ledger.is_behind:
            await self._read_window()
        if self._backlog and time.monotonic() >= self._backlog_due:
            await self._announce_backlog()
        if self._arrivals:
            await self._announce_arrivals()
        if not (self._arrivals or ledger.is_behind):
            self._noticed = None
        if self._is_time_to_judge():
            await self._judge()
        self._is_counted |= not ledger.is_behind and self.opened.index.is_complete
        await self._announcer.hint(self.opened, ledger, self.count)

    async def check(self) -> bool:
        """Ask for what the server should have told unasked. Says whether there was mail that it had not announced."""
        ledger, top = self.ledger, self.ledger.top
        await self._session.reopen()
        await self._read_window()
        if newest := ledger.uids[-WINDOW:].tolist():
            ledger.set_unread(newest, await self._search_unread(newest))
        await self._announce_skipped()
        return ledger.top > top

    def _is_time_to_judge(self) -> bool:
        """Mail that is about to be announced is judged then, and need not have its header fetched before."""
        is_soon_done = len(self._backlog) <= self._unpaced
        return bool(self.ledger.flagged) or not (self._arrivals or (self._backlog and is_soon_done))

    async def _announce_newest(self) -> None:
        """Guess that the new mail has the next UIDs. If the answer leaves any doubt, `_read_window` follows."""
        ledger = self.ledger
        first = max(ledger.top + 1, self._uidnext)
        count = ledger.exists - len(ledger.uids)
        if not 0 < count <= BATCH or first + BATCH > 2**32:
            return
        async with self._shared.memory.for_batch(self._session.lane, mails=count):
            answer = await self._session.fetch(range(first, first + count), START)
            rows = [row for uid, row in answer.rows().items() if uid > ledger.top]
            in_line = all(
                row.number == number and has_data(row) for number, row in enumerate(rows, len(ledger.uids) + 1)
            )
            if answer.refusals or answer.saw_expunge or not rows or not in_line:
                return
            uids = ledger.extend([row.uid for row in rows])
            ledger.set_unread(uids, [row.uid for row in rows if is_unread(row.flags)])
            for row in rows:
                ledger.on_flags(row.number, row.flags, asked=True)
            ledger.is_behind = len(ledger.uids) != ledger.exists
            await self._announcer.announce(self._session, self.opened, Fetched(uids, rows), self._noticed)
        self._advance(last_uid=ledger.top)

    async def _read_window(self) -> None:
        ledger, position = self.ledger, self._cursor.position
        assert position
        is_last = ledger.exists - len(ledger.uids) <= WINDOW
        window = b"" if is_last else b" 1:%d" % (len(ledger.uids) + WINDOW)
        ledger.is_behind = False
        if not ledger.exists:  # Some servers refuse `*` in an empty folder.
            return
        new = ledger.extend(await self._session.search(b"UID %d:*%b" % (min(ledger.top + 1, 2**32 - 1), window)))
        if not new:
            return
        ledger.is_behind |= not is_last
        unread = await self._search_unread(new)
        ledger.set_unread(new, unread)
        self._backlog.extend(uid for uid in unread if position.backlog_uid < uid < position.first_uidnext)
        self._arrivals.extend(new[bisect_right(new, position.last_uid) :])

    async def _search_unread(self, uids: list[int]) -> list[int]:
        criteria = unread_criteria(self.opened.account.settings)
        return await self._session.search(b"UID %d:%d" % (uids[0], uids[-1]), criteria)

    async def _announce_arrivals(self) -> None:
        async with self._shared.memory.for_batch(self._session.lane, mails=min(len(self._arrivals), BATCH)):
            fetched = await self._fetch(self._arrivals[:BATCH], START)
            await self._announcer.announce(self._session, self.opened, fetched, self._noticed)
        if self._finish(self._arrivals, fetched):
            self._advance(last_uid=fetched.done[-1])

    async def _announce_backlog(self) -> None:
        async with self._shared.memory.for_batch(self._session.lane, mails=min(len(self._backlog), BATCH)):
            fetched = await self._fetch(self._backlog[:BATCH], START)
            unread = Fetched(fetched.done, [row for row in fetched.rows if is_unread(row.flags)], fetched.is_degraded)
            await self._announcer.announce(self._session, self.opened, unread, None)
        if self._finish(self._backlog, fetched):
            self._advance(backlog_uid=fetched.done[-1])
        self._unpaced -= len(fetched.done)
        if self._unpaced < 0:
            rate = self._shared.settings.backlog_per_second
            self._backlog_due = max(self._backlog_due + len(fetched.done) / rate, time.monotonic())

    async def _announce_skipped(self) -> None:
        assert self._cursor.position
        for uid in sorted(self._cursor.position.skipped):
            if uid in self.ledger or self.ledger.is_behind:
                if not (row := await self._fetcher.fetch_again(self._session, uid, START)):
                    continue
                await self._announcer.announce(self._session, self.opened, Fetched([uid], [row]), None)
            self._cursor.make_up_for(uid)
            self._moved()

    async def _fetch(self, uids: Sequence[int], items: bytes) -> Fetched:
        needs_header = not admits_all(self.opened.account.settings)
        return await self._fetcher.fetch(self._session, uids, items, needs_header=needs_header)

    def _finish(self, queue: "array[int]", fetched: Fetched) -> bool:
        del queue[: len(fetched.done)]
        if unjudged := frozenset(row.uid for row in fetched.rows if row.data is None and not self._is_judged(row.uid)):
            self._advance(skipped=unjudged)
        self._settle(fetched)
        return bool(fetched.done)

    def _is_judged(self, uid: int) -> bool:
        return bool(self.opened.index[uid] & JUDGED)

    def _settle(self, fetched: Fetched) -> None:
        self._fetcher.forgive(fetched.done)
        for uid in fetched.done:
            if self.opened.index[uid] == UNREAD:  # It has left the folder, or cannot be fetched.
                self.opened.index[uid] = 0

    def _advance(self, **uids: int | frozenset[int]) -> None:
        self._cursor.advance(**uids)
        self._moved()

    async def _judge(self) -> None:
        """Read the headers that the count of the working set, or a hint, is waiting for."""
        index, ledger = self.opened.index, self.ledger
        wanted: list[int] = []
        if not admits_all(self.opened.account.settings):
            wanted = ledger.unjudged_changes()
            if not (self._knows_recent or ledger.is_behind):  # Once a mail is expunged, it is too late to judge it.
                self._knows_recent = True
                wanted += [uid for uid in ledger.uids[-HEADERS_AT_ONCE:] if not self._is_judged(uid)]
        wanted = sorted({*wanted, *islice(index.unjudged(), HEADERS_AT_ONCE)})
        while wanted:
            async with self._shared.memory.for_batch(self._session.lane, mails=4):
                fetched = await self._fetch(wanted[:HEADERS_AT_ONCE], HEADERS)
                with self._fetcher.blaming(fetched.done):
                    async for _ in self._shared.reader.read_headers(
                        Connection(self._session), self.opened, fetched.rows
                    ):
                        pass  # Reading a header enters it in the index.
            self._settle(fetched)
            del wanted[: len(fetched.done)]
