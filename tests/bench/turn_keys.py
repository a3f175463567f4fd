"""What a turn key adds to a turn, how soon it ends, and what many of them leave behind."""

import asyncio
import contextlib
import statistics
import time
from pathlib import Path

import httpx

from postroom.client import Client
from postroom.contract import operations
from postroom.contract.ids import MailboxRef
from tests.bench import figures, usage
from tests.bench.rig import STALL_SECONDS, InvalidRun, Rig, mailboxes, running_rig, say
from tests.bench.turns import questions
from tests.support.agents import Agent

POLICIES = 2
MAILBOXES = 20
COPIES = 8
READINGS = 5
CONNECTIONS = 6
"""For each key whose end is timed. NATS spreads their logins over the policy replicas."""
TAKES_TURNS = {"feed": ["turn"], "settle": 0}
CONFINED = TAKES_TURNS | {"confine": "correspondent"}


async def turn_keys(folder: Path, timed: int, turns: int) -> dict:
    plain, confined = mailboxes("plain", 1), mailboxes("confined", MAILBOXES)
    async with (
        running_rig(folder, policies=POLICIES) as rig,
        httpx.AsyncClient(base_url=rig.stack.url("gateway"), trust_env=False, verify=False, timeout=60) as http,
    ):
        await rig.declare(plain, desk=TAKES_TURNS)
        await rig.declare(confined, desk=CONFINED)
        await rig.all_watched(1 + MAILBOXES)
        async with rig.listening([*plain, *confined]):
            say("Timing turns with and without a key")
            result = {"turn_ms": await _time_turns(rig, plain[0], confined[0], timed)}
            say("Timing the end of keys")
            for ending in ("ack", "expiry"):
                seconds = [await _time_end(rig, http, confined[0], ending) for _ in range(timed // 10)]
                result[f"key_ends_after_{ending}"] = figures.latencies(seconds) | {"longest_ms": 1000 * max(seconds)}
            result["before"] = await _left_behind(rig)
            for reading in range(1, READINGS + 1):
                per_second = await _work(rig, http, confined, turns // READINGS)
                done = f"after {reading * turns // READINGS} turns"
                result[done] = await _left_behind(rig) | {"turns_per_second": per_second}
                say(done.capitalize())
    return result


async def _time_turns(rig: Rig, plain: MailboxRef, confined: MailboxRef, count: int) -> dict:
    """Claim a turn that is due, read its transcript, and acknowledge it. The two agents alternate."""
    seconds = {plain: [], confined: []}
    async with contextlib.AsyncExitStack() as held:
        agents = {ref: await held.enter_async_context(_desk(rig, ref)) for ref in seconds}
        await rig.deliver(list(seconds), questions(2 * count))
        for _ in range(count):
            for ref, agent in agents.items():
                began = time.monotonic()
                [turn] = await agent.claim(wait=STALL_SECONDS)
                if "brass gears" not in await turn.transcript() or bool(turn.key) != (ref == confined):
                    raise InvalidRun("A turn lacks its mail or its key.")
                await turn.ack()
                seconds[ref].append(time.monotonic() - began)
    without, with_key = (figures.latencies(each) for each in seconds.values())
    added = 1000 * (statistics.median(seconds[confined]) - statistics.median(seconds[plain]))
    return {"without_a_key": without, "with_a_key": with_key, "added": added}


async def _time_end(rig: Rig, http: httpx.AsyncClient, ref: MailboxRef, ending: str) -> float:
    """From the end of a claim until all its key's connections are closed, and HTTP refuses it."""
    await rig.deliver([ref], questions(1))
    agent, claim = await Agent.connect(rig.stack.nats_url, rig.key(ref.tenant, "desk")), 1
    [claimed] = (await agent.call("next", wait=30, claim=60)).events
    holders = [await Agent.connect(rig.stack.nats_url, claimed.key, allow_reconnect=False) for _ in range(CONNECTIONS)]
    if not await _works(http, claimed.key):
        raise InvalidRun("A turn key did not work.")
    ended = time.monotonic() + (claim if ending == "expiry" else 0)
    if ending == "expiry":
        await agent.call("extend", receipts=[claimed.receipt], claim=claim)
    else:
        await agent.call("ack", receipts=[claimed.receipt])
    while any(each.nats.is_connected for each in holders):
        if time.monotonic() > ended + STALL_SECONDS:
            raise InvalidRun("A connection outlived its turn.")
        await asyncio.sleep(0.005)
    seconds = time.monotonic() - ended
    if any([await _works(http, claimed.key) for _ in range(CONNECTIONS)]):
        raise InvalidRun("A turn key worked after its connections were closed.")
    if ending == "expiry":
        await agent.next_event("turn")
    await agent.close()
    return seconds


async def _work(rig: Rig, http: httpx.AsyncClient, refs: list[MailboxRef], count: int) -> float:
    """Each turn uses its key over NATS, and every tenth also through the gateway. Returns the turns per second."""
    done = 0

    async def take_turns() -> None:
        nonlocal done
        async with _desk(rig, refs[0]) as agent:
            while done < count and time.monotonic() < began + count + STALL_SECONDS:
                async for turn in agent.turns(idle=0.5):
                    await turn.mark_seen()
                    if (done := done + 1) % 10 == 0 and not await _works(http, turn.key):
                        raise InvalidRun("A turn key did not work.")

    await rig.deliver(refs, await asyncio.to_thread(questions, count))
    began = time.monotonic()
    await asyncio.gather(*(take_turns() for _ in range(COPIES)))
    if done != count:
        raise InvalidRun(f"{count} mails raised {done} turns.")
    return count / (time.monotonic() - began)


async def _left_behind(rig: Rig) -> dict:
    await asyncio.sleep(3)
    pids = rig.pids("policy", "gateway", "worker", "nats")
    return {
        "nats_connections": rig.nats_figure("connections"),
        "gateway_sockets": usage.sockets(pids["gateway"]),
        "stored_keys": len((await rig.operator.call(operations.KEY_LIST, operations.KEY_LIST.request())).keys),
        "memory_mb": {kind: usage.memory_mb(each) for kind, each in pids.items()},
    }


async def _works(http: httpx.AsyncClient, key: str) -> bool:
    return (await http.post("/v1/mailboxes", json={}, headers={"Authorization": f"Bearer {key}"})).is_success


def _desk(rig: Rig, ref: MailboxRef) -> Client:
    return Client(rig.stack.nats_url, rig.key(ref.tenant, "desk"))
