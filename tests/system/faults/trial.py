"""One trial: keep mail flowing while a plan of faults is carried out, let the fleet catch up, and take the account."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field

from postroom.runtime.service import retry_until_available
from postroom.runtime.stores import OUTBOX
from tests.support.core import core_bus
from tests.support.waiting import eventually
from tests.system.faults import conversation_log
from tests.system.faults.caller import Caller, Gateways, NatsCaller
from tests.system.faults.conversation_log import Conversations
from tests.system.faults.conversations import Desk
from tests.system.faults.injection import EXCLUSIVE_GROUPS, Fault, inflict
from tests.system.faults.observations import Discrepancy, Observations, discrepancies
from tests.system.faults.rig import Rig
from tests.system.faults.traffic import SEND_EVERY, Traffic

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
    seconds: float = float("inf")
    """No fault begins later than this, and mail then flows only until the last fault is over."""
    send_every: int = SEND_EVERY


@dataclass
class Account:
    mail: Observations
    conversations: Conversations = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    """Those that were carried out."""
    mishaps: list[str] = field(default_factory=list)
    """Faults from which the fleet did not recover, and work that it never finished. The first ends the trial."""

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


async def run_trial(rig: Rig, trial: Trial, say: Say) -> Account:
    enough, gateways = asyncio.Event(), Gateways(rig.stack)
    operator = NatsCaller(rig.stack, rig.stack.admin_key)
    async with gateways.http, aclosing(operator), background_tasks() as background:
        traffic = Traffic(rig, background, trial.send_every)
        desks = [Desk(rig, way, gateways, operator, background) for way in rig.desks]
        account = Account(traffic.observed)
        await traffic.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(traffic.flow(trial.per_second, enough))
            for desk in desks:
                desk.start()
                tasks.create_task(desk.flow(trial.conversations_per_second / len(desks), enough))
            await _carry_out(rig, trial, lambda: sum(each.started for each in (traffic, *desks)), account, say)
            enough.set()
        await _catch_up(rig, traffic, desks, operator, account, say)
        return account


async def _carry_out(rig: Rig, trial: Trial, started: Callable[[], int], account: Account, say: Say) -> None:
    groups, slots = defaultdict(asyncio.Lock), asyncio.Semaphore(trial.faults_at_once)
    deadline = time.monotonic() + trial.seconds

    async def until_started(mails: int) -> None:
        while (before := started()) < mails and time.monotonic() < deadline and not account.mishaps:
            try:
                await eventually(lambda: started() > before, 2 * STALL_SECONDS, 0.1)
            except AssertionError:
                account.mishaps.append("mail stopped flowing")

    async def inflict_when_free(number: int, fault: Fault) -> None:
        async with groups[EXCLUSIVE_GROUPS.get(fault.target, fault.target)], AsyncExitStack() as taken:
            for _ in range(trial.faults_at_once if fault.effect == "restore" else 1):  # A restore overlaps nothing.
                await taken.enter_async_context(slots)
            if (began := time.monotonic()) > deadline or account.mishaps:
                return
            try:
                await inflict(rig, fault)
            except Exception as error:  # The account is still taken.
                account.mishaps.append(f"fault {number}, {fault}: {error!r}")
                say(account.mishaps[-1])
            else:
                account.faults.append(fault)
                took = f"{fault.seconds:.1f} s of {time.monotonic() - began:.1f}"
                say(f"{started()} mails: fault {number} is over: {fault}, {took}")

    async with asyncio.TaskGroup() as tasks:
        for number, fault in enumerate(trial.faults, 1):
            await until_started((number - 1) * trial.mails // len(trial.faults))
            tasks.create_task(inflict_when_free(number, fault))
    await until_started(trial.mails)


async def _catch_up(
    rig: Rig, traffic: Traffic, desks: list[Desk], operator: Caller, account: Account, say: Say
) -> None:
    """Return when the account balances and the fleet has nothing left to do, or when it has stopped getting closer."""

    def at_work() -> int:
        return traffic.unanswered + sum(desk.busy for desk in desks)

    observed, least, deadline = account.mail, None, time.monotonic() + STALL_SECONDS
    while time.monotonic() < deadline:
        waiting = at_work()
        with suppress(TimeoutError):
            async with asyncio.timeout(STALL_SECONDS):
                observed.dead_letters += await _replay_dead_letters(operator)
                observed.outbox = await traffic.outbox()
                for desk in desks:
                    await desk.look()
                    account.conversations |= desk.log
        await asyncio.to_thread(ask_mail_servers, rig, observed)
        left = len(account.discrepancies()) + max(waiting, at_work())
        if not left and not await _wake_ups(rig):  # One that is still to come again could send a mail again.
            return
        if least is None or left < least:
            say(f"catching up: {left} to go" + "".join(f"; {': '.join(each)}" for each in account.discrepancies()[:3]))
            least, deadline = left, time.monotonic() + STALL_SECONDS
        await asyncio.sleep(0.5 + len(observed.outbox) / 1000)
    if waiting:
        account.mishaps.append(f"{waiting} requests were never answered")
    elif not account.discrepancies():
        account.mishaps.append("OUTBOX holds wake-ups that no sender finishes")


async def _replay_dead_letters(operator: Caller) -> int:
    """Faults can use up the five tries of an event or a turn. It is then kept for an operator, who puts it back."""
    feeds = [feed for feed in (await operator.until_answered("feed_list")).feeds if feed.set_aside]
    for feed in feeds:
        await operator.until_answered("feed_replay", agent=feed.agent)
    return sum(feed.set_aside for feed in feeds)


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
