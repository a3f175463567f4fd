"""Read the RTF body of a winmail.dat: the HTML that it wraps ([MS-OXRTFEX]), or else the text that shows."""

import re
from itertools import groupby
from typing import NamedTuple

from postroom.mail import limits
from postroom.mail.charsets import decode

_TOKEN = re.compile(
    rb"\\([a-z]{1,32})(-?\d{1,9})? ?|\\'([0-9a-fA-F]{2})|\\([\\{}])|(\\.|[{}])|([^\\{}\r\n]++)", re.DOTALL
)
_FONT = re.compile(rb"\\f(\d{1,5})(?:\\[a-z]++-?\d*+ ?){0,3}?\\fcharset(\d{1,3})")
_CODE_PAGES = {128: 932, 129: 949, 134: 936, 136: 950, 161: 1253, 162: 1254, 163: 1258, 177: 1255, 178: 1256}
_CODE_PAGES |= {186: 1257, 204: 1251, 222: 874, 238: 1250}
_NOT_TEXT = {b"fonttbl", b"colortbl", b"stylesheet", b"info", b"pict", b"object", b"fldinst", b"\\*"}
_CHARACTERS = {b"par": "\n", b"line": "\n", b"row": "\n", b"\\\n": "\n", b"\\\r": "\n", b"tab": "\t", b"cell": " "}
_CHARACTERS |= {b"\\~": " ", b"\\_": "-", b"emdash": "—", b"endash": "–", b"bullet": "•"}
_CHARACTERS |= {b"lquote": "‘", b"rquote": "’", b"ldblquote": "“", b"rdblquote": "”"}


class _Formatting(NamedTuple):
    is_text: bool = True
    is_hidden: bool = False
    only_for_rtf: bool = False
    font: int = 0
    stand_ins: int = 1
    """How many characters follow each `\\u` for readers that do not know it."""


def read_compressed_rtf(data: bytes) -> tuple[str, bool]:
    """The text, and whether it is HTML. It is empty if the data is damaged or too large."""
    import compressed_rtf

    try:
        rtf = compressed_rtf.decompress(data)[: 4 * limits.RTF_BYTES] if len(data) <= limits.RTF_BYTES else b""
    except MemoryError:
        raise
    except Exception:  # The library raises a bare Exception for a wrong checksum.
        return "", False
    return _text(rtf), b"\\fromhtml" in rtf[:200]


def _text(rtf: bytes) -> str:
    usual = int(stated[1]) if (stated := re.search(rb"\\ansicpg(\d{3,5})", rtf[:200])) else 1252
    fonts = {int(font): _CODE_PAGES.get(int(charset), usual) for font, charset in _FONT.findall(rtf[:65536])}
    groups, to_skip = [_Formatting()], 0
    pieces: list[tuple[str, bytes]] = []
    for token in _TOKEN.finditer(rtf):
        word, digits, in_hex, escaped, symbol, text = token.groups()
        word, number, group = word or symbol, int(digits or 1), groups[-1]
        charset = "utf-16le"
        if word == b"{":
            groups.append(group)
        elif word == b"}":
            del groups[max(len(groups) - 1, 1) :]
        elif word == b"u":
            text, to_skip = (number % 65536).to_bytes(2, "little"), group.stand_ins
        elif word in _CHARACTERS:
            text = _CHARACTERS[word].encode(charset)
        elif word:
            groups[-1] = _changed(group, word, number)
        else:
            text, charset = text or escaped or bytes.fromhex(in_hex.decode()), f"cp{fonts.get(group.font, usual)}"
            text, to_skip = text[to_skip:], max(to_skip - len(text), 0)
        if text and group.is_text and not (group.is_hidden or group.only_for_rtf):
            pieces.append((charset, text))
    runs = groupby(pieces, key=lambda piece: piece[0])
    return "".join(decode(b"".join(text for _, text in run), charset, otherwise="") for charset, run in runs)


def _changed(group: _Formatting, word: bytes, number: int) -> _Formatting:
    if word in _NOT_TEXT or word == b"htmltag":
        return group._replace(is_text=word == b"htmltag")
    if word in (b"v", b"plain"):
        return group._replace(is_hidden=word == b"v" and number != 0)
    if word == b"htmlrtf":
        return group._replace(only_for_rtf=number != 0)
    if word == b"uc":
        return group._replace(stand_ins=max(number, 0))
    return group._replace(font=number) if word == b"f" else group
