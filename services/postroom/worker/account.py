"""Log one mailbox in to its IMAP server, under its lease, and one login at a time."""

import asyncio
import time
from collections.abc import Callable

from postroom.contract.errors import Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef
from postroom.contract.message import Message
from postroom.mail.relays import relay_advice, suggested_relay
from postroom.runtime.lease import Lease
from postroom.runtime.registry import Registry
from postroom.runtime.secret import NoSecret, Secret
from postroom.runtime.server_refusals import LoginParking
from postroom.worker import metrics
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.faults import LoginRefused, ServerFault, Throttled
from postroom.worker.imap.login import Dialler
from postroom.worker.settings import WorkerSettings


class Account:
    def __init__(
        self,
        ref: MailboxRef,
        settings: Mailbox,
        lease: Lease,
        registry: Registry,
        dialler: Dialler,
        worker: WorkerSettings,
    ) -> None:
        self.ref = ref
        self.lease = lease
        self._settings, self._registry, self._dialler, self._worker = settings, registry, dialler, worker
        self._gate = asyncio.Lock()
        self._connections: dict[Connection, tuple[bytes, Callable[[], None]]] = {}
        """For each, a digest of its secret, and the function that ends it."""
        self._parking = LoginParking()
        self._throttled_until = 0.0
        self._suggested_relays: tuple[str, ...] = ()

    @property
    def settings(self) -> Mailbox:
        """As the registry has them at this moment."""
        self._settings = self._registry.mailbox(self.ref) or self._settings
        return self._settings

    def look_for_relay(self, mail: Message) -> None:
        if (mail.reply_to or mail.machine) and (entry := suggested_relay(self._settings, mail)):
            self._suggested_relays = (*(one for one in self._suggested_relays if one != entry), entry)[-3:]

    @property
    def relay_advice(self) -> str | None:
        """What to tell the owner of a mailbox without `relays` that got mail from a form or a group."""
        return relay_advice(self._suggested_relays) if self._suggested_relays and not self.settings.relays else None

    async def secret(self) -> Secret:
        """Read it now. Connections that were opened with another secret are ended."""
        try:
            secret = await self.lease.secret()
            secret.check_from(self.settings)
        except NoSecret:
            self._end_connections(but=None)
            raise
        self._end_connections(but=_identity(secret))
        return secret

    async def open(self, on_outdated: Callable[[], None], *, urgent: bool = False) -> Connection:
        """Read the secret and log in. Raises NoSecret, a ServerFault, or Unavailable if there is no lease."""
        async with self._gate:
            self.respect_throttle()
            secret = await self.secret()
            self._parking.check(secret.imap_login)
            try:
                connection = await self._dialler.open(secret, self.ref.tenant, urgent=urgent)
            except LoginRefused as refusal:
                metrics.LOGINS.labels(self.ref.tenant, "refused").inc()
                self._parking.park(secret.imap_login.digest(), refusal, self._worker.login_retry_seconds)
                raise
            except ServerFault as fault:
                metrics.LOGINS.labels(self.ref.tenant, "unreachable").inc()
                self.note(fault)
                raise
            metrics.LOGINS.labels(self.ref.tenant, "ok").inc()
            if not self.lease.live:
                connection.close()
                raise Unavailable("The mailbox's lease ended during the login. Try again shortly.")
            self._connections[connection] = (_identity(secret), on_outdated)
            return connection

    def note(self, fault: Exception) -> None:
        if isinstance(fault, Throttled):
            self._throttled_until = max(self._throttled_until, time.monotonic() + fault.seconds)

    def respect_throttle(self) -> None:
        if (left := self._throttled_until - time.monotonic()) > 0:
            raise Throttled(left)

    def unpark(self) -> None:
        self._parking.clear()

    def _end_connections(self, but: bytes | None) -> None:
        for connection, (identity, end) in list(self._connections.items()):
            if identity != but or not connection.is_open:
                del self._connections[connection]
                if connection.is_open:
                    end()


def _identity(secret: Secret) -> bytes:
    """An access token is replaced every hour, and the connection that it opened stays good."""
    return secret.imap_login.digest(with_password=secret.auth == "password")
