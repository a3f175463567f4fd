"""Keep a folder's count of unread mail up to date from its changes, and gather the hints that announce them. No I/O."""

from postroom.contract.events import Expunged, FlagsChanged
from postroom.contract.wire import Model
from postroom.worker.reader import OpenFolder, shown_flags
from postroom.worker.visibility import JUDGED, admits_all, is_unread

MOST_HINTS = 2000
"""Changes that wait to be announced. Past this they are dropped, as hints may be."""


class Hints:
    __slots__ = ("_expunged", "_flagged", "_opened")

    def __init__(self, opened: OpenFolder) -> None:
        self._opened = opened
        self._flagged: dict[int, list[str]] = {}
        self._expunged: dict[int, int] = {}
        """Each UID with the visibility that it had."""

    def __bool__(self) -> bool:
        return bool(self._flagged or self._expunged)

    def unjudged(self) -> list[int]:
        """The changed mails of which it is not known whether agents may see them."""
        return [uid for uid in self._flagged if not self._opened.index[uid] & JUDGED]

    def take(self) -> list[Model]:
        opened, sees_all = self._opened, admits_all(self._opened.account.settings)
        flagged, expunged, self._flagged, self._expunged = self._flagged, self._expunged, {}, {}
        return [
            *(
                FlagsChanged(folder=opened.name, uidvalidity=opened.uidvalidity, uid=uid, flags=shown_flags(flags))
                for uid, flags in flagged.items()
                if sees_all or opened.shows(opened.visibility(uid))
            ),
            *(
                Expunged(folder=opened.name, uidvalidity=opened.uidvalidity, uid=uid)
                for uid, visibility in expunged.items()
                if sees_all or opened.shows(visibility)
            ),
        ]

    def on_flags(self, uid: int, flags: list[str], *, is_change: bool) -> None:
        self._opened.index.set_unread(uid, is_unread(flags))
        if is_change and (len(self._flagged) < MOST_HINTS or uid in self._flagged):
            self._flagged[uid] = flags

    def on_expunge(self, uid: int) -> None:
        if len(self._expunged) < MOST_HINTS:
            self._expunged[uid] = self._opened.index[uid]
        self._flagged.pop(uid, None)
        self._opened.index[uid] = 0
