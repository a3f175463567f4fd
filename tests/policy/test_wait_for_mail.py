import asyncio
from datetime import UTC, datetime, timedelta

from tests.worker.rig import letter


def now():
    return datetime.now(UTC).isoformat()


async def awaited(agent, wait=0, **conditions):
    message = (await agent.call("wait_for_mail", wait=wait, **conditions)).message
    return message and message.subject


async def test_a_sign_up_mail_to_a_plus_address_is_awaited_and_stays_in_the_feed(tenant, agent):
    plus = f"support+Shop@{tenant.domain}"
    waiting = asyncio.create_task(agent.call("wait_for_mail", to=plus.lower(), wait=40))
    tenant.deliver(raw=letter("another sign-up", To=f"support+shop2@{tenant.domain}"))
    assert (await agent.next_message()).subject == "another sign-up" and not waiting.done()
    tenant.deliver(raw=letter("Your code", "no-reply@shop.test", "It is 4711.", To=plus))
    found = (await waiting).message
    assert (found.subject, found.markdown, found.flags) == ("Your code", "It is 4711.", [])
    assert await agent.next_message() == found


async def test_it_looks_back_and_gives_the_first_match_after_the_time(tenant, agent):
    with tenant.imap() as client:
        client.append("INBOX", letter("code 0"), msg_time=datetime.now(UTC) - timedelta(minutes=10))
        client.append("Archive", letter("code 1"), ["\\Seen"], datetime.now(UTC) - timedelta(minutes=1))
        client.append("INBOX", letter("code 2"))
    assert await awaited(agent, subject="CODE") == "code 1"
    assert await awaited(agent, subject="code", after="0001-01-01T00:00:00Z") == "code 0"
    assert await awaited(agent, subject="code", folder="INBOX") == "code 2"
    after = now()  # Often within the second in which the last one arrived.
    assert await awaited(agent, wait=0.3, subject="code", after=after) is None
    tenant.deliver(subject="code 3")
    assert await awaited(agent, subject="code", after=after) == "code 3"


async def test_a_sender_is_matched_whole_and_hidden_or_own_mail_never(make_tenant):
    tenant = await make_tenant({"support": {"intake": ["shop.test", "shop.test.evil.test", "myshop.test"]}})
    agent = await tenant.connect()
    senders = ["a@shop.test.evil.test", "a@myshop.test", "a@hidden.shop.test", tenant.address(), "Ab@Shop.test"]
    with tenant.imap() as client:
        for sender in senders:
            client.append("INBOX", letter(sender, sender, X_Original_To="support+blind@acme.test"))
    for term in ("shop.test", "@shop.test", "ab@shop.test", " Shop <AB@shop.test>"):
        assert await awaited(agent, to="support+blind@acme.test", **{"from": term}) == "Ab@Shop.test"
    for term in ("b@shop.test", "hidden.shop.test", tenant.address()):
        assert await awaited(agent, **{"from": term}) is None


async def test_in_a_thread_it_waits_for_the_answer_and_not_for_what_was_answered(tenant, agent):
    tenant.deliver(subject="Question")
    question = await agent.next_message()
    sent = await agent.call("reply", uid=question.uid, body="Which one?", wait=30)
    assert await awaited(agent, thread_id=question.thread_id) is None
    waiting = asyncio.create_task(agent.call("wait_for_mail", thread_id=question.thread_id, wait=40))
    tenant.deliver(subject="Unrelated")
    tenant.deliver(subject="Re: Question", headers={"In-Reply-To": sent.message_id})
    answer = (await waiting).message
    assert (answer.subject, answer.thread_id) == ("Re: Question", question.thread_id)


async def test_bad_input_is_named(agent):
    for field, value in {"after": "2026-01-01T10:00", "thread_id": "7", "wait": 301}.items():
        assert field in (await agent.refusal("wait_for_mail", **{field: value})).message
    assert (await agent.refusal("wait_for_mail", folder="Nowhere")).code == "not_found"
