"""Read the agents' messages off the wire, whatever bytes they hold.

NATS passes on subjects and headers that nats-py cannot parse: bytes that are not UTF-8, a form feed, a short header
block. Any one would stop its read loop, and so let one agent stop policy for all. This rests on private parts of
nats-py, so policy checks at its start that it has taken effect.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.protocol.parser import Parser

from postroom.contract.errors import Invalid
from postroom.contract.trace import HEADER as TRACE_HEADER
from postroom.contract.wire import FIRST_TRY_HEADER

_CRLF = b"\r\n"
_KEPT_HEADERS = {
    name.encode(): re.compile(rf"\r\n{name}:[ \t]*({value})[ \t]*\r\n".encode(), re.IGNORECASE)
    for name, value in ((TRACE_HEADER, "[!-~]{55,200}"), (FIRST_TRY_HEADER, "true"))
}
_HEADER_BYTES = 8192
Admits = Callable[[Client, str, str], Awaitable[bool]]
"""Is given the client, a subject and a reply subject."""


class _Framer(Parser):
    def __init__(self, client: Client, admits: Admits) -> None:
        super().__init__(client)
        self._admits = admits
        self.has_read = False

    def reset(self) -> None:
        super().reset()
        self._unread = bytearray()

    async def parse(self, data: bytes = b"") -> None:
        self.has_read = True
        self._unread += data
        while (end := self._unread.find(_CRLF)) >= 0:
            line, start = bytes(self._unread[:end]), end + len(_CRLF)
            if not line.startswith((b"MSG ", b"HMSG ")):
                del self._unread[:start]
                await super().parse(line + _CRLF)
                continue
            verb, subject, sid, *rest = filter(None, line.split(b" "))
            size = int(rest.pop())
            header_size = int(rest.pop()) if verb == b"HMSG" else 0
            if len(self._unread) < start + size + len(_CRLF):
                return
            headers = _kept_headers(bytes(self._unread[start : start + min(header_size, _HEADER_BYTES)]))
            payload = bytes(self._unread[start + header_size : start + size])
            del self._unread[: start + size + len(_CRLF)]
            reply = b"".join(rest) if line.isascii() else b""
            if await self._admits(self.nc, subject.decode("latin-1"), reply.decode()):
                await self.nc._process_msg(int(sid), subject, reply, payload, headers)


def _kept_headers(block: bytes) -> bytes | None:
    kept = [b"%b: %b\r\n" % (name, found[1]) for name, line in _KEPT_HEADERS.items() if (found := line.search(block))]
    return b"NATS/1.0\r\n%b\r\n" % b"".join(kept) if kept else None


def filtering_client(admits: Admits) -> Client:
    """A client that drops all headers but policy's own, and the reply subject of a message that is not ASCII."""
    client = Client()
    client._ps = _Framer(client, admits)
    return client


async def require_filtering(client: Client) -> None:
    """Raise unless what the connected client reads does pass through the filter."""
    while True:
        with contextlib.suppress(NatsError, TimeoutError):  # NATS is away, and the client reconnects.
            await client.flush()
            break
        await asyncio.sleep(0.1)
    if not (isinstance(client._ps, _Framer) and client._ps.has_read and hasattr(client, "_process_msg")):
        raise Invalid(
            "This version of nats-py does not let policy filter the agents' requests. Install a supported one."
        )
