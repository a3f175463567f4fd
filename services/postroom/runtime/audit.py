"""Append to the audit trail, so that no tenant's entries push out or hold up another's.

Nothing can delete from the trail, so a tenant is kept to its share by writing less. Decisions are always stored. Reads,
refusals and logins come at whatever rate a caller likes, so as the share fills their repeats are only counted.
"""

import asyncio
import contextlib
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from prometheus_client import Counter

from postroom.contract import subjects
from postroom.contract.audit import AuditEntry
from postroom.contract.errors import Unavailable
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.service import retry_until_available
from postroom.runtime.shares import Shares, Usage

_ROUTINE = frozenset({"access", "refusal", "login"})
_LONGEST_WINDOW = 3600
_BUSY = 1000
"""With this many of a tenant's entries waiting for the disk, repeats are counted whatever room there is."""
_MAX_WAITING = 20_000
_BATCH = 32

DROPPED = Counter("postroom_audit_dropped_total", "Audit entries dropped because the stream could not keep up.")


def counting_window(usage: Usage) -> float:
    """For how many seconds after a routine entry its repeats are only counted: none with room, and then ever more."""
    pressure = (usage.used - usage.soft) / max(usage.limit - usage.soft, 1)
    return float(_LONGEST_WINDOW ** min(pressure, 1)) if usage.is_tight else 0


@dataclass
class _Repeats:
    until: float
    last: AuditEntry
    count: int = 0


class Audit:
    def __init__(self, bus: Bus, shares: Shares | None = None) -> None:
        """A service that writes routine entries needs `shares`."""
        self._bus = bus
        self._shares = shares
        self._waiting: dict[str, deque[AuditEntry]] = defaultdict(deque)
        self._writers: dict[str, asyncio.Task[None]] = {}
        self._windows: dict[str, float] = {}
        self._repeats: dict[tuple[str, ...], _Repeats] = {}
        bus.service.every(1, self._end_windows, "counting repeats for the audit trail")

    async def record(self, entry: AuditEntry) -> None:
        """Return once the entry is stored. For what must not happen unrecorded."""
        await self._bus.store(subjects.audit(entry.tenant, entry.kind, entry.who), _encoded(entry))

    def note(self, entry: AuditEntry) -> None:
        """Store the entry soon, without making the caller wait for the disk."""
        if entry.kind in _ROUTINE:
            is_busy = len(self._waiting.get(entry.tenant, ())) >= _BUSY
            window = max(self._windows.get(entry.tenant, 0), is_busy)
            what = entry.what if window < _LONGEST_WINDOW else ""
            key = (entry.tenant, entry.kind, entry.who, entry.person or "", entry.verdict, what)
            if repeats := self._repeats.get(key):
                repeats.last, repeats.count = entry, repeats.count + entry.count
                return
            if window:
                self._repeats[key] = _Repeats(time.monotonic() + window, entry)
        self._queue(entry)

    async def flush(self) -> None:
        """Give the noted entries a few seconds to be stored, before the service stops."""
        for entry in self._counted(float("inf")):
            self._queue(entry)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                await asyncio.gather(*self._writers.values())

    async def _end_windows(self) -> None:
        for entry in self._counted(time.monotonic()):
            self.note(entry)

    def _counted(self, until: float) -> list[AuditEntry]:
        """End the windows that last no longer, and give the last repeat of each, with their number."""
        ended = [self._repeats.pop(key) for key, repeats in list(self._repeats.items()) if repeats.until <= until]
        return [repeats.last.model_copy(update={"count": repeats.count}) for repeats in ended if repeats.count]

    def _queue(self, entry: AuditEntry) -> None:
        if len(waiting := self._waiting[entry.tenant]) >= _MAX_WAITING:
            DROPPED.inc()
            return
        waiting.append(entry)
        if entry.tenant not in self._writers:
            self._writers[entry.tenant] = self._bus.service.spawn(self._write(entry.tenant), "writing the audit trail")

    async def _write(self, tenant: str) -> None:
        async def write(entry: AuditEntry) -> None:
            await retry_until_available(lambda: self.record(entry), "the audit stream")

        try:
            while waiting := self._waiting[tenant]:
                batch = [waiting.popleft() for _ in range(min(len(waiting), _BATCH))]
                await asyncio.gather(*map(write, batch))
                await self._measure(tenant, batch)
        finally:
            del self._writers[tenant]

    async def _measure(self, tenant: str, written: list[AuditEntry]) -> None:
        if self._shares:
            size = sum(len(_encoded(entry)) for entry in written)
            await self._shares.take(stores.AUDIT, tenant, size, messages=len(written), force=True)
            with contextlib.suppress(Unavailable):  # The window stays as it was.
                self._windows[tenant] = counting_window(await self._shares.rough_usage(stores.AUDIT, tenant))


def _encoded(entry: AuditEntry) -> bytes:
    return entry.model_dump_json(exclude_defaults=True).encode()
