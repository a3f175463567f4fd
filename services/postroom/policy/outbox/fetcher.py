"""Fetch what an outgoing mail draws on: uploads and stored mail, within the size cap.

Stored mail comes through the worker like any other read, so `intake` holds here too.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import TypeVar

from postroom.contract import actions, internal
from postroom.contract import requests as ask
from postroom.contract.errors import TooLarge
from postroom.contract.ids import digest
from postroom.contract.internal import Describe, Described
from postroom.contract.message import Message
from postroom.contract.results import Chunk
from postroom.mail.compose import File
from postroom.policy.grants import Grant
from postroom.policy.outbox.uploads import Uploads
from postroom.policy.settings import MIB
from postroom.policy.workers import Workers

Q = TypeVar("Q", bound=ask.GetRaw)
C = TypeVar("C", bound=Chunk)

_COMPARED_BYTES = 256 * 1024
_ENCODED = 1.4
"""A whole mail carries its attachments as base64, and is weighed as if it did not."""


class MailFetcher:
    def __init__(self, workers: Workers, uploads: Uploads, max_mail_mb: int) -> None:
        self.workers = workers
        self._uploads = uploads
        self._max_mb = max_mail_mb

    async def describe(self, grant: Grant, folder: str | None, uid: int, uidvalidity: int | None) -> Described:
        request = Describe(folder=folder, uid=uid, uidvalidity=uidvalidity)
        return await self.workers.call(grant, internal.DESCRIBE, request)

    async def files(self, grant: Grant, attachments: Sequence[ask.Attach]) -> list[File]:
        files: list[File] = []
        room = float(self._max_mb * MIB)
        for part in attachments:
            if part.upload:
                file = await self._uploads.file(grant, part.upload)
            elif part.chosen:
                request = ask.GetAttachment(**part.model_dump(exclude={"upload"}, exclude_none=True))
                first, data = await self._fetch(grant, actions.GET_ATTACHMENT, request, room)
                file = File(first.filename, first.content_type, data)
            else:
                file = File("forwarded.eml", "message/rfc822", await self.whole(grant, part, room))
            room -= len(file.data) / (1 if part.upload or part.chosen else _ENCODED)
            self._check(room)
            files.append(file)
        return files

    async def content_digest(self, grant: Grant, mail: Message) -> str:
        """What tells two mails apart that share a fingerprint: whom they name, and the body's start and length."""
        chunk = await self.workers.call(grant, actions.GET_RAW, _raw(mail))
        start = blank.end() if (blank := re.search(rb"\n\r?\n", chunk.data)) else 0
        body = hashlib.sha256(chunk.data[start : start + _COMPARED_BYTES]).hexdigest()
        return digest(mail.reply_to, mail.to, chunk.size - start, body)

    async def whole(self, grant: Grant, mail: Message | ask.Attach, room: float | None = None) -> bytes:
        room = self._max_mb * MIB if room is None else room
        return (await self._fetch(grant, actions.GET_RAW, _raw(mail), room * _ENCODED))[1]

    async def _fetch(self, grant: Grant, action: actions.Action[Q, C], request: Q, room: float) -> tuple[C, bytes]:
        """The first chunk, and the bytes of all."""
        chunks = [await self.workers.call(grant, action, request)]
        self._check(room - chunks[0].size)
        while (offset := chunks[-1].next_offset) is not None:
            chunks.append(await self.workers.call(grant, action, request.model_copy(update={"offset": offset})))
        return chunks[0], b"".join(chunk.data for chunk in chunks)

    def _check(self, room: float) -> None:
        if room < 0:
            raise TooLarge(f"The attachments of one mail are at most {self._max_mb} MB. Send fewer, or a link.")


def _raw(mail: Message | ask.Attach) -> ask.GetRaw:
    return ask.GetRaw(**mail.model_dump(include={"folder", "uid", "uidvalidity"}))
