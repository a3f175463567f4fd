"""Open the transport that a login names, with only a few logins to one server under way at once."""

import asyncio
import ssl
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from postroom.runtime.hosts import HostRules
from postroom.runtime.secret import Login, Server
from postroom.sender.graph import GraphTransport
from postroom.sender.smtp import SmtpTransport
from postroom.sender.transport import Transport

_LOGINS_PER_SERVER = 16
_LARGE_GRAPH_MAILS = 3


@dataclass(frozen=True)
class Connector:
    tls: ssl.SSLContext
    timeout: float
    helo: str | None = None
    hosts: HostRules = field(default_factory=HostRules)
    _logins: WeakValueDictionary[Server, asyncio.Semaphore] = field(default_factory=WeakValueDictionary)
    _large_mail: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_LARGE_GRAPH_MAILS))

    async def open(self, login: Login) -> Transport:
        """Raises `Unreachable` or `LoginRefused`."""
        async with self._logins.setdefault(login.server, asyncio.Semaphore(_LOGINS_PER_SERVER)):
            if login.auth == "graph":
                return await GraphTransport.open(login, self.tls, self.timeout, self._large_mail, self.hosts)
            return await SmtpTransport.open(login, self.tls, self.timeout, self.helo, self.hosts)
