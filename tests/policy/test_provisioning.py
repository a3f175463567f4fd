"""Tenants, mailboxes and agents, changed one at a time through the API."""

import asyncio
import secrets

import pytest

from postroom.client import Admin, Conflict, Invalid, NotFound, RateLimited
from postroom.client.fleet import apply_fleet, fleet_and_revision
from postroom.contract import operations
from postroom.contract.fleet import Fleet
from postroom.contract.ids import Caller
from postroom.contract.keys import hash_key, new_key
from tests.support.waiting import eventually


@pytest.fixture
async def api(stack):
    async with Admin(stack.nats_url, stack.admin_key) as admin:
        yield admin


@pytest.fixture
async def made(api):
    """The id of a tenant that the API made."""
    await api.put_tenant(name := f"t{secrets.token_hex(5)}")
    yield name
    await api.remove_tenant(name)


def box(name, **settings):
    return {"address": f"{name}@acme.test", **settings}


async def apply(api, tenants, **how):
    return await apply_fleet(api.connection, Fleet.model_validate({"tenants": tenants}), **how)


async def test_a_mailbox_and_an_agent_that_are_put_get_mail_and_one_that_is_narrowed_does_not(api, tenant):
    tenant.mailboxes["sales"] = {}
    tenant.write_secret("sales")
    await api.put_mailbox(tenant.id, "sales", {"address": tenant.address("sales")})
    await api.put_agent(tenant.id, "seller", {"mailboxes": {"sales": ["read"]}})
    seller = await tenant.connect(key=(await api.key_create(tenant.ref("seller"))).key)
    await tenant.wait_until()
    tenant.deliver("sales", subject="First")
    assert (await seller.next_message()).subject == "First"
    await api.put_mailbox(tenant.id, "sales", {"address": tenant.address("sales"), "intake": ["known.test"]})
    assert (await seller.call("list_messages")).messages == []
    await api.remove_mailbox(tenant.id, "sales")
    assert (await api.get_tenant(tenant.id)).settings.agents["seller"].mailboxes == {}

    async def is_let_go():
        return not (await api.call(operations.LEASE_LIST, target=tenant.ref("sales"))).leases

    await eventually(is_let_go)


async def test_a_stale_revision_is_a_conflict_and_a_change_that_changes_nothing_keeps_it(api, made):
    first = (await api.get_tenant(made)).revision
    second = await api.put_mailbox(made, "a", box("a", intake=["known.test"]), if_revision=first)
    again = await api.put_mailbox(made, "a", box("a", intake=["known.test"]))
    assert second.revision > first
    assert (again.revision, again.changed) == (second.revision, False)
    for stale in (
        api.put_mailbox(made, "a", box("a"), if_revision=first),
        api.put_agent(made, "b", {}, if_revision=first),
        api.remove_mailbox(made, "a", if_revision=first),
        api.remove_tenant(made, if_revision=first),
        api.put_tenant(made, {"agents": 1}, if_revision=0),
        apply(api, {made: {"mailboxes": {"a": box("a")}}}, if_revision=first),
    ):
        with pytest.raises(Conflict, match="if_revision"):
            await stale
    stored = await api.get_tenant(made)
    assert (stored.revision, stored.settings.mailboxes["a"].intake) == (second.revision, ("known.test",))
    _, revision = await fleet_and_revision(api.connection)
    assert (await apply(api, {made: {"mailboxes": {"a": box("a")}}}, if_revision=revision)).changes


async def test_a_hundred_changes_at_once_on_two_replicas_lose_none_and_pass_no_quota(make_stack):
    stack = make_stack({"policy": 2})
    async with Admin(stack.nats_url, stack.admin_key) as api:
        await api.put_tenant("acme", {"agents": 20})
        await api.put_tenant("pruned")
        mailboxes = [api.put_mailbox("acme", f"m{number}", box(f"m{number}")) for number in range(70)]
        agents = [api.put_agent("acme", f"a{number}", {}) for number in range(30)]
        outcomes = await asyncio.gather(*mailboxes, *agents, return_exceptions=True)
        assert [type(each) for each in outcomes if isinstance(each, Exception)] == [RateLimited] * 10
        stack.restart("policy")  # It now reads the blob and its edits, which it has so far only followed.
        stored = (await api.get_tenant("acme")).settings
        assert (len(stored.mailboxes), len(stored.agents)) == (70, 20)

        await apply(api, {"filed": {}})
        applied = await apply(api, {"other": {}}, prune=True, allow_remove=True)
        assert [(change.change, change.name) for change in applied.changes] == [("remove", "filed"), ("add", "other")]


async def test_a_tenant_larger_than_one_answer_is_read_whole(make_stack):
    stack = make_stack({"policy": 1})
    async with Admin(stack.nats_url, stack.admin_key) as api:
        await apply(api, {"acme": {"mailboxes": {f"m{number}": box(f"m{number}") for number in range(3000)}}})
        await api.put_agent("acme", "helper", {"mailboxes": {"m7": ["read"]}})
        assert (await api.call(operations.GET_TENANT, tenant="acme")).next
        stored = (await api.get_tenant("acme")).settings
        assert (len(stored.mailboxes), list(stored.agents)) == (3000, ["helper"])


@pytest.mark.parametrize(
    ("action", "body", "code", "field"),
    [
        ("put_mailbox", {"id": "a", "settings": {"address": "nobody"}}, "invalid", "settings.address"),
        ("put_mailbox", {"id": "a", "settings": box("a", intkae=[])}, "invalid", "settings.intkae"),
        ("put_mailbox", {"id": "A.b", "settings": box("a")}, "invalid", "id"),
        ("put_agent", {"id": "a", "settings": {"mailboxes": {"x": ["read"]}}}, "invalid", "settings.mailboxes"),
        ("put_agent", {"id": "a", "settings": {"admin": True, "mailboxes": {"x": []}}}, "invalid", "settings"),
        ("put_tenant", {"quota": {"agents": -1}}, "invalid", "quota.agents"),
        ("put_tenant", {"tenant": "system"}, "invalid", "tenant"),
        ("put_agent", {"tenant": "nobody", "id": "a", "settings": {}}, "not_found", "tenant"),
        ("remove_agent", {"id": "a"}, "not_found", "id"),
    ],
)
async def test_a_bad_request_names_its_field_and_changes_nothing(api, admin, made, action, body, code, field):
    before = await api.get_tenant(made)
    error = await admin.refusal(action, **{"tenant": made} | body)
    assert (error.code, error.message.partition(":")[0].partition(" ")[0]) == (code, field)
    assert await api.get_tenant(made) == before


async def test_an_older_fleet_file_does_not_bring_back_a_key_that_was_removed(api, made):
    old, new = (hash_key(new_key(Caller(made, "helper"))) for _ in range(2))
    for keys in ([old], [new], [old]):
        applied = await apply(api, {made: {"agents": {"helper": {"keys": keys}}}})
    assert "once removed or revoked" in applied.warnings[0]
    assert {key.state for key in (await api.call(operations.KEY_LIST, target=made)).keys} == {"revoked"}


async def test_an_agent_that_is_made_again_inherits_no_key_and_cannot_declare_anothers(api, made, tenant):
    await api.put_agent(made, "helper", {})
    await api.key_create(f"{made}.helper")
    await api.remove_agent(made, "helper")
    await api.put_agent(made, "helper", {})
    assert [key.state for key in (await api.call(operations.KEY_LIST, target=made)).keys] == ["revoked"]
    with pytest.raises(Invalid, match=r"settings\.keys"):
        await api.put_agent(made, "helper", {"keys": [hash_key(tenant.key())]})
    with pytest.raises(NotFound):
        await api.usage("nobody")


async def test_mail_past_the_days_quota_is_refused_and_usage_counts_the_rest(api, tenant, agent):
    await api.put_tenant(tenant.id, {"sends_per_day": 2, "mailboxes": 1})
    tenant.deliver()
    await agent.next_message()
    mail = {"to": tenant.partner, "subject": "Hello", "body": "Hello."}
    assert (await agent.refusal("send", **mail | {"to": "stranger@elsewhere.test"})).code == "recipient_not_allowed"
    first = await agent.call("send", **mail, idempotency_key="first")
    await agent.call("send", **mail)
    error = await agent.refusal("send", **mail)
    assert (error.code, "quota.sends_per_day" in error.message) == ("rate_limited", True)
    assert (await agent.call("send", **mail, idempotency_key="first")).id == first.id
    with pytest.raises(RateLimited, match=r"quota\.mailboxes"):
        await api.put_mailbox(tenant.id, "sales", box("sales"))
    used = await api.usage(tenant.id)
    assert (used.mailboxes, used.agents, used.mails_in, used.mails_out, used.quota.sends_per_day) == (1, 1, 1, 2, 2)


async def test_a_tenant_past_its_storage_quota_gets_its_mail_without_bodies(api, tenant, agent):
    await api.put_tenant(tenant.id, {"storage_mb": 1})
    live, sizes = await agent.subscribe(), []
    while not sizes or sizes[-1] > 10_000:
        tenant.deliver(body="Many words.\n" * 8000)
        sizes.append(len((await live.next("message")).data.markdown or ""))
        assert sum(sizes) < 2**20
    assert 0 < (await api.usage(tenant.id)).storage_mb <= 1


async def test_the_commands_make_and_remove_a_tenant(postroom, stack):
    postroom.as_operator(stack)
    name = f"t{secrets.token_hex(5)}"
    (postroom.folder / "box.yaml").write_text("address: sales@acme.test\n")
    (postroom.folder / "agent.json").write_text('{"mailboxes": {"sales": ["read"]}}')
    await postroom("tenant", "put", name, "--mailboxes", "5")
    await postroom("tenant", "put", name, "--agents", "2")
    await postroom("mailbox", "put", f"{name}.sales", "box.yaml")
    await postroom("agent", "put", f"{name}.helper", "agent.json")
    await postroom("agent", "remove", f"{name}.helper", "--if-revision", "1", exits=13)
    assert "quota: {mailboxes: 5, agents: 2}" in (await postroom("tenant", "show", name)).out
    assert (await postroom("tenant", "usage", name, "--json")).json["agents"] == 1
    await postroom("agent", "remove", f"{name}.helper")
    await postroom("mailbox", "remove", f"{name}.sales")
    assert "is removed" in (await postroom("tenant", "remove", name)).out
