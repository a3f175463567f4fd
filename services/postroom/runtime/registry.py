"""Each service's live view of the fleet: tenants, keys and pauses. Only policy writes it."""

import asyncio
import zlib
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Self

from pydantic import Field

from postroom.contract.errors import NotFound, Unavailable
from postroom.contract.fleet import Agent, Mailbox, Tenant
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.keys import StoredKey
from postroom.contract.operations import Pause
from postroom.contract.wire import BlobRef, Model
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror
from postroom.runtime.table import M

FRESH_SECONDS = 2
"""How old a view may be when a decision rests on it."""
FORMAT_KEY = "pause.FORMAT"
"""Where a migration notes the new format. Format 1 reads this key as a pause, and can go no further than it."""
_SMALL_TENANT = 100_000


class StoredFormat(Model):
    format: int


class TenantRecord(Model):
    tenant: Tenant
    feed_starts: dict[str, dict[str, int]] = Field(default_factory=dict)
    """By agent and mailbox: the sequence number in EVENTS after which its feed starts."""


class Removal(Model):
    """A mailbox or tenant that has left the fleet file, and whose cursors and locks are kept for a while."""

    target: str
    time: datetime


class Registry:
    def __init__(self, bus: Bus) -> None:
        self._blobs = Blobs(bus, stores.FLEET)
        self._mirror = Mirror(bus, stores.REGISTRY, self._apply)
        self._listeners: list[Callable[[], None]] = []
        self.tenants: dict[str, TenantRecord] = {}
        self.pauses: dict[str, Pause] = {}
        self.removals: dict[str, Removal] = {}
        self._stored_keys: dict[str, StoredKey] = {}
        self._declared_keys: dict[str, dict[str, StoredKey]] = {}

    @classmethod
    async def open(cls, bus: Bus) -> Self:
        """Wait for the stores, load the registry, and follow it from then on."""
        await stores.wait_for_stores(bus)
        registry = cls(bus)
        await registry._mirror.start()
        bus.service.checks["registry"] = lambda: registry._mirror.age < 10
        return registry

    @property
    def revision(self) -> int:
        return self._mirror.revision

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    async def sync(self) -> None:
        """Catch up with every change made before this call, or raise `Unavailable`."""
        await self._mirror.sync()

    async def fresh(self, revision: int = 0) -> None:
        """Make sure that the view is recent, and at least at `revision`. This usually costs nothing."""
        if self._mirror.age > FRESH_SECONDS or self.revision < revision:
            await self.sync()

    def mailbox(self, ref: MailboxRef) -> Mailbox | None:
        record = self.tenants.get(ref.tenant)
        return record.tenant.mailboxes.get(ref.mailbox) if record else None

    def mailboxes(self) -> Iterator[tuple[MailboxRef, Mailbox]]:
        for tenant, record in list(self.tenants.items()):
            for name, mailbox in record.tenant.mailboxes.items():
                yield MailboxRef(tenant, name), mailbox

    def agent(self, caller: Caller) -> Agent | None:
        record = self.tenants.get(caller.tenant)
        return record.tenant.agents.get(caller.agent) if record else None

    def pause(self, ref: MailboxRef) -> Pause | None:
        return self.pauses.get(ref.tenant) or self.pauses.get(str(ref))

    def key(self, tenant: str, key_id: str) -> StoredKey | None:
        """A stored key outranks a declared one, so that a declared key can be revoked without editing the file."""
        return self._stored_keys.get(key_id) or self._declared_keys.get(tenant, {}).get(key_id)

    def all_keys(self) -> list[StoredKey]:
        declared = {key_id: key for keys in self._declared_keys.values() for key_id, key in keys.items()}
        return list((declared | self._stored_keys).values())

    async def _apply(self, key: str, data: bytes, _revision: int) -> None:
        kind, _, name = key.partition(".")
        if key == FORMAT_KEY:
            if StoredFormat.model_validate_json(data).format > stores.FORMAT:
                raise Unavailable("The stores were migrated to a later format. Upgrade this service.")
        elif kind == "tenant":
            await self._apply_tenant(name, data)
        elif kind == "key":
            _set(self._stored_keys, name, StoredKey, data)
        elif kind == "pause":
            _set(self.pauses, name, Pause, data)
        elif kind == "removed":
            _set(self.removals, name, Removal, data)
        for listener in self._listeners:
            listener()

    async def _apply_tenant(self, name: str, head: bytes) -> None:
        if not head:
            self.tenants.pop(name, None)
            self._declared_keys.pop(name, None)
            return
        try:
            packed = await self._blobs.get(BlobRef.model_validate_json(head))
        except NotFound:
            raise Unavailable(f"The tenant {name} was replaced while it was being read.") from None
        text, parse = zlib.decompress(packed), TenantRecord.model_validate_json
        # The threads may all be busy with mail, and a narrowed grant must not wait for one.
        record = parse(text) if len(text) < _SMALL_TENANT else await asyncio.to_thread(parse, text)
        declared = (
            StoredKey(tenant=name, agent=agent, hash=key.hash, expires=key.expires, declared=True)
            for agent, settings in record.tenant.agents.items()
            for key in settings.keys
        )
        self.tenants[name] = record
        self._declared_keys[name] = {key.id: key for key in declared}


def _set(values: dict[str, M], name: str, model: type[M], data: bytes) -> None:
    if data:
        values[name] = model.model_validate_json(data)
    else:
        values.pop(name, None)
