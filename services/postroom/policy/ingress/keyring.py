"""Which keys work, and when each was last used."""

import hmac
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from postroom.contract.ids import Caller, digest
from postroom.contract.keys import StoredKey, caller_of, hash_key, key_id
from postroom.contract.wire import Model
from postroom.policy.settings import ADMIN
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror
from postroom.runtime.registry import Registry
from postroom.runtime.table import Table

_IN_USE = timedelta(seconds=15)
"""Three rounds of the disconnector, which sees every connected key."""


class Use(Model):
    time: datetime


class Keyring:
    def __init__(self, bus: Bus, registry: Registry, admin_key: str) -> None:
        self._registry = registry
        self._uses = Table(bus, stores.LOGINS, Use)
        self.mirror = Mirror(bus, stores.LOGINS, self._on_use)
        self.admin = StoredKey(tenant=ADMIN.tenant, agent=ADMIN.agent, hash=hash_key(admin_key), declared=True)
        self._stored_use: dict[str, datetime] = {}
        self._seen: dict[str, datetime] = {}
        self._by_caller: dict[Caller, list[StoredKey]] | None = None
        self._key_changes = registry.key_changes
        self._stamps: dict[Caller, str] = {}
        registry.on_change(self._forget)

    def all(self) -> list[StoredKey]:
        return [self.admin, *self._registry.all_keys()]

    def working(self, caller: Caller) -> list[StoredKey]:
        is_known, now = caller.is_operator or self._registry.agent(caller), datetime.now(UTC)
        return [key for key in self.of(caller) if key.works_at(now)] if is_known else []

    def of(self, caller: Caller) -> list[StoredKey]:
        if self._by_caller is None:
            self._by_caller = defaultdict(list)
            for key in self.all():
                self._by_caller[key.caller].append(key)
        return self._by_caller.get(caller, [])

    def match(self, token: str) -> StoredKey | None:
        caller = caller_of(token)
        keys = self.working(caller) if caller else []
        return next((key for key in keys if hmac.compare_digest(key.hash, hash_key(token))), None)

    def in_use(self, caller: Caller) -> list[str]:
        """The ids of the caller's working keys that are, or have just been, connected."""
        since = datetime.now(UTC) - _IN_USE
        ids = [key_id(key.hash) for key in self.working(caller)]
        return [each for each in ids if (self.last_use(each) or since) > since] or ids

    def readable(self, caller: Caller) -> list[str]:
        """The mailboxes whose live events its keys may subscribe to."""
        agent = self._registry.agent(caller)
        return agent.readable() if agent and not agent.confine else []

    def login_name(self, key: StoredKey) -> str:
        """Names a connection by all that its permissions rest on, so that an outdated one can be told by its name."""
        return f"{key.caller}/{key.id}/{self._stamp(key.caller)}"

    def token_login_name(self, name: Caller, caller: Caller) -> str:
        return f"{name}//{caller}.{self._stamp(caller)}"

    def _stamp(self, caller: Caller) -> str:
        if caller not in self._stamps:
            self._stamps[caller] = digest(*self.readable(caller))[:16]
        return self._stamps[caller]

    def last_use(self, key: str) -> datetime | None:
        return max(filter(None, (self._seen.get(key), self._stored_use.get(key))), default=None)

    async def note_use(self, key: str, precision: float) -> None:
        """The other replicas are told if what they know is more than `precision` seconds old."""
        now = self._seen[key] = datetime.now(UTC)
        stored = self._stored_use.get(key)
        if stored is None or (now - stored).total_seconds() > precision:
            self._stored_use[key] = now
            await self._uses.put(key, Use(time=now))

    async def erase_use(self, key: str) -> None:
        await self._uses.erase(key)

    def _forget(self) -> None:
        self._stamps = {}
        if self._key_changes != self._registry.key_changes:
            self._by_caller, self._key_changes = None, self._registry.key_changes

    async def _on_use(self, key: str, data: bytes, _revision: int) -> None:
        if data:
            self._stored_use[key] = Use.model_validate_json(data).time
