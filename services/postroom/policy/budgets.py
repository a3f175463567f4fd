"""Budgets that all replicas share. Each claim is a compare-and-set, so no limit is passed however many ask at once."""

import asyncio
from collections.abc import Sequence
from datetime import datetime

from postroom.policy.spending import Exhausted, Meter, Spending
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.shares import OverShare, Shares
from postroom.runtime.table import Table

Stages = Sequence[Sequence[Meter]]
"""The narrowest meters come first, so that mail which one of them stops never takes room in a wider one."""
_CLAIM_BYTES = 64


class Budgets:
    def __init__(self, bus: Bus, shares: Shares) -> None:
        self._shares = shares
        self._table = Table(bus, stores.BUDGETS, Spending, recent=256)

    async def look(self, stages: Stages, now: datetime) -> Exhausted | None:
        """The first window that has no room. Nothing is claimed."""
        meters = [meter for stage in stages for meter in stage]
        totals = await asyncio.gather(*(self._table.get(meter.key) for meter in meters))
        found = ((total or Spending()).exhausted_by(meter, now) for meter, total in zip(meters, totals, strict=True))
        return next(filter(None, found), None)

    async def claim(self, stages: Stages, tag: str, now: datetime, *, force: bool = False) -> Exhausted | None:
        """Claim all, or nothing and say what had no room. A repeat with the same tag claims no more.

        Raises `OverShare` if the tenant has no room in the bucket. With `force` no limit holds, and nothing is raised.
        """
        if meters := [meter for stage in stages for meter in stage]:
            try:
                tenant = meters[0].key.partition(".")[0]
                await self._shares.take(stores.BUDGETS, tenant, _CLAIM_BYTES * len(meters), messages=len(meters))
            except OverShare:
                if force:
                    return None
                raise
        for reached, stage in enumerate(stages, 1):
            outcomes = await asyncio.gather(*(self._claim(meter, tag, now, force) for meter in stage))
            if exhausted := next(filter(None, outcomes), None):
                await self.refund(stages[:reached], tag)
                return exhausted
        return None

    async def refund(self, stages: Stages, tag: str) -> None:
        def take_back(total: Spending | None) -> Spending | None:
            return total.without(tag) if total and total.has(tag) else total

        await asyncio.gather(*(self._table.change(meter.key, take_back) for stage in stages for meter in stage))

    async def _claim(self, meter: Meter, tag: str, now: datetime, force: bool) -> Exhausted | None:
        exhausted = None

        def add(stored: Spending | None) -> Spending | None:
            nonlocal exhausted
            total = stored or Spending()
            exhausted = None if force or total.has(tag) else total.exhausted_by(meter, now)
            return stored if exhausted or total.has(tag) else total.with_claim(tag, meter.amount, now)

        await self._table.change(meter.key, add)
        return exhausted
