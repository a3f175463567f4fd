"""Open the transport that a login names, with only a few logins to one server under way at once."""

import asyncio
import ssl
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from postroom.runtime.secret import Login, Server
from postroom.sender.smtp import SmtpTransport
from postroom.sender.transport import Transport

_LOGINS_PER_SERVER = 16


@dataclass(frozen=True)
class Connector:
    tls: ssl.SSLContext
    timeout: float
    helo: str | None = None
    _logins: WeakValueDictionary[Server, asyncio.Semaphore] = field(default_factory=WeakValueDictionary)

    async def open(self, login: Login) -> Transport:
        """Raises `Unreachable` or `LoginRefused`. The login is not kept."""
        async with self._logins.setdefault(login.server, asyncio.Semaphore(_LOGINS_PER_SERVER)):
            return await SmtpTransport.open(login, self.tls, self.timeout, self.helo)
