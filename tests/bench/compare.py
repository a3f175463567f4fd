"""Run Postroom and the baseline in turn, on one Dovecot and one NATS, and give the medians and their ratios."""

import asyncio
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.bench import figures, usage
from tests.bench.engines import Baseline, Postroom, install_baseline
from tests.bench.mails import KINDS, MIX, Workload, real_templates
from tests.bench.read_latency import time_reads
from tests.bench.rig import RATE, Rig, mailboxes, running_rig, say

SETTLE_SECONDS = 3
"""Long enough for the cursors and hints that follow the last event."""


@dataclass(frozen=True)
class Plan:
    mailboxes: int = 1000
    rounds: int = 3
    steady_mails: int = 600
    burst_per_mailbox: int = 3
    other_kinds: tuple[str, ...] = KINDS
    """Each gets a burst of one mail a mailbox."""


QUICK = Plan(rounds=1, steady_mails=200, other_kinds=())


async def compare(folder: Path, plan: Plan, given: list[bytes] | None) -> dict:
    """With the `given` mails, or else with the mix."""
    install_baseline()
    rounds = {Postroom.name: [], Baseline.name: []}
    async with running_rig(folder) as rig:
        await Postroom(rig).stop()
        await asyncio.to_thread(rig.make_folders, mailboxes("bench", plan.mailboxes))
        reads = await time_reads(rig, given)
        for number in range(plan.rounds):
            for kind in (Postroom, Baseline):
                say(f"Round {number + 1} of {plan.rounds}: {kind.name}")
                engine = kind(rig)
                try:
                    rounds[kind.name].append(await _round(rig, engine, plan, Workload(number, given)))
                finally:
                    await engine.stop()
                rig.empty(mailboxes("bench", plan.mailboxes))
    ours, theirs = (
        figures.medians(each) | {"get_message_ms": read} for each, read in zip(rounds.values(), reads, strict=True)
    )
    return {
        "ratios": figures.ratios(ours, theirs),
        "other_ratios": {
            kind: figures.ratios(ours[kind], theirs[kind]) for kind in (*plan.other_kinds, "first_replies")
        },
        "postroom": ours,
        "baseline": theirs,
        "plan": asdict(plan),
        "workload": {"given_mails": len(given)} if given else {"percent": MIX, "real_templates": len(real_templates())},
        "rounds": rounds,
    }


async def _round(rig: Rig, engine, plan: Plan, mails: Workload) -> dict:
    refs = mailboxes("bench", plan.mailboxes)
    few = refs[: len(refs) // 10]
    memory = []
    for watched in (few, refs):
        await engine.watch(watched)
        await asyncio.sleep(SETTLE_SECONDS)
        memory.append(usage.memory_mb(engine.pids))
    result = {"idle_mb": memory[1], "kb_per_mailbox": 1000 * (memory[1] - memory[0]) / (len(refs) - len(few))}
    async with rig.listening(refs):
        # Each mailbox's thread index is built or loaded, Node compiles its hot code, and converters start.
        result["first_replies"] = await _burst(rig, engine, refs, mails.take(refs, len(refs), "reply"))
        meter = usage.Meter({"engine": engine.pids})
        result |= figures.latencies((await rig.deliver(refs, mails.take(refs, plan.steady_mails), RATE)).waits)
        await asyncio.sleep(SETTLE_SECONDS)
        result["steady_cpu_ms_per_mail"] = meter.cpu_ms_per(plan.steady_mails)["engine"]
        result |= await _burst(rig, engine, refs, mails.take(refs, plan.burst_per_mailbox * len(refs)))
        for kind in plan.other_kinds:
            result[kind] = await _burst(rig, engine, refs, mails.take(refs, len(refs), kind))
    return result


async def _burst(rig: Rig, engine, refs, mails: list[bytes]) -> dict:
    beside = {kind: pids for kind, pids in rig.pids().items() if kind not in ("worker", "smtp")}
    meter = usage.Meter({"engine": engine.pids, **beside})
    delivery = asyncio.create_task(rig.deliver(refs, mails))
    peak = await usage.peak_mb(engine.pids, delivery)
    received = await delivery
    await asyncio.sleep(SETTLE_SECONDS)
    cpu = meter.cpu_ms_per(len(mails))
    return {
        "cpu_ms_per_mail": cpu["engine"],
        "mails_per_second": received.per_second,
        "peak_mb": peak,
        "beside": {kind: {"cpu_ms_per_mail": cpu[kind], "mb": usage.memory_mb(pids)} for kind, pids in beside.items()},
    }
