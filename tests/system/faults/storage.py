"""The faults of JetStream itself: a partition, a lost disk, a full store, and a restore from a backup."""

import asyncio
import itertools
import os
import shutil
import sys
import time
from asyncio import to_thread
from contextlib import suppress
from functools import partial

import httpx
import psutil

from postroom.contract import subjects
from postroom.contract.errors import Unavailable
from postroom.contract.outbox import OutboxRecord
from postroom.dev.process import Process
from postroom.runtime import stores
from postroom.runtime.bus import Bus, JetStreamError
from postroom.runtime.service import retry_until_available
from postroom.runtime.streams import purge
from postroom.runtime.table import Table
from tests.support.core import core_bus
from tests.support.waiting import eventually
from tests.system.faults.conversation_log import Period
from tests.system.faults.rig import NATS_NODES, REPLICAS, Rig

FILLED = {
    "events": (stores.EVENTS, f"{subjects.STORED_EVENTS}.ballast.{{}}.ballast"),
    "turns": (stores.TURNS, f"{stores.TURNS.prefix}ballast.{{}}.ballast.ballast"),
    **{
        bucket.name: (bucket, f"{bucket.prefix}ballast.{{}}")
        for bucket in (
            *(stores.RECORDS, stores.BODIES, stores.ONCE, stores.BUDGETS),
            *(stores.CURSORS, stores.THREADS, stores.WEBHOOKS),
        )
    },
}
"""The stores that are filled, each with the form of a subject in it that belongs to no tenant."""
BALLAST_SIZES = (60_000, 4000, 250, 1)
"""Ballast is the header of an empty message, so that the services take it for a deleted key. A header has 64 KiB."""
RECOVERY_TIMEOUT = 240


async def partition(rig: Rig, node: str, seconds: float) -> None:
    """Nothing passes between the node and its peers, and its clients stay connected to it."""
    routes = {rig.stack.ports[f"{each}-route"] for each in NATS_NODES}
    for process in rig.stack.processes("nats"):
        peers = {each.raddr.port for each in psutil.Process(process.pid).net_connections("tcp4") if each.raddr}
        assert not peers & routes, f"{process.name} has a route that no proxy can block"
    proxies = [proxy for name, proxy in rig.proxies.items() if name.startswith("route") and node in name]
    for proxy in proxies:
        proxy.is_open.clear()
    try:
        await asyncio.sleep(seconds)
    finally:
        for proxy in proxies:
            proxy.is_open.set()


async def lose_disk(rig: Rig, node: str, seconds: float) -> None:
    """The node comes back empty once its peers have elected their leaders. Before that, its vote could lose a write."""
    process = rig.stack.process(node)
    await _erase(rig, process)
    try:
        await asyncio.sleep(seconds)
        await eventually(lambda: to_thread(_is_led_without, rig, node), RECOVERY_TIMEOUT, 0.5)
    finally:
        await to_thread(process.start)


async def fill(rig: Rig, name: str, seconds: float) -> None:
    """Write to a store until JetStream refuses even the smallest message, and keep it so."""
    store, subject = FILLED[name]
    names, give_up = map(subject.format, itertools.count()), time.monotonic() + seconds + RECOVERY_TIMEOUT
    async with core_bus(rig.stack) as bus:

        async def fill_up() -> None:
            """Always with the largest ballast that fits, since a policy that has just started erases old ballast."""
            sizes = list(BALLAST_SIZES)
            while sizes:
                fits = await retry_until_available(partial(_fits, bus, next(names), sizes[0]), "JetStream")
                sizes = list(BALLAST_SIZES) if fits else sizes[1:]
                assert time.monotonic() < give_up, "the store never became full"

        try:
            await asyncio.gather(*(fill_up() for _ in range(4)))
            end = time.monotonic() + seconds
            while time.monotonic() < end:  # The services make room as they erase what they have finished.
                await asyncio.sleep(0.1)
                await fill_up()
        finally:
            await retry_until_available(lambda: purge(bus, store.stream.name, subject.format("*")), "JetStream")


async def restore(rig: Rig, seconds: float, *, is_nats_lost: bool) -> None:
    """Back up under load, go on for `seconds`, kill the services, and follow docs/backup.md.

    Only a copy in Sent keeps a restore from repeating a mail. So the senders stop first, and their copies are filed.
    """
    stack, began = rig.stack, time.time()
    senders, backups = stack.processes("sender"), str(stack.folder / "backups")
    others = [process for service in REPLICAS if service != "sender" for process in stack.processes(service)]
    await _postroom(rig, "backup", backups, "--keep", "1")
    await asyncio.sleep(seconds)
    await _each(Process.stop, senders)
    await eventually(lambda: _is_sent_mail_filed(rig), RECOVERY_TIMEOUT, 2)
    await _each(Process.kill, others)
    if is_nats_lost:
        for node in stack.processes("nats"):
            await _erase(rig, node)
        await to_thread(stack.start, "nats")
        await to_thread(stack.nats.wait_for_cluster)
    else:  # A service that was killed counts as running for this long.
        await asyncio.sleep(stores.MEMBERSHIP_SECONDS + 1)
    await _postroom(rig, "restore", backups, "--replace")
    forgotten = Period(began, time.time())
    steps = asyncio.gather(*(step(forgotten) for step in rig.after_restore))
    await _each(Process.start, others)
    await asyncio.wait_for(steps, RECOVERY_TIMEOUT)
    await _each(Process.start, senders)


async def _erase(rig: Rig, node: Process) -> None:
    await to_thread(node.kill)
    await to_thread(shutil.rmtree, rig.stack.folder / "nats" / node.name)


def _is_led_without(rig: Rig, node: str) -> bool:
    """Whether JetStream, and each of its streams and durable consumers, has another node as its leader."""
    peer = rig.stack.nats.monitor_urls[NATS_NODES.index(node) - 1]
    state = httpx.get(f"{peer}/jsz?consumers=true", trust_env=False, verify=False, timeout=30).json()
    streams = [stream for account in state["account_details"] for stream in account.get("stream_detail", ())]
    consumers = [each for stream in streams for each in stream.get("consumer_detail", ())]
    groups = [each["cluster"] for each in streams + consumers if not each["name"].startswith("scan-")]
    return all(group.get("leader") not in (None, "", node) for group in (state["meta_cluster"], *groups))


async def _fits(bus: Bus, subject: str, size: int) -> bool:
    try:
        await bus.store(subject, b"", {"KV-Operation": "DEL", "Ballast": "x" * size})
    except JetStreamError as error:
        if "maximum bytes exceeded" in error.message:
            return False
        raise
    return True


async def _is_sent_mail_filed(rig: Rig) -> bool:
    with suppress(Unavailable):
        async with core_bus(rig.stack) as bus:
            records = [row.value async for row in Table(bus, stores.RECORDS, OutboxRecord).rows()]
        return not any(each.owed for each in records if each.outgoing.state == "sent")
    return False


async def _each(do, processes: list[Process]) -> None:
    await asyncio.gather(*(to_thread(do, process) for process in processes))


async def _postroom(rig: Rig, *arguments: str) -> None:
    settings = {"POSTROOM_URL": rig.stack.nats_url, "POSTROOM_NATS_PASSWORD": rig.stack.state.nats_passwords["policy"]}
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    command = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "postroom", *arguments, env=os.environ | settings, **pipes
    )
    output, _ = await command.communicate()
    assert command.returncode == 0, f"postroom {arguments[0]} failed: {output.decode()}"
