"""What the SDK's methods take. The keyword options have the names and meanings of the actions' request fields."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Literal, TypedDict

from postroom.contract.message import Message
from postroom.contract.requests import Attach

One = Message | int
OneOrThread = One | str
"""A mail, or a `thread_id`."""
Some = One | Iterable[One]
Addresses = str | Sequence[str]
Include = Literal["text", "html", "new_text", "links"]
Progress = Callable[[int, int | None], None]
"""Called with the bytes done and the whole."""

THREAD_ID_LENGTH = 32
"""Any other text that names a mail is a UID, as it may come from a script's variable."""


@dataclass(frozen=True)
class File:
    """An attachment that is in memory."""

    filename: str
    data: bytes
    content_type: str | None = None


class Place(TypedDict, total=False):
    """Where a bare UID is. By default, in the folder of the mail being handled, else in INBOX."""

    folder: str | None
    uidvalidity: int | None


class Writing(TypedDict, total=False):
    cc: Addresses
    bcc: Addresses
    format: Literal["markdown", "text"]
    attachments: Sequence[Attach | File | Path]


class Submitting(TypedDict, total=False):
    idempotency_key: str | None
    dry_run: bool
    wait: float
    send_at: datetime | None
    cancel_if_reply: bool
    expect_reply_within: float | None


class Sending(Writing, Submitting, total=False):
    pass


class Forwarding(Sending, Place, total=False):
    subject: str | None


class Replying(Sending, Place, total=False):
    reply_all: bool
    again: bool
    if_latest: str | None
    rsvp: Literal["accept", "decline", "tentative"] | None


class Drafting(Writing, Place, total=False):
    to: Addresses
    subject: str | None
    reply_all: bool
    replaces: int | None


class SendingDraft(Submitting, Place, total=False):
    again: bool


class Paging(TypedDict):
    limit: int
    before_uid: int | None
    compact: bool


class Flagging(Place, total=False):
    add_labels: Sequence[str]
    remove_labels: Sequence[str]


class Conditions(TypedDict, total=False):
    from_: str | None
    to: str | None
    subject: str | None
    text: str | None
    header: dict[str, str]
    message_id: str | None
    since: date | None
    before: date | None
    unread: bool | None
    flagged: bool | None
    answered: bool | None
    flags: Sequence[str]
    without_flags: Sequence[str]
    labels: Sequence[str]
    has_attachment: bool | None
    attachment: str | None
    all_folders: bool


class Awaiting(TypedDict, total=False):
    to: str | None
    from_: str | None
    subject: str | None
    after: datetime | None
    folder: str | None


class Part(Place, total=False):
    """An attachment, named in one of three ways."""

    index: int | None
    filename: str | None
    content_id: str | None
