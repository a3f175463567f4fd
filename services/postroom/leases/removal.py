"""What happens in Vault when a mailbox leaves the fleet, and when it is purged.

Leaving ends its leases and its entity, which Vault makes again if it comes back. Only a purge erases its secret.
"""

from collections.abc import Iterable

from postroom.contract.errors import Conflict
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import Erase
from postroom.contract.results import Counted
from postroom.leases.issuer import Issuer, audit_entry, lease_keys
from postroom.leases.vault_session import VaultSession
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.batches import in_batches
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.registry import Registry
from postroom.runtime.streams import purge
from postroom.runtime.vault import Denied


class Removals:
    def __init__(self, bus: Bus, registry: Registry, vault: VaultSession, issuer: Issuer, audit: Audit) -> None:
        self._bus = bus
        self._registry = registry
        self._vault = vault
        self._issuer = issuer
        self._audit = audit
        self._revision = -1
        self._known: set[MailboxRef] | None = None

    async def revoke_removed(self) -> None:
        revision = self._registry.revision
        changed = self._registry.mailboxes_changed_after(self._revision)
        if self._known is not None and changed is not None and all(map(self._registry.mailbox, changed)):
            self._revision = revision
            self._known |= changed
            return
        present = {ref for ref, _ in self._registry.mailboxes()}
        if self._known is None or self._known - present:  # At the start: it may have left while no replica ran.
            rows = await self._issuer.live()
            await self._registry.sync()  # Another replica may already lease a mailbox that is new to this one.
            rows = [row for row in rows if self._registry.mailbox(row.value.ref) is None]
            await self._issuer.revoke(rows, "its mailbox left the fleet")
            await self.erase_entities({str(row.value.ref) for row in rows})
        self._revision, self._known = revision, present

    async def erase(self, request: Erase) -> Counted:
        """The count is of the secrets and grants that were erased, each with all its versions."""
        await self._registry.sync()
        target = f"{request.tenant}.{request.mailbox}" if request.mailbox else request.tenant

        def is_meant(name: str) -> bool:
            return name == target or (request.mailbox is None and name.startswith(f"{target}."))

        if any(is_meant(str(ref)) for ref, _ in self._registry.mailboxes()):
            raise Conflict(f"{target} is still in the fleet. Remove it first.")
        leases = await self._issuer.live(lease_keys(target))
        await self._issuer.revoke(leases, "its mailbox was purged")
        stored = {folder: list(filter(is_meant, await self._vault.names(folder))) for folder in ("grants", "mailboxes")}
        # The secrets go last: their names are how a repeated purge finds what is left.
        await self.erase_entities({target, *stored["mailboxes"], *(str(row.value.ref) for row in leases)})
        paths = [f"{self._vault.mount}/metadata/{folder}/{name}" for folder, names in stored.items() for name in names]
        await in_batches(self._vault.call("delete", path) for path in paths)
        await purge(self._bus, stores.LEASES.stream.name, f"{stores.LEASES.prefix}{target}.>")
        await self._audit.record(
            audit_entry("erase", request.tenant, request.mailbox, f"{len(paths)} secrets and grants")
        )
        return Counted(count=len(paths))

    async def erase_entities(self, names: Iterable[str]) -> None:
        if not (aliases := [name for name in names if "." in name]):
            return
        try:
            accessor = (await self._vault.call("get", "sys/mounts/auth/token"))["data"]["accessor"]
            for alias in aliases:
                query = {"alias_name": alias, "alias_mount_accessor": accessor}
                if found := await self._vault.call("post", "identity/lookup/entity", query):
                    await self._vault.call("delete", f"identity/entity/name/{found['data']['name']}")
        except Denied as error:  # A Vault team may withhold this right.
            log.warning("the entities of removed mailboxes stay in vault", cause=error.message)
