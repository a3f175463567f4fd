"""What is done to the fleet: the table of faults, a seeded plan drawn from it, and how each is carried out."""

import asyncio
import itertools
import random
import secrets
import time
from asyncio import to_thread
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx

from postroom.dev.process import Process
from tests.support.clock import set_clock
from tests.support.waiting import eventually
from tests.system.faults import storage
from tests.system.faults.conversation_log import Period
from tests.system.faults.conversations import DELAY_SECONDS
from tests.system.faults.protocols import MOMENTS, TURN_STEPS
from tests.system.faults.proxy import Link
from tests.system.faults.rig import NATS_NODES, REPLICAS, Rig

TRAP_TIMEOUT = 120
SHORTEST = {"partition": 6, "fill": 2, "clock ahead": 2, "clock behind": 2, "restore": 2}
"""Seconds that are added to such a fault. NATS takes four to nine to elect a leader."""
JUMP_FACTOR = 4
"""A clock jumps by this many times the length of the fault."""


class Fault(NamedTuple):
    effect: str
    target: str
    moment: str | None = None
    """By default, at no particular moment."""
    seconds: float = 0
    """How long it lasts."""
    pick: int = 0
    """Chooses the replica or the mailbox."""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.effect, self.target, self.moment)))


AT_MOMENTS = tuple(
    Fault(effect, target, moment) for moment, target in MOMENTS.items() for effect in ("cut", "kill", "freeze")
)
AT_ANY_TIME = (
    *(Fault(effect, target) for target in (*REPLICAS, "nats") for effect in ("kill", "freeze", "restart")),
    *(Fault("cut", target) for target in ("nats", "imap", "smtp")),
    *(Fault(effect, "dovecot") for effect in ("restart", "kill", "freeze")),
    Fault("kill", "vault"),
    Fault("seal", "vault"),
    Fault("rotate", "password"),
)
OF_STORAGE = (
    *(Fault(effect, "nats") for effect in ("partition", "wipe") for _ in NATS_NODES),
    *(Fault("fill", name) for name in storage.FILLED),
    Fault("restore", "in place"),
    Fault("restore", "on an empty NATS"),
)
OF_CLOCKS = tuple(Fault(effect, target) for target in REPLICAS for effect in ("clock ahead", "clock behind"))
ROUND = AT_MOMENTS + AT_ANY_TIME + OF_STORAGE + OF_CLOCKS
TURNS_ROUND = (
    *(fault for fault in AT_MOMENTS if fault.effect != "cut" and fault.moment.partition(" ")[2] in TURN_STEPS),
    *(Fault(effect, target) for target in (*REPLICAS, "nats") for effect in ("kill", "freeze")),
)
# Faults of one target, or of one group here, never overlap. So NATS keeps a majority, and Vault and Dovecot are up
# when a password is changed.
EXCLUSIVE_GROUPS = {
    **dict.fromkeys(("dovecot", "vault", "password"), "provider"),
    **{fault.target: fault.effect for fault in OF_STORAGE if fault.target != "nats"},
}


def plan(seed: int, count: int, longest: float, faults=ROUND) -> list[Fault]:
    """Shuffled rounds of `faults`, so that each has been done before any is done again."""
    chance = random.Random(seed)
    rounds = itertools.chain.from_iterable(chance.sample(faults, len(faults)) for _ in itertools.count())
    return [
        fault._replace(
            seconds=SHORTEST.get(fault.effect, 0) + longest * chance.random() ** 3, pick=chance.randrange(720)
        )
        for fault in itertools.islice(rounds, count)
    ]


async def inflict(rig: Rig, fault: Fault) -> None:
    """Return once the fault has happened and is over."""
    match fault:
        case Fault(moment=str()):
            await _at_moment(rig, fault)
        case Fault("cut", target):
            for name, proxy in rig.proxies.items():
                if name.startswith(target):
                    proxy.cut_all()
        case Fault("seal"):
            await to_thread(rig.stack.vault.seal)
            await asyncio.sleep(fault.seconds)
            await to_thread(rig.stack.vault.unseal)
        case Fault("rotate"):
            await _rotate(rig, fault)
        case Fault("partition"):
            await storage.partition(rig, NATS_NODES[fault.pick % len(NATS_NODES)], fault.seconds)
        case Fault("wipe"):
            await storage.lose_disk(rig, NATS_NODES[fault.pick % len(NATS_NODES)], fault.seconds)
        case Fault("fill", store):
            await storage.fill(rig, store, fault.seconds)
        case Fault("restore", where):
            await storage.restore(rig, fault.seconds, is_nats_lost=where != "in place")
        case Fault("clock ahead" | "clock behind"):
            await _jump(rig, fault)
        case _:
            process = _replica(rig, fault)
            await to_thread({"kill": process.kill, "freeze": process.freeze, "restart": process.stop}[fault.effect])
            await _recover(process, fault.seconds)


def _replica(rig: Rig, fault: Fault) -> Process:
    replicas = rig.stack.processes(fault.target)
    return replicas[fault.pick % len(replicas)]


async def _at_moment(rig: Rig, fault: Fault) -> None:
    struck: asyncio.Future[Process | None] = asyncio.get_running_loop().create_future()

    async def on_moment(link: Link) -> None:
        if fault.effect == "cut":
            link.cut()
            struck.set_result(None)
        elif process := rig.owner(link, fault.target):
            struck.set_result(process)
            if fault.effect == "kill":
                process.kill()
                link.cut()
            else:
                process.freeze()
                await asyncio.sleep(fault.seconds)  # The frame then arrives, late.
        else:  # Its sender has hung up already.
            rig.traps[fault.moment] = on_moment

    rig.traps[fault.moment] = on_moment
    try:
        process = await asyncio.wait_for(struck, TRAP_TIMEOUT)
    except TimeoutError:
        raise AssertionError(f"no {fault.target} reached the moment {fault.moment} in {TRAP_TIMEOUT} s") from None
    finally:
        rig.traps.pop(fault.moment, None)
    if process:
        await _recover(process, fault.seconds)


async def _recover(process: Process, seconds: float) -> None:
    await asyncio.sleep(seconds)
    process.thaw()
    await to_thread(process.start)


async def _jump(rig: Rig, fault: Fault) -> None:
    """One replica's clock jumps, and later jumps back to the right time."""
    process, began = _replica(rig, fault), time.time()
    seconds = JUMP_FACTOR * fault.seconds * (1 if fault.effect == "clock ahead" else -1)

    def has_jumped() -> bool:
        answer = httpx.get(f"{rig.stack.url(process.name)}/healthz", trust_env=False, verify=False, timeout=30)
        return abs(parsedate_to_datetime(answer.headers["date"]).timestamp() - time.time() - seconds) < 3

    periods = rig.wrong_clocks if fault.target in ("policy", "sender", "webhooks") else []  # These time turns and mail.
    periods.append(Period(began, float("inf")))
    place = len(periods) - 1
    set_clock(process, seconds)
    try:
        await asyncio.sleep(fault.seconds)
        await eventually(lambda: to_thread(has_jumped), interval=0.5)
    finally:
        set_clock(process, 0)
        periods[place] = Period(began, time.time() + DELAY_SECONDS)


async def _rotate(rig: Rig, fault: Fault) -> None:
    """The provider changes a password and drops the sessions. Vault hears of it later, and the fleet is not told."""
    mailboxes = [(tenant, name) for tenant in rig.tenants for name in tenant.mailboxes]
    tenant, mailbox = mailboxes[fault.pick % len(mailboxes)]
    await to_thread(rig.stack.mail.set_password, tenant.address(mailbox), secrets.token_hex(16))
    rig.proxies["imap"].cut_all()
    rig.proxies["smtp"].cut_all()
    await asyncio.sleep(fault.seconds)
    await to_thread(rig.store_secret, tenant, mailbox)
