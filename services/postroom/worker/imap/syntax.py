"""Write IMAP commands and read responses (RFC 9051 §9), with no I/O.

Text enters a command only through `string` or `flag`, so it can never end the command or add an argument.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

from imapclient import imap_utf7

from postroom.worker.imap.faults import TooLong
from postroom.worker.imap.fetched import DRAFT, FetchedMail

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_LONGEST_TEXT, _MOST_LITERALS = 1_000_000, 200
"""In one response. It is scanned again as each packet of it comes, on the event loop."""
_LONGEST_PARTS = 16384
_QUOTABLE = re.compile(rb"[ -~]*")
_FLAG = re.compile(r"\\?[A-Za-z0-9$_][A-Za-z0-9$_.:/+-]*")
_LITERAL = re.compile(rb"\{(\d{1,12})\}\Z")
_STATUS = re.compile(rb"\+|\S+ (?:OK|NO|BAD|BYE)\b", re.IGNORECASE)
_QUOTED = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRING = re.compile(rb'%b|[^ "]+' % _QUOTED)
_WORD = re.compile(rb'%b|[()]|[^ "()]+' % _QUOTED)
_LIST = re.compile(rb"\* LIST \(([^)]*)\) +(%b|\S+) +(%b|\S+)" % (_QUOTED, _QUOTED), re.IGNORECASE)
# Each item is consumed whole, so a keyword or a quoted body cannot pass for another item.
# Closing marks are optional, so that an item left open is scanned once and not from every place in it.
_ITEM = re.compile(
    rb"[( ](?:UID (?P<uid>\d{1,10})|RFC822\.SIZE (?P<size>\d{1,19})|FLAGS \((?P<flags>[^)]*)\)?"
    rb'|INTERNALDATE "(?P<arrived>[^"]*)"'
    rb'|X-GM-THRID (?P<thread>\d{1,20})|X-GM-LABELS \((?P<labels>(?:%b|[^)"])*+)\)?'
    rb'|BODYSTRUCTURE (?P<parts>(?:%b|[^" ]++| (?!UID \d))*+)'
    rb"|BODY\[[^][]*\](?:<\d+>)? (?:NIL|(?P<data>~?\{\d+\}|%b)))" % (_QUOTED, _QUOTED, _QUOTED),
    re.IGNORECASE,
)
_FILE_PART = re.compile(rb'"(?:file)?name[*"]|"attachment"|\((?!"text" "(?:plain|html)")"[^"]*" "[^"]*" (?:nil|\()')
_UNREADABLE = re.compile(rb'[{\\]|=\?|name\*|tnef|octet-stream|"message"')
"""An encoded name, or a part whose real name or type shows only when it is read."""
_TIME = re.compile(r" ?(\d\d?)-(\w{3})-(\d{4}) (\d\d:\d\d:\d\d) ([+-]\d{4})")


class Literal(bytes):
    """Bytes that are sent with their length before them."""


Command = Sequence[bytes]
"""Its words, to be joined by spaces."""


def string(text: str | bytes) -> bytes:
    data = (text.encode(errors="replace") if isinstance(text, str) else text).replace(b"\0", b"")
    if not _QUOTABLE.fullmatch(data):
        return Literal(data)
    return b'"%b"' % data.replace(b"\\", b"\\\\").replace(b'"', b'\\"')


def flag(name: str) -> bytes:
    if not _FLAG.fullmatch(name):
        raise ValueError(f"{name[:70]!r} is not a flag")
    return name.encode()


def day(when: date) -> bytes:
    return f"{when.day}-{_MONTHS[when.month - 1]}-{when.year:04}".encode()


@lru_cache(maxsize=64)
def fetch_items(limit: int, fields: tuple[str, ...] = (), *, offset: int = 0, gmail: bool = False) -> bytes:
    """Ask for `limit` bytes of the named header fields, or else of the whole mail.

    iCloud answers RFC822 with no body, and only PEEK leaves a mail unread.
    """
    names = b" ".join(name.encode() if _FLAG.fullmatch(name) else string(name) for name in dict.fromkeys(fields))
    section = b"HEADER.FIELDS (%b)" % names.upper() if fields else b""
    extras = b" X-GM-LABELS X-GM-THRID" * gmail
    return b"(UID FLAGS INTERNALDATE RFC822.SIZE%b BODY.PEEK[%b]<%d.%d>)" % (extras, section, offset, limit)


def uid_set(uids: Iterable[int]) -> bytes:
    runs: list[list[int]] = []
    for uid in sorted(set(uids)):
        if runs and runs[-1][1] == uid - 1:
            runs[-1][1] = uid
        else:
            runs.append([uid, uid])
    return b",".join(b"%d" % low if low == high else b"%d:%d" % (low, high) for low, high in runs)


def uids_in(text: str, most: int) -> list[int]:
    """The members of a set such as `4,7:9`, in its order, as far as `most`."""
    uids: list[int] = []
    for run in text.split(","):
        ends = [int(end) for end in run.split(":") if end]
        uids += range(min(ends, default=1), max(ends, default=0) + 1)[: most - len(uids)]
    return uids


class Response(NamedTuple):
    text: bytes
    """Its lines, joined. Each literal's length stands in its place."""
    literals: list[bytes]


def take_response(buffer: bytearray) -> Response | None:
    """Remove the first response from `buffer`, if all of it is there."""
    start, lines, spans = 0, list[bytes](), list[tuple[int, int]]()
    room = _LONGEST_TEXT
    while (end := buffer.find(b"\n", start)) >= 0:
        if (room := room - (end - start)) < 0 or len(spans) > _MOST_LITERALS:
            raise TooLong
        line = bytes(buffer[start:end]).removesuffix(b"\r")
        lines.append(line)
        literal = line.endswith(b"}") and not _STATUS.match(lines[0]) and _LITERAL.search(line[-14:])
        if not literal:
            with memoryview(buffer) as view:
                literals = [bytes(view[low:high]) for low, high in spans]
            del buffer[: end + 1]
            return Response(b"".join(lines), literals)
        start = end + 1 + int(literal[1])
        spans.append((end + 1, start))
    return None


@dataclass(slots=True)
class PartialFetch(FetchedMail):
    """A mail that is being put together from FETCH responses, of which a server may send several."""

    number: int = 0
    """Its place in the folder, from 1."""
    parts: bytes | None = None
    """Its BODYSTRUCTURE in lower case and unparsed, unless that is long."""

    def take(self, response: Response) -> set[str]:
        """Add the items of a FETCH response, and say which they were."""
        told, literals = set(), iter(response.literals)
        for item in _ITEM.finditer(response.text):
            if name := item.lastgroup:
                told.add(name)
                self._set(name, item[name], literals)
        if self.labels and DRAFT in self.labels and DRAFT not in self.flags:  # Gmail leaves it out in All Mail.
            self.flags.append(DRAFT)
        return told

    def _set(self, name: str, value: bytes, literals: Iterator[bytes]) -> None:
        if name == "uid":
            self.uid = int(value)
        elif name == "size":
            self.size = int(value)
        elif name == "flags":
            # \Recent belongs to a session, not to the mail.
            self.flags = [each for each in value.decode(errors="replace").split() if each.lower() != "\\recent"]
        elif name == "arrived":
            self.arrived = _time(value.decode(errors="replace"))
        elif name == "parts":
            self.parts = value.lower() if len(value) < _LONGEST_PARTS else None
        elif name == "thread":
            self.provider_thread = int(value)
        elif name == "labels":
            self.labels = [decode_name(read_string(word, literals)) for word in _STRING.findall(value)]
        else:
            self.data = read_string(value, literals)


def may_have_attachment(parts: bytes | None, text: str) -> bool:
    """False only if `PartialFetch.parts` rules out an attachment with this text in its name or type."""
    if parts is None:
        return True
    if not _FILE_PART.search(parts):
        return False
    return not text.isascii() or bool(_UNREADABLE.search(parts)) or text.lower().encode() in parts.replace(b'" "', b"/")


def read_list(response: Response) -> tuple[list[bytes], bytes | None, bytes] | None:
    """The attributes, delimiter and name in a LIST response, or None for any other."""
    if not (found := _LIST.match(response.text)):
        return None
    literals = iter(response.literals)
    delimiter = None if found[2].upper() == b"NIL" else read_string(found[2], literals)
    return found[1].split(), delimiter, read_string(found[3], literals)


def read_namespaces(response: Response) -> list[list[bytes]]:
    """The prefixes of each kind in a NAMESPACE response (RFC 2342): personal, other users', and shared."""
    kinds: list[list[bytes]] = []
    name, _, rest = response.text[2:].partition(b" ")
    depth, last, literals = 0, b"", iter(response.literals)
    for word in _WORD.findall(rest) if name.upper() == b"NAMESPACE" else ():
        value = read_string(word, literals)
        if depth == 0:
            kinds.append([])
        elif (depth, last) == (2, b"("):
            kinds[-1].append(value)
        depth, last = depth + (word == b"(") - (word == b")"), word
    return kinds


def read_string(word: bytes, literals: Iterator[bytes]) -> bytes:
    """The value of an atom, of a quoted string, or of the next literal."""
    if word.startswith(b'"'):
        return re.sub(rb"\\(.)", rb"\1", word[1:-1])
    return next(literals, b"") if _LITERAL.search(word) else word


def decode_name(written: bytes) -> str:
    """A folder's or label's name. One that is not modified UTF-7 (RFC 3501 §5.1.3), such as R&D, stands for itself."""
    with contextlib.suppress(UnicodeError):
        if imap_utf7.encode(name := imap_utf7.decode(written)) == written:
            return str(name)
    return written.decode(errors="replace")


def _time(text: str) -> datetime | None:
    if not (found := _TIME.fullmatch(text)):
        return None
    number, month, year, clock, zone = found.groups()
    try:
        return datetime.fromisoformat(f"{year}-{_MONTHS.index(month.title()) + 1:02}-{number:0>2}T{clock}{zone}")
    except ValueError:
        return None
