"""Workers that join, leave, die and freeze."""

import asyncio

import pytest

from postroom.contract.internal import MEMBERS_CHANGED, WORKER_STATES
from postroom.contract.operations import Selection
from postroom.runtime.membership import owner_of
from postroom.runtime.service import retry_until_available
from tests.support.waiting import eventually

BOXES = {f"box{number}": {} for number in range(20)}


@pytest.fixture
def join(stack):
    """Start one more worker, for this test only."""
    joined = []

    async def start():
        joined.append(stack.add_replica("worker", wait=False))
        process = joined[-1]
        await asyncio.to_thread(process.wait_until_ready)
        return process

    yield start
    for process in joined:
        process.thaw()
        process.stop()


async def settled(rig, count):
    """Each mailbox's owner, once `count` workers have divided them and watch them."""

    async def check():
        workers = await rig.workers()
        assert len(workers) == count
        found = {name: each.owner for name, each in (await rig.everyone()).items() if each.state == "watching"}
        assert found == {name: owner_of(rig.mailbox_ref(name), workers) for name in rig.mailboxes}
        return found

    return await eventually(check)


async def test_only_the_mailboxes_that_must_move_do_and_a_leaving_worker_makes_way(make_rig, proxy, join):
    rig = await make_rig(BOXES).start(email_url=proxy.url)
    before = await settled(rig, 1)
    second = await join()
    after = await settled(rig, 2)
    moved = [name for name in BOXES if before[name] != after[name]]
    assert moved and len(proxy.links) == len(BOXES) + len(moved)
    await eventually(lambda: len(proxy.open_links) == len(BOXES))
    leaving = asyncio.create_task(asyncio.to_thread(second.stop))
    while not leaving.done():  # A call is answered by one owner or the other.
        assert (await rig.call("has_unread", mailbox=moved[0])).count == 0
    assert leaving.result() == 0 and len(await rig.workers()) == 1
    assert await settled(rig, 1) == before


async def test_a_division_that_news_of_members_breaks_off_is_finished(make_rig):
    rig = make_rig({f"box{number}": {} for number in range(200)})

    async def keep_telling():
        while True:
            await rig.bus.publish(MEMBERS_CHANGED)
            await rig.bus.client.flush()

    async def all_are_owned():
        selection = Selection(target=rig.id)
        return len((await rig.bus.call(WORKER_STATES.at(*await rig.workers()), selection)).states) == 200

    telling = asyncio.create_task(keep_telling())
    try:
        await rig.apply()
        await eventually(all_are_owned)
    finally:
        telling.cancel()


async def test_the_mail_of_a_killed_and_of_a_frozen_worker_is_announced_once_by_the_next(make_rig, proxy, join):
    async def heard(count):
        return len(await rig.announced()) >= count * len(BOXES)

    killed, frozen = await asyncio.gather(join(), join())
    rig = make_rig(BOXES)
    for name in BOXES:
        rig.put("before", mailbox=name)
    await rig.start(email_url=proxy.url)
    assert len(set((await settled(rig, 3)).values())) > 1
    await eventually(lambda: heard(1))
    killed.kill()
    frozen.freeze()
    for name in BOXES:
        rig.put("read meanwhile", flags=["\\Seen"], mailbox=name)
    await eventually(lambda: heard(2))
    frozen.thaw()
    await settled(rig, 2)
    await eventually(lambda: len(proxy.open_links) == len(BOXES))
    for name in BOXES:
        assert await rig.announced(name) == ["before", "read meanwhile"]


async def test_a_worker_cut_off_from_nats_lets_go_and_announces_what_it_missed(proxied, proxy, stack):
    await settled(proxied, 1)
    stack.freeze("nats")
    try:
        proxied.put("fetched but not stored")
        await eventually(lambda: not proxy.open_links)
        assert proxy.sent(b"UID FETCH") and stack.metric("worker-0", "postroom_worker_member") == 0
        proxied.put("never fetched")
    finally:
        stack.thaw("nats")
    await retry_until_available(lambda: proxied.unread_becomes(2), "the test's own connection, which was cut off too")
    assert await proxied.announced() == ["fetched but not stored", "never fetched"]
