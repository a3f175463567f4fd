"""What is done to the fleet: the table of faults, a seeded plan drawn from it, and how each is carried out."""

import asyncio
import itertools
import random
import secrets
from asyncio import to_thread
from typing import NamedTuple

from postroom.dev.process import Process
from tests.system.faults.protocols import MOMENTS, TURN_STEPS
from tests.system.faults.proxy import Link
from tests.system.faults.rig import REPLICAS, Rig

TRAP_TIMEOUT = 120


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
ROUND = AT_MOMENTS + 3 * AT_ANY_TIME
"""A fault at no particular moment may hit an idle process, so a round has each of them three times."""
TURNS_ROUND = (
    *(fault for fault in AT_MOMENTS if fault.effect != "cut" and fault.moment.partition(" ")[2] in TURN_STEPS),
    *(Fault(effect, target) for target in (*REPLICAS, "nats") for effect in ("kill", "freeze")),
)
# Faults of one target, or of one group here, never overlap. So NATS keeps a majority, and Vault and Dovecot are up
# when a password is changed.
EXCLUSIVE_GROUPS = dict.fromkeys(("dovecot", "vault", "password"), "provider")


def plan(seed: int, count: int, longest: float, faults=ROUND) -> list[Fault]:
    """Shuffled rounds of `faults`, so that each has been done before any is done again."""
    chance = random.Random(seed)
    rounds = itertools.chain.from_iterable(chance.sample(faults, len(faults)) for _ in itertools.count())
    return [
        fault._replace(seconds=longest * chance.random() ** 2, pick=chance.randrange(720))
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
        case _:
            replicas = rig.stack.processes(fault.target)
            process = replicas[fault.pick % len(replicas)]
            await to_thread({"kill": process.kill, "freeze": process.freeze, "restart": process.stop}[fault.effect])
            await _recover(process, fault.seconds)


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


async def _rotate(rig: Rig, fault: Fault) -> None:
    """The provider changes a password and drops the sessions. Vault hears of it later, and the fleet is not told."""
    mailboxes = [(tenant, name) for tenant in (rig.tenant, rig.desk_tenant) for name in tenant.mailboxes]
    tenant, mailbox = mailboxes[fault.pick % len(mailboxes)]
    await to_thread(rig.stack.mail.set_password, tenant.address(mailbox), secrets.token_hex(16))
    rig.proxies["imap"].cut_all()
    rig.proxies["smtp"].cut_all()
    await asyncio.sleep(fault.seconds)
    await to_thread(rig.store_secret, tenant, mailbox)
