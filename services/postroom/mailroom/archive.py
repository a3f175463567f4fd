"""The archive: one Markdown file for each mail, in a folder for each sender, with its attachments beside it.

The Markdown file is put in place last, so if it exists the mail is on disk in full. Its name follows from the mail, so
a repeat finds it. Every name is made of letters, digits and a few marks, whatever a sender wrote.
"""

import asyncio
import contextlib
import hashlib
import json
import mimetypes
import os
import re
import secrets
import time
import unicodedata
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import NamedTuple

import yaml
from pydantic import AwareDatetime, Field, ValidationError

from postroom.client import Invalid, Message
from postroom.contract.message import Attachment
from postroom.contract.wire import Model

FORMAT = 1
"""Raised only for a change that an older release would misread. A new key is no such change."""
STATE = ".mailroom"
"""The folder that holds all that is not mail. No sender's folder starts with a dot."""

_FENCE = "---\n"
_ABANDONED_SECONDS = 3600
_BODY_READ = 200_000
_WORD = re.compile(r"[^\W_]+")


class SavedFile(Model):
    filename: str | None
    content_type: str
    size: int
    path: str
    """From the folder of the Markdown file."""


class FrontMatter(Model):
    format: int = FORMAT
    subject: str
    from_: list[str] = Field(alias="from")
    to: list[str] = Field(default_factory=list)
    cc: list[str] = Field(default_factory=list)
    date: datetime | None = None
    """As the sender states it."""
    received: AwareDatetime
    message_id: str | None = None
    mailbox: str
    rule: str
    machine: str | None = None
    list_id: str | None = None
    attachments: list[SavedFile] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)


class Archived(NamedTuple):
    path: Path
    about: FrontMatter


class Archive:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.state = root / STATE

    def prepare(self) -> None:
        """Make it ready for writing, and clear away what a killed writer left."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.state.mkdir(exist_ok=True)
        for draft in self.state.glob("*.part"):
            with contextlib.suppress(FileNotFoundError):  # Another process has just finished it.
                if draft.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    draft.unlink()

    def path_of(self, mailbox: str, mail: Message) -> Path:
        # A header is easily copied, so the content has a part in the name: no mail can take another's place.
        files = [(one.filename, one.size) for one in _attached(mail)]
        identity = hashlib.sha256(json.dumps([mailbox, mail.fingerprint, mail.markdown, files]).encode()).hexdigest()
        sender = _safe(mail.from_[0].lower(), "@._+", 100) if mail.from_ else ""
        day = mail.date.date().isoformat() if mail.date else "undated"
        stem = "-".join(filter(None, [day, _safe(mail.subject.lower(), "", 60)]))
        folder = self.root / (sender if "@" in sender else "unknown-sender")
        # The first release ended a name with 16 digits, and laid Markdown out differently. So a file of that release
        # is recognised by comparing its words with the mail's.
        earlier = (path for path in folder.glob(f"{stem}-{'[0-9a-f]' * 16}.md") if _holds(path, mailbox, mail))
        return next(earlier, folder / f"{stem}-{identity[:20]}.md")

    async def store(self, mailbox: str, mail: Message, rule: str, fetch: Callable[[int], Awaitable[bytes]]) -> Path:
        """`mail` has its whole body, and `fetch` gives an attachment by its index."""
        path = self.path_of(mailbox, mail)
        if path.exists():
            return path
        saved: dict[str, SavedFile] = {}
        for one in _attached(mail):
            name = _file_name(one.filename or mimetypes.guess_extension(one.content_type))
            while name.casefold() in saved:  # Some file systems ignore case.
                name = f"{one.index}-{name}"
            data = await fetch(one.index)
            await asyncio.to_thread(self._write, path.with_suffix("") / name, data)
            saved[name.casefold()] = SavedFile(
                filename=one.filename, content_type=one.content_type, size=len(data), path=f"{path.stem}/{name}"
            )
        about = FrontMatter(
            **mail.model_dump(include={"subject", "from_", "to", "cc", "date", "message_id", "machine", "warnings"}),
            received=_arrival(mail, datetime.now(UTC)),
            mailbox=mailbox,
            rule=rule,
            list_id=mail.headers.get("list-id"),
            attachments=list(saved.values()),
        )
        head = yaml.safe_dump(about.model_dump(mode="json"), allow_unicode=True, sort_keys=False, width=2**30)
        await asyncio.to_thread(self._write, path, f"{_FENCE}{head}{_FENCE}\n{mail.markdown or ''}\n".encode())
        return path

    def since(self, start: datetime, skipped: Callable[[str], None]) -> Iterator[Archived]:
        """The mail received from `start` on. `skipped` is told of each file that cannot be read."""
        if not self.root.is_dir():
            raise Invalid(f"There is no archive at {self.root}. Name it with --archive.")
        for path in self.root.glob("*/*.md"):
            # A file is written after its mail arrives. A file system's clock may be coarse.
            if path.is_file() and path.stat().st_mtime + 60 >= start.timestamp():
                try:
                    about, _ = read_archived(path)
                except Invalid as error:
                    skipped(error.message)
                    continue
                if about.received >= start:
                    yield Archived(path, about)

    def _write(self, path: Path, data: bytes) -> None:
        """All or nothing, and lasting through a power cut."""
        draft = self.state / f"{secrets.token_hex(8)}.part"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        for folder in path.relative_to(self.root).parents:
            descriptor = os.open(self.root / folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def read_archived(path: Path, most: int = _BODY_READ) -> tuple[FrontMatter, str]:
    """A file's front matter and the start of its body. Raises `Invalid`."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = (f"{line.rstrip()}\n" for line in iter(file.readline, ""))
            head = "".join(iter(lambda: next(lines, _FENCE), _FENCE)) if next(lines, "") == _FENCE else ""
            fields, body = yaml.load(head, yaml.CSafeLoader), file.read(most)
        if isinstance(fields, dict) and fields.get("format", FORMAT) != FORMAT:
            raise Invalid(f"{path} is in a format of a later release. Upgrade Postroom to read it.")
        return FrontMatter.model_validate(fields), body.strip()
    except (yaml.YAMLError, ValidationError, ValueError):
        raise Invalid(f"{path} is not an archived mail: its front matter cannot be read.") from None


def _attached(mail: Message) -> list[Attachment]:
    """A ZIP is saved as it came, and not its files one by one."""
    return [one for one in mail.attachments or () if one.inside is None]


def _holds(path: Path, mailbox: str, mail: Message) -> bool:
    try:
        about, body = read_archived(path, -1)
    except Invalid:
        return False
    names = [one.filename for one in _attached(mail)][: len(about.attachments)]
    return (
        (about.mailbox, about.message_id, about.date) == (mailbox, mail.message_id, mail.date)
        and [one.filename for one in about.attachments] == names
        and _WORD.findall(body) == _WORD.findall(mail.markdown or "")
    )


def _arrival(mail: Message, now: datetime) -> datetime:
    """By the topmost Received header, which the mailbox's own server wrote (RFC 5321 §4.4)."""
    stamp = mail.headers.get("received", "").partition("\n")[0].rpartition(";")[2]
    try:
        return min(parsedate_to_datetime(stamp).astimezone(UTC), now)
    except (ValueError, OverflowError):
        return now


def _safe(text: str, marks: str, most_bytes: int) -> str:
    text = unicodedata.normalize("NFC", text[:1000])
    kept = "".join(char if unicodedata.category(char)[0] in "LNM" or char in marks else "-" for char in text)
    tidy = re.sub(r"([-.])\1+", r"\1", kept).strip("-.")
    return tidy.encode()[:most_bytes].decode(errors="ignore").rstrip("-.")


def _file_name(filename: str | None) -> str:
    stem, dot, extension = (filename or "").rpartition(".")
    if not dot:
        stem, extension = extension, ""
    return ".".join(filter(None, [_safe(stem, "._+", 120) or "attachment", _safe(extension, "", 20)]))
