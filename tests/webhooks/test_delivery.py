"""Webhooks that the fleet runs, on two replicas of policy and of the service. A day between tries is 3.5 seconds."""

import asyncio
import json
import time
from datetime import timedelta

import nats
import pytest
import trustme
from standardwebhooks import WebhookVerificationError

from postroom.contract import internal
from postroom.policy.webhooks.record import MAX_QUEUED, TRIES, WebhookRecord
from postroom.runtime import stores
from postroom.runtime.bus import LOGIN_SUFFIX
from postroom.runtime.streams import delete_message
from postroom.runtime.table import Table
from postroom.webhooks.poster import PER_AGENT
from tests.support.conversations import CONFINED, TURNS, SupportDesk
from tests.support.core import core_bus
from tests.support.waiting import eventually
from tests.support.webhook_receiver import Receiver

FACTOR = 4e-5
MAIL = {"mailboxes": {"support": ["read"]}}


@pytest.fixture(scope="module")
def stack(make_module_stack):
    settings = {
        "policy": {"POSTROOM_WEBHOOK_WAIT_FACTOR": str(FACTOR)},
        "webhooks": {"POSTROOM_TENANT_HOSTS_DENY": "localhost"},
    }
    services = {"policy": 2, "webhooks": 2, "leases": 1, "worker": 1, "sender": 1}
    return make_module_stack(services, service_environment=settings)


@pytest.fixture
def receiver():
    with Receiver() as listening:
        yield listening


@pytest.fixture
def open_desk(make_tenant, receiver):
    async def open_desk(helper, **webhook):
        agents = {"helper": helper | {"webhook": {"url": receiver.url} | webhook}, "owner": {"admin": True}}
        tenant = await make_tenant(agents=agents)
        return SupportDesk(tenant, await tenant.connect("owner"), None)

    return open_desk


async def webhook_in(desk, state):
    async def found():
        webhooks = (await desk.agent.call("health")).webhooks
        return next((each for each in webhooks if each.state == state), None)

    return await eventually(found)


async def feed_of(desk, **wanted):
    async def found():
        (feed,) = (await desk.agent.call("feed_list", target=desk.tenant.ref("helper"))).feeds
        assert {name: feed[name] for name in wanted} == wanted
        return feed

    return await eventually(found)


async def drained(desk):
    await feed_of(desk, backlog=0, claimed=0, set_aside=0)


def bodies(posts):
    return [mail.markdown.strip() for post in posts for mail in post.event.data.get("messages", [post.event.data])]


async def test_posts_are_signed_and_a_rotated_secret_overlaps(open_desk, receiver, postroom, stack):
    desk = await open_desk(MAIL)
    first = (await desk.agent.call("webhook_secret", agent="helper")).secret
    sent = desk.write("Grüße")
    (post,) = await receiver.takes(1)
    assert post.verify(first)["data"]["message_id"] == sent["Message-ID"].strip()
    assert (post.headers["webhook-id"], post.path) == (post.event.id, "/mail?token=in-the-url")

    second = (await desk.agent.call("webhook_secret", agent="helper", rotate=True)).secret
    desk.write("Two")
    post = (await receiver.takes(2))[1]
    assert first != second and post.verify(first) == post.verify(second)

    postroom.set(POSTROOM_URL=stack.nats_url, POSTROOM_ADMIN_KEY=desk.tenant.key("owner"))
    third = (await postroom("webhook", "secret", desk.tenant.ref("helper"), "--rotate", "--overlap", "0")).out.strip()
    desk.write("Three")
    post = (await receiver.takes(3))[2]
    assert post.verify(third)
    for old in (first, second):
        with pytest.raises(WebhookVerificationError):
            post.verify(old)
    await drained(desk)
    await webhook_in(desk, "ok")
    shown = (await postroom("status", desk.tenant.id)).out
    assert shown.splitlines()[-1].split()[:3] == [desk.tenant.ref("helper"), "127.0.0.1", "ok"]
    assert third not in json.dumps(await desk.agent.call("audit")) + stack.logs()

    await desk.agent.call("remove_agent", id="helper")
    await desk.agent.call("put_agent", id="helper", settings=MAIL)
    assert (await desk.agent.call("webhook_secret", agent="helper")).secret != third


async def test_a_failing_event_holds_back_its_own_thread_and_is_set_aside_after_the_schedule(open_desk, receiver):
    desk = await open_desk(MAIL)
    receiver.answer = lambda post: 500 if bodies([post]) == ["Poison"] else 200
    poison = desk.write("Poison")
    desk.write("Same thread", after=poison)
    desk.write("Other thread")
    assert bodies(await receiver.takes(2)) == ["Other thread", "Same thread"]
    assert bodies(receiver.posts).count("Poison") == TRIES and bodies(receiver.posts)[-1] == "Same thread"
    assert (await feed_of(desk, set_aside=1, claimed=0)).aside[0].reason == "The webhook answered 500."

    receiver.answer = lambda post: 200
    assert (await desk.agent.call("feed_replay", agent="helper")).count == 1
    await receiver.takes(3)
    assert len({post.headers["webhook-id"] for post in receiver.posts if bodies([post]) == ["Poison"]}) == 1
    await drained(desk)


async def test_an_outage_past_the_feeds_five_tries_loses_no_turn_and_each_try_has_a_new_key(open_desk, receiver):
    desk = await open_desk(CONFINED)
    receiver.answer = lambda post: 503 if len(receiver.posts) < 7 else 200  # The eighth try is 31 hours in.
    desk.write("Anybody there?")
    (post,) = await receiver.takes(1)
    assert [len({each.event[field] for each in receiver.posts}) for field in ("id", "key")] == [1, 8]
    turn = await desk.tenant.connect(key=post.event.key)  # After the 200.
    assert (await turn.call("reply", thread_id=post.event.data.thread_id, body="Yes.", wait=40)).state == "sent"
    await drained(desk)


async def test_410_disables_it_and_a_backlog_longer_than_the_queue_comes_in_order(open_desk, receiver, stack):
    desk = await open_desk(MAIL)
    receiver.answer = lambda post: 410
    first = desk.write("0")
    assert (await webhook_in(desk, "disabled")).error == "The webhook answered 410."
    await eventually(lambda: stack.metric("policy-0", "postroom_webhooks", tenant=desk.tenant.id, state="disabled"))
    count = MAX_QUEUED + 5
    for number in range(1, count):
        await asyncio.to_thread(desk.write, str(number), after=first)  # NATS drops a client whose loop stands still.
    await feed_of(desk, claimed=MAX_QUEUED, backlog=5)
    assert len(receiver.posts) == 1
    receiver.answer = lambda post: 204
    await desk.agent.call("feed_replay", agent="helper")
    assert bodies(await receiver.takes(count)) == list(map(str, range(count)))
    await drained(desk)


async def test_a_turn_that_is_kept_with_202_holds_its_thread_until_it_is_answered(open_desk, receiver):
    desk = await open_desk(CONFINED)
    receiver.answer = lambda post: 202
    first = desk.write("One")
    (post,) = await receiver.takes(1)
    await webhook_in(desk, "ok")
    await feed_of(desk, claimed=1)
    turn = await desk.tenant.connect(key=post.event.key)
    assert (await turn.call("reply", thread_id=post.event.data.thread_id, body="Later.", wait=40)).state == "sent"
    await drained(desk)
    desk.write("Two", after=first)
    second = (await receiver.takes(2))[1]
    assert bodies([second]) == ["Two"]
    helper = await desk.tenant.connect()
    assert (await helper.call("ack", receipts=[second.event.receipt])).count == 1
    await drained(desk)
    assert "webhook" in (await helper.refusal("next")).message


async def test_a_kept_turn_comes_again_unless_answered_and_a_finished_one_does_not(open_desk, receiver):
    desk = await open_desk(TURNS, claim=1)
    receiver.answer = lambda post: 200 if receiver.posts else 202
    first = desk.write("One")
    await receiver.takes(2)
    await drained(desk)
    desk.write("Two", after=first)
    assert bodies(await receiver.takes(3)) == ["One", "One", "Two"]
    assert "key" not in receiver.posts[0].event


@pytest.mark.parametrize("lost", ["webhook", "scope"])
async def test_mail_that_a_turn_key_queued_is_held_once_its_authority_is_lost(open_desk, receiver, lost):
    desk = await open_desk(CONFINED)
    await desk.agent.call("pause", target=desk.tenant.id)
    desk.write("Hello")
    (post,) = await receiver.takes(1)
    turn = await desk.tenant.connect(key=post.event.key, allow_reconnect=False)
    mail = await turn.call("reply", thread_id=post.event.data.thread_id, body="Yes.", wait=0)
    reads = {"mailboxes": {"support": ["read"]}, "webhook": {"url": receiver.url}}
    await desk.agent.call("put_agent", id="helper", settings=CONFINED | (reads if lost == "scope" else {}))
    await desk.agent.call("resume", target=desk.tenant.id)

    async def is_held():
        outgoing = await desk.agent.call("outbox", id=mail.id)
        return outgoing.state == "held" and lost in outgoing.reason

    await eventually(is_held)
    await eventually(lambda: lost == "scope" or turn.nats.is_closed)


async def test_an_endpoint_that_never_answers_delays_nobody_else(open_desk, receiver):
    with Receiver() as slow:
        slow.answer = lambda post: None
        stuck, other = await open_desk(MAIL, url=slow.url), await open_desk(MAIL)
        for number in range(2 * PER_AGENT + 4):
            stuck.write(str(number))
        await eventually(lambda: len(slow.posts) >= 2 * PER_AGENT)
        other.write("Hello")
        await receiver.takes(1)
        assert len(slow.posts) == 2 * PER_AGENT
        await stuck.agent.call("put_agent", id="helper", settings=MAIL | {"webhook": {"url": receiver.url}})
    await receiver.takes(2 * PER_AGENT + 5)


async def test_retry_after_pauses_the_whole_endpoint(open_desk, receiver):
    desk, times = await open_desk(MAIL), []
    receiver.answer = lambda post: times.append(time.monotonic()) or (200 if times[1:] else (429, {"Retry-After": "2"}))
    desk.write("Hello")
    await receiver.takes(1)
    assert times[1] - times[0] >= 2


async def test_no_redirect_is_followed_and_the_rules_apply_when_it_dials(open_desk, receiver, stack):
    with Receiver() as elsewhere:
        receiver.answer = lambda post: (307, {"Location": elsewhere.url})
        moved, denied = (
            await open_desk(MAIL),
            await open_desk(MAIL, url=elsewhere.url.replace("127.0.0.1", "localhost")),
        )
        moved.write("Hello")
        denied.write("Hello")
        assert (await webhook_in(moved, "failing")).error == "The webhook answered 307."
        assert "localhost is not a public host" in (await webhook_in(denied, "failing")).error
        assert not elsewhere.posts
    assert "in-the-url" not in stack.logs() + json.dumps(await moved.agent.call("health"))


async def test_over_https_only_a_trusted_certificate_gets_the_mail(open_desk, stack, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "unknown.pem")
    with Receiver(tmp_path / "unknown.pem") as unknown, Receiver(stack.mail.certificate_file) as trusted:
        desk = await open_desk(MAIL, url=unknown.url)
        desk.write("Hello")
        assert "CERTIFICATE_VERIFY_FAILED" in (await webhook_in(desk, "failing")).error
        await desk.agent.call("put_agent", id="helper", settings=MAIL | {"webhook": {"url": trusted.url}})
        assert (bodies(await trusted.takes(1)), unknown.posts) == (["Hello"], [])


async def test_queued_events_go_back_to_next_when_the_webhook_is_removed(open_desk, receiver):
    desk = await open_desk(MAIL)
    receiver.answer = lambda post: 410
    desk.write("Hello")
    await webhook_in(desk, "disabled")
    await desk.agent.call("put_agent", id="helper", settings=MAIL)
    assert (await (await desk.tenant.connect()).next_message()).markdown.strip() == "Hello"


async def test_a_queued_event_is_judged_by_todays_grant(open_desk, receiver):
    desk = await open_desk(MAIL)
    receiver.answer = lambda post: 410
    desk.write("Hello")
    await webhook_in(desk, "disabled")
    await desk.agent.call("put_agent", id="helper", settings={"webhook": {"url": receiver.url}})
    await desk.agent.call("feed_replay", agent="helper")
    await drained(desk)
    assert len(receiver.posts) == 1


@pytest.mark.parametrize("is_erased", [False, True])
async def test_a_queued_event_that_cannot_be_read_ends_only_if_it_is_gone(open_desk, receiver, stack, is_erased):
    """A leader that lags its followers cannot be made to order. Here the queue names an event that no node has yet."""
    desk = await open_desk(MAIL)
    receiver.answer = lambda post: 410
    desk.write("Hello")
    await webhook_in(desk, "disabled")

    def overdue(record):
        (queued,) = record.queue
        changes = {"seq": queued.seq if is_erased else 2**40, "due": queued.due - timedelta(minutes=1)}
        return record.model_copy(update={"queue": (queued.model_copy(update=changes),)})

    async with core_bus(stack) as bus:
        records = Table(bus, stores.WEBHOOKS, WebhookRecord)
        record = await records.change(key := desk.tenant.ref("helper"), overdue)
        if is_erased:
            await delete_message(bus, stores.EVENTS.name, record.queue[0].seq)
        receiver.answer = lambda post: 204
        await desk.agent.call("feed_replay", agent="helper")

        async def is_empty():
            return not (await records.get(key)).queue

        await eventually(is_empty)
    await drained(desk)
    assert bodies(receiver.taken) == ([] if is_erased else ["Hello"])


async def test_a_url_that_can_never_pass_is_refused_by_its_field(open_desk, receiver):
    """The agent has no mailbox, so nothing could be dialled even if one were stored."""
    desk = await open_desk({})
    before = await desk.agent.call("get_tenant")
    for url in ("https://192.0.2.1/", "http://[2001:db8::1]/", "ftp://a.test/", "https://u:p@a.test/", "a.test", ""):
        error = await desk.agent.refusal("put_agent", id="helper", settings={"webhook": {"url": url}})
        assert (error.code, "settings.webhook.url" in error.message) == ("invalid", True), error
    desk.tenant.agents["helper"] = {"webhook": {"url": "https://192.0.2.1/"}}
    with pytest.raises(Exception, match=r"agents\.helper\.webhook\.url"):
        await desk.tenant.apply()
    assert await desk.agent.call("get_tenant") == before


async def test_the_service_is_given_only_the_feeds_of_agents_with_a_webhook(tenant, agent, stack):
    live, errors = await agent.subscribe(), []

    async def on_error(error):
        errors.append(error)

    tenant.deliver()
    await live.next("message")
    login = {"user": f"webhooks{LOGIN_SUFFIX}", "password": stack.state.nats_passwords["webhooks"]}
    service = await nats.connect(stack.nats_url, inbox_prefix="_INBOX.webhooks", error_cb=on_error, **login)
    request = json.dumps({"agent": tenant.ref("helper"), "max": 1, "claim": 60}).encode()
    answer = await service.request(internal.CLAIM_POSTS.subject, request, 30)
    assert json.loads(answer.data)["result"] == {"events": [], "url": "", "secrets": []}
    await service.publish("$JS.API.STREAM.INFO.EVENTS")
    await eventually(lambda: "permissions violation" in str(errors).lower())
    await service.close()
    assert await agent.next_message()


async def test_held_mail_and_hand_offs_are_posted_with_a_link_and_no_body(make_tenant, receiver, stack):
    told = {"feed": ["held", "hand_off"], "webhook": {"url": receiver.url}}
    agents = {"helper": TURNS, "grace": told | {"mailboxes": {"support": ["approve"]}}, "owner": told | {"admin": True}}
    agents["elsewhere"] = told | {"mailboxes": {"sales": ["approve"]}}
    tenant = await make_tenant({"support": {"approval": ["reply"]}, "sales": {}}, agents)
    desk = SupportDesk(tenant, await tenant.connect(), None)
    desk.write("Confidential question")
    thread_id = (await desk.turn()).thread_id
    mail = await desk.agent.call("reply", thread_id=thread_id, body="Confidential answer")
    held = (await receiver.takes(2))[0].event
    assert (held.type, held.data.id, held.data.recipients) == ("held", mail.id, [tenant.partner])
    assert held.data.url == f"{stack.url('gateway')}/console/mail/{tenant.id}/support/{mail.id}"
    await desk.agent.call("hand_off", thread_id=thread_id, note="A refund")
    handed = (await receiver.takes(4))[3].event
    assert (handed.type, handed.data.thread_id, handed.data.note) == ("hand_off", thread_id, "A refund")
    assert len(receiver.posts) == 4 and not any(b"Confidential" in post.body for post in receiver.posts)


async def test_mail_waits_while_no_replica_runs(open_desk, receiver, stack):
    desk = await open_desk(MAIL | {"feed": ["message", "turn"], "settle": 0})
    await asyncio.to_thread(stack.stop, "webhooks")
    desk.write("Hello")
    await feed_of(desk, claimed=1, backlog=1)
    await asyncio.to_thread(stack.restart, "policy")
    await asyncio.to_thread(stack.start, "webhooks")
    assert {post.event.type for post in await receiver.takes(2)} == {"message", "turn"}
