"""Make, list and revoke API keys. A key is shown once; only its hash is kept."""

from datetime import UTC, datetime
from typing import Literal

from postroom.contract.errors import Conflict, Invalid, NotFound
from postroom.contract.ids import Caller
from postroom.contract.keys import StoredKey, hash_key, new_key
from postroom.contract.operations import CreateKey, KeyCreated, KeyInfo, Keys, RevokeKey, Selection
from postroom.policy.admin.targets import known_agent
from postroom.policy.call import Call
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.pages import is_under, page
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.table import Table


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
        keys = [key for key in self._keyring.all() if named in (key.id, str(key.caller))]
        if not keys:
            raise NotFound("No key has that id, and no agent of that name has a key. `postroom key list` shows them.")
        if keys == [self._keyring.admin]:
            raise Conflict("That is the key in POSTROOM_ADMIN_KEY. To end it, restart policy with another.")
        revoked = [await self._revoke(call, key) for key in keys if key != self._keyring.admin]
        await self._registry.sync()
        return Keys(keys=list(map(self._info, revoked)))

    async def revoke_all(self, call: Call, caller: Caller) -> None:
        """Those of an agent that is being removed. Declared keys come and go with the fleet file."""
        for key in self._keyring.working(caller):
            if not key.declared:
                await self._revoke(call, key)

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
