"""How many mails a second go from an agent's `send` to the SMTP server's 250."""

import asyncio
import contextlib
from pathlib import Path

from postroom.client import Client
from tests.bench import usage
from tests.bench.rig import mailboxes, running_rig, send

BODY = "Hello,\n\nyour order has **left our warehouse**. You can [follow it](https://bench.test/parcel).\n"
WARM_UP = 1


async def sends(folder: Path, count: int, each: int) -> dict:
    """Every mailbox has an agent, which sends `each` mails, the next as soon as the last is `sent`."""
    refs = [ref for number in range(count) for ref in mailboxes(f"t{number}", 1)]
    async with running_rig(folder) as rig, contextlib.AsyncExitStack() as held:
        await rig.declare(refs)
        await rig.all_watched(count)
        agents = [await held.enter_async_context(Client(rig.stack.nats_url, rig.key(ref.tenant))) for ref in refs]
        await asyncio.gather(*(_send(agent, range(WARM_UP)) for agent in agents))
        meter = usage.Meter(rig.pids())
        await asyncio.gather(*(_send(agent, range(WARM_UP, WARM_UP + each)) for agent in agents))
        seconds = meter.seconds
        await asyncio.sleep(5)  # The last Sent copies and events are part of the cost.
        rig.check_submitted(count * (WARM_UP + each))
        return {
            "sends_per_second": count * each / seconds,
            "cpu_ms_per_send": meter.cpu_ms_per(count * each),
            "memory_mb": {kind: usage.memory_mb(pids) for kind, pids in rig.pids().items()},
        }


async def _send(agent: Client, numbers: range) -> None:
    to = "data-discard@partner.test"  # Delivery is the work of the recipient's provider, on other machines.
    for number in numbers:
        await send(agent, to, f"Order {number}", BODY)
