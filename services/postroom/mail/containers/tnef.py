"""Read the body and the files of Outlook's winmail.dat ([MS-OXTNEF]). What stands before any damage is kept."""

import struct
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from itertools import islice

from postroom.mail import limits
from postroom.mail.characters import Warnings
from postroom.mail.charsets import decode
from postroom.mail.containers.files import TNEF, InnerFile, multipart_of
from postroom.mail.containers.rtf import read_compressed_rtf
from postroom.mail.fields import Header
from postroom.mail.mime import Part

_SIGNATURE = b"\x78\x9f\x3e\x22"
_CODE_PAGE, _NEXT_FILE, _PROPERTY_LISTS = 0x9007, 0x9002, (0x9003, 0x9005)
# MAPI properties ([MS-OXPROPS]), and the older attributes that hold the same.
_BODY, _RTF, _HTML, _HTML_CODE_PAGE = 0x1000, 0x1009, 0x1013, 0x3FDE
_DATA, _SHORT_NAME, _LONG_NAME, _DISPLAY_NAME, _CONTENT_ID = 0x3701, 0x3704, 0x3707, 0x3001, 0x3712
_AS_PROPERTY = {0x800C: _BODY, 0x800F: _DATA, 0x8010: _SHORT_NAME}
_OBJECT, _UNICODE, _MANY = 0x0D, 0x1F, 0x1000
_VARIABLE = (_OBJECT, 0x1E, _UNICODE, 0x102)
_FIXED = {**dict.fromkeys((1, 2, 3, 4, 0x0A, 0x0B), 4), **dict.fromkeys((5, 6, 7, 0x14, 0x40), 8), 0x48: 16}
_Properties = dict[int, bytes | str]


class _Body(Part):
    """Outlook repeats the body beside winmail.dat, so this one is seldom read, and is unpacked only then."""

    def __init__(self, mail: _Properties, charset: str) -> None:
        super().__init__(Header({}, set()), "text/html", b"", 0, 0, 0)
        self._mail, self._charset = mail, charset

    def data(self) -> bytes:
        return self.text().encode(errors="replace")

    def text(self, limit: int = limits.HTML_BYTES) -> str:
        mail = self._mail
        if html := mail.get(_HTML):
            stated = int.from_bytes(page, "little") if isinstance(page := mail.get(_HTML_CODE_PAGE), bytes) else 0
            return html[:limit] if isinstance(html, str) else decode(html[:limit], _charset(stated), is_html=True)
        rtf = mail.get(_RTF)
        text, is_html = read_compressed_rtf(rtf) if isinstance(rtf, bytes) else ("", False)
        text = (text or _text(mail.get(_BODY, ""), self._charset))[:limit]
        return (
            text if is_html else f"<div style='white-space:pre-wrap'>{text.replace('&', '&amp;').replace('<', '&lt;')}"
        )


def contents(data: bytes, warnings: Warnings) -> Part:
    """The body, then the files. Raises ValueError if it is no TNEF."""
    if not data.startswith(_SIGNATURE):
        raise ValueError("It is damaged.")
    owners: list[_Properties] = [{}]
    charset = ""
    values = _values(BytesIO(data))
    try:
        for name, value in islice(values, limits.TNEF_VALUES):
            if name == _NEXT_FILE:
                owners.append({})
            elif name == _CODE_PAGE and isinstance(value, bytes):
                charset = _charset(int.from_bytes(value[:4], "little"))
            elif name:
                owners[-1][name] = value
        if next(values, None) or len(owners) > limits.ZIP_FILES + 1:
            warnings.add(f"winmail.dat has more than {limits.ZIP_FILES} files or too many fields; the rest was left.")
    except (struct.error, KeyError):
        warnings.add("winmail.dat is damaged; only its start was read.")
    files = [_file(owner, charset) for owner in owners[1 : limits.ZIP_FILES + 1] if isinstance(owner.get(_DATA), bytes)]
    return multipart_of([_Body(owners[0], charset), *files])


def _file(properties: _Properties, charset: str) -> InnerFile:
    data = properties[_DATA]
    assert isinstance(data, bytes)
    name = properties.get(_LONG_NAME) or properties.get(_SHORT_NAME) or properties.get(_DISPLAY_NAME, "")
    content_id = _text(properties.get(_CONTENT_ID, ""), charset)
    file = InnerFile(_text(name[:1000], charset), len(data), partial(bytes, data), content_id)
    if data.startswith(_SIGNATURE):  # An attached mail.
        file.content_type = TNEF
    elif not file.filename:
        file.is_attached = True
    return file


def _values(source: BytesIO) -> Iterator[tuple[int, bytes | str]]:
    source.seek(6)
    while len(head := source.read(9)) == 9:
        _, name, _, length = struct.unpack("<BHHI", head)
        value = source.read(length)
        struct.unpack("<H", source.read(2))  # The checksum is missing if the file was cut short.
        if name in _PROPERTY_LISTS:
            yield from _properties(BytesIO(value))
        yield _AS_PROPERTY.get(name, name), value


def _properties(source: BytesIO) -> Iterator[tuple[int, bytes | str]]:
    def number() -> int:
        return int(struct.unpack("<I", source.read(4))[0])

    def padded(length: int) -> bytes:
        value, _ = source.read(length), source.read(-length % 4)
        return value

    for _ in range(number()):
        name, kind = divmod(number(), 1 << 16)
        if name >= 0x8000:  # It has a GUID, and a number or a name, of its own.
            name, _guid = 0, source.read(16)
            padded(number() if number() else 4)
        single = kind & ~_MANY
        yield 0, b""  # So that even a property without values counts towards the limit.
        for _ in range(number() if kind & _MANY or single in _VARIABLE else 1):
            value = padded(number() if single in _VARIABLE else _FIXED[single])
            yield (
                name,
                value.decode("utf-16-le", "replace") if single == _UNICODE else value[16 * (single == _OBJECT) :],
            )


def _text(value: bytes | str, charset: str) -> str:
    return (value if isinstance(value, str) else decode(value, charset)).rstrip("\0")


def _charset(code_page: int) -> str:
    named = {65001: "utf-8", 20866: "koi8-r", 21866: "koi8-u", 51932: "euc-jp", 51949: "euc-kr", 54936: "gb18030"}
    return named.get(code_page, f"iso-8859-{code_page - 28590}" if 28590 < code_page < 28606 else f"cp{code_page}")
