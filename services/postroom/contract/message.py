"""A mail as an agent sees it. Every text in it is a stranger's input."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from postroom.contract.wire import Model

Machine = Literal["bounce", "auto_reply", "report", "list", "automated"]
Removed = Literal[
    "hidden_text", "preheader", "repeated_text", "tracking_pixel", "remote_images", "invisible_characters"
]


class Attachment(Model):
    index: int
    """Its place among the mail's attachments, from 0."""
    filename: str | None
    content_type: str
    size: int
    """Bytes, after decoding."""
    inline: bool
    content_id: str | None
    """Without angle brackets."""
    charset: str | None = None
    """Of a text attachment, as its sender states it."""
    inside: int | None = None
    """The index of the ZIP, winmail.dat or S/MIME attachment that holds it."""


class Link(Model):
    text: str
    url: str
    wrapped: str | None = Field(None, exclude_if=lambda url: url is None)
    """With `compact`, the address as it was written, if a mail gateway had wrapped it."""


class Authentication(Model):
    """The verdicts in the Authentication-Results header that the mailbox trusts; null where it gives none."""

    spf: str | None = None
    dkim: str | None = None
    dmarc: str | None = None
    aligned: bool = False
    """Whether a pass vouches for the domain of every From address."""


class FailedRecipient(Model):
    address: str
    status: str | None = None
    """The enhanced status code, such as 5.1.1."""
    reason: str | None = None
    delayed: bool = False
    """Whether the server is still trying."""


class Bounce(Model):
    recipients: list[FailedRecipient] = Field(default_factory=list)
    original_message_id: str | None = None
    outgoing_id: str | None = None
    """The Outgoing that this bounce answers, if this mailbox sent it."""


def sole_sender(from_: list[str]) -> str | None:
    return from_[0] if len(from_) == 1 and "@" in from_[0] else None


class Message(Model):
    folder: str | None = None
    """Null, like `uid` and `uidvalidity`, only for a mail read from a file."""
    uid: int | None = None
    uidvalidity: int | None = None
    message_id: str | None = None
    """With its angle brackets."""
    thread_id: str
    """The same for every mail of one conversation."""
    fingerprint: str
    """A digest of Message-ID, Date, From and subject. It stays the same when the mail moves."""
    date: datetime | None = None
    from_: list[str] = Field(default_factory=list, alias="from")
    """Bare addresses, as in `to`, `cc` and `reply_to`."""
    correspondent: str | None = Field(default_factory=lambda fields: sole_sender(fields.get("from_", [])))
    """Who wrote: the sole From, or the person behind one of the mailbox's `relays`. Null if that is not one address."""
    relay: str | None = None
    """The entry of `relays` through which the mail came."""
    to: list[str] = Field(default_factory=list)
    cc: list[str] = Field(default_factory=list)
    reply_to: list[str] = Field(default_factory=list)
    subject: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    """Lower-case names to decoded text."""
    flags: list[str] = Field(default_factory=list)
    labels: list[str] | None = None
    """Gmail's labels. Null on other servers."""
    size: int | None = None
    """Bytes of the raw mail."""
    markdown: str | None = None
    """The body as a person would see it. Null in listings."""
    truncated: bool = False
    """Whether the body was cut. `get_message` with `offset` set to `next_offset` gives more."""
    next_offset: int | None = None
    text: str | None = None
    """The body as plain text, if `include` asked for it."""
    html: str | None = None
    """The body as sanitised HTML, if `include` asked for it."""
    new_text: str | None = None
    """The Markdown without its trailing quote, if `include` asked for it."""
    links: list[Link] | None = None
    """Every link in full, if `include` asked for them. In compact Markdown, `#1` is the first."""
    snippet: str | None = None
    """The first words of the new text, in a compact listing."""
    attachments: list[Attachment] | None = None
    """Null in listings."""
    machine: Machine | None = None
    """Null for a person's mail."""
    bounce: Bounce | None = None
    authentication: Authentication = Field(default_factory=Authentication)
    warnings: list[str] = Field(default_factory=list)
    """What was removed, or could not be read."""
    removed: list[Removed] = Field(default_factory=list)
    """The kinds of thing that were removed. All but `hidden_text` are usual in harmless mail."""
