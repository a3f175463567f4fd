"""The thread of every mail in a mailbox, in 51 bytes a mail. No I/O.

A mail joins the thread of the first mail that its header names and the mailbox has. If there is none, its thread is
the one that its header alone gives. A mail keeps its thread once it has one, so later mail cannot rename a thread, and
reading the same mailbox again gives the same ids.
"""

import struct
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from postroom.mail.thread_links import ThreadLinks, thread_id_for

_ENTRY = struct.Struct("<II9s9s9s16s")
ENTRY_BYTES = _ENTRY.size
_NO_KEY = bytes(9)
ANNOUNCED_BYTES = 64 * ENTRY_BYTES
_FEW_KEYS = 64
"""Up to this many, a search for each key is quicker than one pass over all entries."""


class FolderId(NamedTuple):
    name: str
    uidvalidity: int


class IndexEntry(NamedTuple):
    """Each key starts with a letter of its own, so that a search in the packed bytes finds it in its column alone."""

    uid: int
    arrived: int
    own: bytes
    stated: bytes
    """The thread that the header alone gives."""
    conversation: bytes
    thread: bytes


class NewMail(NamedTuple):
    folder: FolderId
    entry: IndexEntry
    """In the thread that its header alone gives."""
    keys: tuple[bytes, ...]
    """What it may join, the strongest link first."""


def own_key(message_id: str | None) -> bytes:
    return _key(b"i", thread_id_for(message_id)) if message_id else _NO_KEY


def keys_of(links: ThreadLinks) -> tuple[bytes, ...]:
    """Mails that name the same first mail are one thread, even if the mailbox lacks that mail."""
    keys = [own_key(parent) for parent in links.parents]
    keys[1:1] = [_key(b"s", thread_id_for(parent)) for parent in links.parents[:1]]
    return (*keys, _conversation_key(links)) if links.continues and links.conversation else tuple(keys)


def new_mail(folder: FolderId, uid: int, arrived: float, links: ThreadLinks, stated: str) -> NewMail:
    time = min(max(int(arrived), 0), 2**32 - 1)
    entry = IndexEntry(
        uid, time, own_key(links.own), _key(b"s", stated), _conversation_key(links), bytes.fromhex(stated)
    )
    return NewMail(folder, entry, keys_of(links))


def _conversation_key(links: ThreadLinks) -> bytes:
    return _key(b"c", thread_id_for(links.conversation)) if links.conversation else _NO_KEY


def _key(column: bytes, digest: str) -> bytes:
    return column + bytes.fromhex(digest[:16])


@dataclass(slots=True)
class FolderIndex:
    entries: bytearray = field(default_factory=bytearray)
    """In order of UID. Those of mail that has gone stay, because later mail may still name it."""
    through: int = 0
    """Every mail up to this UID has been read."""
    saved: int = 0
    """How many of the entries are stored."""
    announced: bytes = b""
    """The mails that have come since, with no UID left out. They are not placed yet, and never stored."""

    def __len__(self) -> int:
        return len(self.entries) // ENTRY_BYTES

    def __getitem__(self, place: int) -> IndexEntry:
        return IndexEntry(*_ENTRY.unpack_from(self.entries, place * ENTRY_BYTES))

    def get(self, uid: int) -> IndexEntry | None:
        place = bisect_left(range(len(self)), uid, key=lambda place: self[place].uid)
        return self[place] if place < len(self) and self[place].uid == uid else None

    def having(self, key: bytes) -> Iterator[IndexEntry]:
        return _having(self.entries, key)


def _having(entries: bytes | bytearray, key: bytes) -> Iterator[IndexEntry]:
    position = 0
    while (found := entries.find(key, position)) >= 0:
        position = (found // ENTRY_BYTES + 1) * ENTRY_BYTES
        if key in (entry := IndexEntry(*_ENTRY.unpack_from(entries, position - ENTRY_BYTES))):
            yield entry


class ThreadIndex:
    def __init__(self, folders: dict[FolderId, FolderIndex] | None = None) -> None:
        self.folders = folders or {}

    @property
    def size(self) -> int:
        return sum(len(folder.entries) for folder in self.folders.values())

    def thread_at(self, folder: FolderId, uid: int, message_id: str | None) -> str | None:
        entry = self.folders[folder].get(uid) if folder in self.folders else None
        return entry.thread.hex() if entry and entry.own == own_key(message_id) else None

    def contradicts(self, folder: FolderId, uid: int, message_id: str | None) -> bool:
        """Whether the index has another mail at this place."""
        entry = self.folders[folder].get(uid) if folder in self.folders else None
        return bool(entry and message_id and entry.own not in (_NO_KEY, own_key(message_id)))

    def thread_by(self, keys: Iterable[bytes]) -> str | None:
        """The thread of the first of these keys that a mail has."""
        return next((entry.thread.hex() for entry in map(self._first, keys) if entry), None)

    def note_announced(self, mail: NewMail) -> bool:
        """Says whether all the mail before it in its folder is known, and none would put it in another thread."""
        folder = self.folders.get(mail.folder)
        if folder is None or mail.entry.uid != folder.through + len(folder.announced) // ENTRY_BYTES + 1:
            return False
        if (agrees := self._agrees(mail)) and len(folder.announced) < ANNOUNCED_BYTES:
            folder.announced += _ENTRY.pack(*mail.entry)
        return agrees

    def has_announced(self, mail: NewMail) -> bool:
        """Whether it has been noted, and no mail noted since would put it in another thread."""
        folder = self.folders.get(mail.folder)
        return folder is not None and _ENTRY.pack(*mail.entry) in folder.announced and self._agrees(mail)

    def members(self, thread_id: str) -> tuple[str, list[tuple[FolderId, IndexEntry]]]:
        """The thread's own id, and its mails. An id that a header alone gave leads to that mail's thread."""
        for name in (thread_id, self.thread_by([_key(b"s", thread_id)])):
            thread = bytes.fromhex(name or thread_id)
            if found := [(place, entry) for place, folder in self.folders.items() for entry in folder.having(thread)]:
                return thread.hex(), found
        return thread_id, []

    def only(self, thread_id: str, names: Mapping[str, str]) -> "ThreadIndex":
        """One thread, in the folders that `names` has, and under those names."""
        index = ThreadIndex()
        for (name, uidvalidity), entry in self.members(thread_id)[1]:
            if name in names:
                folder = index.folders.setdefault(FolderId(names[name], uidvalidity), FolderIndex())
                folder.entries += _ENTRY.pack(*entry)
        return index

    def overview(self, among: Mapping[FolderId, Container[int]] | None = None) -> dict[str, tuple[int, int]]:
        """For each thread, or each that has one of these UIDs: when its newest mail came, and how many it has."""
        found: dict[bytes, tuple[int, int]] = {}
        wanted: set[bytes] = set()
        for place, folder in list(self.folders.items()):
            for uid, arrived, *_, thread in _ENTRY.iter_unpack(bytes(folder.entries)):
                newest, count = found.get(thread, (0, 0))
                found[thread] = max(arrived, newest), count + 1
                if among is None or uid in among.get(place, ()):
                    wanted.add(thread)
        return {thread.hex(): found[thread] for thread in wanted}

    def place(self, mails: list[NewMail], elsewhere: Mapping[bytes, str]) -> dict[FolderId, bytes]:
        """The packed entries of new mails, by folder. `elsewhere` has the threads of mail that is in no folder.

        A mail is placed after the mail that it names, whichever came first: a copy in Sent can be filed late.
        """
        mails = sorted(mails, key=lambda mail: (mail.entry.arrived, bool(mail.keys), mail.entry.uid))
        known = {key: bytes.fromhex(thread) for key, thread in elsewhere.items()}
        known |= self._threads({key for mail in mails for key in mail.keys})
        unplaced = {mail.entry.own: number for number, mail in reversed(list(enumerate(mails)))}
        placed: dict[int, IndexEntry] = {}
        begun: set[int] = set()
        for start in range(len(mails)):
            path = [start]
            while path:
                begun.add(number := path[-1])
                _, entry, keys = mails[number]
                named = (unplaced[key] for key in keys if key in unplaced and key not in known)
                if (parent := next((each for each in named if each not in begun), None)) is not None:
                    path.append(parent)  # A mail that was begun is never entered again, which ends a ring.
                    continue
                if path.pop() not in placed:
                    thread = next((known[key] for key in keys if key in known), entry.thread)
                    placed[number] = entry._replace(thread=thread)
                    for key in (entry.own, entry.stated, entry.conversation):
                        known.setdefault(key, thread)
        packed: dict[FolderId, list[bytes]] = {}
        for number in sorted(placed, key=lambda number: placed[number].uid):
            packed.setdefault(mails[number].folder, []).append(_ENTRY.pack(*placed[number]))
        return {folder: b"".join(entries) for folder, entries in packed.items()}

    def _agrees(self, mail: NewMail) -> bool:
        thread, announced = mail.entry.thread, b"".join([each.announced for each in self.folders.values()])
        named = (entry for key in mail.keys for entry in _having(announced, key))
        return all(entry.thread == thread for entry in named) and self.thread_by(mail.keys) in (None, thread.hex())

    def _first(self, key: bytes) -> IndexEntry | None:
        """The mail that came first, so that a later one cannot take a thread over by copying a Message-ID."""
        found = (next(folder.having(key), None) for folder in self.folders.values())
        return min(filter(None, found), key=lambda entry: entry.arrived, default=None)

    def _threads(self, keys: set[bytes]) -> dict[bytes, bytes]:
        if len(keys) <= _FEW_KEYS:
            return {key: entry.thread for key in keys if (entry := self._first(key))}
        first: dict[bytes, tuple[int, bytes]] = {}
        for folder in self.folders.values():
            for _, arrived, *columns, thread in _ENTRY.iter_unpack(bytes(folder.entries)):
                for key in keys.intersection(columns):
                    if key not in first or arrived < first[key][0]:
                        first[key] = arrived, thread
        return {key: thread for key, (_, thread) in first.items()}
