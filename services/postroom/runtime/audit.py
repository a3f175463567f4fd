"""Append to the audit trail."""

import asyncio
import contextlib

from prometheus_client import Counter

from postroom.contract import subjects
from postroom.contract.audit import AuditEntry
from postroom.runtime.bus import Bus
from postroom.runtime.service import retry_until_available

_MAX_WAITING = 20_000
_BATCH = 32

DROPPED = Counter("postroom_audit_dropped_total", "Audit entries dropped because the stream could not keep up.")


class Audit:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._waiting: asyncio.Queue[AuditEntry] = asyncio.Queue(_MAX_WAITING)
        bus.service.spawn(self._write_waiting(), "writing the audit trail")

    async def record(self, entry: AuditEntry) -> None:
        """Return once the entry is stored. For what must not happen unrecorded."""
        subject = subjects.audit(entry.tenant, entry.kind, entry.who)
        await self._bus.store(subject, entry.model_dump_json(exclude_defaults=True).encode())

    def note(self, entry: AuditEntry) -> None:
        """Store the entry soon, without making the caller wait for the disk."""
        try:
            self._waiting.put_nowait(entry)
        except asyncio.QueueFull:
            DROPPED.inc()

    async def flush(self) -> None:
        """Give the noted entries a few seconds to be stored, before the service stops."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                await self._waiting.join()

    async def _write_waiting(self) -> None:
        async def write(entry: AuditEntry) -> None:
            await retry_until_available(lambda: self.record(entry), "the audit stream")
            self._waiting.task_done()

        while True:
            batch = [await self._waiting.get()]
            batch += [self._waiting.get_nowait() for _ in range(min(self._waiting.qsize(), _BATCH))]
            await asyncio.gather(*map(write, batch))
