"""Tell an import of old mail from new mail, so that it is treated as a first watch would treat it.

A few old mails are arrivals like any other, because people drag a mail into a watched folder to hand it to an agent.
"""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from postroom.worker.imap.connection import Connection
from postroom.worker.imap.fetched import SEEN, FetchedMail
from postroom.worker.imap.query import Query
from postroom.worker.visibility import is_unread

OLD_AFTER = timedelta(days=2)
OLD_MAILS_PER_HOUR = 20


def may_be_old(mail: FetchedMail) -> bool:
    return not is_unread(mail.flags) or bool(mail.arrived and mail.arrived < datetime.now(UTC) - OLD_AFTER)


class Imports:
    __slots__ = ("_allowance", "_caught_up", "_hour_ends", "_uidnext")

    def __init__(self, uidnext: int, caught_up: datetime | None) -> None:
        """Mail below `uidnext` came while nobody watched, at some time after `caught_up`."""
        self._uidnext, self._caught_up = uidnext, caught_up
        self._allowance, self._hour_ends = 0, 0.0

    async def among(self, connection: Connection, uids: Sequence[int]) -> set[int]:
        """Which of these ascending arrivals are imported."""
        if not uids or not (watched := self._caught_up if uids[0] < self._uidnext else datetime.now(UTC)):
            return set()
        day = (watched - OLD_AFTER).date()
        old: set[int] = set()
        # Some programs give imported mail a new time of arrival. Date is the sender's word, so it counts only if read.
        for query in (Query(before=day), Query(flags=(SEEN,), dated_before=day)):
            if len(old) < len(uids):
                old.update(await connection.uids(uids[0], uids[-1], query))
        if time.monotonic() > self._hour_ends:
            self._allowance, self._hour_ends = OLD_MAILS_PER_HOUR, time.monotonic() + 3600
        if len(old) > self._allowance:
            return old
        self._allowance -= len(old)
        return set()
