"""How soon a turn is offered once its thread has settled."""

import asyncio
import json
import time
from pathlib import Path

from postroom.client import Client
from postroom.contract.ids import MailboxRef
from tests.bench import figures
from tests.bench.rig import InvalidRun, Rig, mailboxes, running_rig
from tests.support.conversations import as_bytes, written

SETTLE = 1
COPIES = 4
PER_SECOND = 5
PARAGRAPH = (
    "Thank you for looking into this. The parcel with the two brass gears has still not come, and the tracking page "
    "has shown the same depot since Monday. Could you ask the carrier again, or else send the order a second time?"
)


def questions(count: int, name: str = "customer") -> list[bytes]:
    """Each begins a thread, and is from another person."""
    senders = (f"{name}{number}@partner.test" for number in range(count))
    return [as_bytes(written(sender, "support@bench.test", PARAGRAPH)) for sender in senders]


async def turns(folder: Path, mailbox_count: int, count: int) -> dict:
    refs = mailboxes("desk", mailbox_count)
    async with running_rig(folder) as rig:
        await rig.declare(refs, desk={"feed": ["turn"], "settle": SETTLE})
        await rig.all_watched(len(refs))
        async with rig.listening(refs):
            first = await _time_turns(rig, refs, len(refs))  # Each mailbox logs in for actions.
            return {
                "first_of_a_mailbox": figures.latencies(first),
                "later": figures.latencies(await _time_turns(rig, refs, count)),
            }


async def _time_turns(rig: Rig, refs: list[MailboxRef], count: int) -> list[float]:
    """From when `settle` has passed since the server's notice, until an agent on the SDK has the turn."""
    offered: dict[str, float] = {}

    async def take_turns() -> None:
        async with Client(rig.stack.nats_url, rig.key("desk", "desk")) as agent:
            async for turn in agent.turns(idle=SETTLE + 4):
                offered.setdefault(turn.thread_id, time.monotonic())

    copies = asyncio.gather(*(take_turns() for _ in range(COPIES)))
    received = await rig.deliver(refs, questions(count), PER_SECOND)
    await copies
    if len(offered) != count:
        raise InvalidRun(f"{count} mails raised {len(offered)} turns.")
    threads = (json.loads(event)["data"]["thread_id"] for event in received.events)
    return [offered[thread] - notice - SETTLE for thread, notice in zip(threads, received.notices, strict=True)]
