"""Locks that all replicas share, for changes of the fleet. The lock of a replica that dies expires within seconds."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from weakref import WeakValueDictionary

from postroom.contract.backoff import Backoff
from postroom.contract.errors import Unavailable
from postroom.contract.wire import Empty
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.table import Outdated, Table

_PATIENCE = 120
_RENEW_SECONDS = 2


class FleetLocks:
    def __init__(self, bus: Bus) -> None:
        self._table = Table(bus, stores.MEMBERS, Empty)
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """So that only one of this replica's requests at a time asks JetStream for a lock."""

    def of_fleet(self) -> AbstractAsyncContextManager[None]:
        """For an apply. It is taken before the lock of any tenant."""
        return self._held("lock.apply")

    def of_tenant(self, tenant: str) -> AbstractAsyncContextManager[None]:
        return self._held(f"lock.tenant.{tenant}")

    @contextlib.asynccontextmanager
    async def _held(self, key: str) -> AsyncIterator[None]:
        give_up = time.monotonic() + _PATIENCE
        async with self._queues.setdefault(key, asyncio.Lock()):
            revision = await self._take(key, give_up)

            async def renew() -> None:
                nonlocal revision
                while True:
                    await asyncio.sleep(_RENEW_SECONDS)
                    revision = await self._table.put(key, Empty(), revision)

            renewing = self._table.bus.service.spawn(renew(), "holding a lock on the fleet")
            try:
                yield
            finally:
                renewing.cancel()
                with contextlib.suppress(Unavailable):
                    await self._table.erase(key, up_to=revision)

    async def _take(self, key: str, give_up: float) -> int:
        backoff = Backoff(0.005, 0.05)
        while time.monotonic() < give_up:
            with contextlib.suppress(Outdated):
                return await self._table.put(key, Empty(), 0)
            await backoff.sleep()
        raise Unavailable("Another change of the fleet is still under way. Try again when it has finished.")
