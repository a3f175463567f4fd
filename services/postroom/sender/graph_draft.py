"""Fit a stored mail to what Microsoft Graph takes: a small MIME body, and recipients as fields. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from postroom.mail.addresses import parse_mailboxes
from postroom.mail.characters import Warnings
from postroom.mail.encoding import wire_address
from postroom.mail.fields import decode_words
from postroom.mail.mime import Part, parse_header, parse_mail

MAX_MIME = 2_900_000
"""In base64 this stays under the 4 MB of one request."""
_FIELDS = ("toRecipients", "ccRecipients", "bccRecipients")
_SEALED = ("multipart/signed", "multipart/encrypted")


class DetachedFile(NamedTuple):
    described: dict[str, Any]
    """Its name, type and place, under Graph's names."""
    data: bytes


def wire_addresses(addresses: Iterable[str]) -> set[str]:
    return {wire_address(address).lower() for address in addresses}


def addresses_on(draft: Mapping[str, Any]) -> set[str]:
    """Everybody to whom Graph would send the draft."""
    try:
        return {each["emailAddress"]["address"].lower() for name in _FIELDS for each in draft[name]}
    except (KeyError, TypeError, AttributeError):
        return {"a list that cannot be read"}


def recipient_fields(mail: bytes, envelope: set[str]) -> dict[str, list[Any]]:
    """The envelope as Graph's three lists. Whoever the header does not name is in Bcc."""
    header, left = parse_header(mail, Warnings()), set(envelope)
    lists: list[list[dict[str, str]]] = [[], []]
    for named, field in zip(lists, ("to", "cc"), strict=True):
        for name, address in parse_mailboxes(header.characters(header.first(field))):
            if address.lower() in left:
                left.remove(address.lower())
                named.append({"address": address} | ({"name": decode_words(name)} if name else {}))
    lists.append([{"address": address} for address in sorted(left)])
    return {field: [{"emailAddress": each} for each in named] for field, named in zip(_FIELDS, lists, strict=True)}


def detach_attachments(mail: bytes) -> tuple[bytes, list[DetachedFile]]:
    """The mail without as many of its largest attachments as it takes to fit MAX_MIME, and those attachments."""
    root, size, detached = parse_mail(mail, Warnings()), len(mail), []
    for part in sorted(_attachments(root), key=lambda part: part.start - part.end):
        if size > MAX_MIME:
            detached.append(part)
            size -= part.end - part.start
    detached.sort(key=lambda part: part.start)
    pieces, position = [], 0
    for part in detached:
        pieces.append(mail[position : mail.rindex(b"\r\n--", 0, part.start)])  # Its boundary goes with it.
        position = part.end
    return b"".join([*pieces, mail[position:]]), [_attachment(part) for part in detached]


def _attachments(parent: Part) -> Iterator[Part]:
    for part in parent.children if parent.is_multipart and parent.content_type not in _SEALED else ():
        if part.is_multipart:
            yield from _attachments(part)
        elif part.is_attached or not part.content_type.startswith("text/"):
            yield part


def _attachment(part: Part) -> DetachedFile:
    content_type = f"{part.content_type}; charset={part.charset}" if part.charset else part.content_type
    described: dict[str, Any] = {"name": part.filename or "attachment", "contentType": content_type}
    if content_id := part.header.first("content-id").strip("<> "):
        described |= {"contentId": content_id, "isInline": not part.is_attached}
    return DetachedFile(described, part.data())
