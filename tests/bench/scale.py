"""What a fleet of a given size costs: to start, to hold, and to keep alive while no mail comes."""

import asyncio
import time
from pathlib import Path

from tests.bench import figures, usage
from tests.bench.mails import Workload
from tests.bench.rig import RATE, Rig, mailboxes, running_rig, say

WORKERS = 3
PER_TENANT = 100
STEADY_MAILS = 600
IDLE_SECONDS = 540
"""A 15-minute lease is replaced after this long, on average."""


async def scale(folder: Path, count: int, idle_seconds: float, mails: Workload) -> dict:
    refs = [
        ref for first in range(0, count, PER_TENANT) for ref in mailboxes(f"t{first}", min(PER_TENANT, count - first))
    ]
    async with running_rig(folder, workers=WORKERS) as rig:
        say(f"Storing {count} secrets")
        await asyncio.to_thread(rig.stack.stop, "worker")
        await rig.declare(refs)
        say("Starting the workers")
        result = await _start_workers(rig, count)
        watched = time.monotonic()
        probed = refs[:: max(count // STEADY_MAILS, 1)]
        async with rig.listening(probed):
            await rig.deliver(probed, mails.take(probed, 100))  # Every converter starts, as it would in time.
            await asyncio.sleep(2)
            result |= figures.latencies((await rig.deliver(probed, mails.take(probed, STEADY_MAILS), RATE)).waits)
        workers = rig.pids()["worker"]
        result["busy_workers_mb"] = usage.memory_mb(workers)
        result["busy_workers_proportional_mb"] = usage.proportional_mb(workers)
        say(f"Idling for {idle_seconds} s")
        # The first leases are replaced between 450 and 630 s after they were taken, and the window must hold that.
        await asyncio.sleep(max(watched + idle_seconds / 6 - time.monotonic(), 2))
        result |= await _idle(rig, idle_seconds)
        await rig.all_watched(count)
        result["reconnects"] = rig.stack.metric("worker", "postroom_imap_reconnects_total")
        result["lease_lapses"] = rig.stack.metric("worker", "postroom_lease_lapses_total")
        result["workers_proportional_mb"] = usage.proportional_mb(rig.pids()["worker"])
        result["memory_mb"] = {kind: usage.memory_mb(pids) for kind, pids in rig.pids().items()}
        say("Starting the workers again")
        await asyncio.to_thread(rig.stack.stop, "worker")
        return result | {"restart": await _start_workers(rig, count)}


async def _start_workers(rig: Rig, count: int) -> dict:
    meter = usage.Meter(rig.pids())
    await asyncio.to_thread(rig.stack.start, "worker")
    await rig.all_watched(count)
    seconds, workers = meter.seconds, {"worker": 1000 * usage.cpu_seconds(rig.pids()["worker"]) / count}
    say(f"All are watched after {seconds:.0f} s")
    return {"seconds_until_watched": seconds, "start_cpu_ms_per_mailbox": meter.cpu_ms_per(count) | workers}


async def _idle(rig: Rig, seconds: float) -> dict:
    def counts() -> dict[str, float]:
        leases = rig.stack.metric("leases", "postroom_leases_issued_total")
        return {"nats_messages_per_second": rig.nats_figure("in_msgs"), "leases_per_second": leases}

    before, meter = counts(), usage.Meter(rig.pids())
    await asyncio.sleep(seconds)
    rates = {name: (count - before[name]) / meter.seconds for name, count in counts().items()}
    return rates | {"idle_millicores": meter.cpu_ms_per(meter.seconds)}
