"""An agent's webhook on loopback."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from postroom.dev.ports import LOOPBACK
from tests.support.agents import Json, parse

Handler = Callable[[Json, int], Awaitable[int]]
"""Gets a post's body and its `webhook-timestamp`, and gives the status."""


async def listen(port: int, handler: Handler, tasks: asyncio.TaskGroup) -> None:
    """Serve until cancelled. A handler runs in `tasks`, so that its failure is the trial's."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            body = parse(await reader.readexactly(_number(head, b"content-length")))
            status = await handler(body, _number(head, b"webhook-timestamp"))
            writer.write(b"HTTP/1.1 %d \r\ncontent-length: 0\r\nconnection: close\r\n\r\n" % status)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.create_task(serve(reader, writer))

    with closing(await asyncio.start_server(accept, LOOPBACK, port)):
        await asyncio.Future()


def _number(head: bytes, name: bytes) -> int:
    return int(re.search(rb"\r\n%b: (\d+)" % name, head, re.IGNORECASE)[1])
