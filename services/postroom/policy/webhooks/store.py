"""The webhooks' records: a live view of all, and changes by compare-and-set."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from postroom.contract.fleet import Webhook
from postroom.contract.ids import Caller
from postroom.policy.webhooks.record import WebhookRecord
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror
from postroom.runtime.registry import Registry
from postroom.runtime.table import Table

_EMPTY = WebhookRecord()


class WebhookRecords:
    def __init__(self, bus: Bus, registry: Registry) -> None:
        self._registry = registry
        self._table = Table(bus, stores.WEBHOOKS, WebhookRecord)
        self._locks: dict[Caller, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._listed: tuple[int, dict[Caller, Webhook]] = (-1, {})
        self.mirror = Mirror(bus, stores.WEBHOOKS, self._apply)
        self.view: dict[Caller, WebhookRecord] = {}

    def webhooks(self) -> dict[Caller, Webhook]:
        """Those of the fleet, by their agent."""
        if self._listed[0] != self._registry.revision:
            found = {
                Caller(tenant, name): agent.webhook
                for tenant, record in self._registry.tenants.items()
                for name, agent in record.tenant.agents.items()
                if agent.webhook
            }
            self._listed = self._registry.revision, found
        return self._listed[1]

    def of(self, caller: Caller) -> WebhookRecord:
        return self.view.get(caller, _EMPTY)

    async def change(self, caller: Caller, step: Callable[[WebhookRecord], WebhookRecord]) -> WebhookRecord:
        def edit(stored: WebhookRecord | None) -> WebhookRecord | None:
            return stored if (after := step(stored or _EMPTY)) == (stored or _EMPTY) else after

        async with self._locks[caller]:  # Or the answers to one batch of posts would make each other start again.
            return await self._table.change(str(caller), edit) or _EMPTY

    async def erase(self, caller: Caller) -> None:
        await self._table.change(str(caller), lambda _: None)

    async def _apply(self, key: str, data: bytes, _revision: int) -> None:
        if data:
            self.view[Caller.parse(key)] = WebhookRecord.model_validate_json(data)
        else:
            self.view.pop(Caller.parse(key), None)
