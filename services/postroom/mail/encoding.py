"""Write header fields and bodies so that any text stays text: no value can end its field or begin another.

Python's `email` package does not keep that promise. On 3.11.7 it turns the subject `=?utf-8?q?=0ABcc:_eve@evil.test?=`
into a real Bcc line, does the same in a file name, and encodes a long In-Reply-To so that it no longer threads.
Guarding its input is not enough: it also folds a long display name so that the field no longer names its address.
"""

import base64
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

import idna

from postroom.mail.characters import Warnings
from postroom.mail.mime import MAIL_TYPES, Part, parse_mail

Mailbox = tuple[str, str]
"""A display name, which may be empty, and an address."""

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~\-\u00a1-\ud7ff\ue000-\U0010ffff]+"
_ADDRESS = re.compile(rf'({_ATOM}(?:\.{_ATOM})*|"(?:[ !#-\[\]-~]|\\[ -~])+")@([^\s@<>(),;:\\"\[\]]+|\[[\w:.]+\])')
_ASCII_DOMAIN = re.compile(r"[A-Za-z0-9_-]+(?:\.[A-Za-z0-9_-]+)*|\[[\w:.]+\]")
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_LONG_LINE = re.compile(rb"^[^\n]{998}", re.MULTILINE)
_WORD_BYTES = 39  # As an encoded word this fits the 76 columns of RFC 2047 §2, even after a field's name.


def field(name: str, words: Iterable[str]) -> bytes:
    """A field, folded between its words."""
    lines = [f"{name}:"]
    for position, word in enumerate(words):
        if position and word and len(lines[-1]) + len(word) >= 76:
            lines.append("")
        lines[-1] += f" {word}"
    return "\r\n".join(lines).encode() + b"\r\n"


def text_field(name: str, text: str) -> bytes:
    text = _flat(text)
    words = text.split(" ")
    is_plain = text.isascii() and "=?" not in text and " " * 70 not in text and max(map(len, words)) < 900
    return field(name, words if is_plain else _encoded_words(text))


def address_field(name: str, mailboxes: Sequence[Mailbox]) -> bytes:
    """Nothing if there are no mailboxes."""
    words: list[str] = []
    for display_name, address in mailboxes:
        if words:
            words[-1] += ","
        phrase = _phrase(_flat(display_name))
        words += [*phrase, f"<{wire_address(address)}>"] if phrase else [wire_address(address)]
    return field(name, words) if words else b""


def id_field(name: str, ids: Iterable[str]) -> bytes:
    """Nothing if no identifier is well formed."""
    well_formed = list(filter(_MESSAGE_ID.fullmatch, ids))
    return field(name, well_formed) if well_formed else b""


def wire_address(address: str) -> str:
    """The address with its domain in ASCII, so that only a local part can call for SMTPUTF8."""
    parts = _ADDRESS.fullmatch(address) if len(address) <= 254 and address.isprintable() else None
    try:
        domain = "" if not parts else parts[2] if parts[2].isascii() else idna.encode(parts[2], uts46=True).decode()
    except UnicodeError:
        domain = ""
    if not parts or not _ASCII_DOMAIN.fullmatch(domain):
        raise ValueError(f"{address[:100]!r} is not a mail address")
    return f"{parts[1]}@{domain}"


def parameter(name: str, value: str) -> list[str]:
    """The words of a MIME parameter, in RFC 2231's form unless it is plain and short."""
    value = _flat(value)
    if value.isascii() and len(value) < 200 and not re.search(r'["\\]|=\?', value):
        return [f'{name}="{value}"']
    pieces = [quote(piece, safe="") for piece in _pieces(value, 18)]
    if len(pieces) <= 3:
        return [f"{name}*=utf-8''{''.join(pieces)}"]
    pieces[0] = f"utf-8''{pieces[0]}"
    return [f"{name}*{n}*={piece}{';' * (n < len(pieces) - 1)}" for n, piece in enumerate(pieces)]


def crlf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\r\n")


def to_base64(data: bytes) -> bytes:
    return base64.encodebytes(data).replace(b"\n", b"\r\n")


def is_seven_bit(data: bytes) -> bool:
    """RFC 2045 §2.7."""
    return data.isascii() and b"\0" not in data and not _LONG_LINE.search(data)


def seven_bit_mail(raw: bytes) -> bytes | None:
    """The mail with each 8-bit part encoded again, or None if that is not enough."""
    mail = crlf(_encoded_again(parse_mail(raw, Warnings())))
    return mail if is_seven_bit(mail) else None


def _encoded_again(part: Part) -> bytes:
    whole = part.source[part.start : part.end]
    if is_seven_bit(whole) or any(child.source is not part.source for child in part.children):
        return whole
    if part.is_multipart or part.content_type in MAIL_TYPES:
        pieces, position = [], part.start
        for child in part.children:
            pieces += [part.source[position : child.start], _encoded_again(child)]
            position = child.end
        return b"".join([*pieces, part.source[position : part.end]])
    header = part.source[part.start : part.body_start]
    header = re.sub(rb"(?im)^content-transfer-encoding[ \t]*:.*\n(?:[ \t].*\n)*", b"", header).rstrip()
    return (header + b"\r\nContent-Transfer-Encoding: base64\r\n\r\n").lstrip() + to_base64(part.data())


def _flat(text: str) -> str:
    return _CONTROLS.sub(" ", text).encode(errors="replace").decode().strip()


def _phrase(name: str) -> list[str]:
    if not name.isascii() or "=?" in name or len(name) > 400:
        # Some readers put a space between encoded words in a name, so it stays one word if it can.
        return _encoded_words(name, 600)
    if re.fullmatch(r"\w+(?: \w+)*|", name):
        return name.split()
    return ['"' + re.sub(r'(["\\])', r"\\\1", name) + '"']


def _encoded_words(text: str, size: int = _WORD_BYTES) -> list[str]:
    return [f"=?utf-8?b?{base64.b64encode(piece).decode()}?=" for piece in _pieces(text, size)]


def _pieces(text: str, size: int) -> list[bytes]:
    """UTF-8 in pieces of at most `size` bytes, cut between characters."""
    pieces = [b""]
    for character in map(str.encode, text):
        if len(pieces[-1]) + len(character) > size:
            pieces.append(b"")
        pieces[-1] += character
    return pieces
