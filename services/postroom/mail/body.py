"""Decide which parts are the mail's text and which are its attachments, and read the text.

Attachments are chosen from the structure alone, so an index means the same part however the text turns out.
"""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from postroom.mail import limits, plain
from postroom.mail.bounces import HEADER_TYPES, REPORT_TYPES, STATUS_TYPES
from postroom.mail.calendars import describe_calendar
from postroom.mail.characters import Warnings, one_line, visible
from postroom.mail.charsets import BAD_BYTES
from postroom.mail.containers.files import SMIME, TNEF, InnerFile
from postroom.mail.containers.opening import container_kind
from postroom.mail.html.document import Document
from postroom.mail.hyperlinks import Links, Written, typed_in
from postroom.mail.mime import MAIL_TYPES, Part

CALENDAR_TYPES = ("text/calendar", "application/ics", "text/x-vcalendar")

_PROSE_TYPES = ("text/plain", "text/html", "text/enriched", "text/richtext", "text/markdown")
_FIELD_TYPES = (*STATUS_TYPES, *REPORT_TYPES, *HEADER_TYPES)
_NOT_PROSE = (*CALENDAR_TYPES, "text/rtf", "text/css", "text/x-amp-html", "text/watch-html")
_STUB_CHARACTERS = 500
_SHOWN_HEADERS = ("From", "Date", "Subject", "To", "Cc")


@dataclass(frozen=True)
class Passage:
    text: str = ""
    """Empty if it was made from HTML."""
    document: Document | None = None
    is_enclosed: bool = False
    """Whether it belongs to an attached mail."""

    def links(self) -> Iterable[Written]:
        return self.document.outline.links if self.document else typed_in(self.text)

    def as_markdown(self, short: Links | None = None) -> str:
        """With `short`, long addresses are shortened."""
        if self.document:
            return self.document.markdown(short)
        return plain.inert(short.shorten_typed(self.text) if short else self.text)

    def as_text(self) -> str:
        return self.document.text() if self.document else self.text

    def as_html(self) -> str:
        return self.document.sanitised() if self.document else f"<pre>{html.escape(self.text)}</pre>"


def attachments_of(root: Part) -> list[Part]:
    """In the order of the mail. An attached mail is followed by its own attachments."""
    return [part for part in root.walk() if not part.is_multipart and (not _is_text(part) or _is_oversized(part))]


def _is_text(part: Part) -> bool:
    return part.content_type in (*_PROSE_TYPES, *_FIELD_TYPES) and not part.is_attached and not part.filename


def _is_oversized(part: Part) -> bool:
    return part.end - part.body_start > (limits.HTML_BYTES if part.content_type == "text/html" else limits.TEXT_BYTES)


class BodyReader:
    def __init__(self, warnings: Warnings, *, skip_html: bool = False, compact: bool = False) -> None:
        self.is_cut = False
        self._warnings = warnings
        self._skip_html, self.is_compact = skip_html, compact
        self._room = {True: limits.HTML_BYTES, False: limits.TEXT_BYTES}
        self._calendar_room = limits.MIB
        self._calendars: set[str] = set()

    def read(self, mail: Part) -> list[Passage]:
        passages = list(self._passages(mail))
        if not passages:  # Some programs give the body a file name, or a subtype of their own (RFC 2046 §4.1.4).
            unread = (part for part in mail.walk(into_mail=False) if not part.is_attached and not _is_text(part))
            texts = (part for part in unread if part.content_type.startswith("text/"))
            passages = [one for part in texts if part.content_type not in _NOT_PROSE for one in self.prose(part)]
        for part in mail.walk(into_mail=False):
            if part.contents and container_kind(part.content_type, part.filename) == TNEF:
                passages += self._winmail_text(part.contents, passages)
        return passages

    def _winmail_text(self, winmail: Part, passages: list[Passage]) -> list[Passage]:
        """Outlook mostly sends a winmail.dat's text as a part of its own too, and sometimes only a stub."""
        said = " ".join(passage.as_text()[:_STUB_CHARACTERS] for passage in passages)
        if len(said) >= _STUB_CHARACTERS:
            return []
        own = self.read(winmail)
        start = re.findall(r"\w+", " ".join(passage.as_text()[:_STUB_CHARACTERS] for passage in own))
        return own if 2 * len(set(start) - set(re.findall(r"\w+", said))) > len(set(start)) else []

    def prose(self, part: Part) -> Iterator[Passage]:
        is_html = part.content_type == "text/html"
        if is_html and self._skip_html:
            return
        room, size = self._room[is_html], part.end - part.body_start
        if size > room and len(part.data()) > room:
            self.is_cut = True
            self._warnings.add("The text is too long to convert in full; the raw source has all of it.")
        text = part.text(room) if room else ""
        self._room[is_html] = max(room - (size or len(text)), 0)  # The body of a winmail.dat has no size until now.
        if "\ufffd" in text:
            self._warnings.add(BAD_BYTES)
        if is_html:
            document = Document(text, self._warnings, compact=self.is_compact)
            if document.outline.pieces or document.outline.links:
                yield Passage(document=document)
            return
        text = visible(text, self._warnings)
        parameters = part.header.type_parameters
        if parameters.get("format", "").lower() == "flowed":
            text = plain.unflow(text, delete_space=parameters.get("delsp", "").lower() == "yes")
        elif part.content_type in ("text/enriched", "text/richtext"):
            text = plain.from_enriched(text)
        yield from _plain(text)

    def _passages(self, part: Part) -> Iterator[Passage]:
        if part.content_type == "multipart/alternative":
            yield from self._best(part.children)
        elif part.is_multipart:
            for child in part.children:
                yield from self._passages(child)
        elif isinstance(part, InnerFile):
            return
        elif part.contents and container_kind(part.content_type, part.filename) == SMIME:
            yield from self.read(part.contents)
        elif part.content_type in MAIL_TYPES:
            yield from self.enclosed(part.children[0])
        elif part.content_type in CALENDAR_TYPES:
            text = part.text(self._calendar_room)
            self._calendar_room = max(self._calendar_room - len(text), 0)
            description = describe_calendar(visible(text, self._warnings))
            if description not in self._calendars:  # An invitation often comes both inline and as a file.
                self._calendars.add(description)
                yield from _plain(description)
        elif _is_text(part):
            yield from self.prose(part)
        elif part.content_type == "application/pgp-encrypted":
            self._warnings.add("The mail is encrypted, so its text cannot be read.")

    def _best(self, versions: list[Part]) -> Iterator[Passage]:
        """HTML, or else plain text, or else anything. A calendar is shown as well."""

        def rank(version: Part) -> int:
            types = {part.content_type for part in version.walk(into_mail=False)}
            return 0 if "text/html" in types else 1 if "text/plain" in types else 2

        chosen: list[Passage] = []
        for version in sorted(versions, key=rank):
            if version.content_type not in CALENDAR_TYPES:
                passages = self.read(version)
                if any(not passage.document or passage.document.outline.has_words for passage in passages):
                    chosen = passages
                    break
                chosen = chosen or passages
        yield from chosen
        for version in versions:
            if version.content_type in CALENDAR_TYPES:
                yield from self._passages(version)

    def enclosed(self, mail: Part) -> Iterator[Passage]:
        values = ((name, one_line(mail.header.text(name.lower()), self._warnings)) for name in _SHOWN_HEADERS)
        lines = ["---------- Forwarded message ----------", *(f"{name}: {value}" for name, value in values if value)]
        for passage in (*_plain("\n".join(lines)), *self.read(mail)):
            yield Passage(passage.text, passage.document, is_enclosed=True)


def _plain(text: str) -> Iterator[Passage]:
    if text := text.rstrip().lstrip("\n"):
        yield Passage(text)
