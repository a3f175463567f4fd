"""An agent that is away for longer than events are kept, which here is four seconds."""

import pytest

from postroom.runtime import stores
from postroom.runtime.streams import subject_counts
from tests.support.core import core_bus
from tests.support.outbox import arrival
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def stack(make_module_stack):
    settings = {"policy": {"POSTROOM_EVENTS_DAYS": str(4 / stores.DAY)}}
    return make_module_stack({"policy": 2, "leases": 1, "worker": 1}, service_environment=settings)


async def until_mail_has_expired(stack, tenant):
    async with core_bus(stack) as bus:

        async def is_gone():
            return not await subject_counts(bus, stores.EVENTS.name, f"event.{tenant.ref()}.message")

        await eventually(is_gone, interval=0.2)


async def test_an_agent_that_was_away_gets_the_mail_that_is_still_unread_once(stack, tenant, agent):
    live, mails = await agent.subscribe(), [tenant.deliver() for _ in range(3)]
    uids = [(await live.next("message", message_id=mail.message_id)).data.uid for mail in mails]
    await agent.call("mark_seen", uid=uids[0])
    await until_mail_has_expired(stack, tenant)
    await eventually(lambda: stack.metric("policy", "postroom_feed_retention_used_ratio", tenant=tenant.id) > 1)

    assert sorted([(await agent.next_message()).uid for _ in range(2)]) == uids[1:]
    assert (await arrival(tenant, agent)).uid > uids[-1]
    assert (await agent.call("next", wait=1)).events == []


async def test_an_agent_that_was_only_idle_is_not_given_finished_mail_again(stack, tenant, agent):
    await arrival(tenant, agent)  # Acknowledged, and left unread.
    await until_mail_has_expired(stack, tenant)
    assert (await agent.call("next", wait=1)).events == []
