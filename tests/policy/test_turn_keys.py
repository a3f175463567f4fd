"""A turn key's life, on two replicas of policy. tests/confinement covers what it sees."""

import asyncio
import time

import pytest
from nats.errors import Error as NatsError

from postroom.contract.actions import ACTIONS, Action
from postroom.contract.operations import OPERATIONS
from postroom.contract.wire import Empty
from tests.support.conversations import TURNS, SupportDesk
from tests.support.waiting import eventually

CONFINED = TURNS | {"confine": "correspondent"}


@pytest.fixture(scope="module")
def stack(make_module_stack):
    return make_module_stack({"policy": 2, "leases": 1, "worker": 1, "sender": 1})


@pytest.fixture
async def tenant(make_tenant):
    helper = CONFINED | {"mailboxes": {"support": ["read", "write"], "payroll": ["read", "write"]}}
    return await make_tenant({"support": {}, "payroll": {}}, {"helper": helper})


@pytest.fixture
def desk(tenant, agent):
    return SupportDesk(tenant, agent, None)


async def take_turn(desk, sender=None):
    """The claim, and a connection with its key."""
    desk.write("Hello", sender=sender)
    claimed = await desk.claim()
    return claimed, await desk.tenant.connect(key=claimed.key, allow_reconnect=False)


async def has_ended(tenant, turn):
    await eventually(lambda: turn.nats.is_closed)
    for _ in range(4):  # Either replica may be asked.
        with pytest.raises(NatsError, match="Authorization Violation"):
            await tenant.connect(key=turn.key)


def violations(agent):
    return sum("permissions violation" in str(error).lower() for error in agent.errors)


async def test_a_confined_agents_own_key_works_only_the_feed(tenant, agent, desk):
    live = await agent.subscribe()
    for name in ACTIONS.keys() - {"next", "ack", "extend", "release", "mailboxes"}:
        error = await agent.refusal(name)
        assert (error.code, "confined" in error.message) == ("forbidden", True)
    assert (await take_turn(desk))[0].event.data.correspondent == tenant.partner
    assert (live.seen, violations(agent)) == ([], 1)


async def test_an_agent_that_becomes_confined_loses_its_live_events(make_tenant):
    tenant = await make_tenant(None, {"helper": TURNS})
    agent = await tenant.connect(allow_reconnect=False)
    tenant.agents["helper"] = CONFINED
    await tenant.apply()
    await eventually(lambda: agent.nats.is_closed)


async def test_a_turn_key_has_one_mailbox_and_only_the_actions_that_are_declared_for_it(desk):
    claimed, turn = await take_turn(desk)
    assert not Action("added_later", Empty, Empty, (), "looks", "").for_turns
    for name in [*OPERATIONS, *(name for name, action in ACTIONS.items() if not action.for_turns)]:
        assert (await turn.refusal(name)).code == "forbidden"
    assert (await turn.refusal("ack", receipts=[claimed.receipt])).code == "forbidden"
    assert [(each.mailbox, each.send_to) for each in (await turn.call("mailboxes")).mailboxes] == [("support", [])]
    assert await turn.refusal("list_unread", mailbox="payroll") == await turn.refusal("list_unread", mailbox="none")
    assert len((await turn.call("list_unread")).messages) == 1


async def test_no_turn_can_overhear_or_speak_for_another(stack, tenant, desk):
    (_, turn), (_, other) = await take_turn(desk), await take_turn(desk, f"bob@{tenant.partners}")
    assert turn.name != other.name
    denied = [f"_INBOX.{tenant.id}.{name}.>" for name in (other.name, "helper", "*")]
    denied.append(f"postroom.events.{tenant.ref()}.>")
    for subject in denied:
        await turn.nats.subscribe(subject)
    for name in (other.name, "helper"):
        await turn.nats.publish(f"postroom.api.{tenant.id}.{name}.next", b"", f"_INBOX.{tenant.id}.{turn.name}.x")
    before = stack.metric("policy", "postroom_requests_dropped_total")
    for name in (other.name, "helper"):
        await turn.nats.publish(f"postroom.api.{tenant.id}.{turn.name}.folders", b"", f"_INBOX.{tenant.id}.{name}.x")
    await eventually(lambda: stack.metric("policy", "postroom_requests_dropped_total") == before + 2)
    await turn.call("mailboxes")
    assert violations(turn) == len(denied) + 2
    with pytest.raises(NatsError, match="Authorization Violation"):
        await tenant.connect(key=turn.key.replace(turn.name, other.name))


@pytest.mark.parametrize("end", ["ack", "release", "revoke", "ungrant"])
async def test_a_turn_key_ends_with_its_claim_and_with_its_agents_key_or_grant(tenant, agent, admin, desk, end):
    first = (await admin.call("key_list", target=tenant.id))["keys"][0]
    claimed, turn = await take_turn(desk)
    await turn.call("folders")
    if end == "revoke":
        await admin.call("key_create", agent=tenant.ref("helper"))  # The agent goes on, with another key.
        await admin.call("key_revoke", id=first.id)
    elif end == "ungrant":
        del tenant.agents["helper"]["mailboxes"]["support"]
        await tenant.apply()
    else:
        await agent.call(end, receipts=[claimed.receipt])
    await has_ended(tenant, turn)


async def test_a_turn_key_lasts_as_long_as_its_claim_and_the_next_claim_has_another(tenant, agent, desk):
    claimed, turn = await take_turn(desk)
    began = time.monotonic()
    await agent.call("extend", receipts=[claimed.receipt], claim=1.5)
    await has_ended(tenant, turn)
    assert time.monotonic() - began > 1.5
    again = await desk.claim()
    assert (again.event.id, again.key != claimed.key) == (claimed.event.id, True)


async def test_turn_keys_share_their_agents_rate(make_tenant):
    tenant = await make_tenant(None, {"helper": CONFINED | {"requests_per_second": 4}})
    desk = SupportDesk(tenant, await tenant.connect(), None)
    turns = [(await take_turn(desk, f"{name}@{tenant.partners}"))[1] for name in "abcde"]
    answers = await asyncio.gather(*(turn.request("mailboxes", {}) for turn in turns for _ in range(4)))
    assert {answer.error.code for answer in answers if not answer.ok} == {"rate_limited"}


async def test_the_audit_trail_names_the_turn_and_its_correspondent(tenant, admin, desk):
    claimed, turn = await take_turn(desk)
    await turn.call("reply", uid=claimed.event.data.messages[0].uid, body="Hello")
    await turn.call("folders")
    await turn.refusal("quota")

    async def recorded():
        entries = [each for each in (await admin.call("audit", tenant=tenant.id)).entries if each.turn]
        assert {(each.who, each.turn, each.correspondent) for each in entries} == {
            (tenant.ref("helper"), claimed.event.id, tenant.partner)
        }
        return {each.what for each in entries} >= {"login", "reply", "folders", "quota"}

    await eventually(recorded)


async def test_policy_check_explains_what_a_turn_could_see(stack, tenant, desk, postroom):
    for sender in (tenant.partner, tenant.partner, f"bob@{tenant.partners}"):
        desk.write("Hello", sender=sender)
    postroom.as_operator(stack)
    asked = ("policy", "check", tenant.ref("helper"), "-m", "support", "--turn", tenant.partner)
    shown = (await postroom(*asked)).out
    assert f"the mail that {tenant.partner} wrote" in shown
    assert "2 in INBOX" in shown
    assert "get_message" in shown and "quota" not in shown
    assert "held" in (await postroom(*asked, "--to", f"bob@{tenant.partners}")).out.splitlines()[0]
