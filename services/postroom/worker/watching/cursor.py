"""How far a folder has been announced. A cursor never forgets a mail whose event JetStream has not stored.

It is written a moment after it moves, or after a burst. A crash before then repeats events under their ids, and
never skips one.
"""

from datetime import UTC, datetime
from heapq import nlargest
from typing import Any

from pydantic import Field

from postroom.contract.ids import MailboxRef, digest
from postroom.contract.wire import Model
from postroom.runtime.table import Outdated, Table

MOST_SKIPPED = 1000
_LATEST_LANDMARKS = 8
_MOST_NUMBERINGS = 8


class Numbering(Model):
    """Which mails had the UIDs of a UIDVALIDITY first: those of this login, up to this UID."""

    login: str
    last_uid: int


class Position(Model):
    login: str
    """A digest. Some providers give every INBOX one UIDVALIDITY, so that alone does not tell accounts apart."""
    uidvalidity: int
    first_uidnext: int
    """UIDNEXT at first watch. Below it, only unread mail is announced."""
    last_uid: int
    """Every later arrival up to this UID has been announced, or belongs to the backlog."""
    backlog_uid: int = 0
    """The same for the backlog: the unread mail of the first watch and of imports, which new mail does not wait for."""
    imported_uid: int = 0
    """The last UID that an import has added to the backlog."""
    skipped: frozenset[int] = frozenset()
    """UIDs that were passed over: the server gave not even their header, so `intake` could not judge them."""
    began: datetime | None = None
    """The time of the first watch."""
    caught_up: datetime | None = None
    """When the cursor last reached the folder's end."""
    landmarks: dict[int, str] = Field(default_factory=dict)
    """By UID, digests of some announced mails, by which a restored folder is noticed."""
    numberings: dict[int, Numbering] = Field(default_factory=dict)
    """By UIDVALIDITY, what earlier watches of the folder have used."""

    def is_of(self, login: str, uidvalidity: int) -> bool:
        return (_digest(login), uidvalidity) == (self.login, self.uidvalidity)

    def is_reused(self, uid: int) -> bool:
        """Whether another mail may have been announced under this UID and UIDVALIDITY."""
        first = self.numberings.get(self.uidvalidity)
        return first is not None and (first.login != self.login or uid > first.last_uid)

    def numberings_after(self, login: str, uidvalidity: int, same_up_to: int) -> dict[int, Numbering]:
        """For a first watch that follows this one, in a folder that still has the same mails up to a UID."""
        first = self.numberings.get(self.uidvalidity, Numbering(login=self.login, last_uid=self.last_uid))
        if first.login == self.login and (same_up_to or self.is_of(login, uidvalidity)):
            first = Numbering(login=_digest(login), last_uid=min(first.last_uid, same_up_to))
        return dict([*(self.numberings | {self.uidvalidity: first}).items()][-_MOST_NUMBERINGS:])

    def merged(self, other: "Position") -> "Position":
        return self.model_copy(
            update={
                "last_uid": max(self.last_uid, other.last_uid),
                "backlog_uid": max(self.backlog_uid, other.backlog_uid),
                "imported_uid": max(self.imported_uid, other.imported_uid),
                "skipped": frozenset(nlargest(MOST_SKIPPED, self.skipped | other.skipped)),
                "caught_up": max(filter(None, (self.caught_up, other.caught_up)), default=None),
                "landmarks": _thinned(self.landmarks | other.landmarks),
            }
        )

    def continues(self, other: "Position") -> bool:
        names = ("login", "uidvalidity", "first_uidnext", "began")
        return all(getattr(self, name) == getattr(other, name) for name in names)


def _digest(login: str) -> str:
    return digest(login.casefold())


def _thinned(landmarks: dict[int, str]) -> dict[int, str]:
    """The latest few, and ever fewer of the older ones: one for each doubling of the distance."""
    uids = sorted(landmarks, reverse=True)
    oldest = {(uids[0] - uid).bit_length(): uid for uid in uids}
    return {uid: landmarks[uid] for uid in sorted({*uids[:_LATEST_LANDMARKS], *oldest.values()})}


class CursorMoved(Exception):
    """Another worker has begun the folder anew."""


class Cursor:
    __slots__ = ("_key", "_revision", "_stored", "_table", "position")

    def __init__(self, table: Table[Position], mailbox: MailboxRef, folder: str) -> None:
        self._table = table
        self._key = f"{mailbox}.{digest(folder)}"
        self._revision = 0
        self._stored: Position | None = None
        self.position: Position | None = None

    @property
    def is_saved(self) -> bool:
        return self.position is self._stored

    async def load(self) -> None:
        """Call it before the folder is opened: a cursor read later could be ahead of it, and pass for a restore."""
        stored, self._revision = await self._table.read(self._key)
        ahead = self.position.merged(stored) if stored and self.position and self.position.continues(stored) else None
        self._stored = stored
        self.position = ahead if ahead and ahead != stored else stored

    async def begin(self, login: str, uidvalidity: int, uidnext: int, same_up_to: int) -> None:
        """Store a first watch, or raise CursorMoved. Up to `same_up_to`, UIDs name the same mails as before."""
        now, before = datetime.now(UTC), self.position
        first = Position(
            login=_digest(login),
            uidvalidity=uidvalidity,
            first_uidnext=uidnext,
            last_uid=uidnext - 1,
            began=now,
            caught_up=now,
            landmarks={uid: mark for uid, mark in before.landmarks.items() if uid <= same_up_to} if before else {},
            numberings=before.numberings_after(login, uidvalidity, same_up_to) if before else {},
        )
        try:
            self._revision = await self._table.put(self._key, first, self._revision)
        except Outdated:
            raise CursorMoved from None
        self.position = self._stored = first

    def advance(self, **fields: Any) -> None:
        assert self.position
        self.position = self.position.merged(self.position.model_copy(update=fields))

    def unskip(self, uid: int) -> None:
        assert self.position
        self.position = self.position.model_copy(update={"skipped": self.position.skipped - {uid}})

    async def save(self) -> None:
        """Raises CursorMoved, or Unavailable, after which it may be called again."""
        while (position := self.position) and not self.is_saved:
            try:
                self._revision = await self._table.put(self._key, position, self._revision)
                self._stored = position
                return
            except Outdated:
                await self.load()
                if not (self.position and self.position.continues(position)):
                    raise CursorMoved from None
