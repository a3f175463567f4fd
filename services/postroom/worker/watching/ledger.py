"""A watcher's picture of its folder, kept up to date from the server's notices. No I/O.

Notices name a mail by its place in the folder, so the picture holds every UID, at five bytes each. Only hints rest on
it: which mail is announced is decided by UID alone.
"""

from array import array
from bisect import bisect_left

from postroom.worker.visibility import JUDGED, UNREAD, VisibilityIndex, is_unread

MOST_HINTS = 2000
"""Changes that wait to be announced. Past this they are dropped, as hints may be."""
_BITS = {"\\seen": 2, "\\answered": 4, "\\flagged": 8, "\\deleted": 16, "\\draft": 32}


def _state(flags: list[str]) -> int:
    """The flags as one byte, or 0 where there are keywords, which do not fit."""
    bits = {_BITS.get(flag.lower(), 0) for flag in flags}
    return 0 if 0 in bits else 1 + sum(bits)


class Ledger:
    __slots__ = ("exists", "expunged", "flagged", "index", "is_behind", "is_trusted", "states", "top", "uids")

    def __init__(self, exists: int, index: VisibilityIndex) -> None:
        index.keep(~UNREAD)
        self.index = index
        self.uids = array("I")
        """The folder's first mails, in order: all of them, once it has caught up."""
        self.states = bytearray()
        """Beside each, its `_state`."""
        self.top = 0
        """The highest UID that has been seen."""
        self.exists = exists
        """How many mails the server says there are."""
        self.is_behind = exists > 0
        self.is_trusted = True
        self.flagged: dict[int, list[str]] = {}
        self.expunged: dict[int, int] = {}
        """Each UID with the visibility that it had."""

    def __contains__(self, uid: int) -> bool:
        place = bisect_left(self.uids, uid)
        return place < len(self.uids) and self.uids[place] == uid

    @property
    def has_drifted(self) -> bool:
        return self.is_trusted and not self.is_behind and len(self.uids) != self.exists

    def extend(self, uids: list[int]) -> list[int]:
        """Add the new ones among these ascending UIDs, and return them. `n:*` also names the last mail below n."""
        new = [uid for uid in uids if self.top < uid < 2**32]
        self.uids.extend(new)
        self.states += bytes(len(new))
        self.top = max(new, default=self.top)
        return new

    def set_unread(self, among: list[int], unread: list[int]) -> None:
        found = set(unread)
        for uid in among:
            if uid in found:
                self.index.set_unread(uid, uid in self)
            elif self.index[uid] & UNREAD:
                self.index.set_unread(uid, False)

    def unjudged_changes(self) -> list[int]:
        return [uid for uid in self.flagged if not self.index[uid] & JUDGED]

    def on_exists(self, count: int) -> None:
        self.is_behind |= count != self.exists
        self.exists = count

    def on_expunge(self, number: int) -> None:
        self.exists = max(self.exists - 1, 0)
        if self.is_trusted and 0 < number <= len(self.uids):
            uid = self.uids.pop(number - 1)
            del self.states[number - 1]
            if len(self.expunged) < MOST_HINTS:
                self.expunged[uid] = self.index[uid]
            self.flagged.pop(uid, None)
            self.index[uid] = 0

    def on_flags(self, number: int, flags: list[str], *, asked: bool) -> None:
        if self.is_trusted and 0 < number <= len(self.uids):
            uid = self.uids[number - 1]
            self.index.set_unread(uid, is_unread(flags))
            before, self.states[number - 1] = self.states[number - 1], _state(flags)
            is_repeat = before and before == self.states[number - 1]  # Servers also tell of flags that did not change.
            if not (asked or is_repeat) and (len(self.flagged) < MOST_HINTS or uid in self.flagged):
                self.flagged[uid] = flags
