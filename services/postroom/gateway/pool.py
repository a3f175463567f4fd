"""One NATS connection for each API key in use, and never more than a bound.

NATS checks the key at login and cuts the connection when the key is revoked, so nothing here knows what a key may do.
A turn key's connection is cut when its turn ends, and is then dropped with no attempt to log in again.
A key counts against a bound only once it has logged in, so wrong keys cannot push right ones out.
"""

import asyncio
import contextlib
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from postroom.client.connection import Connection
from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.keys import caller_of, hash_key
from postroom.gateway.metrics import CONNECTIONS
from postroom.gateway.settings import GatewaySettings
from postroom.runtime.tls import trusting

IDLE_SECONDS = 300


def _tenants_share(whole: int) -> int:
    """A tenth of each bound is out of any one tenant's reach."""
    return whole - whole // 10


@dataclass(eq=False)
class _Entry:
    login: asyncio.Task[Connection]
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)

    @property
    def connection(self) -> Connection | None:
        made = self.login.done() and not self.login.cancelled() and self.login.exception() is None
        return self.login.result() if made else None

    @property
    def dead(self) -> bool:
        connection = self.connection
        return self.login.done() and (connection is None or connection.refused or connection.nats.is_closed)


class ConnectionPool:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        """By the key's hash, the longest unused first."""
        self._requests: Counter[str] = Counter()
        """Those in flight, by tenant."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.reachable = False
        """Whether NATS answered the last `probe`."""
        CONNECTIONS.set_function(lambda: len(self._connected()))

    @contextlib.asynccontextmanager
    async def use(self, key: str) -> AsyncIterator[Connection]:
        name = hash_key(key)
        entry = self._entries.get(name)
        if entry is None or entry.dead:
            entry = self._entries[name] = _Entry(asyncio.create_task(self._log_in(key, replaced=entry)))
        if entry.users >= max(self._settings.max_requests // 2, 1):
            raise RateLimited("This key has too many requests in flight. Wait for some to finish.")
        self._entries.move_to_end(name)
        entry.users += 1
        try:
            connection = await asyncio.shield(entry.login)
            with self._counted(connection.caller.tenant):
                yield connection
        finally:
            entry.users -= 1
            entry.last_used = time.monotonic()
            if entry.dead:
                await self._drop(name, entry)

    @contextlib.contextmanager
    def _counted(self, tenant: str) -> Iterator[None]:
        if self._requests[tenant] >= _tenants_share(self._settings.max_requests):
            raise RateLimited("This tenant has too many requests in flight. Wait for some to finish.")
        self._requests[tenant] += 1
        try:
            yield
        finally:
            self._requests[tenant] -= 1
            if not self._requests[tenant]:
                del self._requests[tenant]

    def tenant_lock(self, connection: Connection) -> asyncio.Lock:
        return self._locks.setdefault(connection.caller.tenant, asyncio.Lock())

    async def wait_in_line(self, connection: Connection) -> None:
        """Let one request of a tenant go on in each pass of the event loop, so that a flood delays only its tenant."""
        async with self.tenant_lock(connection):
            await asyncio.sleep(0)

    async def _log_in(self, key: str, replaced: _Entry | None) -> Connection:
        if replaced and replaced.connection:
            await replaced.connection.close()
        is_turn = (caller := caller_of(key)) is not None and caller.is_turn
        settings = self._settings
        connection = await Connection.open(settings.url, key, ca_file=settings.nats_ca_file, reconnect=not is_turn)
        while candidates := self._eviction_order(connection.caller.tenant):
            candidates.sort(key=lambda each: not each[1].dead)
            unused = next(((name, entry) for name, entry in candidates if not entry.users), None)
            if unused is None:
                await connection.close()
                raise Unavailable("The gateway is serving as many keys as it may. Try again shortly.")
            await self._drop(*unused)
        return connection

    def _eviction_order(self, tenant: str) -> list[tuple[str, _Entry]]:
        """The connections of which one must close before the tenant gets another. None, while there is room."""
        connected, most = self._connected(), self._settings.max_keys
        own = [(name, entry) for name, entry in connected if entry.login.result().caller.tenant == tenant]
        return own if len(own) >= _tenants_share(most) else connected if len(connected) >= most else []

    def _connected(self) -> list[tuple[str, _Entry]]:
        return [(name, entry) for name, entry in self._entries.items() if entry.connection]

    async def _drop(self, name: str, entry: _Entry) -> None:
        if self._entries.get(name) is entry:
            del self._entries[name]
            if entry.connection:
                await entry.connection.close()

    async def sweep(self) -> None:
        """Close what is unused, and what was revoked: it would try to log in for ever."""
        for name, entry in list(self._entries.items()):
            if entry.dead or (not entry.users and time.monotonic() - entry.last_used > IDLE_SECONDS):
                await self._drop(name, entry)

    async def probe(self) -> None:
        """With no login of its own, the gateway can only see whether a NATS server takes connections."""
        for server in self._settings.url.split(","):
            address = urlsplit(server.strip() if "://" in server else f"//{server.strip()}")
            with contextlib.suppress(OSError, ValueError):
                async with asyncio.timeout(2):
                    reader, writer = await asyncio.open_connection(address.hostname, address.port or 4222)
                    with contextlib.closing(writer):
                        # NATS logs an error for each client that leaves before the handshake.
                        if b'"tls_required":true' in await reader.readline():
                            await writer.start_tls(
                                trusting(self._settings.nats_ca_file), server_hostname=address.hostname
                            )
                self.reachable = True
                return
        self.reachable = False

    async def close(self) -> None:
        for name, entry in list(self._entries.items()):
            entry.login.cancel()
            await self._drop(name, entry)
