"""What to search a folder for, and how that is put to a server or checked without one. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta

from imapclient import imap_utf7

from postroom.mail.characters import Warnings
from postroom.mail.mime import parse_header
from postroom.worker.imap.fetched import DELETED, SEEN, SYSTEM_FLAGS
from postroom.worker.imap.syntax import day, flag, string


@dataclass(frozen=True, slots=True)
class Query:
    """A mail matches if it meets every term. Text is found anywhere in its field, in any case."""

    from_: str | None = None
    to: str | None = None
    subject: str | None = None
    text: str | None = None
    """In the header or the body."""
    headers: Mapping[str, str] = field(default_factory=dict)
    since: date | None = None
    """Like `before`, the day of arrival, in the server's own zone."""
    before: date | None = None
    dated_before: date | None = None
    """By the Date header."""
    flags: Sequence[str] = ()
    without_flags: Sequence[str] = ()
    labels: Sequence[str] = ()
    related: Sequence[str] = ()
    """Message-IDs, of which the mail must have or refer to one."""

    @property
    def header_terms(self) -> list[tuple[str, str]]:
        named = [("From", self.from_), ("To", self.to), ("Subject", self.subject)]
        return [*((name, text.strip()) for name, text in named if text and text.strip()), *self.headers.items()]

    def criteria(self) -> list[bytes]:
        """As search keys (RFC 9051 §6.4.4)."""
        words: list[bytes] = []
        for name, text in self.header_terms:
            is_key = name in ("From", "To", "Subject")
            words += [name.upper().encode(), string(text)] if is_key else [b"HEADER", string(name), string(text)]
        if self.text and self.text.strip():
            words += [b"TEXT", string(self.text.strip())]
        for key, when in ((b"SINCE", self.since), (b"BEFORE", self.before), (b"SENTBEFORE", self.dated_before)):
            words += [key, day(when)] if when else []
        for prefix, names in ((b"", self.flags), (b"UN", self.without_flags)):
            for name in names:
                words.append(prefix + (name[1:].upper().encode() if name in SYSTEM_FLAGS else b"KEYWORD " + flag(name)))
        for label in self.labels:
            words += [b"X-GM-LABELS", string(imap_utf7.encode(label))]
        fields = (b"HEADER Message-ID", b"HEADER References", b"HEADER In-Reply-To")
        terms = [(name, string(each[:200])) for each in self.related for name in fields]
        for place, term in enumerate(terms, 1):
            words += term if place == len(terms) else (b"OR", *term)
        return words

    def without_header_terms(self) -> "Query":
        return replace(self, from_=None, to=None, subject=None, headers={})

    def matches_header(self, block: bytes) -> bool:
        header = parse_header(block, Warnings())
        return all(
            any(text.casefold() in header.decoded(value).casefold() for value in header.fields.get(name.lower(), ()))
            for name, text in self.header_terms
        )


EVERYTHING = Query()


def unread_query(since: datetime | None) -> Query:
    """The server's days are not ours, so `since` only narrows the search."""
    is_useful = since and since.date() > date(1971, 1, 1)
    return Query(without_flags=(SEEN, DELETED), since=since.date() - timedelta(days=2) if since and is_useful else None)
