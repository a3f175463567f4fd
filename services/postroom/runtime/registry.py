"""Each service's live view of the fleet: tenants, keys and pauses. Only policy writes it."""

import asyncio
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import reduce
from typing import Self

from postroom.contract.errors import NotFound, Unavailable
from postroom.contract.fleet import Agent, Mailbox
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.keys import StoredKey
from postroom.contract.operations import Pause
from postroom.contract.people import TokenId
from postroom.contract.wire import M, Model
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror
from postroom.runtime.tenant_record import TenantHead, TenantRecord

FRESH_SECONDS = 2
"""How old a view may be when a decision rests on it."""
FORMAT_KEY = "pause.FORMAT"
"""Where a migration notes the new format. Format 1 reads this key as a pause, and can go no further than it."""
_SMALL_TENANT = 100_000
_CHANGES_KEPT = 64
_FEW_MAILBOXES = 16


class StoredFormat(Model):
    format: int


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
        self.removed_at: dict[str, int] = {}
        """The revision at which each tenant was removed."""
        self.key_changes = 0
        """It rises whenever a key may have changed."""
        self._mailbox_changes: deque[tuple[int, frozenset[MailboxRef]]] = deque()
        self._changes_known_after = 0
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

    def mailboxes_changed_after(self, revision: int) -> set[MailboxRef] | None:
        """Those that were added, changed or removed. None if any may have been."""
        if not self._changes_known_after <= revision <= self.revision:
            return None
        return {ref for changed, refs in self._mailbox_changes if changed > revision for ref in refs}

    def agent(self, caller: Caller) -> Agent | None:
        record = self.tenants.get(caller.tenant)
        return record.tenant.agents.get(caller.agent) if record else None

    def pause(self, ref: MailboxRef) -> Pause | None:
        return self.pauses.get(ref.tenant) or self.pauses.get(str(ref))

    def key(self, tenant: str, key_id: str) -> StoredKey | None:
        """A stored key outranks a declared one, so that a declared key can be revoked without editing the file."""
        return self._stored_keys.get(key_id) or self._declared_keys.get(tenant, {}).get(key_id)

    def is_unmapped(self, tenant: str, key_id: str) -> bool:
        """Whether it is the id of a token whose holder has since been taken out of `people`."""
        if (token := TokenId.parse(key_id)) is None or not token.in_tenant:
            return False
        agent = self.agent(Caller(tenant, token.agent))
        return agent is None or not token.is_named_by(self.tenants[tenant].tenant.people, agent.people)

    def all_keys(self) -> list[StoredKey]:
        declared = {key_id: key for keys in self._declared_keys.values() for key_id, key in keys.items()}
        return list((declared | self._stored_keys).values())

    async def _apply(self, key: str, data: bytes, revision: int) -> None:
        kind, _, name = key.partition(".")
        if key == FORMAT_KEY:
            if data and StoredFormat.model_validate_json(data).format > stores.FORMAT:
                raise Unavailable("The stores were migrated to a later format. Upgrade this service.")
        elif kind == "tenant":
            await self._apply_tenant(name, data, revision)
        elif kind == "key":
            _set(self._stored_keys, name, StoredKey, data)
            self.key_changes += 1
        elif kind == "pause":
            _set(self.pauses, name, Pause, data)
        elif kind == "removed":
            _set(self.removals, name, Removal, data)
        for listener in self._listeners:
            listener()

    async def _apply_tenant(self, name: str, data: bytes, revision: int) -> None:
        old, head = self.tenants.get(name), TenantHead.model_validate_json(data) if data else None
        edits = head.edits_after(old.revision) if head and old and old.revision < revision else []
        if old and edits:
            record: TenantRecord | None = reduce(TenantRecord.edited, edits, old)
            changed = {mailbox for edit in edits for mailbox in edit.mailboxes}
        else:
            record = await self._load(name, head) if head else None
            changed = {mailbox for each in (old, record) if each for mailbox in each.tenant.mailboxes}
        self._note_mailbox_changes(name, changed, revision)
        if record is None:
            self.tenants.pop(name, None)
            self.removed_at[name] = revision
        else:
            self.tenants[name] = record.model_copy(update={"revision": revision})
        if not edits or any(edit.agents for edit in edits):
            self._declare_keys(name)

    def _note_mailbox_changes(self, tenant: str, mailboxes: set[str], revision: int) -> None:
        changes = self._mailbox_changes
        newest = max(self._changes_known_after, changes[-1][0] if changes else 0)
        if len(mailboxes) > _FEW_MAILBOXES or revision <= newest:
            changes.clear()
            self._changes_known_after = revision
            return
        changes.append((revision, frozenset(MailboxRef(tenant, mailbox) for mailbox in mailboxes)))
        if len(changes) > _CHANGES_KEPT:
            self._changes_known_after = changes.popleft()[0]

    async def _load(self, name: str, head: TenantHead) -> TenantRecord:
        try:
            text = zlib.decompress(await self._blobs.get(head.blob))
        except NotFound:
            raise Unavailable(f"The tenant {name} was replaced while it was being read.") from None

        def parse() -> TenantRecord:
            return reduce(TenantRecord.edited, head.edits_after(None), TenantRecord.model_validate_json(text))

        # The threads may all be busy with mail, and a narrowed grant must not wait for one.
        return parse() if len(text) < _SMALL_TENANT else await asyncio.to_thread(parse)

    def _declare_keys(self, name: str) -> None:
        agents = self.tenants[name].tenant.agents.items() if name in self.tenants else ()
        declared = (
            StoredKey(tenant=name, agent=agent, hash=key.hash, expires=key.expires, declared=True)
            for agent, settings in agents
            for key in settings.keys
        )
        before, self._declared_keys[name] = self._declared_keys.get(name, {}), {key.id: key for key in declared}
        self.key_changes += before != self._declared_keys[name]


def _set(values: dict[str, M], name: str, model: type[M], data: bytes) -> None:
    if data:
        values[name] = model.model_validate_json(data)
    else:
        values.pop(name, None)
