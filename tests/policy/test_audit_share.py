"""One tenant's flood of refusals, on an audit trail that is cut down to 400 KB."""

import asyncio

from postroom.runtime import stores
from postroom.runtime.audit import counting_window
from postroom.runtime.shares import Usage
from tests.support.core import core_bus
from tests.support.waiting import eventually

ROOM = 400_000
REFUSALS = 800


async def test_a_flood_of_refusals_is_counted_and_erases_nothing_of_another_tenant(make_stack, make_tenant):
    stack = make_stack(["policy", "leases", "worker"], environment={"POSTROOM_REQUESTS_PER_SECOND": "100000"})
    async with core_bus(stack) as bus:
        await stores.ensure_stream(bus, stores.stream_config(stores.AUDIT, int(ROOM / stores.AUDIT.share), 1))
    quiet, loud = await make_tenant(stack=stack), await make_tenant(stack=stack)
    admin, neighbour, agent = await quiet.connect(key=stack.admin_key), await quiet.connect(), await loud.connect()

    async def trail(tenant, **query):
        return (await admin.call("audit", tenant=tenant.id, limit=1000, **query)).entries

    await neighbour.call("send", to=quiet.partner, body="Hello")
    before = await trail(quiet)
    strangers = [f"{letter * 60}@{'x' * 60}.{'y' * 60}.{'z' * 50}.test" for letter in "abc"]
    assert REFUSALS * len("".join(strangers)) > ROOM
    for _ in range(REFUSALS // 8):
        await asyncio.gather(*(agent.refusal("send", to=strangers, body="") for _ in range(8)))

    async def reason():
        return (await agent.call("status")).reason

    assert "share of the storage for the audit trail" in await eventually(reason)
    assert (await neighbour.call("status")).reason is None
    await neighbour.call("folders")
    await neighbour.call("folders")
    sent = await agent.call("send", to=loud.partner, body="Decisions are still recorded.")
    assert [entry.outgoing for entry in await trail(loud, kind="send", what="send")] == [sent.id]

    stack.stop("policy")  # It writes what it has counted.
    stack.start("policy")
    admin = await quiet.connect(key=stack.admin_key)
    assert (await trail(quiet))[: len(before)] == before
    assert [entry.count for entry in await trail(quiet, what="folders")] == [1, 1]
    refusals = await trail(loud, kind="refusal")
    assert sum(entry.count for entry in refusals) == REFUSALS > len(refusals)


def test_repeats_are_counted_for_longer_as_the_share_fills():
    windows = [counting_window(Usage(used, soft=100, limit=120)) for used in (0, 100, 110, 120, 999)]
    assert windows == [0, 0, 60, 3600, 3600]
