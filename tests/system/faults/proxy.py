"""A loopback proxy that passes everything on, and stops at the moments for which a trap is set."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from postroom.dev.ports import LOOPBACK

LONGEST_LINE = 2**21


class Link:
    """One connection through a proxy."""

    def __init__(self, client: asyncio.StreamWriter) -> None:
        self.client_port = client.get_extra_info("peername")[1]
        self.ends = [client]
        self.is_cut = False

    def cut(self) -> None:
        """What has been passed on still arrives, and nothing more."""
        self.is_cut = True
        for end in self.ends:
            end.close()


Traps = dict[str, Callable[[Link], Awaitable[None]]]
"""By moment. A trap is called once, and the frame waits until it returns."""


class Proxy:
    """With `tls`, the contexts for its clients and for its server, it sees inside TLS."""

    def __init__(self, protocol, target: int, traps: Traps, tls: tuple[ssl.SSLContext, ssl.SSLContext] | None = None):
        self._protocol, self._target, self._traps = protocol, target, traps
        self._as_server, self._as_client = tls or (None, None)
        self._links: dict[Link, asyncio.Task] = {}
        self.is_open = asyncio.Event()
        """While it is cleared, the connections stay and nothing passes, as when a network drops every packet."""
        self.is_open.set()

    async def listen(self, port: int) -> None:
        self._server = await asyncio.start_server(self._serve, LOOPBACK, port, ssl=self._as_server, limit=LONGEST_LINE)

    def cut_all(self) -> None:
        for link in self._links:
            link.cut()

    async def close(self) -> None:
        self._server.close()
        self.is_open.set()
        self.cut_all()
        if self._links:
            await asyncio.wait(self._links.values(), timeout=5)

    async def _serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        link, protocol = Link(to_client), self._protocol()
        self._links[link] = asyncio.current_task()
        try:
            await self.is_open.wait()
            with suppress(OSError):
                from_server, to_server = await asyncio.open_connection(
                    LOOPBACK, self._target, ssl=self._as_client, limit=LONGEST_LINE
                )
                link.ends.append(to_server)
                await asyncio.gather(
                    self._pass_on(link, protocol.request, from_client, to_server),
                    self._pass_on(link, protocol.answer, from_server, to_client),
                )
        finally:
            link.cut()
            del self._links[link]

    async def _pass_on(self, link: Link, read, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while not link.is_cut:
                frame = await read(source)
                await self.is_open.wait()
                await self._reach(frame.withheld, link)
                if not link.is_cut:
                    sink.write(frame.data)
                    await sink.drain()
                    await self._reach(frame.passed, link)
        link.cut()

    async def _reach(self, moment: str | None, link: Link) -> None:
        if not link.is_cut and (trap := self._traps.pop(moment, None)):
            await trap(link)
