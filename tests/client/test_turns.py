import asyncio

import pytest

from postroom.client import Client, Forbidden, Invalid, NotFound, Superseded, TakenOver, Unauthenticated, feed
from postroom.client.connection import Connection
from tests.support.conversations import CONFINED, TURNS, SupportDesk
from tests.support.waiting import TIMEOUT, eventually

EITHER = pytest.mark.parametrize("helper", [TURNS, CONFINED], ids=["unconfined", "confined"])


@pytest.fixture
def helper():
    return CONFINED


@pytest.fixture
async def desk(make_tenant, helper):
    return await SupportDesk.for_agent(make_tenant, helper)


@pytest.fixture
async def client(desk):
    async with Client(desk.tenant.stack.nats_url, desk.tenant.key()) as connected:
        yield connected


@EITHER
async def test_a_stale_answer_is_refused_and_the_next_turn_answers_all(desk, client):
    first, turns = desk.write("Where is my order?"), []
    async for turn in client.turns(limit=2, idle=TIMEOUT):
        turns.append(len(turn.messages))
        if len(turns) == 1:
            await desk.announced(second := desk.write("It is order 17.", after=first))
            with pytest.raises(Superseded):
                await turn.reply("Which order?")
        else:
            assert "It is order 17." in await turn.transcript()
            assert (await turn.reply("It ships today.", wait=TIMEOUT)).state == "sent"
    assert turns == [1, 2]
    assert [mail["In-Reply-To"] for mail in desk.tenant.received()] == [second["Message-ID"].strip()]


@EITHER
async def test_a_turn_that_comes_again_sends_nothing_more(desk, client):
    desk.write("Send me the price list.")
    sent = []
    async for turn in client.turns(limit=2, idle=TIMEOUT):
        sent.append(await client.send(turn.correspondent, "Prices", f"Try {turn.attempt}", wait=TIMEOUT))
        await turn.release(delay=0)
    assert (sent[1].id, sent[1].repeated, len(desk.tenant.received())) == (sent[0].id, True, 1)


async def test_a_confined_turn_sees_its_correspondent_alone_and_leaves_no_connection(desk, client, monkeypatch):
    opened = []
    monkeypatch.setattr(
        Connection, "__init__", lambda *given, init=Connection.__init__: opened.append(given[0]) or init(*given)
    )
    desk.write("My PIN is 4417.", sender=f"grace@{desk.tenant.partners}")
    desk.write("Hello.")
    async for turn in client.turns(limit=2, idle=TIMEOUT):
        assert [mail.correspondent for mail in (await client.list_messages()).messages] == [turn.correspondent]
        with pytest.raises(NotFound):
            await turn.mailbox.get_message(3 - turn.messages[0].uid)
    assert [connection.nats.is_closed for connection in opened] == [True, True]
    with pytest.raises(Unauthenticated, match="turn is over"):
        await turn.transcript()
    with pytest.raises(Forbidden):
        await client.list_messages()


async def test_a_turn_and_its_key_outlast_the_length_of_their_claim(desk, client):
    desk.write("Take your time.")
    async for turn in client.turns(limit=1, idle=TIMEOUT, claim=2):
        assert await client.claim(wait=3) == []
        assert "Take your time." in await turn.transcript()


async def test_a_turn_is_ticked_off_or_handed_off(desk, client):
    desk.write("Thanks!")
    async for turn in client.turns(limit=1, idle=TIMEOUT):
        await turn.mark_seen()
        assert not (await client.has_unread()).unread
        assert (await turn.hand_off("Over to you.")).waiting_on == "person"
        with pytest.raises(TakenOver):
            await turn.reply("One more thing.")


async def test_a_loop_over_the_wrong_kind_of_feed_acknowledges_nothing(desk, client):
    desk.write("Is anybody there?")
    with pytest.raises(Invalid, match=r"client\.turns"):
        await anext(client.inbox(idle=TIMEOUT))
    assert [turn.attempt for turn in await eventually(lambda: client.claim(wait=1))] == [2]
    async with Client(desk.tenant.stack.nats_url, desk.tenant.key("onlooker")) as onlooker:
        with pytest.raises(Invalid, match=r"feed: \[turn\]"):
            await asyncio.wait_for(anext(onlooker.turns()), TIMEOUT)


async def test_a_turn_whose_first_claim_ran_out_and_went_to_another_is_not_handed_over(desk, client, monkeypatch):
    """The SDK and the gateway claim for a few seconds and then extend, and either may be frozen in between."""
    others = []

    async def poll_and_stall(*given, poll=feed.poll):
        if (events := await poll(*given)) and not others:
            others.extend((await desk.agent.call("next", wait=TIMEOUT)).events)
            desk.write("Another question", subject="Second")
        return events

    monkeypatch.setattr(feed, "_FIRST_CLAIM_SECONDS", 1)
    monkeypatch.setattr(feed, "poll", poll_and_stall)
    desk.write("A question", subject="First")
    subjects = [turn.subject async for turn in client.turns(limit=1, idle=TIMEOUT)]
    assert ([each.event.data.subject for each in others], subjects) == (["First"], ["Second"])
