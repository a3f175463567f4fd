"""A file inside a container, as a Part. Its bytes are unpacked only when they are asked for."""

import mimetypes
from collections.abc import Callable, Sequence
from functools import cache

from postroom.mail.fields import Header
from postroom.mail.mime import Part

DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PPTX = "application/vnd.openxmlformats-officedocument.presentationml.presentation"
TNEF = "application/ms-tnef"
ZIP = "application/zip"
SMIME = "application/pkcs7-mime"
_TYPES = {
    "docx": DOCX,
    "docm": DOCX,
    "xlsx": XLSX,
    "xlsm": XLSX,
    "pptx": PPTX,
    "pptm": PPTX,
    "p7m": SMIME,
    "ics": "text/calendar",
    "webp": "image/webp",
    "avif": "image/avif",
    **dict.fromkeys(("text", "md", "log", "yaml", "yml"), "text/plain"),
}


class InnerFile(Part):
    def __init__(self, name: str, size: int, read: Callable[[], bytes], content_id: str = "") -> None:
        fields = {"content-id": [content_id.encode(errors="replace").decode("latin-1")]}
        super().__init__(Header(fields, set()), type_by_name(name) or "application/octet-stream", b"", 0, 0, 0)
        self.filename, self.is_attached = name, not content_id
        self._size, self._read = size, read

    def data(self) -> bytes:
        return self._read()

    def size(self) -> int:
        return self._size


def multipart_of(parts: Sequence[Part]) -> Part:
    return Part(Header({}, set()), "multipart/mixed", b"", 0, 0, 0, list(parts))


def type_by_name(name: str) -> str | None:
    extension = name.rpartition(".")[2].lower() if "." in name else ""
    return _TYPES.get(extension) or _standard_types().get(f".{extension}")


@cache
def _standard_types() -> dict[str, str]:
    return mimetypes.MimeTypes().types_map[True]  # Python's own table, which is the same on every machine.
