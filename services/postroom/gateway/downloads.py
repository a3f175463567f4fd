"""Stream a stranger's bytes as a file to save. One chunk is in memory at a time, and no browser will draw them."""

import re
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from postroom.client.calls import chunks, retrying
from postroom.client.connection import Connection
from postroom.contract import actions
from postroom.contract.actions import Action
from postroom.contract.answers import parse_request
from postroom.contract.errors import Conflict, Invalid
from postroom.contract.results import Chunk

OCTETS = "application/octet-stream"
NOT_FOR_DOWNLOADS = frozenset({"offset", "length", "format"})
"""The fields of a request that are about chunks."""

RETRY_SECONDS = 8
"""Once the status is sent, the client cannot be asked to try again, so a later chunk is retried for this long."""


@dataclass(frozen=True)
class Download:
    name: str
    action: Action[Any, Any]
    description: str

    @property
    def path(self) -> str:
        return f"/v1/download/{self.name}"

    async def answer(self, request: Request, _: bytes, connection: Connection) -> Response:
        query = dict(request.query_params)
        if unknown := NOT_FOR_DOWNLOADS & query.keys():
            raise Invalid(f"{min(unknown)}: unknown key.")
        if len(query) < len(request.query_params.multi_items()):
            raise Invalid("A parameter is given twice.")
        asked = parse_request(self.action.request, query)

        def chunk_at(offset: int) -> Awaitable[Chunk]:
            part = asked.model_copy(update={"offset": offset})
            return retrying(connection, self.action, part, offset and RETRY_SECONDS)

        return await as_file(chunks(chunk_at), f"{asked.uid}.eml")


DOWNLOADS = (
    Download("attachment", actions.GET_ATTACHMENT, "Stream one attachment, whole, as a file."),
    Download("raw", actions.GET_RAW, "Stream the raw source of a mail, whole, as a file."),
)


async def as_file(parts: AsyncIterator[Chunk], filename: str, media_type: str = OCTETS) -> Response:
    """An attachment keeps its own name. The first chunk is read here, while a refusal can still set the status."""
    first = await anext(parts)

    async def content() -> AsyncIterator[bytes]:
        yield first.data
        async for chunk in parts:
            if chunk.size != first.size:
                raise Conflict("The mail changed during the download.")
            yield chunk.data

    name = getattr(first, "filename", filename) or ""
    headers = {"content-length": str(first.size), "content-disposition": disposition(name)}
    return StreamingResponse(content(), headers=headers, media_type=media_type)


def disposition(filename: str) -> str:
    """RFC 6266, with a name that is neither a path nor a hidden file: `curl -OJ` takes it as it is."""
    last = re.split(r"[/\\]", filename)[-1]
    name = "".join(char for char in last if char.isprintable())[-150:].strip(". ") or "attachment"
    plain = re.sub(r"[^A-Za-z0-9 ._()+-]", "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
