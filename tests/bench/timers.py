"""What waiting timers and scheduled mail cost an idle fleet, and how late those that come due are."""

import asyncio
import secrets
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from postroom.client import Client
from postroom.contract.ids import MailboxRef, digest
from postroom.contract.turns import Cause, TurnRecord, TurnRef
from postroom.runtime import stores
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.table import Table
from tests.bench import figures, usage
from tests.bench.rig import STALL_SECONDS, InvalidRun, Rig, mailboxes, running_rig, say, send
from tests.support.core import core_bus

MAILBOXES = 20
DELAY = 5
"""Seconds until each of the timed timers and mails is due."""
PER_SECOND = 3
WRITES_AT_ONCE = 200
WATCHED = ("policy", "sender", "worker", "nats")


async def timers(folder: Path, waiting: int, scheduled: int, timed: int, idle_seconds: float) -> dict:
    refs = mailboxes("desk", MAILBOXES)
    async with running_rig(folder) as rig:
        await rig.declare(refs, desk={"feed": ["turn"], "settle": 0})
        await rig.all_watched(len(refs))
        async with Client(rig.stack.nats_url, rig.key("desk", "desk")) as agent:
            result = {"idle with none": await _idle(rig, agent, idle_seconds)}
            say(f"Storing {waiting} timers")
            await _store_timers(rig, refs, waiting)
            result[f"idle with {waiting} timers"] = await _idle(rig, agent, idle_seconds)
            say(f"Scheduling {scheduled} mails")
            await asyncio.gather(*(_schedule(agent, ref, scheduled // len(refs)) for ref in refs))
            result[f"and {scheduled} scheduled mails"] = await _idle(rig, agent, idle_seconds)
            await asyncio.to_thread(rig.stack.stop, "policy")
            began = time.monotonic()
            await asyncio.to_thread(rig.stack.start, "policy")
            result["seconds_for_policy_to_start"] = time.monotonic() - began
            say("Timing those that come due")
            result["timer_late"] = _spread(await _time_timers(rig, agent, refs, timed))
            result["scheduled_mail_late"] = _spread(await _time_scheduled(rig, agent, refs, timed))
    return result


async def _idle(rig: Rig, agent: Client, seconds: float) -> dict:
    """With an agent that waits for its next turn."""
    await asyncio.sleep(seconds / 4)
    before, meter = rig.nats_figure("in_msgs"), usage.Meter(rig.pids(*WATCHED))
    if await agent.claim(wait=seconds):
        raise InvalidRun("A timer fired early.")
    return {
        "millicores": meter.cpu_ms_per(meter.seconds),
        "nats_messages_per_second": (rig.nats_figure("in_msgs") - before) / meter.seconds,
        "memory_mb": {kind: usage.memory_mb(pids) for kind, pids in rig.pids(*WATCHED).items()},
    }


async def _store_timers(rig: Rig, refs: list[MailboxRef], count: int) -> None:
    """Each on a thread of its own, as policy stores it. Sending as many mails would take most of an hour."""
    now = datetime.now(UTC)
    async with core_bus(rig.stack) as bus:
        table = Table(bus, stores.TURNS, TurnRecord)

        async def store(first: int) -> None:
            for number in range(first, count, WRITES_AT_ONCE):
                outgoing, due = secrets.token_hex(16), now + timedelta(days=1, seconds=5 * number)
                about = {"correspondent": f"customer{number}@partner.test", "subject": f"Your order {number}"}
                cause = Cause(id=outgoing, reason="no_reply", due=due, outgoing=outgoing, since=now, **about)
                ref = TurnRef(*refs[number % len(refs)], digest(number), "desk")
                await table.put(str(ref), TurnRecord().with_cause(cause))

        await asyncio.gather(*map(store, range(WRITES_AT_ONCE)))
        # A fleet counts its timers into the tenant's share as they come, and not all at once at the next write.
        await Shares(bus, await Registry.open(bus)).recount(stores.TURNS, refs[0].tenant)


async def _schedule(agent: Client, ref: MailboxRef, count: int) -> None:
    for number in range(count):
        tomorrow = datetime.now(UTC) + timedelta(days=1, minutes=number)
        await agent.mailbox(ref.mailbox).send(f"later{number}@partner.test", "A reminder", "Hello.", send_at=tomorrow)


async def _at_a_steady_rate(refs: list[MailboxRef], count: int, work) -> None:
    async with asyncio.TaskGroup() as tasks:
        for number in range(count):
            tasks.create_task(work(number, refs[number % len(refs)].mailbox))
            await asyncio.sleep(1 / PER_SECOND)


async def _time_timers(rig: Rig, agent: Client, refs: list[MailboxRef], count: int) -> list[float]:
    """From the SMTP server's receipt of a mail, plus its `expect_reply_within`, until the agent has the turn."""
    fired: dict[str, float] = {}

    async def take_turns() -> None:
        async for turn in agent.turns(limit=count, idle=STALL_SECONDS):
            fired[turn.subject] = time.time()

    async def ask(number: int, mailbox: str) -> None:
        to = f"silent{number}@partner.test"
        await send(agent.mailbox(mailbox), to, f"Timer {number}", "Hello.", expect_reply_within=DELAY)

    await asyncio.gather(take_turns(), _at_a_steady_rate(refs, count, ask))
    if len(fired) != count:
        raise InvalidRun(f"{len(fired)} of {count} timers fired.")
    return [fired[each["subject"]] - each["time"] - DELAY for each in rig.stack.mail.submissions()]


async def _time_scheduled(rig: Rig, agent: Client, refs: list[MailboxRef], count: int) -> list[float]:
    """From `send_at` until the SMTP server has the mail."""
    due: dict[str, float] = {}

    async def schedule(number: int, mailbox: str) -> None:
        subject, at = f"Scheduled {number}", datetime.now(UTC) + timedelta(seconds=DELAY)
        due[subject] = at.timestamp()
        await agent.mailbox(mailbox).send(f"silent{number}@partner.test", subject, "Hello.", send_at=at)

    await _at_a_steady_rate(refs, count, schedule)
    deadline = time.monotonic() + STALL_SECONDS
    while len(rig.stack.mail.submissions()) < 2 * count and time.monotonic() < deadline:
        await asyncio.sleep(1)
    rig.check_submitted(2 * count)
    return [each["time"] - due[each["subject"]] for each in rig.stack.mail.submissions()[count:]]


def _spread(seconds: list[float]) -> dict:
    return {"least_ms": 1000 * min(seconds), **figures.latencies(seconds), "longest_ms": 1000 * max(seconds)}
