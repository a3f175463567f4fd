"""What the mailroom did to each mail, so that it can be undone. Several processes may use it at once.

An entry is on disk before its mail is touched, so a crash leaves nothing that `undo` cannot find.
"""

import sqlite3
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from postroom.client import Invalid

VERSION = 1
FILE = "journal.sqlite"

_BUSY_SECONDS = 30
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    mailbox TEXT NOT NULL, folder TEXT NOT NULL, uidvalidity INTEGER NOT NULL, uid INTEGER NOT NULL,
    fingerprint TEXT NOT NULL, message_id TEXT, sender TEXT NOT NULL, subject TEXT NOT NULL,
    time REAL NOT NULL, rule TEXT NOT NULL, flags TEXT NOT NULL, to_folder TEXT, is_passed_on INTEGER NOT NULL,
    new_uid INTEGER, state TEXT NOT NULL,
    PRIMARY KEY (mailbox, folder, uidvalidity, uid)
);
CREATE INDEX IF NOT EXISTS by_mail ON entries (mailbox, fingerprint);
CREATE INDEX IF NOT EXISTS by_time ON entries (mailbox, time);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_KEY = "mailbox = :mailbox AND folder = :folder AND uidvalidity = :uidvalidity AND uid = :uid"


class Progress(StrEnum):
    """An entry only ever goes down this list."""

    BEGUN = "begun"
    DONE = "done"
    UNDOING = "undoing"
    UNDONE = "undone"


class Entry(NamedTuple):
    mailbox: str
    folder: str
    uidvalidity: int
    uid: int
    fingerprint: str
    message_id: str | None
    sender: str
    subject: str
    time: float
    rule: str
    flags: str
    """Those that the mailroom added, with spaces between them."""
    to_folder: str | None
    is_passed_on: bool
    new_uid: int | None = None
    state: str = Progress.BEGUN

    @property
    def is_sorted_away(self) -> bool:
        return self.to_folder is not None and not self.is_passed_on

    @property
    def is_taken_back(self) -> bool:
        return self.state in (Progress.UNDOING, Progress.UNDONE)


class Journal:
    def __init__(self, folder: Path | None) -> None:
        """With no folder it is empty, and kept nowhere."""
        path = folder / FILE if folder else ":memory:"
        try:
            self._db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version == 0:
                self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise Invalid(f"Cannot open {path}: {error}.") from None
        if version > VERSION:
            self.close()
            raise Invalid(f"{path} was written by a later release. Upgrade Postroom to use this archive.")

    def close(self) -> None:
        self._db.close()

    def begin(self, entry: Entry) -> None:
        """A repeat adds to the flags of the first try, which may have set some already."""
        self._db.execute(
            f"INSERT INTO entries ({', '.join(Entry._fields)}) VALUES ({', '.join('?' * len(entry))})"
            " ON CONFLICT (mailbox, folder, uidvalidity, uid) DO UPDATE SET"
            " time = excluded.time, rule = excluded.rule, to_folder = excluded.to_folder,"
            " is_passed_on = excluded.is_passed_on, flags = trim(flags || ' ' || excluded.flags), state = 'begun'"
            " WHERE state = 'begun' OR (state = 'done' AND to_folder IS NULL)",
            entry,
        )

    def advance(self, entry: Entry, state: Progress) -> None:
        earlier = ", ".join(f"'{one}'" for one in list(Progress)[: list(Progress).index(state)])
        self._db.execute(
            f"UPDATE entries SET state = :state, new_uid = :new_uid WHERE {_KEY} AND state IN ({earlier})",
            entry._replace(state=state)._asdict(),
        )

    def about(self, mailbox: str, fingerprint: str) -> list[Entry]:
        return self._select("mailbox = ? AND fingerprint = ?", mailbox, fingerprint)

    def since(self, mailbox: str, start: datetime) -> list[Entry]:
        """What has not been undone, oldest first."""
        return self._select("mailbox = ? AND time >= ? AND state != 'undone'", mailbox, start.timestamp())

    def _select(self, condition: str, *values: object) -> list[Entry]:
        query = f"SELECT {', '.join(Entry._fields)} FROM entries WHERE {condition} ORDER BY time"
        return [Entry(*row) for row in self._db.execute(query, values)]
