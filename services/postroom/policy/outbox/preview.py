"""Show an approver all that a mail holds: every part as it is, hidden text and all. No I/O."""

import hashlib

from postroom.contract.outbox import OutboxRecord
from postroom.contract.results import Previewed, PreviewPart
from postroom.mail.characters import Warnings
from postroom.mail.mime import Part, parse_mail

_TEXT_ROOM = 120_000
"""Characters of text in one preview. JSON may need six bytes for each."""
_HEADER_CHARACTERS = 16_000
_MAX_PARTS = 200


def digest_of(record: OutboxRecord) -> str:
    envelope = [delivery.address for delivery in record.outgoing.recipients]
    return hashlib.sha256(ascii([record.body and record.body.sha256, envelope]).encode()).hexdigest()


def preview(record: OutboxRecord, body: bytes) -> Previewed:
    root = parse_mail(body, Warnings())
    leaves = [part for part in root.walk() if not part.is_multipart]
    parts, room = [], _TEXT_ROOM
    for part in leaves[:_MAX_PARTS]:
        parts.append(_shown(part, room))
        room -= len(parts[-1].text or "")
    if rest := leaves[_MAX_PARTS:]:
        note = f"{len(rest)} more parts. Only the raw source shows them."
        size = sum(part.end - part.body_start for part in rest)
        parts.append(PreviewPart(content_type="multipart/mixed", size=size, sha256="", text=note, truncated=True))
    return Previewed(outgoing=record.outgoing, digest=digest_of(record), headers=_headers(root), parts=parts)


def text_of(start: bytes) -> str:
    """The text of a mail, from its first bytes."""
    texts = (part for part in parse_mail(start, Warnings()).walk(into_mail=False) if part.content_type == "text/plain")
    return next((part.text().replace("\r\n", "\n") for part in texts if not part.is_attached), "")


def _headers(root: Part) -> list[list[str]]:
    """Policy wrote this header itself, so each field is on lines of its own."""
    block = root.source[root.start : root.body_start].replace(b"\r\n ", b" ").replace(b"\r\n\t", b" ")
    fields = (line.decode("latin-1").partition(":") for line in block.split(b"\r\n") if line)
    return [[name, root.header.decoded(value.strip())[:_HEADER_CHARACTERS]] for name, _, value in fields]


def _shown(part: Part, room: int) -> PreviewPart:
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
    )
