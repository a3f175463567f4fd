"""Fetch what an outgoing mail draws on: uploads and stored mail, within the size cap.

Stored mail comes through the worker like any other read, so `intake` holds here too.
"""

import hashlib
import re

from postroom.contract import actions, internal
from postroom.contract import requests as ask
from postroom.contract.errors import TooLarge
from postroom.contract.ids import digest
from postroom.contract.internal import Describe, Described
from postroom.contract.message import Message
from postroom.mail.compose import File
from postroom.policy.grants import Grant
from postroom.policy.outbox.uploads import Uploads
from postroom.policy.settings import MIB
from postroom.policy.workers import Workers

_COMPARED_BYTES = 256 * 1024
_ENCODED = 1.4
"""A whole mail carries its attachments as base64, and is weighed as if it did not."""


class Sources:
    def __init__(self, workers: Workers, uploads: Uploads, max_mail_mb: int) -> None:
        self.workers = workers
        self._uploads = uploads
        self._max_mb = max_mail_mb

    async def describe(self, grant: Grant, folder: str | None, uid: int, uidvalidity: int | None) -> Described:
        request = Describe(folder=folder, uid=uid, uidvalidity=uidvalidity)
        return await self.workers.call(grant.ref, internal.DESCRIBE, request)

    async def files(self, grant: Grant, attachments: list[ask.Attach]) -> list[File]:
        files: list[File] = []
        room = float(self._max_mb * MIB)
        for part in attachments:
            if part.upload:
                file = await self._uploads.file(grant, part.upload)
            elif part.chosen:
                file = await self._part(grant, part, room)
            else:
                raw = await self.raw(
                    grant, ask.GetRaw(**part.model_dump(include={"folder", "uid", "uidvalidity"})), room
                )
                file = File("forwarded.eml", "message/rfc822", raw)
            room -= len(file.data) / (1 if part.upload or part.chosen else _ENCODED)
            self._check(room)
            files.append(file)
        return files

    async def content_digest(self, grant: Grant, mail: Message) -> str:
        """What tells two mails apart that share a fingerprint: whom they name, and the body's start and length."""
        request = ask.GetRaw(**mail.model_dump(include={"folder", "uid", "uidvalidity"}))
        chunk = await self.workers.call(grant.ref, actions.GET_RAW, request)
        start = blank.end() if (blank := re.search(rb"\n\r?\n", chunk.data)) else 0
        body = hashlib.sha256(chunk.data[start : start + _COMPARED_BYTES]).hexdigest()
        return digest(mail.reply_to, mail.to, chunk.size - start, body)

    async def whole(self, grant: Grant, mail: Message) -> bytes:
        request = ask.GetRaw(**mail.model_dump(include={"folder", "uid", "uidvalidity"}))
        return await self.raw(grant, request, self._max_mb * MIB)

    async def raw(self, grant: Grant, request: ask.GetRaw, room: float) -> bytes:
        chunks = [await self.workers.call(grant.ref, actions.GET_RAW, request)]
        self._check(room - chunks[0].size / _ENCODED)
        while (offset := chunks[-1].next_offset) is not None:
            rest = request.model_copy(update={"offset": offset})
            chunks.append(await self.workers.call(grant.ref, actions.GET_RAW, rest))
        return b"".join(chunk.data for chunk in chunks)

    async def _part(self, grant: Grant, part: ask.Attach, room: float) -> File:
        request = ask.GetAttachment(**part.model_dump(exclude={"upload"}, exclude_none=True))
        chunks = [await self.workers.call(grant.ref, actions.GET_ATTACHMENT, request)]
        self._check(room - chunks[0].size)
        while (offset := chunks[-1].next_offset) is not None:
            rest = request.model_copy(update={"offset": offset})
            chunks.append(await self.workers.call(grant.ref, actions.GET_ATTACHMENT, rest))
        return File(chunks[0].filename, chunks[0].content_type, b"".join(chunk.data for chunk in chunks))

    def _check(self, room: float) -> None:
        if room < 0:
            raise TooLarge(f"The attachments of one mail are at most {self._max_mb} MB. Send fewer, or a link.")
