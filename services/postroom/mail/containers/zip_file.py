"""Read a ZIP file, refusing at once one that has too many files or would unpack to too much."""

import io
import zipfile
import zlib
from functools import partial

from postroom.mail import limits
from postroom.mail.charsets import decode
from postroom.mail.containers.files import InnerFile

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, ValueError)
_IS_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800


class ZipReader:
    """Every method raises ValueError, naming the cause."""

    def __init__(self, data: bytes, most_files: int) -> None:
        # zipfile reads the whole directory first, so the marks of its entries are counted before that.
        if data.count(b"PK\x01\x02") > most_files:
            raise ValueError(f"It holds more than {most_files} files.")
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except _DAMAGE:
            raise ValueError("It is damaged or needs a password.") from None
        self.entries = [entry for entry in self._zip.infolist() if not entry.filename.endswith("/")]

    def read(self, entry: zipfile.ZipInfo) -> bytes:
        if entry.flag_bits & _IS_ENCRYPTED:
            raise ValueError("The file is in a ZIP that needs a password.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile cannot bound the others.
            raise ValueError("The file is compressed by a method other than Deflate. Fetch the whole ZIP instead.")
        try:
            # Reading a stated length keeps an entry that lies about its size from being inflated in full.
            return self._zip.open(entry).read(entry.file_size)
        except _DAMAGE:
            raise ValueError("The file is damaged.") from None


def check_size(entries: list[zipfile.ZipInfo], most_bytes: int) -> None:
    if sum(entry.file_size for entry in entries) > most_bytes:
        raise ValueError(f"It unpacks to more than {most_bytes // limits.MIB} MiB.")


def files_in(data: bytes) -> list[InnerFile]:
    archive = ZipReader(data, limits.ZIP_FILES)
    check_size(archive.entries, limits.ZIP_BYTES)
    shown = [entry for entry in archive.entries if not entry.filename.startswith("__MACOSX/")]
    return [InnerFile(_name(entry), entry.file_size, partial(archive.read, entry)) for entry in shown]


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so."""
    if entry.flag_bits & _NAME_IS_UTF8:
        return entry.filename
    return decode(entry.filename.encode("cp437", "replace"), otherwise="cp437")
