"""The results of the agents' actions, other than a Message or an Outgoing."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from postroom.contract.events import Event, MailboxState
from postroom.contract.fleet import EventType
from postroom.contract.message import Machine, Message, Removed
from postroom.contract.outgoing import Outgoing
from postroom.contract.scopes import Scope
from postroom.contract.threads import Author, WaitingOn
from postroom.contract.wire import Base64, Model

Role = Literal["inbox", "sent", "drafts", "trash", "junk", "archive"]


class GrantedMailbox(Model):
    mailbox: str
    address: str
    name: str
    aliases: list[str]
    scopes: list[Scope]
    watch: list[str]
    send_to: list[str]
    reply_to_sender: bool
    approval: list[str]


class Mailboxes(Model):
    tenant: str
    agent: str
    mailboxes: list[GrantedMailbox]
    truncated: bool = False
    """Whether the grant has more mailboxes, or a longer `send_to`, than fit one answer."""
    feed: list[EventType] = Field(default_factory=list)
    """The event types that `next` gives this key."""
    confine: Literal["correspondent"] | None = None
    admin: bool = False
    """Whether the key is that of the tenant's admin."""
    person: str | None = None
    """For an OpenID Connect token: its holder."""


class FolderInfo(Model):
    name: str
    role: Role | None = None
    delimiter: str | None = None
    selectable: bool = True


class Folders(Model):
    folders: list[FolderInfo]
    truncated: bool = False
    """Whether the mailbox has more folders than fit one answer."""


class FolderStatus(Model):
    """The counts are null while the mail server cannot be reached."""

    mailbox: str
    state: MailboxState
    reason: str | None = None
    folder: str
    messages: int | None = None
    """The mails that the agent can see."""
    unread: int | None = None
    """The size of the working set."""
    uidvalidity: int | None = None
    advice: str | None = None
    """A setting that the mailbox seems to need, for its operator."""


class Quota(Model):
    """Null where the server tells nothing."""

    used_bytes: int | None = None
    limit_bytes: int | None = None
    used_messages: int | None = None
    limit_messages: int | None = None


class Unread(Model):
    unread: bool
    count: int


class Listing(Model):
    messages: list[Message]
    """Newest first, within each folder."""
    next: int | None = None
    """Pass it as `before_uid`. Only null ends a listing."""


class Awaited(Model):
    message: Message | None
    """Null if no such mail had come when `wait` was over."""


class Thread(Model):
    thread_id: str
    messages: list[Message]
    """Oldest first, with the mailbox's own answers. Empty if a transcript was asked for."""
    truncated: bool = False
    transcript: str | None = None
    """Only Postroom's own labels stand between ⟦ and ⟧."""
    latest: str | None = None
    """The fingerprint of the newest mail. Pass it as `if_latest`."""
    waiting_on: WaitingOn | None = None
    unsent: list[Outgoing] = Field(default_factory=list)
    """The agents' mail in this thread that is held, scheduled or on its way."""


class ThreadSummary(Model):
    thread_id: str
    subject: str
    """That of its first mail."""
    correspondent: str | None = None
    """Who last wrote in, or else whom the mailbox wrote to."""
    waiting_on: WaitingOn
    """`agent`: it has unread mail to answer. `person`: it was handed off or taken over, or an answer is held."""
    mails: int
    latest: str
    """The fingerprint of its newest mail."""
    updated: datetime | None = None
    """When that mail arrived."""
    snippet: str | None = None
    """The start of that mail, with `compact`."""
    note: str | None = None
    """What the agent that handed it off wrote for the person."""


class Threads(Model):
    threads: list[ThreadSummary]
    """By their newest mail, newest first."""
    next: str | None = None
    """Pass it as `before`. Only null ends a listing."""


class Handed(Model):
    thread_id: str
    waiting_on: WaitingOn


class Chunk(Model):
    data: Base64
    size: int
    """The size of the whole."""
    offset: int
    next_offset: int | None = None
    """Null on the last chunk."""


class AttachmentChunk(Chunk):
    """With `format: markdown`, `data` is empty, and `size` and the offsets count characters of `markdown`."""

    index: int
    filename: str | None
    content_type: str
    """With `format: image`, that of the picture in `data`."""
    markdown: str | None = None
    pages: int | None = None
    """With `format: image`, how many pages the attachment has."""
    warnings: list[str] = Field(default_factory=list)
    """What converting removed, or could not read."""
    removed: list[Removed] = Field(default_factory=list)
    """As in a Message."""


class Changed(Model):
    folder: str
    uidvalidity: int
    uids: list[int]
    """The mails that were changed. If none of those named is visible, the answer is `not_found`."""
    warnings: list[str] = Field(default_factory=list)


class Refiled(Changed):
    to_folder: str
    new_uidvalidity: int | None = None
    new_uids: list[int] | None = None
    """In the order of `uids`, where the server tells them."""
    new_uid: int | None = None
    """The same, when one mail was moved."""


class FolderCreated(Model):
    folder: str
    created: bool
    """False if it was there already."""


class Saved(Model):
    folder: str
    uid: int | None = None
    uidvalidity: int | None = None
    message_id: str


class Uploaded(Model):
    id: str
    size: int
    """The bytes so far: the `offset` of the next chunk."""
    expires: datetime


class Outbox(Model):
    outgoing: list[Outgoing]
    """Newest first."""
    next: str | None = None
    total: int = 0
    """How many there are on all pages."""


class PreviewPart(Model):
    content_type: str
    filename: str | None = None
    size: int
    sha256: str
    text: str | None = None
    """The source of a text part, or the header of an attached mail, hidden text and all."""
    truncated: bool = False
    is_body: bool = False
    """Whether it is a form of the mail's own text, which a correction replaces."""


class ConversationMail(Model):
    fingerprint: str
    author: Author
    sender: str
    time: datetime | None
    text: str
    """Markdown, without its quote of the mail before."""
    truncated: bool
    attachments: list[str]
    """The names of the first ten."""
    machine: Machine | None
    is_answered: bool
    """Whether the held mail answers this one."""
    is_newer: bool
    """Whether a person wrote it after the held mail was written."""


class Conversation(Model):
    mails: list[ConversationMail] = Field(default_factory=list)
    """The newest twenty, oldest first."""
    omitted: int = 0
    is_with_person: bool = False


class Previewed(Model):
    outgoing: Outgoing
    digest: str
    """Of the exact bytes and the envelope."""
    headers: list[Annotated[list[str], Field(min_length=2, max_length=2)]] = Field(default_factory=list)
    """Each name and its decoded value."""
    parts: list[PreviewPart] = Field(default_factory=list)
    raw: Chunk | None = None
    bcc: list[str] = Field(default_factory=list)
    """The recipients whom no header names."""
    allowed_by: dict[str, str] = Field(default_factory=dict)
    """The rule that admits each recipient today. One who is no longer allowed is left out."""
    conversation: Conversation | None = None


class Claimed(Model):
    event: Event[dict[str, Any]]
    receipt: str
    attempt: int
    key: str | None = None
    """The turn key, if the agent is confined. It works until the claim ends."""


class Batch(Model):
    events: list[Claimed]


class Counted(Model):
    count: int


class ClaimedTurn(Model):
    """What `next` gave of a turn, for a caller that has kept only its receipt."""

    id: str
    """The event's id."""
    mailbox: str
    thread_id: str
    latest: str | None
    key: str | None


class Extended(Counted):
    turns: list[ClaimedTurn] = Field(default_factory=list)
    """The turns among the renewed claims."""
