"""Turn a header and a text, or a stored draft, into the exact bytes to send.

The bytes name only the recipients that the caller is told of. The same input always gives the same bytes.
"""

import base64
import binascii
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import cache
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock, lheading
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

from postroom.contract.message import Message
from postroom.mail import limits
from postroom.mail.addresses import parse_mailboxes
from postroom.mail.characters import Warnings, one_line
from postroom.mail.encoding import (
    Mailbox,
    address_field,
    crlf,
    field,
    id_field,
    is_seven_bit,
    parameter,
    seven_bit_mail,
    text_field,
    to_base64,
    wire_address,
)
from postroom.mail.fields import Header, decode_words, message_ids
from postroom.mail.mime import parse_mail
from postroom.mail.summary import shorten_references

_MEDIA_TYPE = re.compile(r"([a-z0-9][a-z0-9.+_-]{0,60}/[a-z0-9][a-z0-9.+_-]{0,126})(?:\s*;.*)?", re.DOTALL)
_KEPT_PARAMETER = re.compile(r';\s*(charset|method)="?([\w.:-]{1,40})', re.IGNORECASE | re.ASCII)
_FILETIME_EPOCH = datetime(1601, 1, 1, tzinfo=UTC)
_BODY_FIELDS = ("Content-Type", "Content-Transfer-Encoding", "Content-Disposition", "Content-Language")


@dataclass(frozen=True)
class File:
    filename: str | None
    content_type: str
    data: bytes


@dataclass(frozen=True, kw_only=True)
class HeaderFields:
    from_address: str
    from_name: str | None = None
    to: Sequence[Mailbox] = ()
    cc: Sequence[Mailbox] = ()
    bcc: Sequence[Mailbox] = ()
    subject: str = ""
    message_id: str
    """With its angle brackets."""
    date: datetime
    in_reply_to: str | None = None
    references: Sequence[str] = ()
    thread_index: str | None = None
    is_automatic: bool = False
    is_answer: bool = False


class FinishedDraft(NamedTuple):
    bytes: bytes
    to: list[str]
    cc: list[str]
    bcc: list[str]
    subject: str
    in_reply_to: str | None


def compose(
    header: HeaderFields,
    body: str = "",
    *,
    format: Literal["markdown", "text"] = "markdown",
    attachments: Sequence[File] = (),
    calendar_reply: str | None = None,
    keep_bcc: bool = False,
) -> bytes:
    """Raises ValueError for a malformed address or Message-ID.

    `calendar_reply` is an iTIP REPLY, which becomes an alternative to the body (RFC 6047 §2.4).
    """
    calendar = [_text_part("calendar; method=REPLY", calendar_reply)] if calendar_reply else []
    content = content_of(body, calendar, list(map(_file_part, attachments)), is_markdown=format == "markdown")
    return _header(header, keep_bcc=keep_bcc) + content


def content_of(text: str, other_forms: list[bytes], files: list[bytes], *, is_markdown: bool) -> bytes:
    """A mail from its Content-Type on. The other forms and the files are finished parts."""
    forms = [_text_part("plain", text)]
    if is_markdown:
        forms.append(_text_part("html", f"<!DOCTYPE html>\n<html><body>\n{_markdown().render(text)}</body></html>\n"))
    forms += other_forms
    content = _multipart("alternative", forms) if len(forms) > 1 else forms[0]
    return _multipart("mixed", [content, *files]) if files else content


def threading_of(original: Message) -> tuple[str | None, list[str]]:
    """In-Reply-To and References for an answer (RFC 5322 §3.6.4)."""
    headers = original.headers
    parents = message_ids(headers.get("references", "")) or message_ids(headers.get("in-reply-to", ""))[:1]
    own = message_ids(original.message_id or "")[:1]
    chain = [one for one in dict.fromkeys(parents) if one not in own] + own
    return own[0] if own else None, chain and shorten_references(chain)


def next_thread_index(original: Message, now: datetime) -> str | None:
    """Outlook threads by this header: the original's value, and five bytes for the answer ([MS-OXOMSG] §2.2.1.3)."""
    if not (index := _thread_index(original.headers.get("thread-index", ""))):
        return None
    ticks = int((now - _FILETIME_EPOCH).total_seconds() * 10**7)
    since = max(ticks - (int.from_bytes(index[:6]) << 16), 0)
    time = since >> 18 if since < 1 << 49 else 1 << 31 | (since >> 23) % (1 << 31)
    return base64.b64encode(index + time.to_bytes(4) + bytes([ticks % 251])).decode()


def _thread_index(text: str) -> bytes:
    """Its 22-byte start and whole blocks, as many as leave room for one more on a line. Empty if it is malformed."""
    try:
        index = base64.b64decode(text[:840] + "==")
    except ValueError:
        return b""
    return index[: len(index) - (len(index) - 22) % 5] if len(index) >= 22 else b""


def finish_draft(
    raw: bytes, *, name: str | None, address: str, message_id: str, date: datetime, is_automatic: bool
) -> FinishedDraft:
    """A stored draft's body under a new header. Raises ValueError if a recipient cannot be read."""
    draft = parse_mail(raw, Warnings())
    header = draft.header
    if header.cut:
        raise ValueError("the draft's header is too long to be read in full")
    to, cc, bcc = (_recipients(header, one) for one in ("To", "Cc", "Bcc"))
    new = HeaderFields(
        from_address=address,
        from_name=name,
        to=to,
        cc=cc,
        subject=one_line(header.text("subject"), Warnings())[: limits.SUBJECT_CHARACTERS],
        message_id=message_id,
        date=date,
        in_reply_to=next(iter(message_ids(header.first("in-reply-to"))), None),
        references=(parents := message_ids(header.first("references"))) and shorten_references(parents),
        thread_index=base64.b64encode(_thread_index(header.first("thread-index"))).decode(),
        is_automatic=is_automatic,
    )
    described = [
        field(one, re.sub(r"[\x00-\x1f\x7f]", " ", header.characters(value)).split(" "))
        for one in _BODY_FIELDS
        if (value := header.first(one.lower()))
    ]
    body = draft.source[draft.body_start : draft.end]
    # SMTP carries only CRLF, and a bare line end is how a second mail is smuggled inside the first.
    finished = b"".join([_header(new, keep_bcc=False), *described, b"\r\n", crlf(body)])
    to_, cc_, bcc_ = ([address for _, address in mailboxes] for mailboxes in (to, cc, bcc))
    return FinishedDraft(finished, to_, cc_, bcc_, new.subject, new.in_reply_to)


def _recipients(header: Header, name: str) -> list[Mailbox]:
    mailboxes = [
        one for value in header.fields.get(name.lower(), ()) for one in parse_mailboxes(header.characters(value))
    ]
    for _, address in mailboxes:
        try:
            wire_address(address)
        except ValueError as error:
            raise ValueError(f"the draft's {name} header cannot be read: {error}") from None
    return [(one_line(decode_words(display_name), Warnings()), address) for display_name, address in mailboxes]


def _header(header: HeaderFields, *, keep_bcc: bool) -> bytes:
    if not (message_id := id_field("Message-ID", [header.message_id])):
        raise ValueError(f"{header.message_id[:100]!r} is not a Message-ID")
    fields = [
        field("Date", [format_datetime(header.date)]),
        address_field("From", [(header.from_name or "", header.from_address)]),
        address_field("To", header.to),
        address_field("Cc", header.cc),
        address_field("Bcc", header.bcc if keep_bcc else ()),
        text_field("Subject", header.subject),
        message_id,
        id_field("In-Reply-To", [header.in_reply_to or ""]),
        id_field("References", header.references),
        field("Thread-Index", [header.thread_index]) if header.thread_index else b"",
    ]
    if header.is_automatic:  # RFC 3834 §5. Exchange's "All" would also suppress the bounces that we want.
        stamp = "auto-replied" if header.in_reply_to or header.is_answer else "auto-generated"
        fields += [field("Auto-Submitted", [stamp]), b"X-Auto-Response-Suppress: OOF, AutoReply\r\n"]
    return b"".join([*fields, b"MIME-Version: 1.0\r\n"])


def _text_part(subtype: str, text: str) -> bytes:
    data, encoding = crlf(text.encode(errors="replace")), "7bit"
    if not data.endswith(b"\r\n"):
        data += b"\r\n"
    if not is_seven_bit(data):
        data, encoding = crlf(binascii.b2a_qp(data.replace(b"\r\n", b"\n"))), "quoted-printable"
    return (
        f"Content-Type: text/{subtype}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n".encode() + data
    )


def _file_part(file: File) -> bytes:
    declared = _MEDIA_TYPE.fullmatch(file.content_type.strip().lower())
    media_type = declared[1] if declared and not declared[1].startswith("multipart/") else "application/octet-stream"
    mail = seven_bit_mail(file.data) if media_type == "message/rfc822" else None
    if media_type == "message/rfc822" and mail is None:
        media_type = "message/global"  # RFC 6532 §3.7: the one type of attached mail that may be base64.
    kept = {name.lower(): value for name, value in _KEPT_PARAMETER.findall(file.content_type)}
    type_words = "; ".join([media_type, *(f"{name}={value}" for name, value in kept.items())]).split()
    filename = parameter("filename", file.filename[: limits.NAME_CHARACTERS]) if file.filename else []
    return b"".join(
        [
            field("Content-Type", type_words),
            field("Content-Disposition", ["attachment;", *filename] if filename else ["attachment"]),
            field("Content-Transfer-Encoding", ["base64" if mail is None else "7bit"]),
            b"\r\n",
            to_base64(file.data) if mail is None else mail,
        ]
    )


def _multipart(subtype: str, parts: list[bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    boundary = f"=_{digest.hexdigest()[:40]}"  # No part can contain its own digest.
    pieces = [field("Content-Type", [f"multipart/{subtype};", f'boundary="{boundary}"'])]
    for part in parts:
        pieces += [f"\r\n--{boundary}\r\n".encode(), part]
    return b"".join([*pieces, f"\r\n--{boundary}--\r\n".encode()])


@cache
def _markdown() -> MarkdownIt:
    markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    markdown.add_render_rule("image", _image_as_text)
    markdown.block.ruler.at("lheading", _heading_unless_signature)
    return markdown


def _heading_unless_signature(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """CommonMark takes any line of dashes for a heading's underline. In mail, two dashes start a signature."""
    if not lheading(state, start, end, silent):
        return False
    if state.getLines(state.line - 1, state.line, state.blkIndent, False).strip() != "--":
        return True
    del state.tokens[-3:]
    state.line = start
    return False


def _image_as_text(
    renderer: RendererHTML, tokens: Sequence[Token], index: int, options: OptionsDict, env: EnvType
) -> str:
    """A reader's program would fetch an image unasked, and its address can carry data out."""
    return escapeHtml(renderer.renderInlineAsText(tokens[index].children, options, env))
