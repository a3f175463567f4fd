"""Undo a transfer encoding. Damaged input gives what can be recovered, never an error."""

import binascii
import contextlib
import io
import re
import string

from postroom.mail.substitute import substitute

_ALPHABET = (string.ascii_letters + string.digits + "+/").encode()
_NOT_BASE64 = bytes(set(range(256)) - set(_ALPHABET))
_PADDED_RUN = re.compile(rb"([^=]++)(=*+)")
_FOOTER = re.compile(rb"\n\r?\n(?=--|__)")
_PROSE = re.compile(rb"\s*+(?:<[!a-zA-Z]|(?:[a-zA-Z][a-z\x80-\xff',.:-]{1,14}+ ){3})")
_STRAY_EQUALS = re.compile(rb"=(?![0-9A-Fa-f]{2}|\r?\n|\Z)([ \t\r]*+\n)?")
_LINE = re.compile(rb"[^\r\n]+")
_UU_BEGIN = re.compile(rb"^begin [0-7]{3,4} [^\n]*\n", re.MULTILINE)


def undo(encoding: str, data: bytes) -> bytes:
    if encoding == "base64":  # A server that quotes a mail may keep its label and drop its encoding.
        return data if _PROSE.match(data) else from_base64(data)
    if encoding.replace("_", "-").startswith("quoted"):
        return from_quoted_printable(data)
    if "uue" in encoding:
        return _from_uuencode(data)
    return data


def from_quoted_printable(data: bytes, *, header: bool = False) -> bytes:
    """RFC 2045 §6.7: relays may pad lines, and an `=` that begins no escape is itself. binascii drops text at both."""
    return binascii.a2b_qp(substitute(_STRAY_EQUALS, lambda stray: b"" if stray[1] else b"=3D", data), header=header)


def from_base64(data: bytes) -> bytes:
    """Some senders pad every line, some pad none, and lists append a footer in plain text."""
    footer = _FOOTER.search(data)
    if not footer and data.find(b"=", 0, max(len(data) - 8, 0)) < 0 and len(data) > 100:
        with contextlib.suppress(binascii.Error):  # What is well formed needs no copies.
            return binascii.a2b_base64(data)
    decoded = io.BytesIO()
    for run in _PADDED_RUN.finditer(data, 0, footer.start() if footer else len(data)):
        letters = run[1].translate(None, _NOT_BASE64)
        if decoded.tell() and ((len(letters) + len(run[2])) % 4 or b" " in run[1].strip()):
            break
        decoded.write(binascii.a2b_base64((letters[:-1] if len(letters) % 4 == 1 else letters) + b"=="))
    return decoded.getvalue()


def _from_uuencode(data: bytes) -> bytes:
    begin = _UU_BEGIN.search(data)
    if not begin:
        return data
    decoded = bytearray()
    for line in (found[0] for found in _LINE.finditer(data, begin.end())):
        if line.strip() == b"end":
            break
        length = (line[0] - 32) & 63
        try:
            decoded += binascii.a2b_uu(line[: 1 + (length * 4 + 2) // 3])
        except binascii.Error:
            break
    return bytes(decoded)
