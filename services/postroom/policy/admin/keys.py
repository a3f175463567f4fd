"""Make, list and revoke API keys. A key is shown once; only its hash is kept."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from postroom.contract.errors import Conflict, Invalid, NotFound, RateLimited
from postroom.contract.fleet import Agent
from postroom.contract.ids import Caller
from postroom.contract.keys import StoredKey, hash_key, key_id, new_key
from postroom.contract.operations import CreateKey, KeyCreated, KeyInfo, Keys, RevokeKey, Selection
from postroom.contract.pages import is_under, page
from postroom.policy.admin.targets import known_agent
from postroom.policy.call import Call
from postroom.policy.ingress.keyring import Keyring
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.table import Table

_ADMINS_KEYS = 2000
"""The most keys that an admin can bring its tenant to. Every service holds all keys in memory, revoked ones too."""


class KeyAdmin:
    def __init__(self, bus: Bus, registry: Registry, keyring: Keyring, audit: Audit) -> None:
        self._registry = registry
        self._keyring = keyring
        self._audit = audit
        self._table = Table(bus, stores.REGISTRY, StoredKey)

    async def key_create(self, call: Call, request: CreateKey) -> KeyCreated:
        caller, now = Caller.parse(request.agent.strip().lower()), datetime.now(UTC)
        if not caller.is_operator:
            await known_agent(self._registry, request.agent)
        if request.expires and request.expires <= now:
            raise Invalid("expires: that time has passed.")
        if call.is_admin and sum(key.tenant == caller.tenant for key in self._keyring.all()) >= _ADMINS_KEYS:
            raise RateLimited(
                f"This tenant has had {_ADMINS_KEYS} keys. Only an operator can make more.", retryable=False
            )
        key = new_key(caller)
        stored = StoredKey(
            **caller._asdict(), hash=hash_key(key), label=request.label, created=now, expires=request.expires
        )
        await self._write(call, stored, "made")
        await self._registry.sync()
        return KeyCreated(**self._info(stored).model_dump(), key=key)

    async def key_list(self, _: Call, selection: Selection) -> Keys:
        await self._registry.sync()
        await self._keyring.mirror.sync()
        keys = (key for key in self._keyring.all() if is_under(selection.target, str(key.caller)))
        shown, following = page(keys, selection, lambda key: f"{key.caller} {key.id}", self._info)
        return Keys(keys=shown, next=following)

    async def key_revoke(self, call: Call, request: RevokeKey) -> Keys:
        await self._registry.sync()
        named = request.id.strip().lower()
        keys = [key for key in self._keyring.all() if named in (key.id, str(key.caller)) and call.oversees(key.tenant)]
        if not keys:
            raise NotFound("No key has that id, and no agent of that name has a key. `postroom key list` shows them.")
        if keys == [self._keyring.admin]:
            raise Conflict("That is the key in POSTROOM_ADMIN_KEY. To end it, restart policy with another.")
        revoked = [await self._revoke(call, key) for key in keys if key != self._keyring.admin]
        await self._registry.sync()
        return Keys(keys=list(map(self._info, revoked)))

    async def follow_agent(self, call: Call, caller: Caller, before: Agent | None, after: Agent | None) -> None:
        """Revoke the keys that a change takes away. That is stored, so an older fleet file cannot bring one back.

        A new agent inherits no key from an earlier one of its name.
        """
        kept = {key.hash for key in after.keys} if after else set()
        for key in self._keyring.of(caller):
            if key.hash not in kept and (key.declared or not (before and after)):
                await self._revoke(call, key)

    def check_declared(self, caller: Caller, agent: Agent) -> None:
        """Keys are stored by id, so one that had another's id could take its place."""
        ids = {key_id(key.hash) for key in agent.keys}
        if ids and any(key.id in ids and key.caller != caller for key in self._keyring.all()):
            raise Invalid("settings.keys: one of them cannot be used. Make another with `postroom key generate`.")

    def revoked_among(self, tenant: str, agents: Mapping[str, Agent | None]) -> list[str]:
        """A warning for each declared key that was revoked, or removed once."""
        return [
            f"{tenant}.{name} declares the key {stored.id}, which was once removed or revoked. Declare a new one."
            for name, agent in agents.items()
            for key in (agent.keys if agent else ())
            if (stored := self._registry.key(tenant, key_id(key.hash))) and stored.revoked
        ]

    async def erase(self, tenant: str) -> None:
        for key in self._registry.all_keys():
            if key.tenant == tenant:
                await self._keyring.erase_use(key.id)
                await self._table.delete(f"key.{key.id}")

    async def _revoke(self, call: Call, key: StoredKey) -> StoredKey:
        if key.revoked is None:
            key = key.model_copy(update={"revoked": datetime.now(UTC)})
            await self._write(call, key, "revoked")
        return key

    async def _write(self, call: Call, key: StoredKey, done: str) -> None:
        await self._audit.record(
            call.entry("key", tenant=key.tenant, detail=f"{done} the key {key.id} of {key.caller}")
        )
        await self._table.put(f"key.{key.id}", key)

    def _info(self, key: StoredKey) -> KeyInfo:
        state: Literal["active", "expired", "revoked"] = "revoked" if key.revoked else "expired"
        return KeyInfo(
            id=key.id,
            agent=str(key.caller),
            state="active" if key.works_at(datetime.now(UTC)) else state,
            last_used=self._keyring.last_use(key.id),
            **key.model_dump(include={"label", "declared", "created", "expires"}),
        )
