"""Log one mailbox in to the server that it sends through, under its lease, and one login at a time.

A refused login is not offered again until it changes, an operator asks, or 15 minutes pass. A server that
throttles the mailbox, or whose daily quota it has spent, is left alone in the same way.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from postroom.contract.errors import Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef
from postroom.runtime.lease import Lease, LeaseKeeper
from postroom.runtime.logs import log
from postroom.runtime.secret import NoSecret
from postroom.runtime.server_refusals import LoginParking
from postroom.sender import metrics
from postroom.sender.connector import Connector
from postroom.sender.providers import ProviderHabits, provider_for
from postroom.sender.transport import LoginRefused, Transport, Unreachable

ONLY_READS = "The mailbox only reads: its secret's email_url names no SMTP server."
_REFUSED_SECONDS = 900
_UNREACHABLE_SECONDS = 1
_MAILS_PER_CONNECTION = 100


class Parked(Exception):
    """There is no working login, or the provider takes no mail now. The wait does not count against the mail."""


class OnlyReads(Exception):
    """The secret names no SMTP server."""


@dataclass(frozen=True)
class Connection:
    transport: Transport
    envelope_from: str | None
    provider: ProviderHabits
    generation: int
    """The account's counter when the secret was read. A lapsed lease, a changed secret or a pause raises that counter,
    and the connection is then out of date."""
    login_digest: bytes


class Account:
    def __init__(self, ref: MailboxRef, leases: LeaseKeeper, connector: Connector) -> None:
        self.ref, self._leases, self._connector = ref, leases, connector
        self.on_change: Callable[[], None] = lambda: None
        """Runs when parked mail is worth another try, or connections should open or close."""
        self.parked: str | None = None
        """Why mail waits, if it does."""
        self.provider: ProviderHabits | None = None
        self.parking = LoginParking()
        self._lease: Lease | None = None
        self._generation = 0
        self._next_secret_read = 0.0
        self._one_at_a_time = asyncio.Lock()

    def is_current(self, connection: Connection) -> bool:
        """Whether the lease and the secret behind a connection still stand."""
        return connection.generation == self._generation and self._lease is not None and self._lease.live

    def can_reuse(self, connection: Connection) -> bool:
        transport = connection.transport
        return self.is_current(connection) and transport.reusable and transport.transactions < _MAILS_PER_CONNECTION

    async def connect(self, mailbox: Mailbox) -> Connection:
        """Raises `Parked`, `Unreachable` or `OnlyReads`."""
        async with self._one_at_a_time:
            if self.parked and time.monotonic() < self._next_secret_read:  # Not one read of Vault for each mail.
                raise Parked(self.parked)
            try:
                connection = await self._connect(mailbox)
            except Parked as error:
                self._set_parked(str(error))
                raise
            except (Unreachable, OnlyReads):
                self._set_parked(None)
                raise
            self._set_parked(None)
            return connection

    def park(self, login_digest: bytes, error: LoginRefused) -> Parked:
        self._count("refused")
        return self._park(login_digest, f"It waits for a working login. {error}", _REFUSED_SECONDS)

    def pause(self, login_digest: bytes, words: str, seconds: float) -> Parked:
        self._generation += 1  # The mailbox's other connections stop too.
        return self._park(login_digest, f"It waits until the provider takes mail again. {words}", seconds)

    def try_again(self) -> None:
        self.parking.clear()
        self._next_secret_read = 0
        self._outdate()

    def close(self) -> None:
        if self._lease:
            self._lease.release()

    async def _connect(self, mailbox: Mailbox) -> Connection:
        if self._lease is None:
            self._lease = self._leases.hold(self.ref, on_lapse=self._outdate, on_new_version=self._outdate)
        generation = self._generation
        try:
            secret = await self._lease.secret()
            secret.check_can_send(mailbox)
        except (NoSecret, Unavailable) as error:
            self._count("no_secret")
            raise Parked(f"It waits for the mailbox's secret. {error}") from None
        if (login := secret.transport_login) is None:
            raise OnlyReads
        self.parking.check(login)
        self.parking.clear()
        if (provider := provider_for(login)) != self.provider:
            self.provider = provider
            self.on_change()
        try:
            transport = await self._connector.open(login)
        except LoginRefused as error:
            raise self.park(login.digest(), error) from None
        except Unreachable as error:
            self._count("unreachable")
            if error.pause:
                raise self.pause(login.digest(), str(error), error.pause) from None
            # The mails behind this one need not each wait for a timeout.
            self.parking.park(login.digest(), error, _UNREACHABLE_SECONDS)
            raise
        self._count("ok")
        return Connection(transport, secret.envelope_from, provider, generation, login.digest())

    def _park(self, login_digest: bytes, reason: str, seconds: float) -> Parked:
        self.parking.park(login_digest, parked := Parked(reason), seconds)
        self._set_parked(reason)
        return parked

    def _set_parked(self, reason: str | None) -> None:
        before, self.parked, self._next_secret_read = self.parked, reason, time.monotonic() + 1
        if reason and reason != before:
            log.warning("queued mail is parked", mailbox=str(self.ref), cause=reason)
        elif before and not reason:
            self.on_change()

    def _outdate(self) -> None:
        self._generation += 1
        self.on_change()

    def _count(self, outcome: str) -> None:
        metrics.LOGINS.labels(self.ref.tenant, outcome).inc()
