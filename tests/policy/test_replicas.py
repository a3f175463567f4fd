"""Two replicas of policy on the least storage: races, crashes and limits."""

import asyncio
import base64
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from postroom.contract.outbox import Work
from postroom.contract.outgoing import State
from postroom.runtime import stores
from postroom.runtime.streams import subject_counts
from tests.support.agents import Agent
from tests.support.core import core_bus
from tests.support.outbox import arrival, edit_record, reaches
from tests.support.waiting import eventually

HALF_MB = base64.b64encode(bytes(2**19)).decode()


@pytest.fixture(scope="module")
def stack(make_module_stack):
    settings = {"policy": {"POSTROOM_STORAGE_MB": "128", "POSTROOM_MAX_MAIL_MB": "1"}}
    return make_module_stack({"policy": 2, "leases": 1, "worker": 1, "sender": 1}, service_environment=settings)


async def at_once(agents, action, **body):
    """The answers to one request from each agent, counted by state or error code."""
    answers = await asyncio.gather(*(agent.request(action, body) for agent in agents))
    return Counter(answer.result.state if answer.ok else answer.error.code for answer in answers), answers


async def test_one_event_given_to_many_copies_of_an_agent_gets_one_reply(tenant, agent):
    mail = await arrival(tenant, agent)
    outcomes, answers = await at_once([agent] * 12, "reply", uid=mail.uid, body="Hello", wait=30)
    assert outcomes == {"sent": 1, "already_replied": 11}
    assert len({(answer.get("result") or answer.error.outgoing).id for answer in answers}) == 1
    assert len(tenant.received()) == 1


async def test_one_idempotency_key_used_at_once_sends_one_mail(tenant, agent):
    outcomes, answers = await at_once([agent] * 12, "send", to=tenant.partner, body="", idempotency_key="k", wait=30)
    assert outcomes == {"sent": 12}
    assert len({answer.result.id for answer in answers}) == len(tenant.received()) == 1


async def test_no_race_gets_past_a_budget_or_the_cap_on_held_mail(make_tenant):
    tenant = await make_tenant({"support": {"limits": {"thread_per_day": 5, "held": 4}}})
    outcomes, _ = await at_once([await tenant.connect()] * 16, "send", to=tenant.partner, body="", wait=30)
    assert outcomes == {"sent": 5, "held": 4, "rate_limited": 7}


async def test_held_mail_survives_a_restart_and_is_sent_once_however_many_approve(stack, make_tenant):
    tenant = await make_tenant({"support": {"approval": ["send"]}})
    held = await (await tenant.connect()).call("send", to=tenant.partner, body="")
    stack.kill("policy")
    stack.start("policy")
    operator = await tenant.connect(key=stack.admin_key)
    outcomes, _ = await at_once([operator] * 10, "approve", id=held.id, wait=30)
    assert outcomes == {"sent": 1, "conflict": 9}
    assert len(tenant.received()) == 1


async def test_the_sweeper_finishes_what_a_crash_left_after_the_commit(stack, make_tenant):
    tenant = await make_tenant({"support": {"approval": ["reply"]}})
    agent = await tenant.connect()
    events = await agent.subscribe()
    held = await agent.call("reply", uid=(await arrival(tenant, agent)).uid, body="Hello")
    await agent.call("mark_unseen", uid=1)

    def just_committed(record):
        queued = record.outgoing.model_copy(update={"state": State.QUEUED, "revision": 2})
        owed = frozenset({Work.WAKE, Work.MARK_SEEN})
        return record.model_copy(update={"outgoing": queued, "owed": owed, "unannounced": [queued]})

    await edit_record(stack, held, just_committed)
    await events.next("outbox", state="queued")
    await reaches(agent, held, "sent")

    async def is_ticked_off():
        return not (await agent.call("has_unread")).unread

    await eventually(is_ticked_off)


async def test_the_sweeper_frees_what_a_crash_left_before_the_commit(stack, make_tenant, admin):
    tenant = await make_tenant({"support": {"limits": {"mailbox_per_day": 1}}})
    agent = await tenant.connect()
    await admin.call("pause", target=tenant.id)
    mail = await arrival(tenant, agent)
    first = await agent.call("reply", uid=mail.uid, body="Never committed")

    def an_old_intent(record):
        old = record.outgoing.model_copy(update={"created": datetime.now(UTC) - timedelta(minutes=5)})
        return record.model_copy(update={"phase": "preparing", "outgoing": old})

    await edit_record(stack, first, an_old_intent)
    async with core_bus(stack) as bus:

        async def its_bytes_are_gone():
            return not await subject_counts(bus, stores.BODIES.stream.name, f"{stores.BODIES.prefix}{tenant.id}.>")

        await eventually(its_bytes_are_gone)
    await admin.call("resume", target=tenant.id)
    assert (await agent.call("reply", uid=mail.uid, body="Committed", wait=30)).state == "sent"
    assert [got.get_body(("plain",)).get_content().strip() for got in tenant.received()] == ["Committed"]


async def test_an_agent_past_its_rate_is_refused_and_another_is_served(make_tenant):
    grant = {"mailboxes": {"support": ["read"]}}
    tenant = await make_tenant(agents={"helper": grant | {"requests_per_second": 1}, "other": grant}, wait=False)
    agent, other = await tenant.connect(), await tenant.connect("other")
    answers = await asyncio.gather(*(each.request("mailboxes", {}) for each in [agent, other] * 100))
    assert {(each.error.code, each.error.retryable) for each in answers[::2] if not each.ok} == {("rate_limited", True)}
    assert all(each.ok for each in answers[1::2])


async def test_one_agents_long_polls_are_bounded_and_keep_nobody_else_waiting(make_tenant):
    agents = {"helper": {"mailboxes": {"support": ["read"]}, "requests_per_second": 10_000}}
    hog, quiet = await make_tenant(agents=agents, wait=False), await make_tenant()
    agent = await hog.connect()
    polls = [asyncio.create_task(agent.request("next", {"wait": 15})) for _ in range(600)]
    assert (await next(asyncio.as_completed(polls))).error.code == "rate_limited"
    assert await arrival(quiet, await quiet.connect())
    for poll in polls:
        poll.cancel()


async def test_an_agent_that_floods_the_door_is_disconnected(stack, tenant):
    agent = await Agent.connect(stack.nats_url, tenant.key(), allow_reconnect=False)

    async def flood():
        for _ in range(5000):
            if agent.nats.is_closed:
                return True
            await agent.nats.publish(f"postroom.api.{tenant.ref('helper')}.mailboxes", reply="elsewhere")
        return False

    await eventually(flood)


async def test_a_mail_past_the_size_cap_is_too_large(tenant, agent):
    upload = await agent.call("upload", data=HALF_MB)
    attachments = [{"upload": upload.id}] * 3
    assert (await agent.refusal("send", to=tenant.partner, body="", attachments=attachments)).code == "too_large"
    assert (await agent.refusal("send", to=tenant.partner, body="x" * 600_000)).code == "too_large"
    await agent.call("upload", data=HALF_MB, id=upload.id, offset=2**19)
    assert (await agent.refusal("upload", data="eA==", id=upload.id, offset=2**20)).code == "too_large"


async def test_uploads_and_held_mail_fill_only_their_own_share(make_tenant):
    async def until_refused(agent, action, **body):
        for _ in range(20):
            if not (answer := await agent.request(action, body)).ok:
                return answer.error.code
        return None

    for _ in range(2):
        tenant = await make_tenant({"support": {"approval": ["send"]}}, wait=False)
        agent = await tenant.connect()
        mail = {
            "to": tenant.partner,
            "body": "",
            "attachments": [{"upload": (await agent.call("upload", data=HALF_MB)).id}],
        }
        await agent.call("send", **mail)
        assert await until_refused(agent, "upload", data=HALF_MB) == "rate_limited"
        assert await until_refused(agent, "send", **mail) == "rate_limited"


async def test_moving_one_mail_to_and_fro_cannot_fill_the_events(make_tenant):
    tenant = await make_tenant({"support": {"limits": {"refile_per_day": 2}}})
    agent = await tenant.connect()
    mail = await arrival(tenant, agent)
    assert (await agent.refusal("copy", uids=[98, 99], to_folder="INBOX")).code == "not_found"
    for uids in ([mail.uid, 99], [mail.uid]):
        await agent.call("copy", uids=uids, to_folder="INBOX")
    for spelling in ("inbox", " Inbox "):
        assert (await agent.refusal("copy", uid=mail.uid, to_folder=spelling)).code == "rate_limited"


async def test_a_verb_that_names_no_folder_counts_when_it_leads_to_a_watched_one(make_tenant):
    tenant = await make_tenant({"support": {"watch": ["Junk"], "limits": {"refile_per_day": 1}}})
    agent = await tenant.connect()
    for _ in range(3):
        tenant.deliver()
    await agent.call("archive", uid=1)
    await agent.call("junk", uid=2)
    assert (await agent.refusal("junk", uid=3)).code == "rate_limited"


async def test_a_draft_that_may_have_been_saved_is_not_called_safe_to_repeat(make_tenant):
    tenant = await make_tenant(store_secrets=False)
    refusal = await (await tenant.connect()).refusal("draft", body="Hello")
    assert (refusal.code, refusal.retryable) == ("unavailable", False)


async def test_when_policy_cannot_count_it_refuses(stack, tenant, agent):
    async with core_bus(stack) as bus:
        name = stores.BUDGETS.stream.name
        config = (await bus.api(f"STREAM.INFO.{name}"))["config"]
        await bus.api(f"STREAM.UPDATE.{name}", config | {"max_msg_size": 1})
        try:
            refusal = await agent.refusal("send", to=tenant.partner, body="", idempotency_key="k")
        finally:
            await bus.api(f"STREAM.UPDATE.{name}", config)
    assert (refusal.code, refusal.retryable) == ("unavailable", True)
    assert (await agent.call("send", to=tenant.partner, body="", idempotency_key="k", wait=30)).state == "sent"
    assert len(tenant.received()) == 1
