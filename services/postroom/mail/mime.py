"""Split a mail into its tree of parts, within the limits, without copying a body.

A part is a span of the original bytes, so an attached mail comes out exactly as it was sent.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from postroom.mail import limits, transfer
from postroom.mail.characters import Warnings
from postroom.mail.charsets import decode
from postroom.mail.fields import Header, parameters, pattern_for_fields, split_header, starts_with_field
from postroom.mail.machine import SIGNAL_HEADERS
from postroom.mail.relays import RELAY_HEADERS
from postroom.mail.thread_links import LINK_HEADERS

LISTING_HEADERS = (
    *("from", "to", "cc", "reply-to", "sender", "subject", "date", "message-id", *LINK_HEADERS),
    *("content-type", "content-transfer-encoding", "authentication-results", *SIGNAL_HEADERS),
    *("x-original-to", *RELAY_HEADERS),
)
"""Every header that a field of Message is drawn from."""

MAIL_TYPES = ("message/rfc822", "message/global", "message/news")

_NEEDED = pattern_for_fields(LISTING_HEADERS)
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,60}/[a-z0-9][a-z0-9.+_-]{0,126}")
_LEAD_IN = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?:>?From [^\s:][^\n]*+\n)?")
_LIKELY_BOUNDARY = re.compile(rb"^--([!-~]{1,200})[ \t\r]*\ncontent-", re.MULTILINE | re.IGNORECASE)
_AFTER_BOUNDARY = re.compile(rb"(--)[ \t\r]*+(?:\n|\Z)|[ \t\r]*+(?:\n|\Z)")


@dataclass(eq=False)
class Part:
    header: Header
    content_type: str
    source: bytes = field(repr=False)
    start: int
    body_start: int
    end: int
    children: list["Part"] = field(default_factory=list)
    """The parts of a multipart, or the one mail inside an attached mail."""
    contents: "Part | None" = None
    """What a container holds, once it has been opened."""

    def data(self) -> bytes:
        return transfer.undo(self.header.keyword("content-transfer-encoding"), self.source[self.body_start : self.end])

    def size(self) -> int:
        return len(self.data())

    def text(self, limit: int = limits.TEXT_BYTES) -> str:
        return decode(self.data()[:limit], self.charset, is_html=self.content_type == "text/html")

    @property
    def charset(self) -> str:
        return self.header.type_parameters.get("charset", "").partition(" ")[0].strip("'\"")

    @property
    def is_multipart(self) -> bool:
        return self.content_type.startswith("multipart/")

    @cached_property
    def is_attached(self) -> bool:
        return self.header.keyword("content-disposition") == "attachment"

    @cached_property
    def filename(self) -> str:
        """As the sender wrote it."""
        name = parameters(self.header.first("content-disposition")).get("filename")
        return self.header.decoded(name or self.header.type_parameters.get("name", ""))

    def walk(self, *, into_mail: bool = True) -> Iterator["Part"]:
        waiting = [self]
        while waiting:
            part = waiting.pop()
            yield part
            if into_mail or part.is_multipart:
                waiting.extend(reversed(part.children))


def parse_header(raw: bytes, warnings: Warnings) -> Header:
    return _root(raw, 0, len(raw), warnings).header


def parse_mail(raw: bytes, warnings: Warnings) -> Part:
    root = _root(raw, 0, len(raw), warnings)
    _Splitter(warnings).split(root, 0)
    return root


def _root(raw: bytes, start: int, end: int, warnings: Warnings) -> Part:
    if raw.find(b"\n", start, end) < 0:  # Saved with bare carriage returns.
        raw = raw[start:end].replace(b"\r", b"\n")
        start, end = 0, len(raw)
    lead_in = _LEAD_IN.match(raw, start, end)
    if lead_in and lead_in.end() > start and raw[lead_in.end() - 1] != ord("\n"):
        raw = raw[lead_in.end() : end]  # A field is recognised only at the start of a line.
        start, end = 0, len(raw)
    elif lead_in:
        start = lead_in.end()
    return _part(raw, start, end, "text/plain", warnings)


def _part(raw: bytes, start: int, end: int, default_type: str, warnings: Warnings) -> Part:
    header, body = split_header(raw, start, end, _NEEDED, warnings)
    known = any(name in LISTING_HEADERS or name.startswith("content-") for name in header.fields)
    if header.fields and not known and not starts_with_field(raw, start, end):
        header, body = Header({}, set()), start  # Prose with a colon in it.
    declared = _MEDIA_TYPE.match(header.keyword("content-type"))
    return Part(header, declared[0] if declared else default_type, raw, start, body, end)


class _Splitter:
    def __init__(self, warnings: Warnings) -> None:
        self._warnings = warnings
        self._parts_left = limits.PARTS
        self._copies_left = limits.MAIL_BYTES

    def split(self, part: Part, depth: int) -> None:
        if not (part.is_multipart or part.content_type in MAIL_TYPES):
            return
        if depth >= limits.PART_DEPTH or self._copies_left < 0:
            self._warnings.add(f"Parts are nested more than {limits.PART_DEPTH} deep; the rest is one attachment.")
            part.content_type = "application/octet-stream"
        elif part.is_multipart:
            self._split_multipart(part, depth)
        else:
            source, start, end = part.source, part.body_start, part.end
            if part.header.keyword("content-transfer-encoding") in ("base64", "quoted-printable"):
                source = part.data()
                start, end = 0, len(source)
                self._copies_left -= end
            part.children.append(_root(source, start, end, self._warnings))
            self.split(part.children[0], depth + 1)

    def _split_multipart(self, part: Part, depth: int) -> None:
        default_type = "message/rfc822" if part.content_type == "multipart/digest" else "text/plain"
        for start, end in self._spans(part):
            if self._parts_left <= 0:
                self._warnings.add(f"The mail has more than {limits.PARTS} parts; the rest are only in its raw source.")
                return
            self._parts_left -= 1
            part.children.append(_part(part.source, start, end, default_type, self._warnings))
            self.split(part.children[-1], depth + 1)
        if not part.children and part.source[part.body_start : part.end].strip():
            self._warnings.add("A multipart has no parts, and was read as plain text.")
            part.content_type = "text/plain"

    def _spans(self, part: Part) -> Iterator[tuple[int, int]]:
        raw = part.source
        boundary = part.header.type_parameters.get("boundary", "").rstrip().encode("latin-1")
        if not boundary or raw.find(b"\n--" + boundary, part.body_start - 1, part.end) < 0:
            likely = _LIKELY_BOUNDARY.search(raw, part.body_start, part.end)
            if not likely:
                return
            boundary = likely[1]
        delimiter = b"\n--" + boundary
        opened: int | None = None
        is_shared = False
        position = part.body_start - 1
        while (found := raw.find(delimiter, position, part.end)) >= 0:
            position = found + len(delimiter)
            if rest := _AFTER_BOUNDARY.match(raw, position, part.end):
                if opened is not None:  # RFC 2046 §5.1.1: the line break belongs to the boundary.
                    yield opened, max(opened, found - (raw[found - 1] == ord("\r")))
                if rest[1] and not (is_shared := is_shared or _is_shared(raw, boundary, part, position)):
                    return
                opened = None if rest[1] else rest.end()
        if opened is not None and raw[opened : part.end].strip():
            self._warnings.add("The last part is not closed; the mail may have been cut short.")
            yield opened, part.end


def _is_shared(raw: bytes, boundary: bytes, part: Part, closed_at: int) -> bool:
    """Whether a multipart inside this one has the same boundary, so that the parts go on after its close."""
    following = raw.find(b"\n--" + boundary, closed_at, min(closed_at + 10 + len(boundary), part.end))
    return following >= 0 and raw.find(b'boundary="' + boundary + b'"', part.body_start, closed_at) >= 0
