"""A tenant that floods a store of the outbox is refused, and its neighbour still sends."""

import asyncio
import base64
import itertools
from datetime import UTC, datetime, timedelta

import pytest

from postroom.runtime import stores
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.streams import stream_info, subject_counts
from tests.support.core import core_bus
from tests.support.outbox import arrival

NAMES = [f"box{number}" for number in range(8)]
UNLIMITED = {"limits": {"mailbox_per_day": 10**6, "held": 10**4}}
TOMORROW = (datetime.now(UTC) + timedelta(days=1)).isoformat()
CHUNK = base64.b64encode(bytes(200_000)).decode()


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack(environment={"POSTROOM_STORAGE_MB": "64"})


def crowd(tenant, number):
    return [f"{'a' * 50}{number}-{each}@{tenant.partners}" for each in range(100)]


FLOODS = {
    stores.BUDGETS: lambda tenant, number: ("send", {"to": crowd(tenant, number), "body": ""}),
    stores.RECORDS: lambda tenant, number: (
        "send",
        {"to": [tenant.partner], "bcc": crowd(tenant, number)[1:], "body": "", "send_at": TOMORROW},
    ),
    stores.BODIES: lambda tenant, _: (
        "send",
        {"to": tenant.partner, "body": CHUNK, "format": "text", "send_at": TOMORROW},
    ),
    stores.UPLOADS: lambda tenant, _: ("upload", {"data": CHUNK}),
}


async def sends_with_every_store(tenant, agent):
    mail, upload = await arrival(tenant, agent), await agent.call("upload", data=CHUNK)
    reply = await agent.call("reply", uid=mail.uid, body="Hello", attachments=[{"upload": upload.id}], wait=30)
    return reply.state == "sent"


@pytest.mark.parametrize("store", FLOODS, ids=lambda store: store.name)
async def test_a_flood_is_refused_before_it_fills_the_store(make_tenant, tenant, agent, admin, store):
    grants = {name: {"mailboxes": {name: ["send"]}} for name in NAMES}
    flooder = await make_tenant(dict.fromkeys(NAMES, UNLIMITED), grants, store_secrets=False)
    await admin.call("pause", target=flooder.id)
    agents = [await flooder.connect(name) for name in NAMES]
    for number in itertools.count():
        answer = await agents[number % len(agents)].request(*FLOODS[store](flooder, number))
        if not answer.ok:
            break
    assert (answer.error.code, f"share of the storage for {store.holds}" in answer.error.message) == (
        "rate_limited",
        True,
    ), answer
    assert await sends_with_every_store(tenant, agent)


async def test_mail_that_a_budget_holds_takes_no_room_in_the_budgets(make_tenant):
    tenant = await make_tenant({"support": {"limits": {"mailbox_per_day": 0}}}, store_secrets=False)
    assert (await (await tenant.connect()).call("send", to=crowd(tenant, 0), body="")).state == "held"
    async with core_bus(tenant.stack) as bus:
        assert not await subject_counts(bus, stores.BUDGETS.stream.name, f"{stores.BUDGETS.prefix}{tenant.id}.>")


async def test_a_tenant_whose_locks_fill_its_share_cannot_take_more(make_tenant, tenant, agent):
    flooder = await make_tenant()
    replier = await flooder.connect()
    mail = await arrival(flooder, replier)
    async with core_bus(tenant.stack) as bus:
        room = (await stream_info(bus, stores.ONCE.stream.name)).config.max_bytes
        await asyncio.gather(
            *(bus.store(f"{stores.ONCE.prefix}{flooder.ref()}.{n}", bytes(room // 100)) for n in range(85))
        )
        registry = await Registry.open(bus)
        await Shares(bus, registry).recount(stores.ONCE, flooder.id)
    refusal = await replier.refusal("reply", uid=mail.uid, body="Hello")
    assert (refusal.code, stores.ONCE.holds in refusal.message) == ("rate_limited", True)
    assert await sends_with_every_store(tenant, agent)
