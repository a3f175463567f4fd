"""Fetch mail from a server that may fail on one of them for good, by refusing it or even by hanging up.

Each mail's failures are counted, across connections. A mail is asked for alone, then for its header only, then
not at all, so that it is announced with what can be had and the mails behind it go on. If other mails fail too, the
server is at fault, and nothing is given up.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

from postroom.worker.imap.connection import HEADER_BYTES, Connection
from postroom.worker.imap.faults import Broken, ServerFault
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.reader import HEADER_START, START_BYTES

_HEADER_ONLY, _GIVEN_UP = 3, 4
"""The counts of failures at which less is asked for."""
_PAUSE = 0.5


@dataclass(frozen=True, slots=True)
class FetchedBatch:
    uids: list[int]
    """The first of the UIDs that were asked for. Those without a mail have left the folder."""
    mails: list[FetchedMail]
    is_degraded: bool = False


class Fetcher:
    __slots__ = ("_failures", "_retries")

    def __init__(self) -> None:
        self._failures: dict[int, int] = {}
        self._retries: Counter[int] = Counter()

    async def fetch(
        self, connection: Connection, uids: Sequence[int], *, header_only: bool, needs_header: bool
    ) -> FetchedBatch:
        """As many of `uids`, from the first on, as can be settled now. Call `clear_failures` once they are dealt with.

        With `needs_header`, a mail that is given up goes unannounced, so that is done only to let other mail pass.
        """
        failures = self._failures.get(uids[0], 0)
        asked = list(uids[:1] if failures else takewhile(lambda uid: uid not in self._failures, uids))
        is_degraded = failures >= _HEADER_ONLY
        if is_degraded and not await self._others_work(connection, asked[0], failures < _GIVEN_UP or not needs_header):
            del self._failures[asked[0]]
            raise ServerFault("The mail server gives no mail at present.")
        if failures >= _GIVEN_UP:
            return FetchedBatch(asked, [FetchedMail(asked[0])], is_degraded)
        if failures > 1:
            await asyncio.sleep(_PAUSE)  # Most failures pass.
        limit = HEADER_BYTES if is_degraded else HEADER_START if header_only else START_BYTES
        header_only |= is_degraded
        with self.counting_failures(asked):
            mails = await connection.try_fetch(asked, limit, header_only=header_only)
        # A mail may have none of the header fields that were asked for.
        good = {uid for uid, mail in mails.items() if mail.has_data or (header_only and mail.data is not None)}
        if missing := [uid for uid in asked if uid not in good]:
            there = await connection.uids(min(missing), max(missing))
            if failed := min(set(missing).intersection(there), default=None):
                self._count_failure([failed])
                asked = asked[: asked.index(failed)]
        return FetchedBatch(asked, [mails[uid] for uid in asked if uid in good], is_degraded)

    async def fetch_again(self, connection: Connection, uid: int) -> FetchedBatch:
        """Try a mail that was given up: at the first call, the second, the fourth, and so on. Else it is empty."""
        self._retries[uid] += 1
        if self._retries[uid].bit_count() > 1:
            return FetchedBatch([], [])
        mail = (await connection.try_fetch([uid], START_BYTES)).get(uid)
        if not (mail and mail.has_data):
            return FetchedBatch([], [])
        del self._retries[uid]
        self._failures.pop(uid, None)
        return FetchedBatch([uid], [mail])

    def clear_failures(self, uids: Sequence[int]) -> None:
        for uid in uids if self._failures else ():
            if self._failures.get(uid, 0) < _GIVEN_UP:
                self._failures.pop(uid, None)

    def reset(self) -> None:
        self._failures.clear()
        self._retries.clear()

    @contextmanager
    def counting_failures(self, uids: Sequence[int]) -> Iterator[None]:
        """If the connection breaks in this block, any of these mails may be the cause."""
        try:
            yield
        except Broken:
            self._count_failure(uids)
            raise

    async def _others_work(self, connection: Connection, suspect: int, if_there_are_none: bool) -> bool:
        """Whether the fault is this mail's, and not the whole server's."""
        ends = await connection.end_uids()
        others = [uid for uid in ends if uid != suspect and self._failures.get(uid, 0) < _HEADER_ONLY]
        for uid in reversed(others):
            with self.counting_failures([uid]):
                if any(mail.has_data for mail in (await connection.try_fetch([uid], 1)).values()):
                    return True
        return if_there_are_none and not others

    def _count_failure(self, uids: Sequence[int]) -> None:
        for uid in uids:
            self._failures[uid] = self._failures.get(uid, 0) + 1
