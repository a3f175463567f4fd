import asyncio
from functools import partial

from postroom.contract.ids import Caller
from postroom.policy.feed.consumers import Consumers, consumer_name
from postroom.policy.feed.events import EventFeed
from postroom.policy.feed.receipts import EventReceipt
from postroom.runtime.streams import get_stored, pull, subject_counts
from tests.support.core import core_bus
from tests.support.outbox import arrival
from tests.support.waiting import eventually


async def claim(agent, **how):
    [claimed] = (await agent.call("next", wait=30, **how)).events
    return claimed


async def feed_of(admin, tenant, agent="helper"):
    return (await admin.call("feed_list", target=tenant.ref(agent))).feeds[0]


async def stored(admin, tenant, backlog):
    """Wait until the feed has this many events waiting."""

    async def check():
        return (await feed_of(admin, tenant)).backlog == backlog

    await eventually(check)


async def test_an_event_comes_again_under_its_id_until_it_is_acknowledged(tenant, agent, admin):
    tenant.deliver()
    first = await claim(agent, claim=0.2)
    second = await claim(agent)
    await agent.call("release", receipts=[second.receipt])
    third = await claim(agent)
    assert [(each.event.id, each.attempt) for each in (first, second, third)] == [
        (first.event.id, attempt) for attempt in (1, 2, 3)
    ]
    for _ in range(2):
        assert (await agent.call("ack", receipts=[third.receipt])).count == 1
    feed = await feed_of(admin, tenant)
    assert (feed.backlog, feed.claimed) == (0, 0)


async def test_extend_keeps_a_claim_that_would_have_ended(tenant, agent, admin):
    tenant.deliver(subject="Extended")
    tenant.deliver(subject="Left")
    await stored(admin, tenant, 2)
    extended, left = (await agent.call("next", max=2, claim=1)).events
    await agent.call("extend", receipts=[extended.receipt], claim=300)
    assert [each.event.id for each in (await agent.call("next", max=2, wait=30)).events] == [left.event.id]
    await agent.call("extend", receipts=[extended.receipt], claim=0.1)
    assert (await claim(agent)).event.id == extended.event.id


async def test_after_five_tries_an_event_is_set_aside_and_an_operator_replays_it(tenant, agent, admin):
    tenant.deliver(subject="Released")
    for _ in range(5):
        await agent.call("release", receipts=[(await claim(agent)).receipt], reason="It crashed.")
    tenant.deliver(subject="Dropped")
    assert [(await claim(agent, claim=0.01)).attempt for _ in range(5)] == [1, 2, 3, 4, 5]

    async def both_are_aside():
        assert (await agent.call("next")).events == []
        feed = await feed_of(admin, tenant)
        return feed.set_aside == 2 and sorted(feed.aside, key=lambda each: each.uid)

    released, dropped = await eventually(both_are_aside)
    assert (released.reason, dropped.reason) == ("It crashed.", "Not acknowledged in 5 tries.")
    assert (await admin.call("feed_replay", agent=tenant.ref("helper"), ids=[dropped.id])).count == 1
    again = await claim(agent)
    assert (again.event.id, again.attempt) == (dropped.id, 1)
    assert (await feed_of(admin, tenant)).set_aside == 1


async def test_copies_of_an_agent_share_its_feed_and_other_agents_have_their_own(make_tenant):
    reads = {"mailboxes": {"support": ["read"]}}
    tenant = await make_tenant(agents={"helper": reads, "other": reads})
    copies, other = [await tenant.connect() for _ in range(3)], await tenant.connect("other")
    claiming = asyncio.gather(*map(claim, copies))
    for _ in copies:
        tenant.deliver()
    assert sorted(each.event.data.uid for each in await claiming) == [1, 2, 3]
    assert [(await other.next_message()).uid for _ in copies] == [1, 2, 3]


async def test_a_feed_starts_with_its_grant_and_backfill_gives_what_is_still_unread(make_tenant, admin):
    tenant = await make_tenant(apply=False)
    tenant.deliver(subject="Before the first watch")
    await tenant.apply()
    agent = await tenant.connect()
    unread, read = await agent.next_message(), await arrival(tenant, agent)
    await agent.call("mark_seen", uid=read.uid)

    tenant.agents["late"] = {"mailboxes": {"support": ["read"]}}
    await tenant.apply()
    late = await tenant.connect("late")
    assert (await late.call("next")).events == []
    assert (await admin.call("feed_backfill", agent=tenant.ref("late"))).count == 1
    assert (await late.next_message()).subject == unread.subject == "Before the first watch"
    assert (await agent.call("next")).events == []


async def test_intake_is_checked_again_on_delivery(tenant, agent, admin):
    tenant.deliver()
    tenant.deliver(sender="bob@inside.test")
    await stored(admin, tenant, 2)
    tenant.mailboxes["support"]["intake"] = ["inside.test"]
    await tenant.apply()
    assert (await agent.next_message())["from"] == ["bob@inside.test"]


async def test_an_agent_with_no_mailbox_is_fed_nothing(make_tenant):
    tenant = await make_tenant(agents={"helper": {"mailboxes": {"support": ["read"]}}, "idle": {}})
    await arrival(tenant, await tenant.connect())
    assert (await (await tenant.connect("idle")).call("next")).events == []


async def test_an_agent_that_dies_in_a_long_poll_loses_no_try_and_waits_for_no_claim(tenant, agent):
    gone = await tenant.connect()
    await gone.nats.publish(f"postroom.api.{tenant.ref('helper')}.next", b'{"wait": 60}', gone.nats.new_inbox())
    await gone.call("next")
    await gone.close()
    await agent.call("mailboxes")
    events = await agent.subscribe()
    tenant.deliver()
    await events.next("message")
    assert (await claim(agent)).attempt == 1


async def test_an_agent_that_never_listens_does_not_multiply_its_events(stack, tenant, agent):
    tenant.deliver()
    async with core_bus(stack) as bus:

        async def is_one_copy_after(seq):
            counts = await subject_counts(bus, "EVENTS", f"direct.{tenant.id}.>")
            last = await get_stored(bus, "EVENTS", last_by_subj=f"direct.{tenant.ref('helper')}.support")
            return sum(counts.values()) == 1 and last.seq > seq and last.seq

        seq, poll = 0, f"postroom.api.{tenant.ref('helper')}.next"
        for _ in range(3):
            await agent.nats.publish(poll, b'{"wait": 30}', agent.nats.new_inbox())
            seq = await eventually(partial(is_one_copy_after, seq))
    assert (await claim(agent)).attempt == 1


async def test_a_batch_of_large_events_is_cut_to_one_answer_and_none_is_lost(tenant, agent, admin):
    for _ in range(6):
        tenant.deliver(body="A line of a very long mail.\n" * 9000)
    await stored(admin, tenant, 6)
    batches = [(await agent.call("next", max=1000)).events for _ in range(6)]
    assert 1 < len(batches[0]) < 6
    assert [each.event.data.uid for batch in batches for each in batch] == [1, 2, 3, 4, 5, 6]
    assert {each.attempt for batch in batches for each in batch} == {1}


async def test_apply_drops_the_feed_of_a_removed_agent_even_if_an_earlier_apply_left_it(stack, tenant, agent, admin):
    tenant.deliver()
    for _ in range(5):
        await agent.call("release", receipts=[(await claim(agent)).receipt])
    async with core_bus(stack) as bus:
        consumers = Consumers(bus)
        await consumers.ensure(Caller(tenant.id, "left"), [], 0)
        tenant.agents = {}
        await tenant.apply()
        assert tenant.id not in {caller.tenant for caller in await consumers.states()}
    tenant.agents = {"helper": {}}
    await tenant.apply()
    assert (await feed_of(admin, tenant)).set_aside == 0


async def test_an_event_that_cannot_be_read_when_it_is_set_aside_stays_in_the_feed(stack, tenant, agent, admin):
    """A leader that lags cannot be made to order, so the receipt names an event that no node has yet."""
    tenant.deliver()
    await stored(admin, tenant, 1)
    async with core_bus(stack) as bus:
        (event,) = await pull(bus, "EVENTS", consumer_name(caller := Caller(tenant.id, "helper")), 1)
        feed = EventFeed(bus, None, None, None, None, None)
        await feed.set_aside(caller, EventReceipt(event.reply, 2**40, 5), "It crashed.")
    assert (await claim(agent)).attempt == 2
