"""What a backup's folder holds. The folder gets its name last, so one that has a backup's name is whole."""

import hashlib
import re
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from postroom.contract.errors import Invalid
from postroom.contract.wire import Model
from postroom.runtime import stores

MANIFEST = "manifest.json"
NAME = "postroom-%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"postroom-\d{8}T\d{6}Z")


class SavedStream(Model):
    config: dict[str, Any]
    last_seq: int
    """When its copy began."""


class Manifest(Model):
    format: int
    started: datetime
    marks: dict[str, int]
    """Each stream's last sequence number before the first was copied."""
    outbox: dict[str, Any]
    """The configuration of OUTBOX, whose wake-ups follow from the records."""
    streams: dict[str, SavedStream]
    feeds: list[dict[str, Any]]
    """The configuration of each consumer of EVENTS, starting at its oldest unfinished event."""
    sha256: dict[str, str]
    """By file."""


def messages_file(folder: Path, stream: str) -> Path:
    return folder / f"{stream}.gz"


def digest_of(file: Path) -> str:
    with file.open("rb") as source:
        return hashlib.file_digest(source, "sha256").hexdigest()


def digests_in(folder: Path) -> dict[str, str]:
    return {file.name: digest_of(file) for file in folder.iterdir()}


def backups_in(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(each for each in folder.iterdir() if _NAME.fullmatch(each.name))


def open_backup(path: Path) -> tuple[Path, Manifest]:
    """The backup at `path`, or the newest in it, once every file is checked."""
    folder = path if (path / MANIFEST).exists() else next(reversed(backups_in(path)), None)
    if folder is None:
        raise Invalid(f"{path} is no backup, and holds none. `postroom backup` makes one.")
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError:
        raise Invalid(f"{folder / MANIFEST} is damaged. Restore another backup.") from None
    if manifest.format != stores.FORMAT:
        raise Invalid(f"{folder} has format {manifest.format}. Restore it with the release that made it.")
    for name, digest in manifest.sha256.items():
        if digest_of(folder / name) != digest:
            raise Invalid(f"{folder / name} is damaged. Restore another backup.")
    return folder, manifest
