"""Bound each tenant's bytes in the stores that all share, across replicas and restarts.

A writer books its bytes before it writes them, by compare-and-set and a block at a time. Nothing is ever given back:
a recount of the tenant's messages replaces the bookings, and so finds whatever was erased, overwritten or has expired.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import Field

from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.wire import CHUNK_SIZE, Model
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.share_count import Slice, count_slices
from postroom.runtime.shared_request import SharedRequest
from postroom.runtime.stores import Store, Stream
from postroom.runtime.streams import stream_info
from postroom.runtime.table import Table

_USABLE = 0.95
"""The rest of a store is for writes that must not be refused."""
_GUARANTEED = 0.25
"""The part of a store that is divided evenly, and that no other tenant can take."""
_OVERHEAD = 200
"""What a message is taken to cost beside its data, until it is counted."""
_IN_FLIGHT_SECONDS = 2
"""A recount leaves bookings this young alone, because their bytes may not be stored yet."""
_CACHE_SECONDS = 1
_RECOUNT_PATIENCE = 3


class OverShare(RateLimited):
    """The tenant has used its share of a store. Nothing was written."""


class Usage(NamedTuple):
    """In bytes."""

    used: int = 0
    soft: int = 0
    limit: int = 0

    @property
    def is_tight(self) -> bool:
        """The tenant should now store less, or drop what it can do without."""
        return self.used > self.soft

    @property
    def is_full(self) -> bool:
        return self.used > 0.98 * self.limit


class Fill(NamedTuple):
    """How full a whole store is, in bytes, and among how many tenants it is shared."""

    stored: int
    capacity: int
    tenants: int
    quota: float = math.inf
    """One tenant's part of its `storage_mb`."""

    @property
    def guaranteed(self) -> float:
        return self.capacity * _GUARANTEED / self.tenants

    @property
    def pool(self) -> float:
        """What is left when every other tenant's guarantee is set aside."""
        return self.capacity * _USABLE - self.guaranteed * (self.tenants - 1)

    @property
    def is_roomy(self) -> bool:
        """No tenant can be tight, however the bytes are divided."""
        return self.stored < min(self.pool * 2 / 3, self.quota * 3 / 4)

    def usage(self, used: int) -> Usage:
        """A tenant may have a fixed part of what the others leave, so the largest always reaches its limit first.

        These are dynamic thresholds, as switches use for a buffer that their ports share (Choudhury and Hahne, 1998).
        """
        left = self.pool - max(self.stored - used, 0)
        soft, limit = max(left * 2 / 3, self.guaranteed * 3 / 4), max(left * 4 / 5, self.guaranteed)
        return Usage(used, int(min(soft, self.quota * 3 / 4)), int(min(limit, self.quota)))


class Tally(Model):
    slices: list[Slice] = Field(default_factory=list)
    counted: float = 0
    """When the last recount began."""
    next_count: float = 0
    """No recount begins before this, so that counting takes at most a twentieth of the time."""
    booked: dict[int, int] = Field(default_factory=dict)
    """Bytes that no recount has covered, by the second of their booking."""

    @property
    def used(self) -> int:
        return sum(each.size for each in self.slices) + sum(self.booked.values())


@dataclass
class _Share:
    """What one process knows of one tenant in one store."""

    credit: int = 0
    """Booked, and not yet taken."""
    usage: Usage = field(default_factory=Usage)
    seen: float = float("-inf")
    booking: asyncio.Lock = field(default_factory=asyncio.Lock)
    counting: asyncio.Task[None] | None = None


class _Size:
    """What one process knows of a whole store."""

    def __init__(self, bus: Bus, stream: Stream) -> None:
        self._bus, self._stream = bus, stream
        self.stored = self.capacity = 0
        self.seen = float("-inf")
        self.refresh = SharedRequest(self._read)

    async def _read(self) -> None:
        info = await stream_info(self._bus, self._stream.name)
        self.stored, self.capacity = info.state.bytes, int((info.config.max_bytes or 0) * self._stream.divided)
        self.seen = time.monotonic()


class Shares:
    def __init__(self, bus: Bus, registry: Registry) -> None:
        self._bus = bus
        self._registry = registry
        self._tallies = Table(bus, stores.SHARES, Tally)
        self._shares: dict[tuple[str, str], _Share] = defaultdict(_Share)
        self._sizes: dict[str, _Size] = {}

    async def take(self, store: Store, tenant: str, size: int, *, messages: int = 0, force: bool = False) -> None:
        """Book `size` bytes that are about to be written, or raise `OverShare`. With `force` it raises nothing.

        By default they are taken to lie in as few `messages` as can hold them.
        """
        messages = messages or size // CHUNK_SIZE + 1
        share, size = self._shares[store.stream.name, tenant], size + messages * _OVERHEAD
        async with share.booking:
            if share.credit < size:
                with contextlib.suppress(Unavailable) if force else contextlib.nullcontext():
                    share.credit += await self._book(store.stream, tenant, size - share.credit, force)
            share.credit -= size
        # Until the next look, or a burst would see the room that there was before it.
        share.usage = share.usage._replace(used=share.usage.used + size)
        self._size_of(store).stored += size

    async def usage(self, store: Store, tenant: str) -> Usage:
        """As it was at most a second ago."""
        share = self._shares[store.stream.name, tenant]
        if time.monotonic() - share.seen > _CACHE_SECONDS:
            await self._look(store.stream, tenant)
        return share.usage

    async def rough_usage(self, store: Store, tenant: str) -> Usage:
        """As `usage`, but while the store is roomy `used` may be old. One request a second then serves all tenants."""
        if not (fill := await self.fill(store, tenant, max_age=_CACHE_SECONDS)).is_roomy:
            return await self.usage(store, tenant)
        return fill.usage(min(self._shares[store.stream.name, tenant].usage.used, fill.stored))

    async def recount(self, store: Store, tenant: str) -> Usage:
        """Count now, for a caller that has just erased something."""
        await self._count(store.stream, tenant)
        await self._look(store.stream, tenant)
        return self._shares[store.stream.name, tenant].usage

    async def largest(self, store: Store) -> int:
        """The limit of a tenant that has the store to itself. No wait makes room for more."""
        return (await self.fill(store))._replace(stored=0).usage(0).limit

    async def fill(self, store: Store, tenant: str | None = None, *, max_age: float = 0) -> Fill:
        size = self._size_of(store)
        if time.monotonic() >= size.seen + max_age:
            await size.refresh()
        record = self._registry.tenants.get(tenant or "")
        quota_mb = (record.tenant.quota.storage_mb if record else None) or math.inf
        quota = quota_mb * 2**20 * store.stream.share / sum(each.share for each in stores.SHARED)
        return Fill(size.stored, size.capacity, max(len(self._registry.tenants), 1), quota)

    def _size_of(self, store: Store) -> _Size:
        if store.stream.name not in self._sizes:
            self._sizes[store.stream.name] = _Size(self._bus, store.stream)
        return self._sizes[store.stream.name]

    async def _book(self, stream: Stream, tenant: str, size: int, force: bool) -> int:
        """Book at least `size`, and say how much."""
        fill, booked = await self.fill(stream, tenant), 0

        def add(stored: Tally | None) -> Tally | None:
            nonlocal booked
            tally, second = stored or Tally(), int(time.time()) + 1
            room = fill.usage(tally.used).limit - tally.used
            if size > room and not force:
                booked = 0
                return stored
            booked = max(size, int(min(fill.guaranteed / 64, room / 16)))
            return tally.model_copy(update={"booked": tally.booked | {second: tally.booked.get(second, 0) + booked}})

        for may_recount in (True, False):
            tally = await self._tallies.change(_key(stream, tenant), add) or Tally()
            share = self._note(stream, tenant, fill, tally, refused=not booked)
            if booked:
                return booked
            if not (may_recount and share.counting):
                break
            await asyncio.wait([share.counting], timeout=_RECOUNT_PATIENCE)
            fill = await self.fill(stream, tenant)
        is_quota = share.usage.limit == int(min(fill.quota, 2**62))
        setting = "the tenant's quota.storage_mb" if is_quota else "POSTROOM_STORAGE_MB"
        raise OverShare(
            f"{describe(stream, share.usage)} There is no room for {_megabytes(size)} MB more. "
            f"Try again later, or ask an operator to raise {setting}."
        )

    async def _look(self, stream: Stream, tenant: str) -> None:
        fill, tally = await asyncio.gather(self.fill(stream, tenant), self._tallies.get(_key(stream, tenant)))
        self._note(stream, tenant, fill, tally or Tally())

    def _note(self, stream: Stream, tenant: str, fill: Fill, tally: Tally, *, refused: bool = False) -> _Share:
        """Remember the usage, and begin a recount if it may be wrong by enough to matter."""
        share, now = self._shares[stream.name, tenant], time.time()
        share.usage, share.seen = fill.usage(min(tally.used, fill.stored)), time.monotonic()
        is_vague = sum(tally.booked.values()) > share.usage.limit / 8 or len(tally.booked) > 64
        is_stale = now - tally.counted > (3600 if fill.is_roomy else 60)
        if (refused or share.usage.is_tight or is_vague or is_stale) and now > tally.next_count and not share.counting:
            share.counting = self._bus.service.spawn(self._count(stream, tenant), f"counting {stream.name}")
            share.counting.add_done_callback(lambda _: setattr(share, "counting", None))
        return share

    async def _count(self, stream: Stream, tenant: str) -> None:
        key, began = _key(stream, tenant), time.time()
        slices = await count_slices(self._bus, stream, tenant, (await self._tallies.get(key) or Tally()).slices)
        next_count = began + min(max(20 * (time.time() - began), _CACHE_SECONDS), 60)

        def settle(stored: Tally | None) -> Tally:
            tally = stored or Tally()
            young = {second: size for second, size in tally.booked.items() if second > began - _IN_FLIGHT_SECONDS}
            counted = Tally(slices=slices, counted=began, next_count=next_count, booked=young)
            return tally if tally.counted > began else counted

        await self._tallies.change(key, settle)


def describe(store: Store, usage: Usage) -> str:
    used, limit = _megabytes(usage.used), _megabytes(usage.limit)
    return f"This tenant uses {used} MB of its {limit} MB share of the storage for {store.stream.holds}."


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.2f}".rstrip("0").rstrip(".")


def _key(stream: Stream, tenant: str) -> str:
    return f"{tenant}.{stream.name}"
