"""What a stranger, or the turn that their mail has taken over, can do to other people's turns."""

import asyncio

import pytest

from postroom.policy.ingress.throttle import LONG_POLLS_OF_A_TURN
from tests.support.conversations import CONFINED, SupportDesk
from tests.support.outbox import reaches, settled
from tests.support.waiting import eventually

EVE = "eve@evil.test"
NO_MAIL = "0" * 32


@pytest.fixture
def open_desk(make_tenant):
    async def open_desk(**mailbox):
        agents = {"helper": CONFINED, "onlooker": {"mailboxes": {"support": ["read"]}}}
        tenant = await make_tenant({"support": {"reply_to_sender": True, **mailbox}}, agents)
        return SupportDesk(tenant, await tenant.connect(), await (await tenant.connect("onlooker")).subscribe())

    return open_desk


@pytest.fixture
async def desk(open_desk):
    return await open_desk()


async def take(desk):
    """The next claim, its turn, and a connection with its key."""
    claimed = await desk.claim()
    return claimed, claimed.event.data, await desk.tenant.connect(key=claimed.key)


async def test_a_sender_who_cannot_be_written_to_gets_no_turn_and_holds_up_nobody(desk):
    first = desk.write("Hello", sender='"eve e"@evil.test')
    await desk.announced(desk.write("Mine", after=first))
    assert [turn.correspondent for turn in await desk.due()] == [desk.tenant.partner]


async def test_a_false_if_latest_does_not_make_a_turn_come_again(desk):
    desk.write("Hello", sender=EVE)
    claimed, turn, key = await take(desk)
    assert (await key.refusal("reply", thread_id=turn.thread_id, body="Hi", if_latest=NO_MAIL)).code == "superseded"
    await desk.ack(claimed)
    assert not await desk.due()


async def test_a_turn_key_can_neither_supersede_nor_hand_off_the_thread_of_another_turn(desk):
    theirs = desk.write("Mine")
    claimed, turn, _ = await take(desk)
    desk.write("Hello", sender=EVE)
    _, _, eves = await take(desk)
    joined = await desk.announced(desk.write("Me too", sender=EVE, after=theirs))
    assert (await eves.refusal("reply", uid=joined.uid, body="Hi", if_latest=NO_MAIL)).code == "superseded"
    await desk.ack(claimed)
    claimed = await desk.claim()
    assert claimed.event.data.correspondent == EVE
    assert (await eves.refusal("hand_off", thread_id=turn.thread_id)).code == "forbidden"


async def test_someone_who_outruns_every_answer_waits_behind_the_threads_other_writers(desk):
    first = desk.write("One", sender=EVE)
    claimed, turn, key = await take(desk)
    desk.write("Mine", after=first)
    await desk.announced(desk.write("Two", sender=EVE, after=first))
    assert (await key.refusal("reply", thread_id=turn.thread_id, body="Hi")).code == "superseded"
    await desk.ack(claimed)
    assert (await desk.turn()).correspondent == desk.tenant.partner
    assert [mail.markdown for mail in (await desk.turn()).messages] == ["One", "Two"]


async def test_a_cancelled_answer_brings_back_only_its_own_correspondents_mail(open_desk):
    desk = await open_desk(approval=["reply"])
    theirs = desk.write("Mine")
    await desk.turn()
    desk.write("One", sender=EVE, after=theirs)
    claimed, turn, key = await take(desk)
    held = await key.call("reply", thread_id=turn.thread_id, body="Hi")
    await desk.ack(claimed)
    desk.write("Two", sender=EVE, after=theirs)
    assert (await desk.turn()).correspondent == EVE
    await settled(desk.tenant.stack, await reaches(await desk.tenant.connect("onlooker"), held, "cancelled"))
    assert desk.tenant.partner not in [turn.correspondent for turn in await desk.due()]


@pytest.mark.parametrize("begun_by", ["a customer", "a colleague", "eve"])
async def test_the_note_of_a_hand_back_reaches_a_turn_only_if_it_can_see_the_whole_thread(desk, admin, begun_by):
    first = None
    if begun_by == "a customer":
        first = desk.write("Mine")
        await desk.turn()
    desk.write("Hello", sender=EVE, after=first)
    claimed, turn, key = await take(desk)
    await key.call("hand_off", thread_id=turn.thread_id)
    await desk.ack(claimed)
    if begun_by == "a colleague":
        desk.colleague_writes("Your refund", headers={"References": turn.messages[0].message_id})
    await admin.call("hand_back", mailbox=desk.tenant.ref(), thread_id=turn.thread_id, note="Refund order 17.")
    turn = await desk.turn()
    assert (turn.reason, turn.correspondent) == ("handed_back", EVE)
    assert ("order 17" in turn.detail) == (begun_by == "eve")


async def test_a_thread_that_nobody_has_answered_is_handed_back_with_a_key_for_its_recipient(desk, admin):
    desk.colleague_writes("An offer")
    onlooker = await desk.tenant.connect("onlooker")
    (thread,) = (await onlooker.call("list_threads")).threads
    await admin.call("hand_back", mailbox=desk.tenant.ref(), thread_id=thread.thread_id, note="Follow it up.")
    claimed = await desk.claim()
    assert (claimed.event.data.correspondent, claimed.event.data.detail) == (desk.tenant.partner, "Follow it up.")
    key = await desk.tenant.connect(key=claimed.key)
    assert len((await key.call("get_thread", thread_id=thread.thread_id)).messages) == 1


async def test_a_turn_can_have_only_a_few_requests_waiting_and_they_end_with_it(desk, admin):
    desk.write("Hello", sender=EVE)
    claimed, _, key = await take(desk)
    asked = [key.refusal("wait_for_mail", subject="never", wait=300) for _ in range(LONG_POLLS_OF_A_TURN + 1)]
    waits = list(map(asyncio.create_task, asked))
    try:
        assert (await next(asyncio.as_completed(waits))).code == "rate_limited"
        assert await desk.ack(claimed) == 1

        async def have_ended():
            entries = (await admin.call("audit", tenant=desk.tenant.id)).entries
            return ("wait_for_mail", "unauthenticated") in [(each.what, each.rule) for each in entries]

        await eventually(have_ended)
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.gather(*waits, return_exceptions=True)


async def test_a_turn_key_cannot_spend_the_rate_of_its_agents_feed(make_tenant):
    desk = await SupportDesk.for_agent(make_tenant, CONFINED | {"requests_per_second": 2})
    desk.write("Hello", sender=EVE)
    claimed, _, key = await take(desk)
    asked = [asyncio.create_task(key.refusal("next")) for _ in range(30)]
    for refusal in asyncio.as_completed(asked):
        if (await refusal).code == "rate_limited":
            break
    assert await desk.ack(claimed) == 1
    await asyncio.gather(*asked)
