"""Hold leases: the short-lived Vault tokens through which a worker or sender reads one mailbox's secret.

A held lease is replaced before it ends, and its holder is told when there is none. It costs two timers, and no task
or thread. The secret itself is never kept.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from nats.aio.msg import Msg
from prometheus_client import Counter, Gauge

from postroom.contract.errors import NotFound, PostroomError, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import ISSUE_LEASE, LEASE_REVOKED, AskLease, RevokedLeases
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.secret import NoSecret, Secret, parse_secret, secret_path
from postroom.runtime.service import report_fault
from postroom.runtime.settings import MailSettings
from postroom.runtime.vault import Denied, Missing, Vault

Callback = Callable[[], object]

_REPLACE_AFTER = (0.5, 0.7)
"""The part of a lease's life after which it is replaced. It varies, so that leases taken together drift apart."""
_REPLACERS = 8
_ASKED_AT_ONCE = 4
"""More would only queue in Vault. When a whole fleet starts at once, they would time out there and be asked again."""
_OUTAGE_PAUSE = 0.5
_RELEASED = "The mailbox's lease has been released."
_UNKNOWN_MAILBOX_PAUSE = 5

HELD = Gauge("postroom_leases_held", "Mailboxes for which this process has a live lease.")
LAPSES = Counter("postroom_lease_lapses_total", "Times that a mailbox was left without a live lease.")


@dataclass(frozen=True, slots=True)
class _Token:
    lease_id: str
    value: str = field(repr=False)
    ends: float
    """By the monotonic clock, counted from before it was asked for."""
    expires: datetime


class LeaseKeeper:
    def __init__(self, bus: Bus, settings: MailSettings) -> None:
        self._bus = bus
        self._vault = Vault(settings)
        self._by_id: dict[str, Lease] = {}
        self._due: asyncio.Queue[Lease] = asyncio.Queue()  # A lease is in it at most once.
        self._at_once = asyncio.Semaphore(_ASKED_AT_ONCE)
        self._outage: str | None = None
        self._outage_until = 0.0
        bus.service.spawn(bus.client.subscribe(LEASE_REVOKED, cb=self._on_revoked), "following revocations")
        for _ in range(_REPLACERS):
            bus.service.spawn(self._replace_due(), "replacing leases")

    def hold(
        self,
        mailbox: MailboxRef,
        *,
        on_lapse: Callback | None = None,
        on_restored: Callback | None = None,
        on_new_version: Callback | None = None,
    ) -> "Lease":
        """Keep a lease alive until it is released. The callbacks take no argument, and run on the event loop.

        `on_lapse`: the lease expired or was revoked, so close the mailbox's connections. `on_restored`: there is one
        again, after a lapse or a failed try. `on_new_version`: the secret is no longer the one that was last read.
        """
        return Lease(self, mailbox, on_lapse, on_restored, on_new_version)

    async def unwrap_secret(self, wrapping_token: str) -> Secret:
        """A secret that is not stored yet, which leases has wrapped in Vault to have it tested."""
        return parse_secret((await self._vault.call("post", "sys/wrapping/unwrap", wrapping_token))["data"])

    async def _issue(self, mailbox: MailboxRef) -> _Token:
        async with self._at_once:
            if self._outage and time.monotonic() < self._outage_until:  # So that thousands need not each time out.
                raise Unavailable(self._outage)
            asked, now = time.monotonic(), datetime.now(UTC)
            holder = f"{self._bus.service.name} {self._bus.service.id}"
            try:
                request = AskLease(tenant=mailbox.tenant, mailbox=mailbox.mailbox, holder=holder)
                wrapped = await self._bus.call(ISSUE_LEASE, request)
                auth = (await self._vault.call("post", "sys/wrapping/unwrap", wrapped.wrapping_token))["auth"]
            except NotFound as error:
                raise NoSecret(error.message) from None
            except PostroomError as error:
                if not self._outage:
                    log.warning("cannot get a lease", cause=error.message)
                self._outage = f"No lease can be had. {error.message}"
                self._outage_until = time.monotonic() + _OUTAGE_PAUSE / 2
                raise Unavailable(self._outage) from None
        self._outage = None
        ttl = min(wrapped.ttl, auth["lease_duration"])
        return _Token(wrapped.id, auth["client_token"], asked + ttl, now + timedelta(seconds=ttl))

    async def _replace_due(self) -> None:
        while True:
            lease = await self._due.get()
            try:
                await lease._replace_if_due()
            except Unavailable:
                await asyncio.sleep(_OUTAGE_PAUSE * random.uniform(0.5, 1.5))  # This bounds the rate of tries.
            except Exception:
                report_fault("replacing a lease")

    async def _on_revoked(self, message: Msg) -> None:
        for lease_id in RevokedLeases.model_validate_json(message.data).ids:
            if lease := self._by_id.get(lease_id):
                lease._lapse()


@dataclass(eq=False)
class Lease:
    _keeper: LeaseKeeper
    mailbox: MailboxRef
    _on_lapse: Callback | None
    _on_restored: Callback | None
    _on_new_version: Callback | None

    def __post_init__(self) -> None:
        self._token: _Token | None = None
        self._pending: asyncio.Task[_Token] | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._last_read: str | None = None
        self._due = self._queued = self._missed = self._released = False
        self._schedule_replacement()

    @property
    def live(self) -> bool:
        return self._token is not None and time.monotonic() < self._token.ends

    @property
    def expires(self) -> datetime | None:
        """When the present lease ends, if there is one."""
        return self._token.expires if self._token else None

    async def secret(self) -> Secret:
        """Read the secret from Vault now. Raises `NoSecret` or `Unavailable`."""
        token = self._token if self._token and self.live else await self._get_token()
        try:
            stored = await self._read(token)
        except Denied:  # It was revoked in Vault itself, or the notice was lost.
            if token is self._token:
                self._lapse()
            stored = await self._read(self._token or await self._get_token())
        if stored is None:
            place = f"{self._keeper._vault.mount}/{secret_path(self.mailbox)}"
            raise NoSecret(f"Vault has no secret at {place}. Store one with `postroom secret set {self.mailbox}`.")
        return parse_secret(stored["data"], stored["metadata"]["version"])

    def release(self) -> None:
        """Forget the token. No callback runs after this."""
        self._released = True
        self._due = False
        self._set_token(None)
        if self._pending:  # The first worker of a fleet asks for every mailbox, and then hands most of them over.
            self._pending.cancel()

    async def _read(self, token: _Token) -> dict[str, Any] | None:
        vault = self._keeper._vault
        stored: dict[str, Any] | None = None
        with contextlib.suppress(Missing):
            stored = (await vault.call("get", f"{vault.mount}/data/{secret_path(self.mailbox)}", token.value))["data"]
        # The time tells versions apart even where the secret was erased and its numbers began again.
        self._last_read = stored["metadata"]["created_time"] if stored else ""
        return stored

    async def _get_token(self) -> _Token:
        """Get a new token. Those who ask at the same time share one."""
        if self._released:
            raise Unavailable(_RELEASED)
        if self._pending is None:
            self._pending = asyncio.create_task(self._request_token())
            self._pending.add_done_callback(lambda task: task.cancelled() or task.exception())  # It may go unawaited.
        await asyncio.wait([pending := self._pending])  # A caller that is cancelled leaves it to the others.
        if pending.cancelled():
            raise Unavailable(_RELEASED)
        return pending.result()

    async def _request_token(self) -> _Token:
        try:
            token = await self._keeper._issue(self.mailbox)
        except (NoSecret, Unavailable):
            self._missed = self._missed or not self.live
            raise
        finally:
            self._pending = None
        if not self._released:
            if self._token and not self.live:  # The process was frozen, and the timer has not run yet.
                self._lapse()
            self._set_token(token)
            self._due = False
            if self._missed:
                self._missed = False
                self._notify(self._on_restored)
        return token

    async def _replace_if_due(self) -> None:
        self._queued = False
        if not self._due:
            return
        try:
            token = await self._get_token()
        except NoSecret:
            timer = asyncio.get_running_loop().call_later(_UNKNOWN_MAILBOX_PAUSE, self._schedule_replacement)
            self._timers[2:] = [timer]  # The first two may be those of a token that still lives.
            return
        except Unavailable:
            self._schedule_replacement()
            raise
        if self._on_new_version and (before := self._last_read) is not None:
            await self._read(token)
            if self._last_read != before:
                self._notify(self._on_new_version)

    def _set_token(self, token: _Token | None) -> None:
        for timer in self._timers:
            timer.cancel()
        self._timers = []
        if self._token:
            del self._keeper._by_id[self._token.lease_id]
            HELD.dec()
        self._token = token
        if token:
            self._keeper._by_id[token.lease_id] = self
            HELD.inc()
            left, later = token.ends - time.monotonic(), asyncio.get_running_loop().call_later
            self._timers = [
                later(left, self._lapse),
                later(left * random.uniform(*_REPLACE_AFTER), self._schedule_replacement),
            ]

    def _schedule_replacement(self) -> None:
        if not self._released:
            self._due = True
            if not self._queued:
                self._queued = True
                self._keeper._due.put_nowait(self)

    def _lapse(self) -> None:
        LAPSES.inc()
        self._set_token(None)
        self._missed = True
        self._schedule_replacement()
        self._notify(self._on_lapse)

    def _notify(self, callback: Callback | None) -> None:
        try:
            if callback and not self._released:
                callback()
        except Exception:
            report_fault("telling a lease's holder")
