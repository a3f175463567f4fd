"""What one change through the API costs as the fleet grows. The worst case is a single tenant."""

import time
from pathlib import Path

from postroom.client import Admin
from postroom.client.fleet import apply_fleet
from postroom.contract.fleet import Fleet
from postroom.dev.stack import Stack, StackOptions
from tests.bench import figures, usage

SERVICES = {"policy": 2, "leases": 1, "sender": 1}
"""No worker runs, because the mailboxes have no mail server."""


async def changes(folder: Path, sizes: list[int], count: int) -> dict:
    result = {}
    with Stack(folder, StackOptions(SERVICES)) as stack:
        pids = {service: [each.pid for each in stack.processes(service)] for service in SERVICES}
        async with Admin(stack.nats_url, stack.admin_key) as admin:
            for size in sizes:
                mailboxes = {f"m{number}": {"address": f"m{number}@acme.test"} for number in range(size)}
                fleet = Fleet.model_validate({"tenants": {"acme": {"mailboxes": mailboxes}}})
                await apply_fleet(admin.connection, fleet, allow_remove=True)
                await _change(admin, 10)  # Every service has then read the new tenant.
                meter = usage.Meter(pids)
                seconds = await _change(admin, count)
                result[f"{size} mailboxes"] = figures.latencies(seconds) | {"cpu_ms": meter.cpu_ms_per(count)}
    return result


async def _change(admin: Admin, count: int) -> list[float]:
    seconds = []
    for number in range(count):
        began, name = time.monotonic(), f"m{number % 10}"
        await admin.put_mailbox("acme", name, {"address": f"{name}@acme.test", "name": f"Changed at {began}"})
        seconds.append(time.monotonic() - began)
    return seconds
