"""Which tokens work. One works until it expires, and while today's fleet gives its holder a role.

NATS does not say which connection a request came from, so each token has subjects of its own, named by its hash. What
the token says is stored under that hash for the other replicas. The token itself is never stored.
"""

import contextlib
import time
from typing import NamedTuple

from postroom.contract.errors import Unauthenticated
from postroom.contract.ids import SYSTEM, Caller, digest
from postroom.contract.people import TokenId
from postroom.policy.people.roles import role_of
from postroom.policy.people.signing_keys import SigningKeys
from postroom.policy.people.tokens import Person, read_token
from postroom.policy.settings import PolicySettings
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror
from postroom.runtime.oidc import IdentityProvider
from postroom.runtime.registry import Registry
from postroom.runtime.shares import OverShare, Shares
from postroom.runtime.table import Table

_ENDED = "_ended-token"
"""Stands for every token of a tenant that no longer works. No agent can have this name."""
_KEPT_SECONDS = 60
LOGIN_SECONDS = stores.TOKENS.max_age / 2
"""The connection of a token that lasts longer is then made again, which stores its record anew."""


class SignedIn(NamedTuple):
    caller: Caller
    person: Person


class PersonRefused(Unauthenticated):
    """The token is genuine, so the audit trail may name its holder."""

    def __init__(self, reason: str, person: Person) -> None:
        super().__init__(reason)
        self.person = person


class TokenLogins:
    def __init__(self, bus: Bus, registry: Registry, shares: Shares, settings: PolicySettings) -> None:
        self._service = bus.service
        self._registry = registry
        self._shares = shares
        self._settings = settings
        self._table = Table(bus, stores.TOKENS, Person)
        self._mirror = Mirror(bus, stores.TOKENS, self._on_stored)
        self._keys: SigningKeys | None = None
        self._people: dict[str, tuple[str, Person]] = {}
        """By the token's hash: the tenant that it was stored under, and its holder."""
        self._roles: dict[str, Caller | None] = {}
        registry.on_change(self._roles.clear)

    async def start(self) -> None:
        if issuer := self._settings.oidc_issuer:
            self._keys = SigningKeys(self._service, IdentityProvider(issuer, self._settings))
            await self._mirror.start()
            self._service.every(_KEPT_SECONDS, self._forget_expired, "forgetting expired tokens")

    async def log_in(self, name: Caller, token: str) -> SignedIn:
        """Raises `Unauthenticated` with the reason, or `Unavailable`."""
        if self._keys is None:
            raise Unauthenticated("POSTROOM_OIDC_ISSUER is not set")
        header, person = read_token(token, self._settings, time.time())
        await self._keys.verify(token, header)
        if (known := self.known(name.agent)) and known.person == person:
            return known
        person = person.model_copy(update={"expires": min(person.expires, time.time() + stores.TOKENS.max_age)})
        try:
            caller = self._role_of(person)
            await self._shares.take(stores.TOKENS, caller.tenant, len(person.model_dump_json()))
        except (Unauthenticated, OverShare) as error:
            raise PersonRefused(error.message, person) from None
        await self._table.put(f"{caller.tenant}.{name.agent}", person)
        await self.sync()
        return SignedIn(caller, person)

    def known(self, token_id: str) -> SignedIn | None:
        """Whom the token with this hash stands for, if it works by what this replica has seen so far."""
        _, person = self._people.get(token_id, (None, None))
        if not (person and self._keys) or person.expires <= time.time() or person.signing_key in self._keys.withdrawn:
            return None
        if token_id not in self._roles:
            self._roles[token_id] = None
            with contextlib.suppress(Unauthenticated):
                self._roles[token_id] = self._role_of(person)
        caller = self._roles[token_id]
        return SignedIn(caller, person) if caller else None

    async def current(self, name: Caller) -> SignedIn:
        if not self.known(name.agent):  # Another replica may have let it in just now.
            await self._registry.sync()
            await self.sync()
        if signed_in := self.known(name.agent):
            return signed_in
        raise Unauthenticated("This token has expired, or the fleet no longer names its holder in `people`.")

    async def sync(self) -> None:
        if self._keys:
            await self._mirror.sync()

    def agent_of(self, name: Caller) -> Caller:
        """Whose rate a request counts against, and whom the audit trail names."""
        if not name.is_token:
            return name
        signed_in, (tenant, _) = self.known(name.agent), self._people.get(name.agent, (SYSTEM, None))
        return signed_in.caller if signed_in else Caller(tenant, _ENDED)

    def key_id(self, name: Caller, signed_in: SignedIn) -> str:
        caller, agent = signed_in.caller, self._registry.agent(signed_in.caller)
        if agent is None:
            return str(TokenId(name.agent, caller.agent, "", ""))
        lists = (self._registry.tenants[caller.tenant].tenant.people, agent.people)
        in_tenant, in_agent = (digest(min(signed_in.person.entries.intersection(each))) for each in lists)
        return str(TokenId(name.agent, caller.agent, in_tenant, in_agent))

    def works_as(self, key_id: str, caller: Caller) -> bool:
        signed_in = self.known(token.hash) if (token := TokenId.parse(key_id)) else None
        return signed_in is not None and signed_in.caller == caller

    def person_of(self, name: Caller) -> str | None:
        return self._people[name.agent][1].name if name.is_token and name.agent in self._people else None

    def _role_of(self, person: Person) -> Caller:
        tenants = ((name, record.tenant) for name, record in self._registry.tenants.items())
        return role_of(person, self._settings.oidc_operators, tenants)

    async def _on_stored(self, key: str, data: bytes, _revision: int) -> None:
        tenant, _, token_id = key.partition(".")
        self._mirror.forget(key)
        if data and (person := Person.model_validate_json(data)).issuer == self._settings.oidc_issuer:
            self._people[token_id] = (tenant, person)
            self._roles.pop(token_id, None)

    async def _forget_expired(self) -> None:
        for token_id, (tenant, person) in list(self._people.items()):
            if person.expires < time.time() - _KEPT_SECONDS:
                await self._table.erase(f"{tenant}.{token_id}")
                del self._people[token_id]
                self._roles.pop(token_id, None)
