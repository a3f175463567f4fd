"""The audit trail as files of JSON lines, one for each day, which outlast the stream.

The last line says where to go on, so there is no other state, and an export that was killed loses and repeats nothing.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from postroom.contract.audit import AuditEntry
from postroom.contract.errors import Invalid
from postroom.deploy.folder_lock import locked

_FILES = "audit-????-??-??.jsonl"
_TAIL_BYTES = 2 * 2**20
"""More than two entries can take."""


class AuditExport:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._newest = ""
        self.last: AuditEntry | None = None
        for file in reversed(exported_files(folder)):
            if line := _last_whole_line(file):
                self._newest, self.last = file.name, _parsed(line, file)
                break

    def append(self, entries: Sequence[AuditEntry]) -> None:
        """Returns once they are on disk."""
        for name, group in itertools.groupby(entries, self._file_for):
            with open(self._folder / name, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.writelines(entry.model_dump_json().encode() + b"\n" for entry in group)
                file.flush()
                os.fsync(file.fileno())
        self.last = entries[-1] if entries else self.last

    def _file_for(self, entry: AuditEntry) -> str:
        """Replicas' entries are not quite in the order of their times, and an earlier file is never added to."""
        self._newest = max(self._newest, _name(entry.time))
        return self._newest


@contextlib.contextmanager
def open_export(folder: Path) -> Iterator[AuditExport]:
    with locked(folder, "Another export"):
        yield AuditExport(folder)


def exported_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(_FILES))


def read_export(folder: Path, since: datetime) -> Iterator[AuditEntry]:
    """Every entry from that time on, and some before it."""
    for file in (each for each in exported_files(folder) if each.name >= _name(since)):
        with file.open("rb") as lines:
            yield from (_parsed(line, file) for line in lines if line.endswith(b"\n"))


def _name(time: datetime) -> str:
    return f"audit-{time.astimezone(UTC):%Y-%m-%d}.jsonl"


def _last_whole_line(file: Path) -> bytes:
    """It also cuts off a line that a killed export left unfinished."""
    with file.open("r+b") as opened:
        start = opened.seek(max(file.stat().st_size - _TAIL_BYTES, 0))
        whole, newline, torn = opened.read().rpartition(b"\n")
        if torn:
            opened.truncate(start + len(whole) + len(newline))
    return whole.rpartition(b"\n")[2]


def _parsed(line: bytes, file: Path) -> AuditEntry:
    try:
        return AuditEntry.model_validate_json(line)
    except ValidationError:
        raise Invalid(f"{file} has a line that is no audit entry. Move the file away, or mend it.") from None
