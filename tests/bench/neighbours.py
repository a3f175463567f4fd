"""What a quiet tenant feels of another's burst, when they share one worker, one NATS and one mail server."""

import asyncio
import json
from pathlib import Path

from tests.bench import figures
from tests.bench.mails import Workload
from tests.bench.rig import RATE, mailboxes, running_rig, say

QUIET_MAILBOXES = 100
BURST = 3000
BURST_RATE = 1000
"""Mails a second. In one instant, they would stall Dovecot itself for both tenants."""
QUIET_MAILS = 300


async def neighbours(folder: Path, count: int, rounds: int, mails: Workload) -> dict:
    quiet, loud = mailboxes("quiet", QUIET_MAILBOXES), mailboxes("loud", count)
    alone, beside, no_replies, speeds = [], [], [], []
    async with running_rig(folder) as rig:
        await asyncio.to_thread(rig.make_folders, quiet + loud)
        await rig.declare(quiet + loud)
        await rig.all_watched(len(quiet + loud))
        async with rig.listening(quiet + loud):
            await rig.deliver(quiet, mails.take(quiet, len(quiet)))
            for number in range(rounds):
                say(f"Round {number + 1} of {rounds}")
                await asyncio.sleep(2)
                alone += (await rig.deliver(quiet, mails.take(quiet, QUIET_MAILS), RATE)).waits
                steady, burst = await asyncio.gather(
                    rig.deliver(quiet, mails.take(quiet, QUIET_MAILS), RATE),
                    rig.deliver(loud, mails.take(loud, BURST), BURST_RATE),
                )
                for noticed, wait, event in zip(steady.notices, steady.waits, steady.events, strict=True):
                    if burst.first_notice <= noticed <= burst.last_event:
                        beside.append(wait)
                        if "in-reply-to" not in json.loads(event)["data"]["headers"]:
                            no_replies.append(wait)
                speeds.append({"burst_mails_per_second": burst.per_second})
    result = figures.medians(speeds)
    for name, lead in (("from_notice", 0), ("from_delivery", rig.notice_delay)):
        calm, busy = (figures.latencies([lead + wait for wait in waits]) for waits in (alone, beside))
        result[name] = {"alone": calm, "beside_burst": busy, "p99_ratio": busy["p99_ms"] / calm["p99_ms"]}
    if no_replies:  # A reply may have to wait for the thread index.
        result["from_notice"]["beside_burst_without_replies"] = figures.latencies(no_replies)
    return result | {"samples": {"alone": len(alone), "beside_burst": len(beside)}}
