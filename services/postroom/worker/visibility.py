"""Where a mail stands with `intake`, a turn key, `since` and the Echo lock, in one byte, so that it is judged once."""

import time
from collections.abc import Iterator
from datetime import datetime

from postroom.contract.fleet import Mailbox
from postroom.contract.intake import concerns, is_own, passes_intake
from postroom.contract.message import Message

JUDGED, PASSES, OWN, EARLY, UNREAD = 1, 2, 4, 8, 16
"""The bits of a visibility. UNREAD also means undeleted, and only the folder's watcher keeps it."""

_PAGE = 128


def judge(
    settings: Mailbox, mail: Message, arrived: datetime | None, role: str | None, correspondent: str | None
) -> int:
    """For a turn key, mail that does not concern its `correspondent` is as hidden as mail that fails `intake`."""
    if correspondent is not None and (
        role == "drafts" or not concerns(settings, mail, correspondent, is_in_sent=role == "sent")
    ):
        return JUDGED
    is_early = bool(settings.since and arrived and arrived < settings.since)
    return JUDGED | PASSES * passes_intake(settings, mail) | OWN * is_own(settings, mail) | EARLY * is_early


def is_work(visibility: int) -> bool:
    """Whether the mail is announced, and is in the working set while it is unread."""
    return visibility & ~UNREAD == JUDGED | PASSES


def is_visible(visibility: int, role: str | None) -> bool:
    return bool(visibility & PASSES or (visibility & OWN and role in ("sent", "drafts")))


def is_unread(flags: list[str]) -> bool:
    return not any(flag.lower() in ("\\seen", "\\deleted") for flag in flags)


def admits_all(settings: Mailbox) -> bool:
    return "*" in settings.intake and not settings.require_authentication


class VisibilityIndex:
    """The visibility of each mail in one folder, by UID, with a running count of each."""

    __slots__ = ("__weakref__", "_counts", "_pages", "_seen", "rules")

    def __init__(self) -> None:
        self.rules: tuple[object, ...] = ()
        self._pages: dict[int, bytearray] = {}
        self._counts = [0] * (2 * UNREAD)
        self._seen = [(0, 0.0)]
        """The last few UIDs that were the highest so far, each with the time at which it was first seen."""

    def __getitem__(self, uid: int) -> int:
        page = self._pages.get(uid // _PAGE)
        return page[uid % _PAGE] if page else 0

    def __setitem__(self, uid: int, visibility: int) -> None:
        if uid > self._seen[-1][0]:
            self._seen = [*self._seen[-3:], (uid, time.time())]
        if (before := self[uid]) != visibility:
            page = self._pages.setdefault(uid // _PAGE, bytearray(_PAGE))
            page[uid % _PAGE] = visibility
            self._counts[before] -= 1
            self._counts[visibility] += 1
            if not visibility and not any(page):
                del self._pages[uid // _PAGE]

    def is_judged(self, uid: int) -> bool:
        return bool(self[uid] & JUDGED)

    def had_seen(self, uid: int, when: float) -> bool:
        """Whether the mail is known to have been in the folder by then."""
        return any(highest >= uid and seen <= when for highest, seen in self._seen)

    def follow(self, settings: Mailbox) -> None:
        """Forget what was judged by other rules."""
        rules = (
            *(settings.address, settings.aliases, settings.intake, settings.since),
            *(settings.trust_authentication, settings.require_authentication, settings.relays),
        )
        if rules != self.rules:
            self.rules = rules
            self.keep(UNREAD)

    def keep(self, bits: int) -> None:
        self._seen = self._seen if bits else [(0, 0.0)]
        table = bytes(value & bits for value in range(256)) if self._pages else None
        self._pages = {number: page.translate(table) for number, page in self._pages.items()}
        before, self._counts = self._counts, [0] * len(self._counts)
        for visibility, count in enumerate(before):
            self._counts[visibility & bits] += count

    def set_unread(self, uid: int, is_set: bool) -> None:
        self[uid] = self[uid] & ~UNREAD | UNREAD * is_set

    def unjudged(self) -> Iterator[int]:
        """The unread mails that have not been judged."""
        for number, page in self._pages.items() if self._counts[UNREAD] else ():
            place = -1
            while (place := page.find(UNREAD, place + 1)) >= 0:
                yield number * _PAGE + place

    @property
    def is_complete(self) -> bool:
        return not self._counts[UNREAD]

    @property
    def working(self) -> int:
        return self._counts[UNREAD | JUDGED | PASSES]

    @property
    def hidden_own(self) -> int:
        return self._counts[UNREAD | JUDGED | OWN] + self._counts[UNREAD | JUDGED | OWN | PASSES]

    @property
    def hidden_intake(self) -> int:
        return self._counts[UNREAD | JUDGED]
