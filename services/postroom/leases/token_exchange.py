"""Trade one OAuth2 grant for an access token, and write that into the secrets of the mailboxes that use it.

Only the replica that holds the lock asks the provider. A rotated refresh token is stored before anything else,
because the provider may already have forgotten the old one.
"""

import contextlib
import secrets
import ssl
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from postroom.contract.backoff import backoff_seconds
from postroom.contract.errors import Invalid, PostroomError, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import SECRET_CHANGED, SecretChanged
from postroom.contract.wire import Model
from postroom.leases import metrics, token_endpoint
from postroom.leases.applications import read_application
from postroom.leases.issuer import audit_entry
from postroom.leases.oauth_grant import OAuthGrant, application_path, grant_path
from postroom.leases.vault_session import VaultSession, Version
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.batches import in_batches
from postroom.runtime.bus import Bus
from postroom.runtime.hosts import HostRules
from postroom.runtime.logs import log
from postroom.runtime.secret import LINK_FIELD, NoSecret, parse_auth, parse_urls, secret_path, text_fields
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
    uses_graph: bool

    @property
    def login(self) -> str:
        return self.fields.get("email_token", "").partition(":")[0].strip()

    @property
    def token(self) -> str:
        return self.fields.get("email_token", "").partition(":")[2]

    @property
    def graph_token(self) -> str | None:
        return self.fields.get("email_graph_token") if self.uses_graph else None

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
        if self.uses_graph and not self.graph_token:
            return _NEVER
        if retry_asked and issued < retry_asked - _JUST_FETCHED:
            return _NEVER
        return issued + max(self.time("email_expires") - issued, timedelta()) * _REFRESH_AFTER


@dataclass
class _HeldGrant:
    """A grant whose lock this replica holds. It changes when its refresh token is rotated."""

    name: str
    grant: OAuthGrant
    version: Version
    lock: RefreshLock
    is_renewal: bool
    """Whether tokens are only replaced as they age, which the audit trail leaves out."""


class _GrantReplaced(Exception):
    """An operator has stored another grant meanwhile, and theirs is the one to use."""


class TokenExchange:
    def __init__(self, bus: Bus, vault: VaultSession, audit: Audit, tls: ssl.SSLContext, hosts: HostRules) -> None:
        self._bus = bus
        self._vault = vault
        self._audit = audit
        self._tls = tls
        self._hosts = hosts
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
        try:
            parsed = await self._with_client_secret(OAuthGrant.parse(grant.fields))
        except Invalid as error:
            return _released_lock([await self._fail(name, stale, error)], lock, grant)
        is_renewal = not lock.failures and all(secret.due(grant, retry_asked) != _NEVER for secret in stale)
        held = _HeldGrant(name, parsed, grant, lock, is_renewal)
        by_token: dict[str, list[OAuthSecret]] = defaultdict(list)
        for secret in stale:  # A service account's token is for one login. Any other serves them all.
            by_token[secret.login if parsed.private_key else ""].append(secret)
        live = [secret for secret in stored if secret.due(grant, retry_asked) > now and not parsed.private_key]
        try:
            errors = await in_batches(self._renew(held, group, live) for group in by_token.values())
        except _GrantReplaced:
            return RefreshLock()
        return _released_lock([error for error in errors if error], lock, held.version)

    async def _with_client_secret(self, grant: OAuthGrant) -> OAuthGrant:
        if not grant.application:
            return grant
        if (application := await read_application(self._vault, grant.application)) is None:
            raise Invalid(f"Vault has no usable {application_path(grant.application)}, by which the owner signed in.")
        return replace(grant, client_secret=application.grant.client_secret)

    async def _renew(self, held: _HeldGrant, stale: list[OAuthSecret], live: list[OAuthSecret]) -> PostroomError | None:
        """Give these secrets one token: that of a `live` secret if it will do, or else a new one."""
        needs_graph = any(secret.uses_graph for secret in stale)
        if sibling := next((secret for secret in live if secret.graph_token or not needs_graph), None):
            stamps = {key: sibling.fields.get(key) for key in ("email_issued", "email_expires", "email_grant")}
            await self._write(stale, sibling.token, stamps, sibling.graph_token)
            return None
        await self._extend_lock(held)
        try:
            given = await self._request(held, held.grant.token_request(stale[0].login))
        except (Invalid, Unavailable) as error:
            return await self._fail(held.name, stale, error)
        expires, graph_token, graph_error = given.expires, None, None
        if needs_graph:  # A token for IMAP is none for Graph. If only this one fails, the mailbox is still read.
            try:
                await self._extend_lock(held)
                second = await self._request(held, held.grant.graph_token_request())
                expires, graph_token = min(expires, second.expires), second.usable()
            except (Invalid, Unavailable) as error:
                graph_error = await self._fail(held.name, [], error)
        stamps = {"email_issued": given.issued.isoformat(), "email_expires": expires.isoformat()}
        stamps["email_grant"] = held.version.created
        await self._write(stale, given.usable(), stamps, graph_token, graph_error.message if graph_error else None)
        tenant, _, mailbox = held.name.partition(".")
        metrics.REFRESHES.labels(tenant, "ok").inc()
        if not held.is_renewal:
            detail = f"an access token until {expires.isoformat()}"
            self._audit.note(audit_entry("refresh", tenant, mailbox or None, detail))
        return graph_error

    async def _request(self, held: _HeldGrant, form: dict[str, str]) -> token_endpoint.Tokens:
        given = await token_endpoint.request_tokens(held.grant, form, self._tls, self._hosts)
        if held.grant.refresh_token and given.refresh and given.refresh != held.grant.refresh_token:
            if (rotated := await self._store_rotated(held, given.refresh)) is None:
                raise _GrantReplaced
            held.grant, held.version = replace(held.grant, refresh_token=given.refresh), rotated
        given.usable()  # Raises if there is no access token, but only now that the refresh token is stored.
        return given

    async def _fail(self, name: str, stale: list[OAuthSecret], error: PostroomError) -> PostroomError:
        outcome = "refused" if isinstance(error, Invalid) else "unavailable"
        metrics.REFRESHES.labels(name.partition(".")[0], outcome).inc()
        log.warning("no access token", grant=name, cause=error.message)
        await in_batches(self._patch(secret, {"email_error": error.message}) for secret in stale)
        return error

    async def _extend_lock(self, held: _HeldGrant) -> None:
        def extended(lock: RefreshLock | None) -> RefreshLock:
            if lock is None or lock.holder != held.lock.holder:
                raise Unavailable("Another replica has taken over the grant.")
            return lock.model_copy(update={"until": datetime.now(UTC) + _LOCK_TIME})

        await self._locks.change(_lock_key(held.name), extended)

    async def _store_rotated(self, held: _HeldGrant, refresh_token: str) -> Version | None:
        """The token exists nowhere else, so this waits for Vault for as long as it takes."""
        number = held.version.number

        async def store() -> Version | None:
            try:
                return await self._vault.patch(grant_path(held.name), {"refresh_token": refresh_token}, number)
            except Unavailable:
                with contextlib.suppress(Unavailable):
                    await self._extend_lock(held)
                raise

        return await retry_until_available(store, "Vault, to store a rotated refresh token")

    async def _read(self, name: str, mailboxes: Sequence[MailboxRef]) -> tuple[Version | None, list[OAuthSecret]]:
        async def read(mailbox: MailboxRef) -> OAuthSecret | None:
            with contextlib.suppress(NoSecret):  # The mailbox's worker reports that.
                if found := await self._vault.read(secret_path(mailbox)):
                    fields = text_fields(found.fields)
                    uses_graph = bool(parse_urls(fields.get("email_url", "")).graph)
                    secret = OAuthSecret(mailbox, fields, found.number, uses_graph)
                    return secret if secret.login and parse_auth(secret.fields) != "password" else None
            return None

        stored = list(filter(None, await in_batches(map(read, mailboxes))))
        grant = await self._vault.read(grant_path(name))
        # A secret from a connect link names a tenant's hosts, so it gets no token but from the grant that came with it.
        link = grant.fields.get("link") if grant else None
        return grant, [secret for secret in stored if secret.fields.get(LINK_FIELD, link) == link]

    async def _write(
        self,
        stale: Sequence[OAuthSecret],
        token: str,
        stamps: Mapping[str, str | None],
        graph_token: str | None,
        graph_error: str | None = None,
    ) -> None:
        async def write(secret: OAuthSecret) -> None:
            changes = {**stamps, "email_token": f"{secret.login}:{token}", "email_error": None}
            if secret.uses_graph:
                changes |= {"email_graph_token": graph_token, "email_error": graph_error}
            gains_graph = secret.uses_graph and graph_token and not secret.graph_token
            if await self._patch(secret, changes) and (gains_graph or secret.time("email_expires") < datetime.now(UTC)):
                notice = SecretChanged(tenant=secret.mailbox.tenant, mailbox=secret.mailbox.mailbox)
                await self._bus.publish(SECRET_CHANGED, notice.model_dump_json().encode())

        await in_batches(map(write, stale))

    async def _patch(self, secret: OAuthSecret, changes: Mapping[str, str | None]) -> Version | None:
        if all(secret.fields.get(key) == value for key, value in changes.items()):
            return None
        # By compare-and-set: a token must not land in a secret that has since been pointed at another host.
        return await self._vault.patch(secret_path(secret.mailbox), changes, secret.version)


def _released_lock(errors: Sequence[PostroomError], lock: RefreshLock, grant: Version) -> RefreshLock:
    """The free lock, which after a failure says when to try again."""
    if not errors:
        return RefreshLock()
    now, is_refused = datetime.now(UTC), all(isinstance(error, Invalid) for error in errors)
    wait = _AFTER_REFUSAL if is_refused else timedelta(seconds=backoff_seconds(lock.failures, 2, 64))
    return RefreshLock(failures=lock.failures + 1, failed_at=now, failed_grant=grant.created, retry_at=now + wait)


def _lock_key(name: str) -> str:
    """It starts with the tenant or mailbox, so that a purge erases it. It never has three parts, as a lease's has."""
    return f"{name}.grant.turn" if "." in name else f"{name}.grant"
