"""Which tenants are running out of their share of a store, for their `status` and for the operator's alert."""

from collections.abc import Sequence

from postroom.policy import metrics
from postroom.runtime import stores
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares, describe
from postroom.runtime.stores import Stream

_AUDIT_EFFECT = "Repeated reads, refusals and logins are now counted, and not recorded one by one."


class StorageWatch:
    def __init__(self, registry: Registry, shares: Shares) -> None:
        self._registry = registry
        self._shares = shares
        self._crowded: list[Stream] = []
        """The stores that are full enough for some tenant to be short of room."""
        self._shown: set[tuple[str, str]] = set()

    async def find_crowded(self) -> None:
        self._crowded = [stream for stream in stores.SHARED if not (await self._shares.fill(stream)).is_roomy]

    async def reasons(self, tenant: str) -> list[str]:
        """For every store but EVENTS, of which the mailbox's worker says more."""
        return [
            f"{describe(stream, usage)} {_AUDIT_EFFECT if stream is stores.AUDIT else ''}".strip()
            for stream in self._may_be_tight(tenant)
            if stream is not stores.EVENTS and (usage := await self._shares.usage(stream, tenant)).is_tight
        ]

    async def measure(self) -> None:
        tight = {
            (tenant, stream.name)
            for tenant in list(self._registry.tenants)
            for stream in self._may_be_tight(tenant)
            if (await self._shares.usage(stream, tenant)).is_tight
        }
        for labels in tight | self._shown:
            metrics.SHARE_TIGHT.labels(*labels).set(labels in tight)
        self._shown = tight

    def _may_be_tight(self, tenant: str) -> Sequence[Stream]:
        record = self._registry.tenants.get(tenant)
        return stores.SHARED if record and record.tenant.quota.storage_mb else self._crowded
