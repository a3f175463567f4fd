"""A tenant's admin in the console: mailboxes, keys, webhooks and usage, all within that tenant."""

import httpx
import pytest

from tests.gateway.test_console import link_in, submit, texts
from tests.support.waiting import TIMEOUT, eventually
from tests.support.webhook_receiver import Receiver


@pytest.fixture
async def tenant(make_tenant):
    agents = {"owner": {"admin": True}, "helper": {"mailboxes": {"support": ["read", "write"]}}}
    return await make_tenant({"support": {"limits": {"held": 7}}}, agents)


@pytest.fixture
async def owner(tenant, signed_in):
    return await signed_in(tenant.key("owner"))


async def test_an_admin_adds_a_mailbox_and_connects_it_by_its_link(stack, tenant, owner):
    listed, address = await owner.get("/console"), tenant.address("sales")
    assert texts(listed, "tbody th a") == [tenant.ref()]
    for name, wrong, words in (("support", address, "There is a mailbox"), ("sales", "nobody", "Address: ")):
        refused = await submit(owner, listed, ".adding", id=name, address=wrong)
        assert texts(refused, "[role=alert]")[0].startswith(words)
        assert f'value="{wrong}"' in refused.text
    page = await submit(owner, listed, ".adding", id=" Sales ", address=address)
    url = link_in(await submit(owner, page, "#connect form", do="connect"), ".made a")
    async with httpx.AsyncClient(trust_env=False, timeout=TIMEOUT) as program:
        (await program.post(url, json=stack.mail.secret(address))).raise_for_status()

    async def is_watched():
        return texts(await owner.get(page.url), "#state") == ["watching"]

    await eventually(is_watched)
    await submit(owner, page, "#grant", do="grant", agent=tenant.ref("helper"), access="read")
    grant = (await (await tenant.connect()).call("mailboxes")).mailboxes
    assert {each.mailbox: "send" in each.scopes for each in grant} == {"sales": False, "support": True}


async def test_saving_keeps_the_other_settings_and_never_undoes_a_newer_change(tenant, owner, admin):
    page = await owner.get(f"/console/mailboxes/{tenant.id}/support")
    saved = await submit(owner, page, "#settings", do="save", send_to="a.test,\r\nB@c.test ", approve_reply="on")
    assert texts(saved, "[role=status]") == ["Saved."]
    stale = await submit(owner, page, "#settings", do="save", send_to="*")
    assert (stale.status_code, texts(stale, "[name=send_to]")) == (409, ["a.test b@c.test"])
    stored = (await admin.call("get_tenant", tenant=tenant.id)).settings.mailboxes.support
    assert (stored.send_to, stored.approval, stored.limits.held) == (["a.test", "b@c.test"], ["reply"], 7)
    paused = await submit(owner, page, "#connect form", do="pause")
    assert "paused" in texts(paused, "#state .badge")


async def test_a_wrong_password_is_shown_with_its_fix_and_is_forgotten_once_mended(
    stack, tenant, owner, admin, signed_in
):
    tenant.write_secret(email_token=f"{tenant.address()}:wrong")
    await admin.call("lease_revoke", target=tenant.ref())
    await tenant.wait_until("auth_failed")
    listed = await owner.get("/console/mailboxes")
    assert "app password" in texts(listed, ".fix")[0]
    by_operator = await (await signed_in(stack.admin_key)).get("/console/mailboxes", params={"search": tenant.id})
    assert texts(by_operator, ".fix code")[0] == f"postroom secret set {tenant.ref()}"
    page = await owner.get(link_in(listed, ".fix a"))
    assert "app password" in texts(await submit(owner, page, "#connect form", do="check"), "#findings .fix")[0]

    tenant.write_secret()
    await admin.call("mailbox_retry", target=tenant.ref())
    await tenant.wait_until()
    assert texts(await owner.get(page.url), "#state, .fix") == ["watching"]
    assert (await admin.call("health", target=tenant.ref())).mailboxes[0].last_error is None


async def test_an_admin_makes_and_revokes_a_key_sets_a_webhook_and_sees_the_usage(tenant, owner, admin, http):
    made = await submit(owner, await owner.get("/console/keys"), ".adding", agent=tenant.ref("helper"), label="CI")
    [key] = texts(made, ".made code")
    assert (await http(key).post("/v1/mailboxes")).status_code == 200
    [key_id] = [each.id for each in (await admin.call("key_list", target=tenant.id))["keys"] if each.label == "CI"]
    listed = await submit(owner, made, "td form", revoke=key_id)
    assert (sorted(texts(listed, ".badge")), key in listed.text) == (["active", "active", "revoked"], False)

    page, helper = await owner.get("/console/webhooks"), tenant.ref("helper")
    assert (await submit(owner, page, ".adding", do="set", agent=helper, url="nowhere")).status_code == 400
    with Receiver() as receiver:
        page = await submit(owner, page, ".adding", do="set", agent=helper, url=receiver.url)
        assert texts(page, ".made code") == [(await admin.call("webhook_secret", agent=helper)).secret]
        assert texts(page, "tbody th small") == ["127.0.0.1"]
        assert texts(await submit(owner, page, "td form", do="rotate"), ".made code") != texts(page, ".made code")
        assert texts(await submit(owner, page, "td form", do="remove"), ".empty") == ["No agent has a webhook."]

    await admin.call("put_tenant", tenant=tenant.id, quota={"agents": 5})
    assert texts(await owner.get("/console/usage"), ".meters p")[-2:] == ["1 no quota", "2 of 5"]


async def test_an_admins_pages_reach_no_other_tenant_and_are_closed_to_approvers(tenant, owner, office, signed_in):
    for path in ("keys", "webhooks", "usage", "audit", "held", "mailboxes"):
        answer = await owner.get(f"/console/{path}", params={"tenant": office.id})
        assert office.id not in answer.text, path
    assert (await owner.get(f"/console/mailboxes/{office.id}/support")).status_code == 404
    page = await owner.get("/console/keys")
    assert (await submit(owner, page, ".adding", agent=office.ref("helper"))).status_code == 403
    boss = await signed_in(office.key("boss"))
    for path in ("keys", "webhooks", "usage", "audit", f"mailboxes/{office.id}/support"):
        assert (await boss.get(f"/console/{path}")).status_code == 403, path
