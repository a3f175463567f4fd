"""What a turn key costs, how soon it ends, and what many leave behind. Run it by name, with `pytest -s`."""

import asyncio
import os
import statistics
import time

import httpx
import psutil
import pytest

from tests.support.agents import Agent
from tests.support.conversations import TURNS, SupportDesk, as_bytes, written
from tests.support.waiting import eventually

MANY = int(os.environ.get("POSTROOM_TEST_TURNS", 10_000))
ROUNDS = 30
AT_ONCE = 16
CONFINED = TURNS | {"confine": "correspondent", "requests_per_second": 5000}


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack({"policy": 2, "leases": 1, "worker": 1})


def report(name, seconds):
    print(f"{name}: median {statistics.median(seconds) * 1000:.1f} ms, longest {max(seconds) * 1000:.0f} ms")


async def test_a_turn_key_is_quick_to_use_and_to_end(make_tenant):
    tenant = await make_tenant(None, {"open": TURNS, "confined": CONFINED})
    desks = {name: SupportDesk(tenant, await tenant.connect(name), None) for name in tenant.agents}
    taken, ended = {name: [] for name in desks}, []
    for number in range(ROUNDS):
        desks["open"].write("Hello", sender=f"c{number}@{tenant.partners}")
        first = await desks["open"].claim()  # Both agents' turns are then due.
        await desks["open"].agent.call("release", receipts=[first.receipt])
        for name, desk in desks.items():
            began, claimed = time.monotonic(), await desk.claim()
            key = await tenant.connect(key=claimed.key, allow_reconnect=False) if claimed.key else desk.agent
            await key.call("get_message", uid=claimed.event.data.messages[0].uid)
            await desk.ack(claimed)
            taken[name].append((acknowledged := time.monotonic()) - began)
        await eventually(lambda key=key: key.nats.is_closed, interval=0.005)
        ended.append(time.monotonic() - acknowledged)
    for name, seconds in taken.items():
        report(f"claim, read and ack, {name}", seconds)
    report("from the ack until the connection is closed", ended)
    assert statistics.median(taken["confined"]) - statistics.median(taken["open"]) < 0.02
    assert max(ended) < 2


@pytest.mark.timeout(1800)
async def test_many_turns_leave_nothing_behind(stack, make_tenant, admin):
    """No turn closes its connection: policy must."""
    tenant = await make_tenant(None, {"helper": CONFINED})
    agent, turns = await tenant.connect(), 0

    def connections():
        return httpx.get(f"{stack.nats.monitor_urls[0]}/varz", trust_env=False).json()["connections"]

    def megabytes():
        return [round(psutil.Process(each.pid).memory_info().rss / 2**20, 1) for each in stack.processes("policy")]

    async def work(claimed):
        key = await Agent.connect(stack.nats_url, claimed.key, allow_reconnect=False)
        await key.call("mailboxes")
        await agent.call("ack", receipts=[claimed.receipt])

    before, sizes = connections(), []
    for tenth in range(1, 11):
        mails = [
            written(f"c{n}@{tenant.partners}", tenant.address(), "Hello") for n in range(turns, MANY * tenth // 10)
        ]
        with tenant.imap() as imap:
            imap.multiappend("INBOX", map(as_bytes, mails))
        while turns < MANY * tenth // 10:
            claimed = (await agent.call("next", max=AT_ONCE, wait=30)).events
            await asyncio.gather(*map(work, claimed))
            turns += len(claimed)
        await eventually(lambda: connections() == before)
        sizes.append(megabytes())
        print(f"{turns} turns: {connections() - before} more connections; policy's replicas have {sizes[-1]} MB")
    assert len((await admin.call("key_list", target=tenant.id))["keys"]) == 1
    assert sum(sizes[-1]) - sum(sizes[1]) < 4
