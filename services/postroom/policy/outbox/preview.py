"""Show an approver all that a mail holds: every part as it is, hidden text and all. No I/O."""

import contextlib
import hashlib

from postroom.contract.addresses import comparable
from postroom.contract.admission import readmit
from postroom.contract.errors import NotFound, OwnAddress, RecipientNotAllowed
from postroom.contract.fleet import Mailbox
from postroom.contract.outbox import OutboxRecord
from postroom.contract.results import Previewed, PreviewPart
from postroom.mail.addresses import parse_mailboxes
from postroom.mail.characters import Warnings
from postroom.mail.correction import body_parts
from postroom.mail.mime import Part, parse_mail

_TEXT_ROOM = 120_000
"""Characters of text in one preview. JSON may need six bytes for each."""
_HEADER_CHARACTERS = 16_000
_MAX_PARTS = 200


def digest_of(record: OutboxRecord) -> str:
    envelope = [delivery.address for delivery in record.outgoing.recipients]
    return hashlib.sha256(ascii([record.body and record.body.sha256, envelope]).encode()).hexdigest()


def preview(record: OutboxRecord, body: bytes, mailbox: Mailbox | None) -> Previewed:
    root = parse_mail(body, Warnings())
    leaves, own_words = _leaves(root), body_parts(root)
    parts, room = [], _TEXT_ROOM
    for part in leaves[:_MAX_PARTS]:
        parts.append(_shown(part, room, is_body=part in own_words))
        room -= len(parts[-1].text or "")
    if rest := leaves[_MAX_PARTS:]:
        note = f"{len(rest)} more parts. Only the raw source shows them."
        size = sum(part.end - part.body_start for part in rest)
        parts.append(PreviewPart(content_type="multipart/mixed", size=size, sha256="", text=note, truncated=True))
    fields = (value for name in ("to", "cc") for value in root.header.fields.get(name, ()))
    named = {comparable(address) for value in fields for _, address in parse_mailboxes(root.header.characters(value))}
    return Previewed(
        outgoing=record.outgoing,
        digest=digest_of(record),
        headers=_headers(root),
        parts=parts,
        bcc=[each.address for each in record.outgoing.recipients if comparable(each.address) not in named],
        allowed_by=_allowed_by(record, mailbox) if mailbox else {},
    )


def part_of(body: bytes, index: int) -> bytes:
    leaves = _leaves(parse_mail(body, Warnings()))
    if index >= len(leaves):
        raise NotFound(f"part: the mail has {len(leaves)}, counted from 0.")
    return leaves[index].data()


def text_of(start: bytes) -> str:
    """The text of a mail, from its first bytes."""
    texts = (part for part in parse_mail(start, Warnings()).walk(into_mail=False) if part.content_type == "text/plain")
    return next((part.text().replace("\r\n", "\n") for part in texts if not part.is_attached), "")


def _leaves(root: Part) -> list[Part]:
    return [part for part in root.walk() if not part.is_multipart]


def _allowed_by(record: OutboxRecord, mailbox: Mailbox) -> dict[str, str]:
    rules = {}
    for delivery in record.outgoing.recipients:
        with contextlib.suppress(OwnAddress, RecipientNotAllowed):
            rules[delivery.address] = readmit(mailbox, delivery).rule
    return rules


def _headers(root: Part) -> list[list[str]]:
    """Policy wrote this header itself, so each field is on lines of its own."""
    block = root.source[root.start : root.body_start].replace(b"\r\n ", b" ").replace(b"\r\n\t", b" ")
    fields = (line.decode("latin-1").partition(":") for line in block.split(b"\r\n") if line)
    return [[name, root.header.decoded(value.strip())[:_HEADER_CHARACTERS]] for name, _, value in fields]


def _shown(part: Part, room: int, *, is_body: bool) -> PreviewPart:
    data, text = part.data(), None
    if part.children:
        mail = part.children[0]
        text = mail.source[mail.start : mail.body_start].decode(errors="replace")
    elif part.content_type.startswith("text/"):
        text = part.text()
    return PreviewPart(
        content_type=part.content_type,
        filename=part.filename[:200] or None,
        size=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
        text=text and text[:room],
        truncated=len(text or "") > room,
        is_body=is_body,
    )
