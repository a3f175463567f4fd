import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from nats.errors import Error as NatsError

from postroom.contract.ids import Caller
from postroom.contract.keys import hash_key, new_key
from tests.support.outbox import reaches
from tests.support.waiting import eventually


async def is_refused(tenant, key):
    with pytest.raises(NatsError, match="Authorization Violation"):
        await tenant.connect(key=key)
    return True


async def test_a_wrong_key_is_refused_at_login(tenant, admin):
    key = tenant.key()
    wrong = [key[:-1], key.replace(".helper.", ".other."), key.replace(tenant.ref("helper"), "system.admin"), "x", " "]
    for each in wrong:
        with pytest.raises(NatsError, match="Authorization Violation"):
            await tenant.connect(key=each if each.count(".") == 2 else f"pr_a.b.{each}")


async def test_keys_rotate_without_a_gap_and_the_old_one_is_cut_off(tenant, admin):
    old = await tenant.connect(allow_reconnect=False)
    [first] = (await admin.call("key_list", target=tenant.id))["keys"]
    made = await admin.call("key_create", agent=tenant.ref("helper"), label="second")
    assert made.last_used is None
    new = await tenant.connect(key=made.key, allow_reconnect=False)
    events = await new.subscribe()

    await admin.call("key_revoke", id=first.id)
    await eventually(lambda: old.nats.is_closed)
    await is_refused(tenant, old.key)
    tenant.deliver()
    await events.next("message")
    listed = {key.id: key for key in (await admin.call("key_list", target=tenant.ref("helper")))["keys"]}
    assert (listed[first.id].state, listed[made.id].state) == ("revoked", "active")
    assert listed[made.id].last_used
    assert made.key not in str(listed)


async def test_a_key_stops_at_its_expiry_on_an_open_connection(tenant, admin):
    past = (datetime.now(UTC) - timedelta(seconds=1)).isoformat()
    assert (await admin.refusal("key_create", agent=tenant.ref("helper"), expires=past)).code == "invalid"

    async def connected_with_a_short_key():
        soon = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
        answer = await admin.request("key_create", {"agent": tenant.ref("helper"), "expires": soon})
        assert answer.ok
        try:
            return await tenant.connect(key=answer.result.key, allow_reconnect=False)
        except NatsError:  # A busy machine can take that long to log in.
            return None

    agent = await eventually(connected_with_a_short_key)
    await eventually(lambda: agent.nats.is_closed)
    await is_refused(tenant, agent.key)


async def test_a_declared_key_comes_and_goes_with_the_fleet_file_and_can_be_revoked(tenant, admin):
    kept, dropped = (new_key(Caller(tenant.id, "helper")) for _ in range(2))
    tenant.agents["helper"]["keys"] = [hash_key(kept), hash_key(dropped)]
    await tenant.apply()
    agent = await tenant.connect(key=dropped, allow_reconnect=False)
    tenant.agents["helper"]["keys"].pop()
    await tenant.apply()
    await eventually(lambda: agent.nats.is_closed)

    await tenant.connect(key=kept, allow_reconnect=False)
    [declared] = [
        key
        for key in (await admin.call("key_list", target=tenant.id))["keys"]
        if key.declared and key.state == "active"
    ]
    await admin.call("key_revoke", id=declared.id)
    await tenant.apply()
    await is_refused(tenant, kept)


async def test_a_named_operator_acts_under_its_own_name_and_the_first_cannot_be_locked_out(tenant, admin):
    made = await admin.call("key_create", agent=f"system.{tenant.id}")
    operator = await tenant.connect(key=made.key, allow_reconnect=False)
    paused = (await operator.call("pause", target=tenant.id)).paused
    assert [pause.by for pause in paused if pause.target == tenant.id] == [f"system.{tenant.id}"]
    assert (await operator.refusal("key_revoke", id="system.admin")).code == "conflict"
    await admin.call("key_revoke", id=made.id)
    await eventually(lambda: operator.nats.is_closed)


async def test_a_narrowed_grant_holds_on_an_open_subscription_and_a_waiting_feed(make_tenant):
    tenant = await make_tenant({"support": {}, "sales": {}})
    agent = await tenant.connect()
    sales, support = await agent.subscribe("sales"), await agent.subscribe()
    tenant.deliver("sales")
    await sales.next("message")

    del tenant.agents["helper"]["mailboxes"]["sales"]
    await tenant.apply()
    await eventually(lambda: agent.nats.stats["reconnects"] and agent.nats.is_connected)
    assert (await agent.refusal("list_unread", mailbox="sales")).code == "forbidden"
    polling = asyncio.create_task(agent.call("next", max=10, wait=30))
    tenant.deliver("sales", subject="Not yours")
    tenant.deliver(subject="Yours")
    assert [claimed.event.data.subject for claimed in (await polling).events] == ["Yours"]
    await support.next("message")
    assert "Not yours" not in str(sales.seen)


async def test_the_queued_mail_of_a_revoked_key_is_held_until_a_person_decides(tenant, agent, admin):
    await admin.call("pause", target=tenant.id)
    first, second = [await agent.call("send", to=tenant.partner, subject=name, body="") for name in ("One", "Two")]
    await agent.close()
    await admin.call("key_revoke", id=tenant.ref("helper"))
    await admin.call("resume", target=tenant.id)
    for mail in (first, second):
        assert "revoked" in (await reaches(admin, mail, "held")).reason
    assert (await admin.call("approve", id=second.id, wait=30)).state == "sent"
    assert [mail["Subject"] for mail in tenant.received()] == ["Two"]
