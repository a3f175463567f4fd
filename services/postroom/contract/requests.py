"""The requests of the agents' actions."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from postroom.contract.addresses import parse_recipients
from postroom.contract.errors import TooLarge
from postroom.contract.fleet import Folder, Time
from postroom.contract.outgoing import State
from postroom.contract.threads import Digest, WaitingOn
from postroom.contract.turns import MAX_DETAIL
from postroom.contract.wire import CHUNK_SIZE, Base64, Request, few_keys

MAX_UIDS = 1000
MAX_RECIPIENTS = 100
LEAST_TRANSCRIPT = 200
MAX_DAYS_AHEAD = 366
_MAX_FIELD_CHARACTERS = 32_000


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _one_line(text: str) -> str:
    if any((ord(char) < 32 and char != "\t") or char in "\x7f\x85\u2028\u2029" for char in text):
        raise ValueError("must be one line, without control characters")
    return text


def _readable(text: str) -> str:
    parse_recipients(text)
    return text


def _few(value: object) -> object:
    """Refuse a huge list by its size, before the slow work of reading each address."""
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list):
        text = "".join(item for item in items[:MAX_RECIPIENTS] if isinstance(item, str))
        # A display name may repeat its address.
        if len(items) > MAX_RECIPIENTS or len(text) > _MAX_FIELD_CHARACTERS or text.count("@") > 2 * MAX_RECIPIENTS:
            raise TooLarge(
                f"A mail has at most {MAX_RECIPIENTS} recipients, and each of to, cc and bcc at most "
                f"{_MAX_FIELD_CHARACTERS} characters. Nothing was sent."
            )
    return items


Uid = Annotated[int, Field(ge=1, le=2**32 - 1), BeforeValidator(_number)]
Line = Annotated[str, Field(max_length=900), AfterValidator(_one_line)]
Flag = Annotated[str, Field(pattern=r"^\\?[A-Za-z0-9$_][A-Za-z0-9$_.:/+-]{0,63}$")]
Label = Annotated[str, Field(min_length=1, max_length=225), AfterValidator(_one_line)]
_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]
Wait = Annotated[float, Field(ge=0, le=300)]
Claim = Annotated[float, Field(gt=0, le=86400)]
_Recipient = Annotated[str, Field(max_length=8000), AfterValidator(_readable)]
_RecipientList = Annotated[list[_Recipient], Field(max_length=MAX_RECIPIENTS)]
Recipients = Annotated[_RecipientList, BeforeValidator(_few, _RecipientList | _Recipient)]


class InMailbox(Request):
    mailbox: str | None = Field(None, max_length=320)
    """The mailbox's id. Leave it out if the agent has just one."""


class InFolder(InMailbox):
    folder: Folder = "INBOX"


class OneMail(InFolder):
    uid: Uid
    uidvalidity: int | None = Field(None, ge=0)
    """If given, the request fails with `stale_uid` when the folder has been renumbered."""


class SomeMail(InFolder):
    uid: Uid | None = None
    uids: list[Uid] | None = Field(None, min_length=1, max_length=MAX_UIDS)
    """Several mails, in place of `uid`."""
    uidvalidity: int | None = Field(None, ge=0)
    """If given, the request fails with `stale_uid` when the folder has been renumbered."""

    @model_validator(mode="after")
    def _names_mail(self) -> Self:
        if self.uid is None and self.uids is None:
            raise ValueError("uid or uids is required")
        return self

    @property
    def all_uids(self) -> list[int]:
        return sorted({*(self.uids or ()), *([self.uid] if self.uid else ())})


class Compactable(Request):
    compact: bool = False
    """Leave out headers and empty fields, and shorten links. A mail without its body gets a `snippet`."""


class ListMail(Compactable, InFolder):
    limit: int = Field(20, ge=1, le=1000)
    """The most mails to return. A page may hold fewer and still not be the last."""
    before_uid: Uid | None = None
    """The `next` of the page before."""
    uidvalidity: int | None = Field(None, ge=0)


class Search(ListMail):
    from_: Line | None = Field(None, alias="from")
    to: Line | None = None
    subject: Line | None = None
    text: Line | None = None
    """Words anywhere in the header or body."""
    header: Annotated[dict[_HeaderName, Line], Field(max_length=10), BeforeValidator(few_keys)] = Field({})
    """Header names, and the text that each must contain."""
    message_id: Line | None = None
    since: date | None = None
    """Arrived on or after this day."""
    before: date | None = None
    """Arrived before this day."""
    unread: bool | None = None
    flagged: bool | None = None
    answered: bool | None = None
    flags: list[Flag] = Field([], max_length=20)
    """Flags or keywords that the mail must have."""
    without_flags: list[Flag] = Field([], max_length=20)
    labels: list[Label] = Field([], max_length=20)
    """Gmail's labels that the mail must have."""
    has_attachment: bool | None = None
    """A picture in the text, such as a logo, does not count."""
    attachment: Line | None = None
    """Part of an attachment's file name or type, such as `invoice` or `pdf`."""
    all_folders: bool = False
    """Search every folder, one after the other, in place of `folder`."""
    before_uid: Annotated[int, Field(ge=1, le=2**53 - 1), BeforeValidator(_number)] | None = None
    """The `next` of the page before."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.attachment and self.has_attachment is False:
            raise ValueError("attachment contradicts has_attachment: false")
        if not self.all_folders and (self.before_uid or 0) >= 2**32:
            raise ValueError("before_uid is no UID. If it is the `next` of a search with all_folders, pass that too")
        return self


class BodyForms(Compactable):
    include: list[Literal["text", "html", "new_text", "links"]] = Field([], max_length=4)
    """Other forms of the body: plain text, sanitised HTML, the new text without its quote, or every link in full."""


class WaitForMail(InMailbox):
    thread_id: Digest | None = None
    to: Line | None = None
    """A whole address, such as a plus address made up for one sign-up."""
    from_: Line | None = Field(None, alias="from")
    """A whole address, or a domain."""
    subject: Line | None = None
    """Text that the subject must contain."""
    after: AwareDatetime | None = None
    """Only mail that arrived after this time. By default the last five minutes count, or a thread's unread mail."""
    folder: Folder | None = None
    """By default INBOX, the watched folders and Archive, or wherever the thread's mail lies."""
    wait: Wait = 30
    """Seconds to wait. To wait longer, ask again with the same `after`."""


class GetMessage(BodyForms, OneMail):
    offset: int = Field(0, ge=0)
    """Where in the body to go on: the `next_offset` of a truncated Message."""


class GetThread(BodyForms, InFolder):
    uid: Uid | None = None
    """Any mail of the thread. Give this or `thread_id`."""
    uidvalidity: int | None = Field(None, ge=0)
    """If given, the request fails with `stale_uid` when the folder has been renumbered."""
    thread_id: Digest | None = None
    format: Literal["messages", "transcript"] = "messages"
    """`transcript` gives one text for a prompt in place of `messages`, with each mail labelled and without quotes."""
    max_chars: int = Field(100_000, ge=LEAST_TRANSCRIPT)
    """The longest transcript. If it must be cut, the first mail and the newest stay."""
    limit: int = Field(50, ge=1, le=200)
    """The most `messages`. The newest are given."""
    bodies: bool = True
    """Whether to give each mail's Markdown, as far as the answer has room."""

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.uid is None) == (self.thread_id is None):
            raise ValueError("give one of thread_id and uid")
        return self


class ListThreads(Compactable, InMailbox):
    waiting_on: WaitingOn | None = None
    """Only the threads in which this party has the next move."""
    limit: int = Field(20, ge=1, le=200)
    """The most threads to return. A page may hold fewer and still not be the last."""
    before: str | None = Field(None, max_length=100)
    """The `next` of the page before."""


class HandThread(InMailbox):
    thread_id: Digest
    note: str | None = Field(None, max_length=MAX_DETAIL)
    """What the one who gets the thread should know."""


class GetRaw(OneMail):
    offset: int = Field(0, ge=0)
    """The `next_offset` of the chunk before."""
    length: int = Field(CHUNK_SIZE, ge=1, le=CHUNK_SIZE)


class PartChoice(Request):
    index: int | None = Field(None, ge=0)
    """The attachment's index. Give this, `filename` or `content_id`."""
    filename: Line | None = None
    content_id: Line | None = None

    @property
    def chosen(self) -> int:
        return sum(way is not None for way in (self.index, self.filename, self.content_id))


class GetAttachment(GetRaw, PartChoice):
    format: Literal["raw", "markdown", "image"] = "raw"
    """`markdown` converts a document, workbook or text. `image` gives a picture or a PDF's page at a bounded size."""
    page: int = Field(1, ge=1)
    """The page that `image` gives."""

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if self.chosen != 1:
            raise ValueError("give one of index, filename and content_id")
        return self


class SetFlags(SomeMail):
    add: list[Flag] = Field([], max_length=20)
    """Flags such as `\\Flagged`, or keywords. With neither `add` nor `remove`, `\\Flagged` is added."""
    remove: list[Flag] = Field([], max_length=20)
    add_labels: list[Label] = Field([], max_length=20)
    """Gmail's labels. With these or `remove_labels`, `\\Flagged` is not added by default."""
    remove_labels: list[Label] = Field([], max_length=20)


class Refile(SomeMail):
    to_folder: Folder


class CreateFolder(InMailbox):
    folder: Folder
    """The name to create. It is no error if it exists."""


class Attach(PartChoice):
    """An upload, or a part of a stored mail of the same mailbox. Never a path."""

    upload: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")
    """The `id` that `upload` gave."""
    folder: Folder = "INBOX"
    uid: Uid | None = None
    """The stored mail. With no `index`, `filename` or `content_id`, it is attached whole."""
    uidvalidity: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.upload is None) == (self.uid is None) or self.chosen > (self.uid is not None):
            raise ValueError("give upload, or uid with at most one of index, filename and content_id")
        return self


class Content(InMailbox):
    body: str
    """Markdown."""
    format: Literal["markdown", "text"] = "markdown"
    """`text` sends the body as it is, with no HTML part."""
    attachments: list[Attach] = Field([], max_length=50)
    cc: Recipients = Field([])
    bcc: Recipients = Field([])


class Submission(InMailbox):
    # When and how to send: the fields that send, reply, forward and send_draft have in common.
    idempotency_key: str | None = Field(None, min_length=1, max_length=256)
    """A repeat with the same key returns the first Outgoing and sends nothing."""
    repeat_window: float = Field(0, ge=0, le=3600)
    """With no `idempotency_key`: for this many seconds, the very same request returns the first Outgoing."""
    dry_run: bool = False
    """Give the verdict and send nothing."""
    send_at: Time | None = None
    """Keep it queued until this time, at most 366 days ahead, and judge it again then. With no zone it is UTC."""
    cancel_if_reply: bool = False
    """Cancel it if a person writes in its thread before it goes out."""
    expect_reply_within: Annotated[float, Field(gt=0, le=MAX_DAYS_AHEAD * 86400), BeforeValidator(_number)] | None = (
        None
    )
    """Seconds after it is sent. If nobody has answered by then, the agent gets a `no_reply` turn."""
    wait: Wait = 0
    """Seconds to wait until the mail is neither queued nor sending."""


class Send(Submission, Content):
    to: Recipients = Field([])
    subject: Line = ""


class Answer(Content, InFolder):
    uid: Uid | None = None
    """The mail to answer, in `folder`. One that the mailbox sent is followed up, to the same people."""
    uidvalidity: int | None = Field(None, ge=0)
    """If given, the request fails with `stale_uid` when the folder has been renumbered."""
    thread_id: Digest | None = None
    """In place of `uid`: the thread whose newest mail is answered, or followed up."""
    reply_all: bool = False
    """Also write to its To and Cc."""

    @model_validator(mode="after")
    def _names_at_most_one(self) -> Self:
        if self.uid and self.thread_id:
            raise ValueError("give uid or thread_id, and not both")
        return self


class Reply(Submission, Answer):
    if_latest: Digest | None = None
    """The turn's `latest`. If a person has written in the thread since, the error is `superseded`."""
    rsvp: Literal["accept", "decline", "tentative"] | None = None
    """Answer the mail's calendar invitation. The reply goes to its organizer, whose calendar then shows it."""
    again: bool = False
    """Answer a mail that has been answered before."""

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.uid or self.thread_id):
            raise ValueError("uid or thread_id is required")
        return self


class Forward(Submission, Content, OneMail):
    to: Recipients = Field([])
    body: str = ""
    """Markdown to put above the forwarded mail."""
    subject: Line | None = None


class SendDraft(Submission):
    uid: Uid
    folder: Folder | None = None
    """The Drafts folder, which is also the default."""
    uidvalidity: int | None = Field(None, ge=0)
    again: bool = False
    """Send it although the mail that it answers has been answered before."""


class Draft(Answer):
    to: Recipients = Field([])
    subject: Line | None = None
    body: str = ""
    """Markdown."""
    replaces: Uid | None = None
    """The `uid` of a draft that this agent saved. It is erased once the new one is saved."""


class DeleteDraft(InMailbox):
    uid: Uid
    """As `draft` gave it."""
    uidvalidity: int | None = Field(None, ge=0)


class Upload(InMailbox):
    data: Base64
    """One chunk of at most 512 KiB, as base64."""
    id: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")
    """The upload to continue. Leave it out on the first chunk."""
    offset: int = Field(0, ge=0)
    """How many bytes came before this chunk."""
    filename: Line = "attachment"
    content_type: str | None = Field(None, pattern=r"^[A-Za-z0-9_.+-]{1,80}/[A-Za-z0-9_.+-]{1,120}$")
    """By default it follows from the file name."""


class OneOutgoing(InMailbox):
    id: str = Field(min_length=1, max_length=100)


class GetOutgoing(OneOutgoing):
    wait: Wait = 0
    """Seconds to wait until the mail is neither queued nor sending."""


class ListOutbox(InMailbox):
    tenant: str | None = Field(None, max_length=63)
    """For operators, who name a mailbox as `<tenant>.<mailbox>`."""
    search: Line | None = None
    """Only the mailboxes that have this tenant, id or address."""
    state: State | None = None
    limit: int = Field(50, ge=1, le=200)
    before: str | None = Field(None, max_length=100)
    """The `next` of the page before."""


class Preview(OneOutgoing):
    raw_offset: int | None = Field(None, ge=0)
    """Give a chunk of the raw bytes from here on, in place of the parts."""
    part: int | None = Field(None, ge=0)
    """With `raw_offset`: give the decoded bytes of this one of the parts, from 0."""
    conversation: bool = False
    """Give the thread that a held mail answers, in place of the parts."""


class Decide(GetOutgoing):
    reason: Line | None = None
    digest: str | None = Field(None, max_length=100)
    """The `digest` that `preview` gave. If it differs, the decision is refused."""
    attempt: int | None = Field(None, ge=0)
    """The Outgoing's `attempts` as the decider saw it. If there has been another since, the decision is refused."""


class Approve(Decide):
    body: str | None = None
    """A corrected text to send in place of the agent's, signature included. It is Markdown unless the mail is plain."""


class Next(Request):
    max: int = Field(1, ge=1, le=1000)
    """The most events to return. An answer may hold fewer."""
    wait: Wait = 0
    """Seconds to wait for the first event."""
    claim: Claim = 300
    """Seconds before an unacknowledged event comes again."""


class Receipts(Request):
    receipts: list[Annotated[str, Field(max_length=300)]] = Field(max_length=1000)


class Extend(Receipts):
    claim: Claim = 300


class Release(Receipts):
    delay: float = Field(0, ge=0, le=86400)
    """Seconds before the events come again."""
    reason: Line | None = None
    """Why. An operator sees it if the event is set aside."""
