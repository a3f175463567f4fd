"""What Word, Excel and PowerPoint files share: a ZIP of XML, which is unpacked only as far as the limits allow."""

import io
import logging
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from postroom.mail import limits
from postroom.mail.containers.zip_file import ZipReader, check_size

SMALLEST_POINTS = 2.5
_log = logging.getLogger(__name__)


def unpack(data: bytes, what: str) -> dict[str, bytes]:
    """The XML, by file name. Raises ValueError, naming the cause."""
    try:
        archive = ZipReader(data, limits.OFFICE_FILES)
        entries = [entry for entry in archive.entries if entry.filename.endswith((".xml", ".rels"))]
        check_size(entries, limits.OFFICE_BYTES)
        files = {entry.filename: archive.read(entry) for entry in entries}
        if any(b"<!DOCTYPE" in content for content in files.values()):  # Office writes none, and entities can multiply.
            raise ValueError("It is damaged.")
    except ValueError as error:
        raise ValueError(f"The {what} cannot be read. {error}") from None
    return files


def packed(files: dict[str, bytes]) -> io.BytesIO:
    """For a library to read, so that it meets nothing that `unpack` has not checked."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file


class PastLimit(ValueError):
    pass


@contextmanager
def reading(what: str) -> Iterator[None]:
    """The libraries raise a dozen kinds of error for a damaged file."""
    try:
        yield
    except (PastLimit, MemoryError):
        raise
    except Exception:
        _log.exception("a document could not be read")
        raise ValueError(f"The {what} cannot be read. It is damaged.") from None
