"""Erase a tenant's oldest events before their time, when it nears its share and every agent has finished them.

An event that is waiting, claimed or set aside is never erased here.
"""

from contextlib import aclosing
from dataclasses import dataclass

from postroom.contract.ids import Caller, MailboxRef
from postroom.policy.feed.consumers import Consumers
from postroom.policy.feed.dead_letters import DeadLetters
from postroom.policy.replicas import Replicas
from postroom.runtime.bus import Bus
from postroom.runtime.events import NEARLY
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.stores import EVENTS
from postroom.runtime.streams import delete_message, last_seq, scan_sizes

_LEFT = 0.5
"""The part of the soft limit that trimming leaves."""
_AT_ONCE = 2000


@dataclass(eq=False)
class Trimming:
    _bus: Bus
    _registry: Registry
    _shares: Shares
    _consumers: Consumers
    _dead_letters: DeadLetters
    _replicas: Replicas

    async def trim_all(self) -> None:
        fill = await self._shares.fill(EVENTS)
        is_crowded = fill.stored > fill.pool / 2
        for tenant, record in list(self._registry.tenants.items()):
            if self._replicas.is_mine(MailboxRef(tenant, "")) and (is_crowded or record.tenant.quota.storage_mb):
                usage = await self._shares.usage(EVENTS, tenant)
                if usage.used > usage.soft * NEARLY:
                    callers = [Caller(tenant, agent) for agent in record.tenant.agents]
                    await self._trim(tenant, callers, excess=usage.used - usage.soft * _LEFT)

    async def _trim(self, tenant: str, callers: list[Caller], excess: float) -> None:
        end = await last_seq(self._bus, EVENTS.name) + 1
        for caller in callers:
            end = min(end, await self._consumers.unfinished_from(caller) or end)
        # After the feeds, because an event is set aside before it is finished.
        kept = {letter.seq for caller in callers for letter in await self._dead_letters.of(caller) if letter.seq}
        finished: list[int] = []
        async with aclosing(scan_sizes(self._bus, EVENTS.name, EVENTS.subject_of(tenant), 1)) as sizes:
            async for seq, size in sizes:
                if seq >= end or excess <= 0 or len(finished) == _AT_ONCE:
                    break
                if seq not in kept:
                    finished.append(seq)
                    excess -= size
        for seq in finished:  # A purge could not leave the kept ones out.
            await delete_message(self._bus, EVENTS.name, seq)
        if finished:
            await self._shares.recount(EVENTS, tenant)
