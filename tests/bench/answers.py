"""The path that a customer feels: from the server's notice, through a turn and a reply, to the SMTP server's 250."""

import asyncio
import json
import time
from pathlib import Path

from postroom.client import Client
from postroom.contract.ids import MailboxRef
from tests.bench import figures, usage
from tests.bench.rig import STALL_SECONDS, InvalidRun, Rig, mailboxes, running_rig
from tests.bench.turn_keys import CONFINED
from tests.bench.turns import COPIES, PER_SECOND, questions


async def answers(folder: Path, mailbox_count: int, count: int) -> dict:
    """A confined agent answers at once, with no time to settle."""
    refs = mailboxes("desk", mailbox_count)
    async with running_rig(folder) as rig:
        await rig.declare(refs, desk=CONFINED)
        await rig.all_watched(len(refs))
        async with rig.listening(refs):
            first = await _time_answers(rig, refs, questions(len(refs), "first"))  # Each mailbox logs in twice.
            meter = usage.Meter(rig.pids())
            later = await _time_answers(rig, refs, questions(count))
        return {
            "first_of_a_mailbox": figures.latencies(first),
            "later": figures.latencies(later),
            "cpu_ms_per_answer": meter.cpu_ms_per(count),
        }


async def _time_answers(rig: Rig, refs: list[MailboxRef], mails: list[bytes]) -> list[float]:
    async def answer() -> None:
        async with Client(rig.stack.nats_url, rig.key("desk", "desk")) as agent:
            async for turn in agent.turns(idle=3):
                await turn.reply("We have asked the carrier, and will write again tomorrow.")

    before, clock = len(rig.stack.mail.submissions()), time.time() - time.monotonic()
    copies = asyncio.gather(*(answer() for _ in range(COPIES)))
    received = await rig.deliver(refs, mails, PER_SECOND)
    await asyncio.wait_for(copies, STALL_SECONDS)
    rig.check_submitted(before + len(mails))
    taken = {each["recipients"][0]: each["time"] - clock for each in rig.stack.mail.submissions()[before:]}
    customers = [json.loads(event)["data"]["correspondent"] for event in received.events]
    if taken.keys() != set(customers):
        raise InvalidRun("Not every customer got an answer.")
    return [taken[customer] - notice for customer, notice in zip(customers, received.notices, strict=True)]
