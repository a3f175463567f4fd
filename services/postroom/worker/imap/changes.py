"""Follow the changes of the open folder, and tell them by UID.

The server's notices name a mail by its place in the folder, so every UID is kept, at five bytes each. Only flags and
expunges rest on those places: which mail is new is decided by UID alone.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable
from typing import Protocol

from postroom.worker.imap.fetched import SYSTEM_FLAGS, FetchedMail
from postroom.worker.imap.filing import GMAIL
from postroom.worker.imap.session import Session
from postroom.worker.imap.syntax import fetch_items

WINDOW = 10_000
"""Mails in one search. Servers and libraries fail on answers of some 150,000."""
_LAST_UID = 2**32 - 1
_BITS = {name.lower(): 2 << place for place, name in enumerate(SYSTEM_FLAGS)}


class Observer(Protocol):
    def on_flags(self, uid: int, flags: list[str], *, is_change: bool) -> None: ...
    def on_expunge(self, uid: int) -> None: ...


class FolderChanges:
    __slots__ = ("_flag_bytes", "_is_trusted", "_observer", "_session", "_uidnext", "is_behind", "top", "uids")

    def __init__(self, session: Session, observer: Observer) -> None:
        assert session.selected
        self._session, self._observer = session, observer
        self._uidnext = session.selected.uidnext or 1
        self._is_trusted = True
        self.uids = array("I")
        """The folder's first mails, in order: all of them, once it has caught up."""
        self._flag_bytes = bytearray()
        self.top = 0
        """The highest UID that has been seen."""
        self.is_behind = self._session.exists > 0
        """Whether the folder may hold mail above `top`."""
        session.listener = self

    def __contains__(self, uid: int) -> bool:
        place = bisect_left(self.uids, uid)
        return place < len(self.uids) and self.uids[place] == uid

    @property
    def is_idling(self) -> bool:
        return self._session.is_idling

    @property
    def new_count(self) -> int:
        """How many mails the server has told of that are not in `uids` yet."""
        return self._session.exists - len(self.uids)

    @property
    def has_drifted(self) -> bool:
        """Whether the server's count shows that a notice was missed."""
        return self._is_trusted and not self.is_behind and self.new_count != 0

    def distrust(self) -> None:
        """Tell of no flags and expunges until `refresh`, since they could be pinned on the wrong mail."""
        self._is_trusted = False

    async def fetch_new(self, count: int, limit: int) -> list[FetchedMail]:
        """The first `limit` bytes of `count` new mails, in one round trip, by guessing that they have the next UIDs.

        If the answer leaves any doubt, it gives nothing, and `next_window` finds them.
        """
        first, known = max(self.top + 1, self._uidnext), len(self.uids)
        if first + count > _LAST_UID:
            return []
        items = fetch_items(limit, gmail=self._session.offers(GMAIL))
        answer = await self._session.fetch(range(first, first + count), items, keep_idling=True)
        rows = [row for uid, row in answer.rows().items() if self.top < uid <= _LAST_UID]
        in_line = all(row.number == number and row.has_data for number, row in enumerate(rows, known + 1))
        if answer.refusals or answer.saw_expunge or not rows or not in_line:
            return []
        self._extend([row.uid for row in rows])
        for row in rows:
            self.on_flags(row.number, row.flags, asked=True)
        self.is_behind = self.new_count != 0
        return list(rows)

    async def next_window(self) -> list[int]:
        """The next UIDs above `top`, ascending."""
        is_last = self.new_count <= WINDOW
        window = b"" if is_last else b" 1:%d" % (len(self.uids) + WINDOW)
        self.is_behind = False
        if not self._session.exists:  # Some servers refuse `*` in an empty folder.
            return []
        found = await self._session.search(b"UID %d:*%b" % (min(self.top + 1, _LAST_UID), window))
        if new := [uid for uid in found if self.top < uid <= _LAST_UID]:  # `n:*` also names the last mail below n.
            self._extend(new)
            self.is_behind |= not is_last
        return new

    async def refresh(self) -> None:
        """Ask for what the server should have told unasked. Raises Broken if the folder has been replaced."""
        await self._session.reopen()
        self._is_trusted = True

    async def idle(self, until: float, is_needed: Callable[[], bool]) -> bool:
        """Have the server tell of changes until the time, or until `is_needed`. False if it will not."""
        return await self._session.idle(until, is_needed)

    async def wait_for_notices(self, until: float, is_needed: Callable[[], bool]) -> None:
        """Wait likewise without asking the server for anything."""
        await self._session.wait_for_notices(until, is_needed)

    def interrupt(self) -> None:
        """Make `idle` or `wait_for_notices` ask `is_needed` again."""
        self._session.interrupt()

    def on_new_count(self) -> None:
        self.is_behind = True

    def on_expunge(self, number: int) -> None:
        if self._is_trusted and 0 < number <= len(self.uids):
            del self._flag_bytes[number - 1]
            self._observer.on_expunge(self.uids.pop(number - 1))

    def on_flags(self, number: int, flags: list[str], *, asked: bool) -> None:
        if self._is_trusted and 0 < number <= len(self.uids):
            before, self._flag_bytes[number - 1] = self._flag_bytes[number - 1], _as_byte(flags)
            is_repeat = before and before == self._flag_bytes[number - 1]  # Servers also tell of unchanged flags.
            self._observer.on_flags(self.uids[number - 1], flags, is_change=not (asked or is_repeat))

    def _extend(self, uids: list[int]) -> None:
        self.uids.extend(uids)
        self._flag_bytes += bytes(len(uids))
        self.top = uids[-1]


def _as_byte(flags: list[str]) -> int:
    """The system flags as bits, plus one. With any keyword it is 0, which stands for unknown."""
    bits = {_BITS.get(flag.lower(), 0) for flag in flags}
    return 0 if 0 in bits else 1 + sum(bits)
