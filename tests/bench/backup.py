"""How fast a backup is made, and how fast it is restored to a NATS that syncs every write."""

import asyncio
import itertools
import random
import time
from pathlib import Path

from postroom.contract import subjects
from postroom.contract.ids import MailboxRef
from postroom.deploy.backup.manifest import open_backup
from postroom.deploy.backup.reconcile import LaterDecisions
from postroom.deploy.backup.restore import restore_backup
from postroom.deploy.backup.take import take_backup
from postroom.dev.stack import Stack, StackOptions
from tests.support.core import core_bus

EVENT_BYTES = 1500


async def backup(folder: Path, count: int) -> dict:
    noise, subject = random.Random(0).randbytes, subjects.stored_event(MailboxRef("acme", "support"), "message")
    events = (noise(EVENT_BYTES // 2).hex().encode() for _ in range(count))
    with Stack(folder / "stack", StackOptions({"policy": 1})) as stack:
        await asyncio.to_thread(stack.stop, "policy")
        async with core_bus(stack) as bus:
            while some := list(itertools.islice(events, 100)):
                await asyncio.gather(*(bus.store(subject, event) for event in some))
            began = time.monotonic()
            made, manifest = open_backup(await take_backup(bus, folder / "backups", None))
            copied = time.monotonic()
            await restore_backup(bus, made, manifest, LaterDecisions(manifest.started), replace=True)
            restored = time.monotonic()
    return {
        "backed_up_per_second": round(count / (copied - began)),
        "restored_per_second": round(count / (restored - copied)),
    }
