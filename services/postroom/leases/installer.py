"""Test a secret that came through a connect link, and only then store it in place of the mailbox's own.

A worker and a sender try the logins, since only they can reach mail servers. Each gets the secret from Vault, by a
wrapping token that works once.
"""

import asyncio
import secrets
import ssl
from collections.abc import Mapping
from dataclasses import replace

from postroom.contract.connect import TRY_IMAP, TRY_SENDING, Connected, LoginTrial, Problem, TryLogin
from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.internal import SECRET_CHANGED, Endpoint, SecretChanged
from postroom.leases.issuer import WRAP_SECONDS, audit_entry
from postroom.leases.links import LinkStore, LiveLink
from postroom.leases.oauth_grant import OAuthGrant, grant_path
from postroom.leases.token_endpoint import first_tokens
from postroom.leases.vault_session import VaultSession
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.hosts import HostRefused, HostRules
from postroom.runtime.secret import LINK_FIELD, NoSecret, Secret, parse_secret, secret_path

_TRIAL_SECONDS = 25
_READING = {
    "password": "The mail server did not accept this login and password.",
    "token": "The mail server did not accept the sign-in. Sign in as {address}, with IMAP switched on for it.",
    "unusable": "The server for incoming mail could not be used. Check its name, or try again later.",
}
_SENDING = {
    "password": "Mail can be read, but the server for outgoing mail did not accept the login.",
    "token": "Mail can be read, but the server for outgoing mail did not accept the sign-in.",
    "unusable": "Mail can be read, but the server for outgoing mail could not be used. Check its name.",
}


class Failed(Exception):
    """Nothing was stored, and the link still works."""

    def __init__(self, field: str, words: str, detail: object = "") -> None:
        super().__init__(words)
        self.problem = Problem(field=field, words=words, detail=str(detail))


class Installer:
    def __init__(
        self, bus: Bus, vault: VaultSession, links: LinkStore, audit: Audit, hosts: HostRules, tls: ssl.SSLContext
    ) -> None:
        self._bus = bus
        self._vault = vault
        self._links = links
        self._audit = audit
        self._hosts = hosts
        self._tls = tls

    async def install(
        self, token: str, given: Mapping[str, str], grant: OAuthGrant | None = None, form: Mapping[str, str] = {}
    ) -> Connected:
        """With a `grant`, `email_token` is a login alone, and `form` asks for its first token. Raises `Failed`."""
        link = await self._links.find(token)
        fields = {**given, LINK_FIELD: secrets.token_hex(8)}
        login = fields["email_token"].partition(":")[0].strip()
        awaited = {"email_token": f"{login}:awaited"} if grant else {}
        secret = self._checked(link, fields | awaited)
        async with self._links.attempt(link.ref):
            await self._links.find(token)  # The attempt before this one may have used it.
            if grant:
                grant = replace(grant, link=fields[LINK_FIELD])
                grant, tokens = await self._trade(grant, form, login, secret)
                fields |= tokens
            await self._try(link, TRY_IMAP, fields, secret, _READING)
            if secret.transport_login:
                await self._try(link, TRY_SENDING, fields, secret, _SENDING)
            await self._links.find(token)  # The mailbox may have been removed and purged meanwhile.
            servers = " and ".join(str(each.server) for each in (secret.imap_login, secret.transport_login) if each)
            await self._audit.record(audit_entry("connect", *link.ref, f"a new secret, for {servers}"))
            # A time limit must not part a secret from its grant.
            await asyncio.shield(self._store(link, fields, grant))
        can_send, stored = secret.transport_login is not None, link.stored
        return Connected(**link.ref._asdict(), address=stored.address, can_send=can_send, return_url=stored.return_url)

    def _checked(self, link: LiveLink, fields: Mapping[str, str]) -> Secret:
        """Refuse what can be refused without asking any server."""
        try:
            secret = parse_secret(fields)
            secret.check_from(link.mailbox)
            for login in filter(None, (secret.imap_login, secret.transport_login)):
                self._hosts.check_name(login.server.host, login.server.port, tls=login.server.uses_tls)
                if login.auth == "none":  # A relay may trust the fleet's address, which is not the tenant's to use.
                    raise NoSecret("?auth=none in email_url is for operators alone.")
        except HostRefused as error:
            raise Failed("email_url", "This mail server may not be used here.", f"{error}.") from None
        except NoSecret as error:
            if "email_url" in str(error):
                raise Failed("email_url", "The name of a mail server is not valid.", error) from None
            raise Failed("email_token", "The login or the password is missing, or not valid.", error) from None
        return secret

    async def _trade(
        self, grant: OAuthGrant, form: Mapping[str, str], login: str, secret: Secret
    ) -> tuple[OAuthGrant, dict[str, str]]:
        uses_graph = secret.transport_login is not None and secret.transport_login.auth == "graph"
        try:
            grant, access, more = await first_tokens(grant, form, self._tls, self._hosts, for_graph=uses_graph)
        except (Invalid, Unavailable) as error:
            raise Failed("grant", "The provider did not complete the sign-in. Try again.", error.message) from None
        return grant, more | {"email_token": f"{login}:{access}"}

    async def _try(
        self,
        link: LiveLink,
        trial: Endpoint[TryLogin, LoginTrial],
        fields: dict[str, str],
        secret: Secret,
        words: Mapping[str, str],
    ) -> None:
        wrapped = await self._vault.call("post", "sys/wrapping/wrap", fields, wrap_seconds=WRAP_SECONDS)
        request = TryLogin(**link.ref._asdict(), wrapping_token=wrapped["wrap_info"]["token"])
        tried = await self._bus.call(trial, request, timeout=_TRIAL_SECONDS)
        if tried.outcome == "unusable":
            raise Failed("email_url", words["unusable"], tried.detail)
        if tried.outcome == "refused":
            said = words["password" if secret.auth == "password" else "token"]
            raise Failed("email_token", said.format(address=link.stored.address), tried.detail)

    async def _store(self, link: LiveLink, fields: dict[str, str], grant: OAuthGrant | None) -> None:
        mount, path = self._vault.mount, grant_path(str(link.ref))
        await self._vault.call("post", f"{mount}/data/{secret_path(link.ref)}", {"data": fields})
        if grant:  # An application's secret is read at each refresh, so that the operator can change it in one place.
            kept = replace(grant, client_secret="") if grant.application else grant
            await self._vault.call("post", f"{mount}/data/{path}", {"data": kept.stored()})
        else:
            await self._vault.call("delete", f"{mount}/metadata/{path}")
        await self._bus.publish(SECRET_CHANGED, SecretChanged(**link.ref._asdict()).model_dump_json().encode())
        await self._links.use_up(link)
