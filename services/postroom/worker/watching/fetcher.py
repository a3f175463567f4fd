"""Fetch mail from a server that may fail on one of them for good, by refusing it or even by hanging up.

Each failure is a strike, and strikes outlast the connection. A mail is asked for alone, then for its header only, then
not at all, so that it is announced with what can be had and the mails behind it go on. If other mails fail too, the
server is at fault, and nothing is given up.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

from postroom.mail.reading import LISTING_HEADERS
from postroom.worker.imap.connection import HEADER_BYTES
from postroom.worker.imap.faults import Broken, ServerFault
from postroom.worker.imap.session import Session
from postroom.worker.imap.syntax import Row, fetch_items
from postroom.worker.reader import HEADER_START, START_BYTES

START = fetch_items(START_BYTES)
HEADER, HEADERS = (fetch_items(limit, LISTING_HEADERS) for limit in (HEADER_BYTES, HEADER_START))
_HEADER_ONLY, _GIVEN_UP = 3, 4
"""The strikes at which less is asked for."""
_PAUSE = 0.5


@dataclass(frozen=True, slots=True)
class Fetched:
    done: list[int]
    """The first of the UIDs that were asked for. Those without a row have left the folder."""
    rows: list[Row]
    is_degraded: bool = False


def has_data(row: Row) -> bool:
    return bool(row.data) or (row.data is not None and row.size == 0)


class Fetcher:
    __slots__ = ("_chances", "_strikes")

    def __init__(self) -> None:
        self._strikes: dict[int, int] = {}
        self._chances: Counter[int] = Counter()

    async def fetch(self, session: Session, uids: Sequence[int], items: bytes, *, needs_header: bool) -> Fetched:
        """As many of `uids`, from the first on, as can be settled now. Call `forgive` once they are dealt with.

        With `needs_header`, a mail that is given up goes unannounced, so that is done only to let other mail pass.
        """
        strikes = self._strikes.get(uids[0], 0)
        asked = list(uids[:1] if strikes else takewhile(lambda uid: uid not in self._strikes, uids))
        is_degraded = strikes >= _HEADER_ONLY
        if is_degraded and not await self._others_work(session, asked[0], strikes < _GIVEN_UP or not needs_header):
            del self._strikes[asked[0]]
            raise ServerFault("The mail server gives no mail at present.")
        if strikes >= _GIVEN_UP:
            return Fetched(asked, [Row(asked[0])], is_degraded)
        if strikes > 1:
            await asyncio.sleep(_PAUSE)  # Most failures pass.
        with self.blaming(asked):
            rows = (await session.fetch(asked, HEADER if is_degraded else items)).rows()
        is_header = is_degraded or items is HEADERS  # A mail may have none of the fields.
        good = {uid for uid, row in rows.items() if has_data(row) or (is_header and row.data is not None)}
        if missing := [uid for uid in asked if uid not in good]:
            there = await session.search(b"UID %d:%d" % (min(missing), max(missing)))
            if failed := next((uid for uid in missing if uid in there), None):
                self._strike([failed])
                asked = asked[: asked.index(failed)]
        return Fetched(asked, [rows[uid] for uid in asked if uid in good], is_degraded)

    async def fetch_again(self, session: Session, uid: int, items: bytes) -> Row | None:
        """Try a mail that was given up: at the first call, the second, the fourth, and so on."""
        self._chances[uid] += 1
        if self._chances[uid].bit_count() > 1:
            return None
        row = (await session.fetch([uid], items)).rows().get(uid)
        if not (row and has_data(row)):
            return None
        del self._chances[uid]
        self._strikes.pop(uid, None)
        return row

    def forgive(self, uids: Sequence[int]) -> None:
        for uid in uids if self._strikes else ():
            if self._strikes.get(uid, 0) < _GIVEN_UP:
                self._strikes.pop(uid, None)

    def forget(self) -> None:
        self._strikes.clear()
        self._chances.clear()

    @contextmanager
    def blaming(self, uids: Sequence[int]) -> Iterator[None]:
        """If the connection breaks in this block, any of these mails may be the cause."""
        try:
            yield
        except Broken:
            self._strike(uids)
            raise

    async def _others_work(self, session: Session, suspect: int, if_there_are_none: bool) -> bool:
        """Whether the fault is this mail's, and not the whole server's."""
        ends = await session.search(b"1,*")
        others = [uid for uid in ends if uid != suspect and self._strikes.get(uid, 0) < _HEADER_ONLY]
        for uid in reversed(others):
            with self.blaming([uid]):
                if any(map(has_data, (await session.fetch([uid], fetch_items(1))).rows().values())):
                    return True
        return if_there_are_none and not others

    def _strike(self, uids: Sequence[int]) -> None:
        for uid in uids:
            self._strikes[uid] = self._strikes.get(uid, 0) + 1
