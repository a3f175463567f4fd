"""A stored mail on its way to a server, one chunk at a time, so that a slow server ties up little memory."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

from postroom.contract.wire import BlobRef
from postroom.runtime.blobs import Blobs

_BLANK_LINE = re.compile(rb"\n\r?\n")


class DataEncoder:
    """Chunks as DATA carries them. No content can end DATA early, however it is cut or its lines are ended."""

    def __init__(self) -> None:
        self._last = b"\n"

    def encode(self, chunk: bytes) -> bytes:
        if not chunk:
            return b""
        starts_line = self._last in b"\r\n"
        rest = chunk.removeprefix(b"\n") if self._last == b"\r" else chunk
        self._last = chunk[-1:]
        lines = rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")  # RFC 5321 §2.3.8: never a bare CR or LF.
        stuffed = lines.replace(b"\n.", b"\n..").replace(b"\n", b"\r\n")  # RFC 5321 §4.5.2
        return b"." + stuffed if starts_line and stuffed.startswith(b".") else stuffed

    def finish(self) -> bytes:
        """What must still come before the final dot."""
        return b"" if self._last in b"\r\n" else b"\r\n"


@dataclass(frozen=True)
class StoredMail:
    blobs: Blobs
    blob: BlobRef
    first_chunk: bytes
    eight_bit: bool
    utf8_header: bool

    @classmethod
    async def survey(cls, blobs: Blobs, blob: BlobRef) -> Self:
        """Read it through once. Raises `NotFound` unless it is exactly what policy accepted."""
        first = await blobs.get_chunk(blob.name, 0)
        eight_bit = any([not chunk.isascii() async for chunk in blobs.chunks(blob, first)])
        return cls(blobs, blob, first, eight_bit, not _BLANK_LINE.split(first, 1)[0].isascii())

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.blobs.chunks(self.blob, self.first_chunk)])

    async def encoded(self) -> AsyncIterator[bytes]:
        """All of DATA but the final dot. If the bytes have changed, this raises before it ends."""
        encoder = DataEncoder()
        async for chunk in self.blobs.chunks(self.blob, self.first_chunk):
            yield encoder.encode(chunk)
        yield encoder.finish()
