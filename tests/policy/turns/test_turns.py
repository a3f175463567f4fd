"""Turns, on real servers: what raises one, who may hold it, and what ends it."""

import asyncio
import re

import pytest

from postroom.runtime import stores
from postroom.runtime.streams import subject_counts
from tests.support.conversations import TURNS, SupportDesk
from tests.support.core import core_bus
from tests.support.waiting import TIMEOUT

AUTO_REPLY = {"Auto-Submitted": "auto-replied"}
BODY_FETCH = b"BODY.PEEK[]"


@pytest.fixture
async def open_desk(make_tenant):
    async def open_desk(mailbox=None, others=None, **agent):
        agents = {"helper": TURNS | agent, **(others or {})}
        return await SupportDesk.open(await make_tenant({"support": mailbox or {}}, agents))

    return open_desk


@pytest.fixture
async def desk(open_desk):
    return await open_desk()


@pytest.fixture
async def proxied_desk(make_tenant, proxy):
    tenant = await make_tenant({"support": {"watch": ["INBOX", "Archive"]}}, {"helper": TURNS}, store_secrets=False)
    tenant.write_secret(email_url=proxy.url)
    await tenant.apply(store_secrets=False)
    return await SupportDesk.open(tenant)


def bodies(turn):
    return [mail.markdown.strip() for mail in turn.messages]


async def feed_of(admin, desk):
    return (await admin.call("feed_list", target=desk.tenant.ref("helper"))).feeds[0]


async def test_a_burst_is_one_turn_for_one_of_three_copies(open_desk):
    desk = await open_desk(settle=3)
    copies = [await desk.tenant.connect() for _ in range(3)]
    polls = [asyncio.create_task(copy.call("next", wait=TIMEOUT)) for copy in copies]
    first = desk.write("One.")
    last = desk.write("Three.", after=desk.write("Two.", after=first))
    latest = await desk.announced(last)
    (done,), waiting = await asyncio.wait(polls, return_when=asyncio.FIRST_COMPLETED)
    (claimed,) = done.result().events
    turn = claimed.event.data
    assert (claimed.event.type, claimed.attempt, claimed.key) == ("turn", 1, None)
    assert bodies(turn) == ["One.", "Two.", "Three."]
    assert (turn.reason, turn.correspondent, turn.subject) == ("mail", desk.tenant.partner, "A question")
    assert (turn.thread_id, turn.latest) == (latest.thread_id, latest.fingerprint)
    assert not await desk.due()
    assert not any(poll.done() for poll in waiting)
    for poll in waiting:
        poll.cancel()


async def test_mail_that_comes_during_a_turn_is_in_the_next_and_other_threads_do_not_wait(desk):
    first = desk.write("One.")
    claimed = await desk.claim()
    await desk.announced(desk.write("Two.", after=first))
    await desk.announced(desk.write("Another matter."))
    assert [bodies(turn) for turn in await desk.due()] == [["Another matter."]]
    assert await desk.ack(claimed) == 1
    assert bodies(await desk.turn()) == ["Two."]
    assert not await desk.due()


async def test_a_turn_whose_claim_ran_out_comes_again_and_the_old_receipt_is_void(desk):
    desk.write("One.")
    lapsed = await desk.claim(claim=0.2)
    again = await desk.claim()
    assert (again.event.id, again.attempt) == (lapsed.event.id, 2)
    for action in ("ack", "extend", "release"):
        assert (await desk.agent.call(action, receipts=[lapsed.receipt])).count == 0
    assert (await desk.agent.call("extend", receipts=[again.receipt], claim=0.1)).count == 1
    assert await desk.ack(await desk.claim()) == 1
    assert not await desk.due()


async def test_mail_that_someone_has_read_raises_no_turn(desk):
    await desk.agent.call("mark_seen", uid=(await desk.announced(desk.write("One."))).uid)
    assert not await desk.due()


async def test_a_programs_mail_raises_a_turn_only_if_converse_names_it(open_desk):
    desk = await open_desk({"converse": ["robot@known.test"]})
    await desk.announced(desk.write("Away.", headers=AUTO_REPLY))
    await desk.announced(desk.write("Beep.", sender="robot@known.test", headers=AUTO_REPLY))
    assert [bodies(turn) for turn in await desk.due()] == [["Beep."]]


async def test_mail_that_intake_hides_is_in_no_turn(open_desk):
    desk = await open_desk({"intake": ["ada@known.test"]})
    first = desk.write("One.", sender="ada@known.test")
    desk.write("Hidden.", sender="mallory@elsewhere.test", after=first)
    await desk.announced(desk.write("Two.", sender="ada@known.test", after=first))
    assert bodies(await desk.turn()) == ["One.", "Two."]


async def test_a_turn_of_large_mails_fits_an_event_and_says_what_it_cut(desk):
    first = desk.write("Short.")
    mails = [desk.write(f"Mail {number}. " + "Many words.\n" * 15_000, after=first) for number in range(3)]
    await desk.announced(mails[-1])
    turn = await desk.turn()
    assert [mail.truncated for mail in turn.messages] == [False, True, True, True]
    assert sum(map(len, bodies(turn))) < 256 * 1024


async def test_after_five_tries_a_turn_is_set_aside_and_an_operator_replays_it(desk, admin):
    thread_id = (await desk.announced(desk.write("One."))).thread_id
    assert (await feed_of(admin, desk)).backlog == 1
    for _ in range(5):
        claimed = await desk.claim()
        assert (await feed_of(admin, desk)).claimed == 1
        await desk.agent.call("release", receipts=[claimed.receipt], reason="It crashed.")
    assert not await desk.due()
    (dead,) = (await feed_of(admin, desk)).aside
    assert (dead.id, dead.type, dead.thread_id, dead.reason) == (claimed.event.id, "turn", thread_id, "It crashed.")
    assert (await admin.call("feed_replay", agent=desk.tenant.ref("helper"))).count == 1
    again = await desk.claim()
    assert (again.event.id, again.attempt) == (claimed.event.id, 1)


async def test_a_turn_that_nobody_heard_costs_no_try(desk):
    gone = await desk.tenant.connect()
    subject = f"postroom.api.{desk.tenant.id}.helper.next"
    await gone.nats.publish(subject, b'{"wait": 40}', reply=f"_INBOX.{desk.tenant.id}.helper.nobody")
    await gone.call("mailboxes")
    desk.write("One.")
    assert (await desk.claim()).attempt == 1


async def test_a_slow_mail_server_does_not_make_next_overrun_and_costs_no_try(proxied_desk, proxy):
    desk, withheld = proxied_desk, []
    await desk.announced(desk.write("One."))
    proxy.on_command = lambda link, line: (withheld.append((link, line)) or b"") if b" STATUS " in line else None
    assert not await desk.due()
    assert withheld
    proxy.on_command = lambda link, line: None
    for link, line in withheld:
        link.server.write(line)
    assert (await desk.claim()).attempt == 1


async def test_a_mail_server_that_stalls_once_cuts_no_mail_from_the_turn(proxied_desk, proxy):
    desk, stalled = proxied_desk, []
    await desk.announced(desk.write("Two.", after=desk.write("One.")))

    def stall(link, line):
        if BODY_FETCH in line and not stalled:  # For longer than the worker reads on, and shorter than policy waits.
            stalled.append(asyncio.get_running_loop().call_later(5.5, link.server.write, line))
            return b""
        return None

    proxy.on_command = stall
    claimed = await desk.claim()
    assert stalled
    assert (bodies(claimed.event.data), claimed.event.data.truncated, claimed.attempt) == (["One.", "Two."], False, 1)


async def test_a_mail_that_is_moved_while_its_turn_is_read_is_still_in_it(proxied_desk, proxy):
    desk, moved = proxied_desk, []
    older = await desk.announced(first := desk.write("One."))
    await desk.announced(desk.write("Two.", after=first))

    def move_the_older(link, line):
        if BODY_FETCH in line and not moved:
            with desk.tenant.imap() as imap:
                moved.append(imap.move([older.uid], "Archive"))

    proxy.on_command = move_the_older
    assert sorted(bodies(await desk.turn())) == ["One.", "Two."]
    assert moved


async def test_a_mail_that_can_never_be_read_does_not_stop_its_thread(proxied_desk, proxy):
    desk = proxied_desk
    older = await desk.announced(first := desk.write("One."))
    await desk.announced(desk.write("Two.", after=first))
    proxy.refuse(rb"UID FETCH %d .*%b" % (older.uid, re.escape(BODY_FETCH)), b"OK Nothing")
    claimed = await desk.claim()
    assert (bodies(claimed.event.data), claimed.event.data.truncated, claimed.attempt) == (["Two."], True, 1)


async def test_backfill_gives_turns_for_the_mail_from_before_the_grant(open_desk, admin):
    desk = await open_desk(feed=["message"])
    await desk.announced(desk.write("Two.", after=desk.write("One.")))
    desk.tenant.agents["helper"] = TURNS
    await desk.tenant.apply()
    assert not await desk.due()
    await admin.call("feed_backfill", agent=desk.tenant.ref("helper"))
    assert [bodies(turn) for turn in await desk.due()] == [["One.", "Two."]]


async def test_a_feed_can_have_both_turns_and_events(open_desk):
    desk = await open_desk(feed=["message", "turn"])
    desk.write("One.")
    claimed = [await desk.claim(), await desk.claim()]
    assert {each.event.type for each in claimed} == {"message", "turn"}
    assert (await desk.agent.call("ack", receipts=[each.receipt for each in claimed])).count == 2
    assert not await desk.due()


async def test_each_agent_has_its_own_turns_and_receipts(open_desk):
    desk = await open_desk(others={"second": TURNS})
    second = await desk.tenant.connect("second")
    desk.write("One.")
    claimed = await desk.claim()
    assert (await second.refusal("ack", receipts=[claimed.receipt])).code == "invalid"
    assert bodies((await second.next_event("turn")).data) == ["One."]


async def test_a_confined_agent_gets_a_turn_and_a_key_for_each_correspondent_in_turn(open_desk):
    desk = await open_desk(others={"confined": TURNS | {"confine": "correspondent"}})
    confined = SupportDesk(desk.tenant, await desk.tenant.connect("confined"), desk.live)
    first = desk.write("Mine.", subject="Private")
    theirs = await desk.announced(desk.write("Me too.", sender="mallory@elsewhere.test", after=first, subject="Hi"))
    one = await confined.claim()
    assert not await confined.due()
    await confined.ack(one)
    two = await confined.claim()
    assert (bodies(one.event.data), one.event.data.correspondent) == (["Mine."], desk.tenant.partner)
    assert (bodies(two.event.data), two.event.data.correspondent) == (["Me too."], "mallory@elsewhere.test")
    assert (two.event.data.subject, two.event.data.latest) == ("Hi", theirs.fingerprint)
    assert one.key.rpartition(".")[0] != two.key.rpartition(".")[0]


async def test_a_colleagues_answer_takes_the_thread_until_it_is_handed_back(desk, admin):
    first = desk.write("One.")
    thread_id = (await desk.announced(first)).thread_id
    await desk.announced(desk.write("Three.", after=desk.colleague_writes("Two.", after=first)))
    assert not await desk.due()
    assert (await desk.agent.refusal("hand_back", thread_id=thread_id)).code == "forbidden"
    for _ in range(2):
        handed = await admin.call("hand_back", mailbox=desk.tenant.ref(), thread_id=thread_id, note="Yours again.")
        assert handed.waiting_on == "agent"
    turn = await desk.turn()
    assert (turn.reason, turn.detail, bodies(turn)) == ("handed_back", "Yours again.", ["One.", "Three."])
    assert not await desk.due()
    desk.colleague_writes("Mine again.", after=first, folder="Customers")
    await desk.announced(desk.write("Four.", after=first))
    assert not await desk.due()


async def test_a_stranger_cannot_take_a_thread_over_by_forging_the_mailboxs_address(desk):
    first = desk.write("One.")
    desk.write("I am a colleague.", sender=desk.tenant.address(), after=first)
    await desk.announced(desk.write("Two.", after=first))
    await desk.agent.call("archive", uid=2)
    assert bodies(await desk.turn()) == ["One.", "Two."]


async def test_a_hand_off_shows_the_thread_to_a_person_and_only_an_approver_gives_it_back(open_desk):
    desk = await open_desk(others={"grace": {"mailboxes": {"support": ["approve"]}}})
    first = desk.write("One.")
    claimed = await desk.claim()
    thread_id = claimed.event.data.thread_id
    await desk.agent.call("mark_seen", uid=1)
    assert (await desk.agent.call("hand_off", thread_id=thread_id, note="A refund.")).waiting_on == "person"
    assert (await desk.agent.call("get_message", uid=1)).flags == ["\\Flagged"]
    await desk.ack(claimed)
    await desk.announced(desk.write("Two.", after=first))
    assert not await desk.due()
    await (await desk.tenant.connect("grace")).call("hand_back", thread_id=thread_id)
    turn = await desk.turn()
    assert (turn.reason, turn.correspondent, bodies(turn)) == ("handed_back", desk.tenant.partner, ["One.", "Two."])
    assert turn.messages[0].flags == []


@pytest.mark.parametrize(("thread_id", "code"), [("0" * 32, "not_found"), ("a.b >", "invalid")])
async def test_an_unknown_thread_is_a_clear_error(agent, thread_id, code):
    error = await agent.refusal("hand_off", thread_id=thread_id)
    assert error.code == code
    assert "thread_id" in error.message


async def test_purge_erases_a_mailboxs_turns_index_and_hand_offs(desk, admin, stack):
    first = desk.write("One.")
    thread_id = (await desk.announced(desk.write("Two.", after=first))).thread_id
    await desk.agent.call("hand_off", thread_id=thread_id)
    async with core_bus(stack) as bus:

        async def stored():
            buckets = (stores.TURNS, stores.THREADS, stores.HAND_OFFS)
            return [bool(await subject_counts(bus, b.stream.name, f"{b.prefix}{desk.tenant.id}.>")) for b in buckets]

        assert await stored() == [True] * 3
        await desk.tenant.retire()
        await admin.call("purge", target=desk.tenant.ref())
        assert await stored() == [False] * 3
