"""The whole loop, as an agent meets it with nothing but stock nats-py and an API key."""

import asyncio
import os
import random
from collections import Counter
from pathlib import Path

import nats.errors
import pytest

from tests.support.agents import Agent
from tests.support.waiting import eventually

CORPUS = Path(os.environ.get("POSTROOM_MAIL_CORPUS") or Path(__file__).parents[3] / "shared" / "mail")


async def test_a_mail_wakes_the_agent_and_its_reply_arrives_in_the_thread(tenant, agent):
    events = await agent.subscribe()
    question = tenant.deliver(subject="Opening hours", html="<p>When are you <b>open</b>?</p>")

    live = await events.next("message")
    assert (live.tenant, live.mailbox, live.data["from"]) == (tenant.id, "support", [tenant.partner])
    assert live.data.markdown.strip() == "When are you **open**?"
    assert (await agent.next_event("message")).id == live.id
    await events.next("unread", count=1)

    outgoing = await agent.call("reply", uid=live.data.uid, body="From **nine**.", wait=40)
    assert outgoing.state == "sent"
    [answer] = tenant.received()
    assert (answer["In-Reply-To"], answer["References"]) == (question.message_id, question.message_id)
    assert (answer["Subject"], answer["Message-ID"]) == ("Re: Opening hours", outgoing.message_id)
    assert "<strong>nine</strong>" in answer.get_body(("html",)).get_content()
    with tenant.imap() as imap:
        await eventually(lambda: imap.noop() and imap.search(["SEEN", "ANSWERED"]) == [live.data.uid])
    assert not (await agent.call("has_unread")).unread


async def test_mail_to_a_stranger_is_refused_and_nothing_goes_out(tenant, agent):
    refusal = await agent.refusal("send", to=[tenant.partner, "mallory@stranger.test"], subject="List", body="Here.")
    assert (refusal.code, "mallory@stranger.test" in refusal.message) == ("recipient_not_allowed", True)
    assert (await agent.call("list_outbox")).outgoing == []


@pytest.mark.skipif(not CORPUS.is_dir(), reason="real mail through the fleet. Set POSTROOM_MAIL_CORPUS to a corpus")
async def test_every_mail_of_the_corpus_gives_exactly_one_event(tenant, agent):
    events = await agent.subscribe()
    files = sorted(CORPUS.rglob("*.eml"))
    assert files
    for file in files:
        await asyncio.to_thread(tenant.deliver, raw=file.read_bytes())
    await _assert_each_announced_once(tenant, events, len(files))


async def test_mail_that_arrives_while_the_last_one_is_being_fetched_is_not_stranded(tenant, agent):
    """Nothing follows a pair until both are announced, so no later mail can wake a watcher that missed one."""
    events, chance, pairs = await agent.subscribe(), random.Random(1), 12
    for pair in range(pairs):
        await asyncio.to_thread(tenant.deliver, subject=f"first {pair}")
        await asyncio.sleep(chance.choice((0, 0.5)) + chance.uniform(0, 0.03))  # Dovecot may wait 0.5 s to tell.
        await asyncio.to_thread(tenant.deliver, subject=f"second {pair}")
        await events.next("message", subject=f"second {pair}")
    await _assert_each_announced_once(tenant, events, 2 * pairs)


async def _assert_each_announced_once(tenant, events, count):
    tenant.deliver(subject="The last one")
    await events.next("message", timeout=120, subject="The last one")
    uids = Counter(event.data.uid for event in events.seen if event.type == "message")
    assert uids == Counter(range(1, count + 2))


@pytest.mark.parametrize(
    ("action", "body", "named"),
    [("get_message", {"uid": "seven"}, "uid"), ("move", {"uid": 1}, "to_folder"), ("send", b"{", "JSON")],
)
async def test_a_malformed_request_is_invalid_and_names_the_field(make_tenant, action, body, named):
    tenant = await make_tenant(wait=False)
    error = (await (await tenant.connect()).request(action, body)).error
    assert (error.code, named in error.message) == ("invalid", True)


async def test_a_wrong_key_is_refused_and_does_not_hang(stack):
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await Agent.connect(stack.nats_url, f"{stack.admin_key[:-4]}0000")


async def test_a_missing_or_malformed_secret_parks_only_its_own_mailbox(make_tenant):
    tenant = await make_tenant({"support": {}, "missing": {}, "malformed": {}}, apply=False)
    tenant.write_secret()
    tenant.write_secret("malformed", email_token="no colon here")
    await tenant.apply(store_secrets=False)
    await tenant.wait_until("watching", "no_secret")
    agent = await tenant.connect()

    missing, malformed = [await agent.call("status", mailbox=name) for name in ("missing", "malformed")]
    assert (missing.state, tenant.ref("missing") in missing.reason) == ("no_secret", True)
    assert (malformed.state, "email_token" in malformed.reason) == ("no_secret", True)
    sent = tenant.deliver()
    assert (await agent.next_message()).message_id == sent.message_id
