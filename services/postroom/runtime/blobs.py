"""Bytes of any size in a bucket, as numbered chunks. A read gives exactly what was written, or raises."""

import hashlib
from collections.abc import AsyncIterator

from postroom.contract.errors import NotFound
from postroom.contract.wire import CHUNK_SIZE, BlobRef
from postroom.runtime.bus import Bus
from postroom.runtime.stores import Bucket
from postroom.runtime.streams import get_stored, purge


def blob_ref(name: str, data: bytes) -> BlobRef:
    return BlobRef(name=name, size=len(data), sha256=hashlib.sha256(data).hexdigest())


class Blobs:
    def __init__(self, bus: Bus, bucket: Bucket) -> None:
        self._bus = bus
        self._prefix = bucket.prefix
        self._stream = bucket.stream.name

    async def put(self, name: str, data: bytes) -> BlobRef:
        for index, start in enumerate(range(0, len(data), CHUNK_SIZE)):
            await self.put_chunk(name, index, data[start : start + CHUNK_SIZE])
        return blob_ref(name, data)

    async def put_chunk(self, name: str, index: int, data: bytes) -> None:
        await self._bus.store(f"{self._prefix}{name}.{index}", data)

    async def get_chunk(self, name: str, index: int) -> bytes:
        found = await get_stored(self._bus, self._stream, last_by_subj=f"{self._prefix}{name}.{index}")
        if found is None or not found.data:
            raise NotFound("The stored bytes are no longer there.")
        return found.data

    async def get(self, blob: BlobRef) -> bytes:
        return b"".join([chunk async for chunk in self.chunks(blob)])

    async def chunks(self, blob: BlobRef, first: bytes = b"") -> AsyncIterator[bytes]:
        """Raises after the last one if the bytes have changed. `first` is the first chunk, if the caller has it."""
        digest = hashlib.sha256()
        for index in range(-(-blob.size // CHUNK_SIZE)):
            chunk = first if first and not index else await self.get_chunk(blob.name, index)
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != blob.sha256:
            raise NotFound("The stored bytes are not those that were accepted.")

    async def delete(self, name: str) -> None:
        """Erase the blob, or every blob whose name starts with these tokens."""
        await purge(self._bus, self._stream, f"{self._prefix}{name}.>")
