"""Time how long mail stands still when one replica is lost, and does not come back."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress

from postroom.contract import operations
from postroom.contract.errors import PostroomError
from postroom.contract.operations import GetHealth
from postroom.dev.enrolment import WATCHED, connect_operator
from postroom.dev.process import Process
from tests.support.waiting import eventually
from tests.system.faults.rig import Rig
from tests.system.faults.traffic import Traffic
from tests.system.faults.trial import background_tasks

LOSSES = {"SIGTERM": Process.stop, "SIGKILL": Process.kill, "SIGSTOP": Process.freeze}
TIMEOUT = 180


Pause = dict[str, float]
"""Seconds from the signal until every mailbox has had a mail announced (`incoming`) and has sent one (`outgoing`).
For a worker, also until the other one has them all (`owned`), and has them all in IDLE (`watched`)."""


async def time_failovers(rig: Rig, kinds: list[str], rounds: int, say: Callable[[str], None]):
    pauses: dict[tuple[str, str], list[Pause]] = {}
    numbers = itertools.count()
    async with background_tasks() as background:
        traffic = Traffic(rig, background)
        await traffic.start()
        for number, kind, signal in itertools.product(range(rounds), kinds, LOSSES):
            await _exchange(rig, traffic, numbers, time.monotonic())
            replicas = rig.stack.processes(kind)
            lost, began = replicas[number % len(replicas)], time.monotonic()
            survivors = [each for each in replicas if each is not lost and kind == "worker"]
            taking_over = asyncio.gather(*(_take_over(rig, survivor, began) for survivor in survivors))
            await asyncio.to_thread(LOSSES[signal], lost)
            pause = await _exchange(rig, traffic, numbers, began)
            pause.update(*await taking_over)
            pauses.setdefault((kind, signal), []).append(pause)
            say(f"{signal} to {lost.name}: " + ", ".join(f"{name} {time:.1f} s" for name, time in pause.items()))
            lost.thaw()
            await asyncio.to_thread(lost.start)
            await eventually(lambda: _is_shared(rig), TIMEOUT, 0.5)
    return pauses


async def _exchange(rig: Rig, traffic: Traffic, numbers, began: float) -> Pause:
    mails = dict(zip(rig.tenant.mailboxes, numbers, strict=False))
    observed = traffic.observed

    async def until_all(direction: str, seen: Callable[[], set[str]]) -> float:
        await eventually(lambda: {f"{direction} {number}" for number in mails.values()} <= seen(), TIMEOUT)
        return time.monotonic() - began

    for mailbox, number in mails.items():
        traffic.send(mailbox, number)
    await asyncio.gather(*itertools.starmap(traffic.deliver, mails.items()))
    incoming, outgoing = await asyncio.gather(
        until_all("in", lambda: {each.mail for each in observed.fed}),
        until_all("out", lambda: {each["subject"] for each in rig.stack.mail.submissions()}),
    )
    return {"incoming": incoming, "outgoing": outgoing}


async def _take_over(rig: Rig, survivor: Process, began: float) -> Pause:
    async def until_all(**state: str) -> float:
        def has_all() -> bool:
            return rig.stack.metric(survivor.name, "postroom_mailboxes", **state) == len(rig.tenant.mailboxes)

        await eventually(lambda: asyncio.to_thread(has_all), TIMEOUT, 0.1)
        return time.monotonic() - began

    return {"owned": await until_all(), "watched": await until_all(state="watching")}


async def _is_shared(rig: Rig) -> bool:
    """Whether every worker watches mailboxes again, so that the next loss is a real one."""
    with suppress(PostroomError):
        async with await connect_operator(rig.stack) as operator:
            mailboxes = (await operator.call(operations.HEALTH, GetHealth())).mailboxes
        return {each.state for each in mailboxes} <= WATCHED and len({each.owner for each in mailboxes}) > 1
    return False
