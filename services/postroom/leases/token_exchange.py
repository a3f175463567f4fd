"""Trade one OAuth2 grant for an access token, and write that into the secrets of the mailboxes that use it.

Only the replica that holds the lock asks the provider. A rotated refresh token is stored before anything else,
because the provider may already have forgotten the old one.
"""

import contextlib
import secrets
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from postroom.contract.backoff import backoff_seconds
from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import SECRET_CHANGED, Notice
from postroom.contract.wire import Model
from postroom.leases import metrics, token_endpoint
from postroom.leases.batches import in_batches
from postroom.leases.issuer import audit_entry
from postroom.leases.oauth_grant import OAuthGrant, grant_path
from postroom.leases.vault_session import VaultSession, Version
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.secret import NoSecret, parse_auth, secret_path, text_fields
from postroom.runtime.service import retry_until_available
from postroom.runtime.table import Table

_LOCK_TIME = timedelta(seconds=3 * token_endpoint.SECONDS)
_AFTER_REFUSAL = timedelta(minutes=15)
_RETRY_DELAY = timedelta(seconds=2)
_JUST_FETCHED = timedelta(seconds=30)
_REFRESH_AFTER = 0.6
"""The part of its life after which a token is replaced. The rest is for riding out an outage."""
_NEVER = datetime.min.replace(tzinfo=UTC)


class RefreshLock(Model):
    """Which replica may use an OAuth2 grant, and how its last use went."""

    holder: str = ""
    until: datetime = _NEVER
    failures: int = 0
    failed_at: datetime = _NEVER
    failed_grant: str = ""
    retry_at: datetime = _NEVER


@dataclass(frozen=True)
class OAuthSecret:
    """The secret of a mailbox that logs in by OAuth2."""

    mailbox: MailboxRef
    fields: dict[str, str] = field(repr=False)
    version: int

    @property
    def login(self) -> str:
        return self.fields.get("email_token", "").partition(":")[0].strip()

    @property
    def token(self) -> str:
        return self.fields.get("email_token", "").partition(":")[2]

    def time(self, name: str) -> datetime:
        try:
            return datetime.fromisoformat(self.fields[name]).astimezone(UTC)
        except (KeyError, ValueError, OverflowError):
            return _NEVER

    def due(self, grant: Version, retry_asked: datetime | None) -> datetime:
        """When it needs a new token. `retry_asked` is when an operator asked to try its login again."""
        issued = self.time("email_issued")
        if not self.token or self.fields.get("email_grant") != grant.created:
            return _NEVER
        if retry_asked and issued < retry_asked - _JUST_FETCHED:
            return _NEVER
        return issued + max(self.time("email_expires") - issued, timedelta()) * _REFRESH_AFTER


class TokenExchange:
    def __init__(self, bus: Bus, vault: VaultSession, audit: Audit, tls: ssl.SSLContext) -> None:
        self._bus = bus
        self._vault = vault
        self._audit = audit
        self._tls = tls
        self._locks = Table(bus, stores.LEASES, RefreshLock)

    async def refresh(
        self, name: str, mailboxes: Sequence[MailboxRef], retry_asked: datetime | None
    ) -> datetime | None:
        """Give these mailboxes live tokens from the grant of this name, and say when they next need attention."""
        grant, stored = await self._read(name, mailboxes)
        if grant is None or not stored:
            return None
        now = datetime.now(UTC)
        if (due := min(secret.due(grant, retry_asked) for secret in stored)) > now:
            return due
        mine = secrets.token_hex(8)

        def take(lock: RefreshLock | None) -> RefreshLock:
            lock = lock or RefreshLock()
            is_news = lock.failed_grant != grant.created or (retry_asked is not None and lock.failed_at < retry_asked)
            if lock.until > now or (lock.retry_at > now and not is_news):
                return lock
            return lock.model_copy(update={"holder": mine, "until": now + _LOCK_TIME})

        lock = await self._locks.change(_lock_key(name), take) or RefreshLock()
        if lock.holder != mine:
            return now + _RETRY_DELAY if lock.until > now else lock.retry_at
        after = RefreshLock()
        try:
            after = await self._refresh_locked(name, mailboxes, retry_asked, lock)
        finally:
            await self._locks.change(_lock_key(name), lambda held: after if held and held.holder == mine else held)
        return datetime.now(UTC) + _RETRY_DELAY / 2

    async def _refresh_locked(
        self, name: str, mailboxes: Sequence[MailboxRef], retry_asked: datetime | None, lock: RefreshLock
    ) -> RefreshLock:
        grant, stored = await self._read(name, mailboxes)  # The replica before may have done it, and rotated the grant.
        now = datetime.now(UTC)
        if grant is None or not (stale := [secret for secret in stored if secret.due(grant, retry_asked) <= now]):
            return RefreshLock()
        if sibling := next((secret for secret in stored if secret.due(grant, retry_asked) > now), None):
            stamps = {key: sibling.fields.get(key) for key in ("email_issued", "email_expires", "email_grant")}
            await self._write(stale, sibling.token, stamps)
            return RefreshLock()
        await self._extend(name, lock)
        tenant, _, mailbox = name.partition(".")
        is_renewal = not lock.failures and all(secret.due(grant, retry_asked) != _NEVER for secret in stale)
        try:
            parsed = OAuthGrant.parse(grant.fields)
            given = await token_endpoint.request_tokens(parsed, parsed.token_request(), self._tls)
            if parsed.refresh_token and given.refresh and given.refresh != parsed.refresh_token:
                if (rotated := await self._store_rotated(name, grant, given.refresh, lock)) is None:
                    return RefreshLock()  # An operator has replaced the grant, and theirs is the one to use.
                grant = rotated
            token = given.usable()
        except (Invalid, Unavailable) as error:
            metrics.REFRESHES.labels(tenant, "refused" if isinstance(error, Invalid) else "unavailable").inc()
            log.warning("no access token", grant=name, cause=error.message)
            await self._write(stale, None, {"email_error": error.message})
            wait = (
                _AFTER_REFUSAL
                if isinstance(error, Invalid)
                else timedelta(seconds=backoff_seconds(lock.failures, 2, 64))
            )
            now = datetime.now(UTC)
            return RefreshLock(
                failures=lock.failures + 1, failed_at=now, failed_grant=grant.created, retry_at=now + wait
            )
        times = {"email_issued": given.issued.isoformat(), "email_expires": given.expires.isoformat()}
        await self._write(stale, token, {**times, "email_grant": grant.created})
        metrics.REFRESHES.labels(tenant, "ok").inc()
        if not is_renewal:
            detail = f"an access token until {times['email_expires']}"
            self._audit.note(audit_entry("refresh", tenant, mailbox or None, detail))
        return RefreshLock()

    async def _extend(self, name: str, lock: RefreshLock) -> None:
        def extended(held: RefreshLock | None) -> RefreshLock:
            if held is None or held.holder != lock.holder:
                raise Unavailable("Another replica has taken over the grant.")
            return held.model_copy(update={"until": datetime.now(UTC) + _LOCK_TIME})

        await self._locks.change(_lock_key(name), extended)

    async def _store_rotated(self, name: str, grant: Version, refresh_token: str, lock: RefreshLock) -> Version | None:
        """The token exists nowhere else, so this waits for Vault for as long as it takes."""

        async def store() -> Version | None:
            try:
                return await self._vault.patch(grant_path(name), {"refresh_token": refresh_token}, grant.number)
            except Unavailable:
                with contextlib.suppress(Unavailable):
                    await self._extend(name, lock)
                raise

        return await retry_until_available(store, "Vault, to store a rotated refresh token")

    async def _read(self, name: str, mailboxes: Sequence[MailboxRef]) -> tuple[Version | None, list[OAuthSecret]]:
        async def read(mailbox: MailboxRef) -> OAuthSecret | None:
            with contextlib.suppress(NoSecret):  # The mailbox's worker reports that.
                if found := await self._vault.read(secret_path(mailbox)):
                    secret = OAuthSecret(mailbox, text_fields(found.fields), found.number)
                    return secret if secret.login and parse_auth(secret.fields) != "password" else None
            return None

        stored = list(filter(None, await in_batches(read, mailboxes)))
        return await self._vault.read(grant_path(name)), stored

    async def _write(self, stored: Sequence[OAuthSecret], token: str | None, fields: dict[str, str | None]) -> None:
        async def write(secret: OAuthSecret) -> None:
            changes = fields | ({"email_token": f"{secret.login}:{token}", "email_error": None} if token else {})
            if all(secret.fields.get(key) == value for key, value in changes.items()):
                return
            # By compare-and-set: a token must not land in a secret that has since been pointed at another host.
            written = await self._vault.patch(secret_path(secret.mailbox), changes, secret.version)
            if written and token and secret.time("email_expires") < datetime.now(UTC):
                notice = Notice(tenant=secret.mailbox.tenant, mailbox=secret.mailbox.mailbox)
                await self._bus.publish(SECRET_CHANGED, notice.model_dump_json().encode())

        await in_batches(write, stored)


def _lock_key(name: str) -> str:
    """It starts with the tenant or mailbox, so that a purge erases it. It never has three parts, as a lease's has."""
    return f"{name}.grant.turn" if "." in name else f"{name}.grant"
