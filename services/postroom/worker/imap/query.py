"""What to search a folder for, and how that is put to a server or checked without one. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta

from imapclient import imap_utf7

from postroom.mail.characters import Warnings
from postroom.mail.mime import parse_header
from postroom.worker.imap.fetched import DELETED, SEEN, SYSTEM_FLAGS
from postroom.worker.imap.syntax import day, flag, string, uid_set

_KEYS = ("From", "To", "Cc", "Subject")
"""The header fields that have a search key of their own."""


@dataclass(frozen=True, slots=True)
class Query:
    """A mail matches if it meets every term. Text is found anywhere in its field, in any case."""

    from_: str | None = None
    to: str | None = None
    subject: str | None = None
    text: str | None = None
    """In the header or the body."""
    visible_text: str | None = None
    """In the body, or in From, To, Cc or Subject."""
    headers: Mapping[str, str] = field(default_factory=dict)
    since: date | None = None
    """Like `before`, the day of arrival, in the server's own zone."""
    before: date | None = None
    dated_before: date | None = None
    """By the Date header."""
    flags: Sequence[str] = ()
    without_flags: Sequence[str] = ()
    labels: Sequence[str] = ()
    attachment: str | None = None
    """Part of an attachment's name or type, or empty for any. Mail that only may have such a one matches too."""
    any_of: Sequence[tuple[str, str]] = ()
    """Header names and texts, of which one must match. It only saves work, so a server that refuses it goes without."""
    uids: Sequence[int] = ()
    """If there are any, only these mails."""

    @property
    def header_terms(self) -> list[tuple[str, str]]:
        named = [("From", self.from_), ("To", self.to), ("Subject", self.subject)]
        return [*((name, text.strip()) for name, text in named if text and text.strip()), *self.headers.items()]

    def criteria(self) -> list[bytes]:
        """As search keys (RFC 9051 §6.4.4)."""
        words = [b"UID", uid_set(self.uids)] if self.uids else []
        words += [word for term in self.header_terms for word in _key(*term)]
        if text := (self.visible_text or "").strip():
            words += _either([[b"BODY", string(text)], *(_key(name, text) for name in _KEYS)])
        if self.text and self.text.strip():
            words += [b"TEXT", string(self.text.strip())]
        for key, when in ((b"SINCE", self.since), (b"BEFORE", self.before), (b"SENTBEFORE", self.dated_before)):
            words += [key, day(when)] if when else []
        for prefix, names in ((b"", self.flags), (b"UN", self.without_flags)):
            for name in names:
                words.append(prefix + (name[1:].upper().encode() if name in SYSTEM_FLAGS else b"KEYWORD " + flag(name)))
        for label in self.labels:
            words += [b"X-GM-LABELS", string(imap_utf7.encode(label))]
        return words + _either([_key(*term) for term in self.any_of])

    def without_header_terms(self) -> "Query":
        return replace(self, from_=None, to=None, subject=None, headers={}, any_of=())

    def matches_header(self, block: bytes) -> bool:
        header = parse_header(block, Warnings())
        return all(
            any(text.casefold() in header.decoded(value).casefold() for value in header.fields.get(name.lower(), ()))
            for name, text in self.header_terms
        )


EVERYTHING = Query()


def _key(name: str, text: str) -> list[bytes]:
    return [name.upper().encode(), string(text)] if name in _KEYS else [b"HEADER", string(name), string(text)]


def _either(keys: list[list[bytes]]) -> list[bytes]:
    return [word for place, key in enumerate(keys, 1) for word in ([b"OR", *key] if place < len(keys) else key)]


def arrived_query(since: datetime | None) -> Query:
    """The server's days are not ours, so `since` only narrows the search."""
    is_useful = since and since.date() > date(1971, 1, 1)
    return Query(without_flags=(DELETED,), since=since.date() - timedelta(days=2) if since and is_useful else None)


def unread_query(since: datetime | None) -> Query:
    return replace(arrived_query(since), without_flags=(SEEN, DELETED))
