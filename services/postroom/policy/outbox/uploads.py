"""Files that an agent uploads in chunks, to attach them. One lasts an hour, for its agent or turn alone."""

import mimetypes
import secrets
from datetime import UTC, datetime, timedelta

from postroom.contract.errors import Invalid, NotFound, RateLimited, TooLarge
from postroom.contract.ids import digest
from postroom.contract.requests import Upload
from postroom.contract.results import Uploaded
from postroom.contract.wire import CHUNK_SIZE, Model
from postroom.mail.compose import File
from postroom.policy.access import authorize
from postroom.policy.budgets import Budgets
from postroom.policy.call import Call
from postroom.policy.grants import Grant
from postroom.policy.settings import MIB, PolicySettings
from postroom.policy.spending import Meter, Window, new_tag
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table

_MAX_CHUNKS = 2048
_OVERHEAD = 4096
"""What a chunk is taken to cost beside its bytes."""
_GONE = "This agent has no such upload for this mailbox. An upload lasts an hour: upload the file again."


class Head(Model):
    filename: str
    content_type: str
    expires: datetime
    size: int = 0
    chunks: int = 0


class Uploads:
    def __init__(
        self, bus: Bus, registry: Registry, budgets: Budgets, shares: Shares, settings: PolicySettings
    ) -> None:
        self._registry = registry
        self._budgets = budgets
        self._shares = shares
        self._settings = settings
        self._heads = Table(bus, stores.UPLOADS, Head)
        self._chunks = Blobs(bus, stores.UPLOADS)

    async def upload(self, call: Call, request: Upload) -> Uploaded:
        grant = await authorize(self._registry, call, request)
        upload_id, now = request.id or secrets.token_hex(16), datetime.now(UTC)
        name = _name(grant, upload_id)
        head, revision = await self._head(name) if request.id else (_new_head(request, now), 0)
        size = head.size + len(request.data)
        if request.offset != head.size:
            raise Invalid(f"offset: the upload has {head.size} bytes, so the next chunk starts there.")
        if len(request.data) > CHUNK_SIZE or head.chunks >= _MAX_CHUNKS:
            raise TooLarge(f"A chunk is at most {CHUNK_SIZE} bytes, and an upload at most {_MAX_CHUNKS} chunks.")
        if size > self._settings.max_mail_mb * MIB:
            raise TooLarge(f"An attachment is at most {self._settings.max_mail_mb} MB. Send a link instead.")
        await self._shares.take(
            stores.UPLOADS, grant.ref.tenant, len(request.data) + len(head.model_dump_json()), messages=2
        )
        await self._count(grant, len(request.data) + _OVERHEAD, now)
        if request.data:
            await self._chunks.put_chunk(name, head.chunks, request.data)
        head = head.model_copy(update={"size": size, "chunks": head.chunks + bool(request.data)})
        await self._heads.put(f"{name}.head", head, revision)
        return Uploaded(id=upload_id, size=size, expires=head.expires)

    async def file(self, grant: Grant, upload_id: str) -> File:
        name = _name(grant, upload_id)
        head, _ = await self._head(name)
        data = b"".join([await self._chunks.get_chunk(name, index) for index in range(head.chunks)])
        if len(data) != head.size:
            raise Invalid("attachments: two chunks of an upload were sent for one offset. Upload the file again.")
        return File(head.filename, head.content_type, data)

    async def _head(self, name: str) -> tuple[Head, int]:
        head, revision = await self._heads.read(f"{name}.head")
        if head is None or head.expires < datetime.now(UTC):
            raise NotFound(_GONE)
        return head, revision

    async def _count(self, grant: Grant, size: int, now: datetime) -> None:
        """An agent may fill a quarter of the bucket."""
        window = Window("uploads", stores.UPLOAD_SECONDS, self._settings.room_in(stores.UPLOADS) // 4)
        meter = Meter(f"{grant.caller.tenant}.UPLOADS.{grant.caller.agent}", size, (window,))
        if exhausted := await self._budgets.claim([[meter]], new_tag(), now):
            raise RateLimited(
                f"The limit of {exhausted.window.limit // MIB} MB of uploads an hour is reached. "
                "Attach an upload that is there already, or try again later."
            )


def _name(grant: Grant, upload_id: str) -> str:
    owner = f"TURN-{digest(grant.turn_owner, grant.turn.id)}" if grant.turn else grant.caller.agent
    return f"{grant.ref}.{owner}.{upload_id}"


def _new_head(request: Upload, now: datetime) -> Head:
    guessed, packing = mimetypes.guess_type(request.filename)
    content_type = request.content_type or (None if packing else guessed) or "application/octet-stream"
    expires = now + timedelta(seconds=stores.UPLOAD_SECONDS)
    return Head(filename=request.filename, content_type=content_type, expires=expires)
