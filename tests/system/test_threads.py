"""One thread id for a conversation, in events, listings and turns, on a real mail server."""

import base64

import pytest

from postroom.runtime import stores
from postroom.runtime.streams import purge
from tests.support.conversations import TURNS, SupportDesk, as_bytes, written
from tests.support.core import core_bus
from tests.support.waiting import eventually

NO_REFERENCES = {"References": None}


@pytest.fixture
async def desk(tenant):
    return await SupportDesk.open(tenant)


async def listed(desk, folder="INBOX"):
    return [mail.thread_id for mail in (await desk.agent.call("list_messages", folder=folder)).messages]


async def test_mail_with_only_in_reply_to_is_in_the_thread_of_a_mail_that_lies_in_any_folder(desk):
    first = desk.write("One.")
    thread_id = (await desk.announced(first)).thread_id
    second = desk.colleague_writes("Two.", after=first, folder="Customers")
    third = desk.write("Three.", after=second, headers=NO_REFERENCES)
    fourth = desk.write("Four.", after=third)
    assert [(await desk.announced(mail)).thread_id for mail in (third, fourth)] == [thread_id] * 2
    assert await listed(desk) + await listed(desk, "Customers") == [thread_id] * 4
    assert (await desk.agent.call("get_message", uid=3)).thread_id == thread_id
    await desk.agent.call("archive", uid=2)
    assert await listed(desk, "Archive") == [thread_id]


async def test_a_program_that_keeps_only_the_last_two_references_stays_in_its_thread(desk):
    await desk.announced(desk.write("Elsewhere.", headers={"In-Reply-To": "<1@elsewhere.test>"}))  # Builds the index.
    last = desk.write("One.")
    thread_id = (await desk.announced(last)).thread_id
    for _ in range(3):
        answer = desk.colleague_writes("Ours.", after=last)
        last = desk.write(
            "Theirs.", after=answer, headers={"References": f"{last['Message-ID']} {answer['Message-ID']}"}
        )
        assert (await desk.announced(last)).thread_id == thread_id


async def test_outlooks_thread_index_joins_mail_that_names_no_other(desk):
    head = bytes(range(1, 23))
    mails = [
        desk.write("Hi.", headers={"Thread-Index": base64.b64encode(head + tail).decode()}) for tail in (b"", b"abcde")
    ]
    assert len({(await desk.announced(mail)).thread_id for mail in mails}) == 1


async def test_an_answer_to_our_mail_is_in_its_thread_although_no_copy_was_filed(make_tenant):
    desk = await SupportDesk.open(await make_tenant({"support": {"sent_copy": "never"}}))
    first = await desk.announced(desk.write("One."))
    await desk.agent.call("reply", uid=first.uid, body="Two.", wait=20)
    (ours,) = desk.tenant.received()
    assert (await desk.announced(desk.write("Three.", after=ours, headers=NO_REFERENCES))).thread_id == first.thread_id


async def test_threads_and_turns_outlive_every_service_and_the_index(make_stack, make_tenant):
    stack = make_stack({"worker": 1, "policy": 1, "leases": 1})
    desk = await SupportDesk.open(await make_tenant(agents={"helper": TURNS}, stack=stack))
    first = desk.write("One.")
    second = desk.write("Two.", after=first, headers=NO_REFERENCES)
    third = desk.write("Three.", after=second, headers=NO_REFERENCES)
    thread_id = (await desk.announced(first)).thread_id
    await desk.announced(third)
    claimed = await desk.claim()
    stack.stop("worker")
    stack.kill("policy")
    async with core_bus(stack) as bus:
        await purge(bus, stores.THREADS.stream.name, f"{stores.THREADS.prefix}>")
    stack.start("policy")
    stack.start("worker")
    await desk.announced(desk.write("Four.", after=third, headers=NO_REFERENCES))
    assert not await desk.due()
    assert await desk.ack(claimed) == 1
    turn = await desk.turn()
    assert (turn.thread_id, len(turn.messages)) == (thread_id, 1)
    assert await listed(desk) == [thread_id] * 4


async def test_a_mailbox_with_more_mail_than_one_call_reads_is_indexed_in_the_background(desk):
    chain = [written(desk.tenant.partner, desk.tenant.address(), "First.")]
    for number in range(450):
        chain.append(
            written(desk.tenant.partner, desk.tenant.address(), f"{number}", after=chain[-1], headers=NO_REFERENCES)
        )
    with desk.tenant.imap() as imap:
        for folder, mails in (("Odd", chain[1::2]), ("Even", chain[::2])):
            imap.create_folder(folder)
            imap.multiappend(folder, [as_bytes(mail) for mail in mails])

    async def is_one_thread():
        return len({*await listed(desk, "Odd"), *await listed(desk, "Even")}) == 1

    await eventually(is_one_thread)
    last = await desk.announced(desk.write("Last.", after=chain[-1], headers=NO_REFERENCES))
    assert {last.thread_id} == set(await listed(desk, "Odd"))


async def test_a_renamed_folder_keeps_its_threads(desk):
    first = written(desk.tenant.partner, desk.tenant.address(), "One.")
    second = desk.colleague_writes("Two.", after=first, folder="Old")
    third = desk.write("Three.", after=second, headers=NO_REFERENCES)
    thread_id = (await desk.announced(third)).thread_id
    with desk.tenant.imap() as imap:
        imap.rename_folder("Old", "New")
    assert (await desk.announced(desk.write("Four.", after=second, headers=NO_REFERENCES))).thread_id == thread_id
    assert await listed(desk, "New") == [thread_id]
