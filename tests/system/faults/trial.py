"""One trial: keep mail flowing while a plan of faults is carried out, let the fleet catch up, and take the account."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from postroom.runtime.service import retry_until_available
from postroom.runtime.stores import OUTBOX
from tests.support.core import core_bus
from tests.support.waiting import eventually
from tests.system.faults import conversation_log
from tests.system.faults.conversation_log import Conversations
from tests.system.faults.conversations import COPIES, Desk
from tests.system.faults.injection import EXCLUSIVE_GROUPS, Fault, inflict
from tests.system.faults.observations import Discrepancy, Observations, discrepancies
from tests.system.faults.rig import Rig
from tests.system.faults.traffic import Traffic

SUBJECT = "BODY[HEADER.FIELDS (SUBJECT)]"
STALL_SECONDS = 90
"""How many seconds without progress end the wait for the fleet to catch up."""

Say = Callable[[str], None]


@dataclass(frozen=True)
class Trial:
    faults: list[Fault]
    mails: int
    """At least this many, and the faults are spread over them. Mail flows for as long as there are faults left."""
    per_second: float
    faults_at_once: int
    conversations_per_second: float = 1


@dataclass(frozen=True)
class Account:
    mail: Observations
    conversations: Conversations

    def discrepancies(self) -> list[Discrepancy]:
        return discrepancies(self.mail) + conversation_log.discrepancies(self.conversations)


class _Over(Exception):
    pass


@asynccontextmanager
async def background_tasks():
    """A task group whose tasks are cancelled when the block ends."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Over
    except* _Over:
        pass


async def reading_agent(rig: Rig, background: asyncio.TaskGroup) -> Traffic:
    traffic = Traffic(rig.tenant, background)
    await traffic.caller.connect()
    background.create_task(traffic.read_feed())
    return traffic


async def run_trial(rig: Rig, trial: Trial, say: Say) -> Account:
    enough = asyncio.Event()
    async with background_tasks() as background:
        traffic, desk = await reading_agent(rig, background), Desk(rig.desk_tenant, background)
        for _ in range(COPIES):
            background.create_task(desk.take_turns())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(traffic.flow(trial.per_second, enough))
            tasks.create_task(desk.flow(trial.conversations_per_second, enough))
            await _carry_out(rig, trial, traffic, say)
            await _until_started(traffic, trial.mails)
            enough.set()
        return await _catch_up(rig, traffic, desk, say)


async def _carry_out(rig: Rig, trial: Trial, traffic: Traffic, say: Say) -> None:
    groups, slots = defaultdict(asyncio.Lock), asyncio.Semaphore(trial.faults_at_once)

    async def inflict_when_free(number: int, fault: Fault) -> None:
        async with groups[EXCLUSIVE_GROUPS.get(fault.target, fault.target)], slots:
            await inflict(rig, fault)
            lasted = "" if fault.effect == "cut" else f", {fault.seconds:.1f} s"
            say(f"{traffic.started} mails: fault {number} is over: {fault}{lasted}")

    async with asyncio.TaskGroup() as tasks:
        for number, fault in enumerate(trial.faults, 1):
            await _until_started(traffic, (number - 1) * trial.mails // len(trial.faults))
            tasks.create_task(inflict_when_free(number, fault))


async def _until_started(traffic: Traffic, mails: int) -> None:
    while (before := traffic.started) < mails:
        await eventually(lambda: traffic.started > before, 2 * STALL_SECONDS, 0.1)


async def _catch_up(rig: Rig, traffic: Traffic, desk: Desk, say: Say) -> Account:
    """Return when the account balances and the fleet has nothing left to do, or when it has stopped getting closer."""
    observed, least, deadline = traffic.observed, None, time.monotonic() + STALL_SECONDS
    account = Account(observed, desk.log)
    while time.monotonic() < deadline:
        waiting = traffic.unanswered + desk.busy
        with suppress(TimeoutError):
            observed.outbox = await asyncio.wait_for(traffic.outbox(), STALL_SECONDS)
            await asyncio.wait_for(desk.look(), STALL_SECONDS)
        await asyncio.to_thread(ask_mail_servers, rig, observed)
        left = len(account.discrepancies()) + max(waiting, traffic.unanswered + desk.busy)
        if not left and not await _wake_ups(rig):  # One that is still to come again could send a mail again.
            return account
        if least is None or left < least:
            say(f"catching up: {left} to go")
            least, deadline = left, time.monotonic() + STALL_SECONDS
        await asyncio.sleep(0.5 + len(observed.outbox) / 1000)
    assert not waiting, f"{waiting} requests to send were never answered"
    assert account.discrepancies(), "OUTBOX holds wake-ups that no sender finishes"
    return account


def ask_mail_servers(rig: Rig, observed: Observations) -> None:
    observed.submitted = [each["subject"] for each in rig.tenant.submissions()]
    for mailbox in rig.tenant.mailboxes:
        with rig.tenant.imap(mailbox) as imap:
            for row in imap.fetch(imap.search(), ["FLAGS", SUBJECT.replace("BODY", "BODY.PEEK")]).values():
                mail = row[SUBJECT.encode()].decode().partition(":")[2].strip()
                observed.arrived.add(mail)
                if {b"\\Seen", b"\\Answered"} <= set(row[b"FLAGS"]):
                    observed.answered.add(mail)


async def _wake_ups(rig: Rig) -> int:
    async with core_bus(rig.stack) as bus:
        return (await retry_until_available(lambda: bus.api(f"STREAM.INFO.{OUTBOX.name}"), "JetStream"))["state"][
            "messages"
        ]
