"""A flood of incoming mail costs only its own tenant, and only for as long as its agents lag."""

import pytest

from postroom.contract.events import WITHOUT_BODY
from tests.support.waiting import eventually
from tests.worker.rig import letter

LONG = "\r\n".join(f"line {number} " + "word " * 12 for number in range(450))
WIDE = letter("flood", body="word " * 400, To=", ".join(f"{'x' * 60}{number}@partner.test" for number in range(5)))


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack(["policy", "worker", "leases"], environment={"POSTROOM_EVENTS_MB": "1"})


def put(tenant, *mails):
    with tenant.imap() as client:
        client.multiappend("INBOX", mails)


async def reason(agent):
    return (await agent.call("status")).reason or ""


async def says(agent, words):
    assert words in await reason(agent)
    return True


async def take(agent, count, ack=True):
    claimed = []
    while len(claimed) < count:
        batch = (await agent.call("next", max=min(count - len(claimed), 50), wait=30)).events
        assert batch, f"{len(claimed)} events came. {await reason(agent)}"
        await agent.call("ack", receipts=[each.receipt for each in batch if ack])
        claimed += batch
    return claimed


async def test_a_flooded_tenant_loses_bodies_then_waits_alone_and_recovers_by_itself(make_tenant):
    flooded, quiet = await make_tenant(), await make_tenant()
    agent, neighbour = await flooded.connect(), await quiet.connect()
    put(flooded, *(letter(f"long {number}", body=LONG) for number in range(24)))
    await eventually(lambda: says(agent, "without its body"))
    put(flooded, *[WIDE] * 100)
    await eventually(lambda: says(agent, "New mail waits on the server. This tenant uses"))
    quiet.deliver(body=LONG)
    assert not (await neighbour.next_message()).truncated and not await reason(neighbour)

    mails = [each.event.data for each in await take(agent, 124)]
    assert [each.uid for each in mails] == list(range(1, 125))
    # A long mail can also have waited on the server until there was room for all of it, so the last may be whole.
    whole, cut = mails[0], next(each for each in mails if each.truncated)
    assert (cut.uid - 1) * len(whole.markdown) < 0.55 * 2**20  # The soft limit of one tenant in two.
    assert whole.markdown.startswith("line 0") and (cut.markdown, cut.warnings) == ("", [WITHOUT_BODY])
    assert (await agent.call("get_message", uid=cut.uid, offset=cut.next_offset)).markdown == whole.markdown

    async def has_recovered():
        """The mail that waited has filled the share again, until it is acknowledged and erased in its turn."""
        flooded.deliver(body=LONG)
        return not (await agent.next_message()).truncated and not await reason(agent)

    await eventually(has_recovered)


async def test_making_room_erases_no_event_that_is_claimed_or_set_aside(make_tenant, admin):
    tenant = await make_tenant()
    agent = await tenant.connect()
    put(tenant, letter("poison"))
    for _ in range(5):
        await agent.call("release", receipts=[each.receipt for each in await take(agent, 1, ack=False)])
    put(tenant, *(letter(f"long {number}", body=LONG) for number in range(24)))
    await eventually(lambda: says(agent, "without its body"))
    await take(agent, 22)
    (claimed,) = await take(agent, 1, ack=False)

    async def has_recovered():
        return not await reason(agent)

    await eventually(has_recovered)
    await agent.call("release", receipts=[claimed.receipt])
    assert (await admin.call("feed_replay", agent=tenant.ref("helper")))["count"] == 1
    assert {each.event.data.subject for each in await take(agent, 3)} == {"long 22", "long 23", "poison"}
