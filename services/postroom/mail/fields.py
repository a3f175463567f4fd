"""Read a header block and the small grammars inside it, in linear time, however it is malformed.

A raw value holds one character for each byte, so nothing is lost before its charset is known.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from itertools import groupby, islice
from urllib.parse import unquote

from postroom.mail import limits
from postroom.mail.characters import Warnings
from postroom.mail.charsets import decode
from postroom.mail.transfer import from_base64, from_quoted_printable

# Before Python 3.11.5, as on Debian 12, a possessive group whose last round fails part way ends in the wrong place.
# A last alternative that never matches, `|(?!)`, puts it right. Every pattern with such a group needs one.
_NAME = rb"[!-9;-~]{1,200}+"
# A line after a semicolon continues the field even where the sender forgot to indent it.
_VALUE = rb"[ \t]*+:([^\n]*+(?:\n(?:[ \t]|(?:(?<=;\n)|(?<=;\r\n))(?=[\w*-]++=))[^\n]*+|(?!))*+)\n?"
_FIELD = re.compile(rb"^(" + _NAME + rb")" + _VALUE, re.MULTILINE)
_USUAL = re.compile("content-|x-|mime-|received|d(kim|omainkey)-|arc-|b?cc$")
_BASE64_LINE = re.compile(rb"[A-Za-z0-9+/=]{4,}+\s*?(?:\n|\Z)")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_ENCODED_WORD = re.compile(
    r"=\?([^?\s]{0,60})\?([bq])\?([^?]*+(?:\?(?!=)(?:[^?=]++|=(?!\?))*+){0,3})\?=", re.IGNORECASE
)
_INNER_QUOTE = r'"(?=[^;="]{1,200}+")'  # Not escaped, as in name="The "big" plan.pdf".
_PARAMETER = re.compile(
    rf"""(?<![^\s;"])([^\s;="]++)\s*+=\s*+(?:"((?:[^"\\]|\\.|{_INNER_QUOTE}|(?!))*+)\\?"?|((?:[^;\s]++|\s++(?![\w*-]++=)|(?!))*+))"""
)
_SECTION = re.compile(r"([^*]+)\*(?:(\d{1,4})(\*?))?")
_LEXEME = re.compile(r'"(?:[^"\\]|\\.)*+"|(?:[^"()\\]|\\.)++|.', re.DOTALL)
_IN_COMMENT = re.compile(r"\\.|[()]", re.DOTALL)
_MESSAGE_ID = re.compile(r"<([^<>]{1,900})>")
_PRINTABLE = re.compile(r"[!-;=?-~]{1,900}")


@dataclass
class Header:
    fields: dict[str, list[str]]
    """Lower-case names to their unfolded raw values, in order."""
    cut: set[str]
    """The names of fields that were not read in full."""

    def first(self, name: str) -> str:
        values = self.fields.get(name)
        return values[0] if values else ""

    def text(self, name: str) -> str:
        return self.decoded(self.first(name))

    def decoded(self, value: str) -> str:
        return decode_words(self.characters(value))

    def characters(self, value: str) -> str:
        """Raw bytes in a header are UTF-8 (RFC 6532) or, from older programs, in the charset of the body."""
        if value.isascii() and "\x1b$" not in value:
            return value
        charset = self.type_parameters.get("charset", "")
        return decode(value.encode("latin-1"), otherwise="" if "utf" in charset.lower() else charset)

    @cached_property
    def type_parameters(self) -> dict[str, str]:
        return parameters(self.first("content-type"))

    def keyword(self, name: str) -> str:
        """The first word of a field, such as the media type of Content-Type."""
        value = self.first(name).partition(";")[0]
        words = value and without_comments(value).lower().replace(" /", "/").replace("/ ", "/").split()
        return words[0].strip("\"',") if words else ""


def split_header(raw: bytes, start: int, end: int, needed: re.Pattern[bytes], warnings: Warnings) -> tuple[Header, int]:
    """The header that begins at `start`, and where its body begins."""
    header = Header({}, set())
    if raw.startswith((b"\n", b"\r\n"), start, end):
        return header, raw.index(b"\n", start) + 1
    blank = _BLANK_LINE.search(raw, start, end)
    stop, body = (blank.start() + 1, blank.end()) if blank else (end, end)
    read_to = start
    for found in _bounded_fields(raw, start, stop, needed, header, warnings):
        name = found[1].decode().lower()
        if found.start() > read_to and not header.cut and not (_USUAL.match(name) or needed.match(found[0])):
            continue  # After a line that is no field, this may as well be prose with a colon in it.
        begin, finish = found.span(2)
        if finish - begin > limits.FIELD_BYTES:
            finish = begin + limits.FIELD_BYTES
            header.cut.add(name)
            warnings.add(f"A header field is longer than {limits.FIELD_BYTES} bytes and was cut.")
        value = raw[begin:finish].translate(None, b"\r\n").strip().decode("latin-1")
        header.fields.setdefault(name, []).append(value)
        read_to = found.end()
    # Lines that follow the last field are a body without its blank line, unless they would spoil an encoded one.
    if read_to >= stop or header.cut:
        return header, body
    is_encoded = header.keyword("content-transfer-encoding") == "base64"
    return header, body if is_encoded and not _BASE64_LINE.match(raw, read_to, stop) else read_to


def pattern_for_fields(names: tuple[str, ...]) -> re.Pattern[bytes]:
    """A pattern that finds just these fields."""
    return re.compile(rb"^(" + "|".join(names).encode() + rb")" + _VALUE, re.MULTILINE | re.IGNORECASE)


def starts_with_field(raw: bytes, start: int, end: int) -> bool:
    return _FIELD.match(raw, start, min(end, start + 300)) is not None


def _bounded_fields(
    raw: bytes, start: int, stop: int, needed: re.Pattern[bytes], header: Header, warnings: Warnings
) -> Iterator[re.Match[bytes]]:
    everything = _FIELD.finditer(raw, start, stop)
    yield from islice(everything, limits.FIELDS)
    if beyond := next(everything, None):
        warnings.add(
            f"The header has more than {limits.FIELDS} fields; only the essential ones among the rest were read."
        )
        header.cut.add("")  # Marks the header as cut, without naming a field.
        essential = needed.finditer(raw, beyond.start(), stop)
        yield from islice(essential, limits.FIELDS)
        if next(essential, None):
            header.cut.add("from")  # Another From may lie beyond.


def _decode_short(data: bytes, charset: str) -> str:
    """A field is too short to detect its charset from, and a fingerprint must not rest on a guess."""
    return decode(data, charset, otherwise="")


def decode_words(text: str, decode: Callable[[bytes, str], str] = _decode_short) -> str:
    """Decode RFC 2047 words. Neighbours are joined as bytes first, since senders split characters between them."""
    if "=?" not in text:
        return text
    pieces: list[tuple[str | None, bytes]] = []
    position = 0
    for word in _ENCODED_WORD.finditer(text):
        between = text[position : word.start()]
        if between.strip() or not position:
            pieces.append((None, between.encode(errors="replace")))
        payload = word[3].encode(errors="replace")
        data = from_base64(payload) if word[2] in "bB" else from_quoted_printable(payload, header=True)
        pieces.append((word[1].partition("*")[0].lower(), data))
        position = word.end()
    pieces.append((None, text[position:].encode(errors="replace")))
    return "".join(
        decode(b"".join(data for _, data in run), charset or "utf-8")
        for charset, run in groupby(pieces, key=lambda piece: piece[0])
    )


def parameters(value: str) -> dict[str, str]:
    """A MIME field's raw parameters. Those in RFC 2231's form win, and come back as UTF-8 bytes."""
    plain: dict[str, str] = {}
    sections: dict[str, dict[int, tuple[str, bool]]] = {}
    for name, quoted, bare in _PARAMETER.findall(value):
        text = re.sub(r'\\(["\\])', r"\1", quoted) if "\\" in quoted else quoted or bare.strip()
        if section := _SECTION.fullmatch(name.lower()):
            sections.setdefault(section[1], {}).setdefault(int(section[2] or 0), (text, section[3] != ""))
        else:
            plain.setdefault(name.lower(), text)
    for name, numbered in sections.items():
        charset = ""
        joined: list[str] = []
        for _, (text, is_encoded) in sorted(numbered.items()):
            if is_encoded and not joined and text.count("'") >= 2:
                charset, _, text = text.split("'", 2)
            joined.append(unquote(text, "latin-1") if is_encoded else text)
        text = _decode_short("".join(joined).encode("latin-1"), charset)
        plain[name] = text.encode(errors="replace").decode("latin-1")
    return plain


def without_comments(value: str) -> str:
    """The value with a space for each comment. An unclosed parenthesis hides nothing."""
    if "(" not in value:
        return value
    kept, position = [], 0
    while lexeme := _LEXEME.match(value, position):
        position = lexeme.end()
        if lexeme[0] != "(":
            kept.append(lexeme[0])
            continue
        depth = 1
        for mark in _IN_COMMENT.finditer(value, position):
            depth += (mark[0] == "(") - (mark[0] == ")")
            if not depth:
                kept.append(" ")
                position = mark.end()
                break
        else:
            return "".join(kept) + value[lexeme.start() :]
    return "".join(kept)


def message_ids(value: str) -> list[str]:
    """The identifiers in a field, with angle brackets, and safe to write into another header."""
    found = _MESSAGE_ID.findall(value) or [word for word in value.split() if "@" in word or word == value]
    packed = ("".join((without_comments(one) if " " in one else one).split()) for one in found)
    return [f"<{one}>" for one in packed if _PRINTABLE.fullmatch(one)]


def parse_date(value: str) -> datetime | None:
    value = re.sub(r"\s*:\s*", ":", without_comments(value[:200]))
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            date = parse(value)
            date = date if date.tzinfo else date.replace(tzinfo=UTC)
            date.astimezone(UTC)  # Raises at the ends of the calendar.
        except (ValueError, OverflowError, IndexError):
            continue
        return date
    return None
