"""Trade one grant for an access token, and write that into the secrets of the mailboxes that use it.

Only the replica that has the grant's turn asks the provider. A rotated refresh token is stored before anything else,
because the provider may already have forgotten the old one.
"""

import asyncio
import contextlib
import secrets
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import SECRET_CHANGED, Notice
from postroom.contract.wire import Model
from postroom.leases import metrics, tokens
from postroom.leases.grant import Grant, grant_path
from postroom.leases.identity import Identity, Version
from postroom.leases.issuer import entry
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.secret import NoSecret, parse_auth, secret_path, text_fields
from postroom.runtime.service import retry_until_available
from postroom.runtime.table import Table

_TURN = timedelta(seconds=3 * tokens.SECONDS)
_AFTER_REFUSAL = timedelta(minutes=15)
_SOON = timedelta(seconds=2)
_JUST_FETCHED = timedelta(seconds=30)
_REFRESH_AFTER = 0.6
"""The part of its life after which a token is replaced. The rest is for riding out an outage."""
_AT_ONCE = 8
_NEVER = datetime.min.replace(tzinfo=UTC)


class Turn(Model):
    """Who may use a grant, and how its last use went."""

    holder: str = ""
    until: datetime = _NEVER
    failures: int = 0
    failed_at: datetime = _NEVER
    failed_grant: str = ""
    retry_at: datetime = _NEVER


@dataclass(frozen=True)
class Use:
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

    def due(self, grant: Version, doubted: datetime | None) -> datetime:
        """When it needs a new token. `doubted` is when an operator asked to try its login again."""
        issued = self.time("email_issued")
        if not self.token or self.fields.get("email_grant") != grant.created:
            return _NEVER
        if doubted and issued < doubted - _JUST_FETCHED:
            return _NEVER
        return issued + max(self.time("email_expires") - issued, timedelta()) * _REFRESH_AFTER


class Exchange:
    def __init__(self, bus: Bus, vault: Identity, audit: Audit, tls: ssl.SSLContext) -> None:
        self._bus = bus
        self._vault = vault
        self._audit = audit
        self._tls = tls
        self._turns = Table(bus, stores.LEASES, Turn)

    async def tend(self, name: str, mailboxes: Sequence[MailboxRef], doubted: datetime | None) -> datetime | None:
        """Give these mailboxes live tokens from the grant of this name, and say when they next need attention."""
        grant, uses = await self._read(name, mailboxes)
        if grant is None or not uses:
            return None
        now = datetime.now(UTC)
        if (due := min(use.due(grant, doubted) for use in uses)) > now:
            return due
        mine = secrets.token_hex(8)

        def take(turn: Turn | None) -> Turn:
            turn = turn or Turn()
            is_news = turn.failed_grant != grant.created or (doubted is not None and turn.failed_at < doubted)
            if turn.until > now or (turn.retry_at > now and not is_news):
                return turn
            return turn.model_copy(update={"holder": mine, "until": now + _TURN})

        turn = await self._turns.change(_turn_key(name), take) or Turn()
        if turn.holder != mine:
            return now + _SOON if turn.until > now else turn.retry_at
        after = Turn()
        try:
            after = await self._use_turn(name, mailboxes, doubted, turn)
        finally:
            await self._turns.change(_turn_key(name), lambda held: after if held and held.holder == mine else held)
        return datetime.now(UTC) + _SOON / 2

    async def _use_turn(self, name: str, mailboxes: Sequence[MailboxRef], doubted: datetime | None, turn: Turn) -> Turn:
        grant, uses = await self._read(name, mailboxes)  # The replica before may have done it, and rotated the grant.
        now = datetime.now(UTC)
        if grant is None or not (needy := [use for use in uses if use.due(grant, doubted) <= now]):
            return Turn()
        if sibling := next((use for use in uses if use.due(grant, doubted) > now), None):
            stamps = {key: sibling.fields.get(key) for key in ("email_issued", "email_expires", "email_grant")}
            await self._write(needy, sibling.token, stamps)
            return Turn()
        await self._extend(name, turn)
        tenant, _, mailbox = name.partition(".")
        try:
            parsed = Grant.parse(grant.fields)
            given = await tokens.ask(parsed, parsed.token_request(), self._tls)
            if parsed.refresh_token and given.refresh and given.refresh != parsed.refresh_token:
                if (stored := await self._store_rotated(name, grant, given.refresh, turn)) is None:
                    return Turn()  # An operator has replaced the grant, and theirs is the one to use.
                grant = stored
            token = given.usable()
        except (Invalid, Unavailable) as error:
            metrics.REFRESHES.labels(tenant, "refused" if isinstance(error, Invalid) else "unavailable").inc()
            log.warning("no access token", grant=name, cause=error.message)
            await self._write(needy, None, {"email_error": error.message})
            wait = _AFTER_REFUSAL if isinstance(error, Invalid) else _SOON * (1 << min(turn.failures, 5))
            now = datetime.now(UTC)
            return Turn(failures=turn.failures + 1, failed_at=now, failed_grant=grant.created, retry_at=now + wait)
        times = {"email_issued": given.issued.isoformat(), "email_expires": given.expires.isoformat()}
        await self._write(needy, token, {**times, "email_grant": grant.created})
        metrics.REFRESHES.labels(tenant, "ok").inc()
        self._audit.note(entry("refresh", tenant, mailbox or None, f"an access token until {times['email_expires']}"))
        return Turn()

    async def _extend(self, name: str, turn: Turn) -> None:
        def extended(held: Turn | None) -> Turn:
            if held is None or held.holder != turn.holder:
                raise Unavailable("Another replica has taken over the grant.")
            return held.model_copy(update={"until": datetime.now(UTC) + _TURN})

        await self._turns.change(_turn_key(name), extended)

    async def _store_rotated(self, name: str, grant: Version, refresh_token: str, turn: Turn) -> Version | None:
        """The token exists nowhere else, so this waits for Vault for as long as it takes."""

        async def store() -> Version | None:
            try:
                return await self._vault.patch(grant_path(name), {"refresh_token": refresh_token}, grant.number)
            except Unavailable:
                with contextlib.suppress(Unavailable):
                    await self._extend(name, turn)
                raise

        return await retry_until_available(store, "Vault, to store a rotated refresh token")

    async def _read(self, name: str, mailboxes: Sequence[MailboxRef]) -> tuple[Version | None, list[Use]]:
        async def read(mailbox: MailboxRef) -> Use | None:
            with contextlib.suppress(NoSecret):  # The mailbox's worker reports that.
                if found := await self._vault.read(secret_path(mailbox)):
                    use = Use(mailbox, text_fields(found.fields), found.number)
                    return use if use.login and parse_auth(use.fields) != "password" else None
            return None

        uses: list[Use] = []
        for start in range(0, len(mailboxes), _AT_ONCE):
            uses += filter(None, await asyncio.gather(*map(read, mailboxes[start : start + _AT_ONCE])))
        return await self._vault.read(grant_path(name)), uses

    async def _write(self, uses: Sequence[Use], token: str | None, fields: dict[str, str | None]) -> None:
        async def write(use: Use) -> None:
            changes = fields | ({"email_token": f"{use.login}:{token}", "email_error": None} if token else {})
            if all(use.fields.get(key) == value for key, value in changes.items()):
                return
            # By compare-and-set: a token must not land in a secret that has since been pointed at another host.
            written = await self._vault.patch(secret_path(use.mailbox), changes, use.version)
            if written and token and use.time("email_expires") < datetime.now(UTC):
                notice = Notice(tenant=use.mailbox.tenant, mailbox=use.mailbox.mailbox)
                await self._bus.publish(SECRET_CHANGED, notice.model_dump_json().encode())

        for start in range(0, len(uses), _AT_ONCE):
            await asyncio.gather(*map(write, uses[start : start + _AT_ONCE]))


def _turn_key(name: str) -> str:
    """Under the target, so that a purge erases it, and never of three tokens, as the keys of leases are."""
    return f"{name}.grant.turn" if "." in name else f"{name}.grant"
