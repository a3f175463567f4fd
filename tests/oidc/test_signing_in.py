"""Tokens over NATS and HTTP, single sign-on in Chromium, and the MCP client's own OAuth flow. They share one fleet."""

import asyncio
import contextlib
import hashlib
import json
import shutil
import time

import httpx
import httpx2
import jwt
import mcp
import pytest
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import async_playwright, expect

from postroom.client import Admin
from postroom.client.connection import Connection
from postroom.contract.errors import Unauthenticated
from tests.oidc.provider import CLIENT_ID, new_key
from tests.support.agents import Agent
from tests.support.waiting import TIMEOUT, eventually

ADA = {"name": "Ada Lovelace", "email": "ada@acme.test", "email_verified": True}
NAMED = "Ada Lovelace <ada@acme.test>"


async def call(http, bearer, action="mailboxes", **body):
    return await http.post(f"/v1/{action}", json=body, headers={"authorization": f"Bearer {bearer}"})


async def role(http, bearer):
    """Whom it signs in as, or the status of its refusal."""
    answer = await call(http, bearer)
    return "{tenant}.{agent}".format(**answer.json()["result"]) if answer.is_success else answer.status_code


async def held_mail(office):
    return await (await office.connect()).call("send", to=office.partner, subject="Your refund", body="It is paid.")


async def audited(admin, tenant, check):
    async def found():
        return [each for each in (await admin.call("audit", tenant=tenant, limit=200)).entries if check(each)]

    return await eventually(found)


async def test_any_nats_client_can_use_a_token_under_its_hash(stack, provider, office, admin):
    token = provider.token(office.id, "helper", *(f"group-{number:04}" for number in range(600)), **ADA)
    assert len(token) > 10_000
    name = "_token." + hashlib.sha256(token.encode()).hexdigest()[:32]
    agent = Agent(f"pr_{name}.")
    agent.key = token
    await eventually(lambda: agent._log_in(stack.nats_url, {}))
    try:
        events = await agent.nats.subscribe(f"postroom.events.{office.ref()}.>")
        await agent.call("mailboxes")
        office.deliver(subject="Hello")
        assert (await agent.next_message()).subject == "Hello"
        assert json.loads((await events.next_msg(TIMEOUT)).data)["type"]
        assert (await agent.refusal("key_list")).code == "forbidden"
        await agent.nats.publish(f"postroom.api.{office.ref('helper')}.mailboxes", b"{}")
        await eventually(lambda: "permissions violation" in str(agent.errors))
        await agent.call("status")
    finally:
        await agent.close()
    await audited(admin, office.id, lambda each: (each.what, each.get("person")) == ("status", NAMED))


async def test_an_approval_carries_the_persons_name(http, provider, office, admin):
    mail = await held_mail(office)
    answer = await call(http, provider.token(office.id, "helper", "boss", **ADA), "approve", id=mail.id)
    assert answer.json()["result"]["decided_by"] == f"{NAMED} as {office.ref('boss')}"
    [entry] = await audited(admin, office.id, lambda each: each.kind == "approval" and each.what == "approve")
    assert (entry.who, entry.person) == (office.ref("boss"), NAMED)
    await eventually(office.received)


async def test_the_sdk_and_the_command_take_a_token_for_a_key(stack, provider, office, postroom):
    async with Admin(stack.nats_url, provider.token(sub="root")) as operator:
        assert (await operator.get_tenant(office.id)).settings.people == (f"group:{office.id}",)
    postroom.set(POSTROOM_URL=stack.nats_url, POSTROOM_API_KEY=provider.token("ops"))
    assert office.ref() in (await postroom("status")).out
    await postroom("tenant", "put", office.id, "--people", f"group:{office.id}, group:temps")
    postroom.set(POSTROOM_API_KEY=provider.token("temps", "helper"))
    await postroom("list")
    postroom.set(POSTROOM_API_KEY=provider.token("temps"))
    assert "token was refused" in (await postroom("list", exits=3)).err


async def test_a_token_that_is_wrong_in_any_way_is_refused_and_the_audit_trail_says_why(http, provider, admin):
    good = provider.token("ops")
    claims, header = jwt.decode(good, options={"verify_signature": False}), {"kid": provider.keys[0]["kid"]}
    assert await role(http, good) == "system.oidc"
    wrong = [
        ("issuer", provider.token("ops", iss=provider.issuer + "/")),
        ("audience", provider.token("ops", aud="https://other.test")),
        ("audience", provider.token("ops", aud=[CLIENT_ID, "other"], azp="other")),
        ("signature", provider.token("ops", key=new_key() | header)),
        ("signature", provider.token("ops", key=new_key("ES256") | header)),
        ("signature", provider.token("ops", key=new_key())),
        ("asymmetric", jwt.encode(claims, None, "none", header)),
        ("asymmetric", jwt.encode(claims, provider.keys[0]["n"], "HS256", header)),
        ("expired", provider.token("ops", exp=int(time.time()) - 1)),
        ("not valid yet", provider.token("ops", nbf=int(time.time()) + 300)),
        ("with iss, sub, aud and exp", provider.token("ops", exp=None)),
        ("with iss, sub, aud and exp", "eyJhIjox.e30.e30"),
        ("logout", provider.token("ops", aud=CLIENT_ID, events={})),
        ("no operator or agent", provider.token("strangers")),
    ]
    for reason, token in wrong:
        assert await role(http, token) == 401, reason
    for reason, _ in wrong:
        entry, *_ = await audited(admin, "system", lambda each, reason=reason: reason in (each.get("detail") or ""))
        assert entry.verdict == "refused"
        assert bool(entry.get("person")) == (reason == "no operator or agent")  # Only a genuine token names anybody.


async def test_access_ends_when_the_token_does(stack, provider, office, http):
    token = provider.token(office.id, "helper", exp=int(time.time()) + 6)
    async with await Connection.open(stack.nats_url, token) as connection:
        assert await role(http, token) == office.ref("helper")
        await eventually(lambda: connection.refused)
    assert await role(http, token) == 401


async def test_access_follows_the_fleet_and_a_turn_key_ends_with_it(stack, provider, office, http):
    office.agents["helper"] |= {"feed": ["turn"], "confine": "correspondent", "settle": 0}
    await office.apply()
    office.deliver()
    token = provider.token(office.id, "helper")
    [turn] = (await call(http, token, "next", wait=30)).json()["result"]["events"]
    assert (await call(http, turn["key"], "list_threads")).is_success

    async with await Connection.open(stack.nats_url, token) as connection:
        office.agents["helper"]["people"], office.agents["boss"]["people"] = [], ["group:helper"]
        await office.apply()
        await eventually(lambda: connection.caller.agent == "boss")
        assert (await call(http, turn["key"], "list_threads")).status_code == 401
        office.people = ["group:others"]
        await office.apply()
        await eventually(lambda: connection.refused)
    assert await role(http, token) == 401


async def test_mail_sent_with_a_token_goes_out_unless_its_sender_has_lost_the_role(http, provider, office):
    office.mailboxes["support"]["approval"] = []
    await office.apply()
    helper, owner = provider.token(office.id, "helper"), provider.token(office.id, "owner")
    mail = {"to": office.partner, "body": "It is paid."}
    assert (await call(http, helper, "send", subject="Now", wait=30, **mail)).json()["result"]["state"] == "sent"

    assert (await call(http, owner, "pause", target=office.id)).is_success
    queued = (await call(http, helper, "send", subject="Later", wait=0, **mail)).json()["result"]
    link = (await call(http, owner, "connect_link", id="support")).json()["result"]["url"]
    assert (await http.get(link)).is_success
    office.agents["helper"]["people"] = office.agents["owner"]["people"] = []
    await office.apply()
    assert (await http.get(link)).status_code == 404
    assert (await call(http, provider.token("ops"), "resume", target=office.id)).is_success
    agent = await office.connect()

    async def held():
        return (found := await agent.call("outbox", id=queued["id"])).state == "held" and found

    assert "taken out of `people`" in (await eventually(held)).reason


async def test_an_admin_maps_its_own_people_and_nobody_else(http, provider, office, make_tenant):
    other = await make_tenant({}, {"clerk": {"people": ["group:globex"]}}, apply=False)
    other.people = ["group:globex"]
    await other.apply(wait=False)
    owner = provider.token(office.id, "owner")
    greedy = {"people": ["sub:new", "group:globex", "group:ops", "sub:loner"]}
    assert (await call(http, owner, "put_agent", id="greedy", settings=greedy)).is_success
    assert await role(http, provider.token(office.id, sub="new")) == office.ref("greedy")
    assert await role(http, provider.token("globex", sub="new")) == other.ref("clerk")
    assert await role(http, provider.token(office.id, "ops")) == "system.oidc"
    assert await role(http, provider.token(sub="loner")) == 401
    assert (await call(http, owner, "put_tenant", tenant=office.id, people=["group:globex"])).status_code == 403
    for tenant in (other.id, "system"):
        assert (await call(http, owner, "put_agent", tenant=tenant, id="mine", settings=greedy)).status_code == 403


@pytest.fixture
async def page(stack, provider):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("single sign-on was NOT tested in a browser: no chromium on PATH (apt-get install chromium)")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = await browser.new_page(base_url=provider.public_url, ignore_https_errors=True)
        page.set_default_timeout(TIMEOUT * 1000)
        expect.set_options(timeout=TIMEOUT * 1000)
        complaints = []
        page.on("console", lambda message: "401" in message.text or complaints.append(message.text))
        yield page
        await browser.close()
    assert complaints == []


async def sign_on(page, account):
    await page.get_by_role("link", name="Continue with single sign-on").click()
    await page.get_by_label("Account").fill(account)
    await page.keyboard.press("Enter")


async def test_a_person_signs_on_across_two_gateways_and_stays_signed_on_past_the_token(page, provider, office, http):
    provider.add_account("ada", **ADA, groups=[office.id, "boss", *(f"group-{number}" for number in range(300))])
    provider.save(seconds=8)
    mail = await held_mail(office)
    await page.goto(wanted := f"/console/mail/{office.id}/support/{mail.id}")
    await sign_on(page, "ada")
    await expect(page.get_by_role("banner")).to_contain_text("Ada Lovelace")
    assert page.url.endswith(wanted)

    async def session():
        return [each for each in await page.context.cookies() if each["name"].startswith("postroom")]

    first = await session()
    assert len(first) > 1 and all(each["secure"] and each["httpOnly"] for each in first)
    provider.save()

    async def has_expired():
        cookie = "; ".join(f"{each['name']}={each['value']}" for each in first)
        return (await http.get(wanted, headers={"cookie": cookie})).status_code == 401

    await eventually(has_expired, interval=0.5)
    await page.reload(wait_until="commit")
    await page.get_by_role("button", name="Approve").first.click()
    await page.get_by_role("status").get_by_role("link", name="Your refund").click()
    await expect(page.get_by_role("main")).to_contain_text(f"{NAMED} as {office.ref('boss')}")
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("API key")).to_be_visible()
    assert await session() == []


async def to_callback(http, account):
    """Sign in at the provider, and stop at the address to which it sends the browser back."""
    url = (await http.get("/console/sso", params={"next": "https://elsewhere.test/"})).headers["location"]
    return await through_provider(http, url, account, "/console/sso/callback")


async def through_provider(http, url, account, end):
    url = httpx.URL(url)
    while not url.path.endswith(end):
        answer = await http.get(url.copy_add_param("account", account) if "/interaction/" in url.path else url)
        assert answer.is_redirect, answer.text
        url = url.join(answer.headers["location"])
    return url


async def test_a_sign_in_counts_only_in_the_browser_that_began_it_and_only_once(http, provider):
    provider.add_account("root")
    callback = await to_callback(http, "root")
    attempt = dict(httpx.QueryParams(http.cookies["postroom_sign_on"].strip('"')))

    async def finish(url=callback, **changes):
        return await http.get(url, headers={"cookie": f"postroom_sign_on={httpx.QueryParams(attempt | changes)}"})

    for refused, words in [
        (await http.get(callback, headers={"cookie": ""}), "did not begin in this browser"),
        (await finish(state="other"), "did not begin in this browser"),
        (await finish(callback.copy_set_param("iss", "https://other.test")), "another identity provider"),
        (await finish(verifier="x" * 43), "invalid_grant"),
    ]:
        assert (refused.status_code, words in refused.text, "set-cookie" in refused.headers) == (401, True, False)
    assert (await finish()).headers["location"] == "/console"
    assert "invalid_grant" in (await finish()).text

    callback = await to_callback(http, "root")
    attempt = dict(httpx.QueryParams(http.cookies["postroom_sign_on"].strip('"')))
    assert "not for this sign-in" in (await finish(callback, nonce="other")).text


@pytest.mark.parametrize(("account", "words"), [("visitor", "name nobody in this fleet"), ("nobody", "access_denied")])
async def test_a_person_who_may_not_sign_on_is_told_so(http, provider, account, words):
    provider.add_account("visitor")
    answer = await http.get(await to_callback(http, account))
    assert (answer.status_code, words in answer.text, "refresh" in answer.headers) == (401, True, False)
    assert "default-src 'none'" in answer.headers["content-security-policy"]


@pytest.mark.parametrize("path", ["/mcp", "/mcp/core"])
async def test_the_mcp_client_finds_the_provider_registers_and_signs_in(http, provider, office, trust, path):
    provider.add_account("ada", **ADA, groups=[office.id, "helper", "boss", "ops"])
    office.agents["helper"] |= {"feed": ["turn"], "confine": "correspondent", "settle": 0}
    await office.apply()
    office.deliver(subject="Where is my parcel?")

    async def open_url(url):
        await http.get(await through_provider(http, url, "ada", "/callback"))

    def client(**options):
        return httpx2.AsyncClient(verify=trust, trust_env=False, timeout=TIMEOUT, **options)

    async with contextlib.AsyncExitStack() as closing:
        browsing = await closing.enter_async_context(asyncio.TaskGroup())

        async def open_in_background(url):
            browsing.create_task(open_url(url))

        auth = BrowserAuth("A test", http_client_factory=client, open_url=open_in_background)
        transport = streamable_http_client(
            provider.public_url + path, http_client=await closing.enter_async_context(client(auth=auth))
        )
        session = await closing.enter_async_context(mcp.Client(transport))
        assert "approve" not in {tool.name for tool in (await session.list_tools()).tools}
        assert "Where is my parcel?" in str((await session.call_tool("next", {"wait": 30})).content)


async def test_mcp_takes_only_keys_and_tokens_that_were_issued_for_it(http, provider, office):
    async def ping(bearer):
        headers = {"accept": "application/json, text/event-stream"} | (
            {"authorization": f"Bearer {bearer}"} if bearer else {}
        )
        return await http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "ping"}, headers=headers)

    url, groups = f"{provider.public_url}/mcp", (office.id, "helper")
    metadata = f"{provider.public_url}/.well-known/oauth-protected-resource/mcp"
    challenge = f'Bearer realm="postroom", resource_metadata="{metadata}", scope="openid profile email"'
    assert (await ping(None)).headers["www-authenticate"] == challenge
    described = (await http.get(metadata)).json()
    assert (described["resource"], described["authorization_servers"]) == (url, [provider.issuer])
    for bearer in (office.key(), provider.token(*groups, aud=url)):
        assert (await ping(bearer)).is_success
    for bearer in (
        provider.token(*groups),
        provider.token(*groups, aud=CLIENT_ID),
        provider.token(*groups, aud=url, exp=1),
        provider.token(*groups, aud=url, key=new_key()),
        provider.token(office.id, "boss", "owner", "ops", aud=url),
    ):
        answer = await ping(bearer)
        assert (answer.status_code, answer.headers["www-authenticate"]) == (401, f'{challenge}, error="invalid_token"')


async def test_a_provider_that_is_down_disturbs_no_key_and_its_new_keys_are_followed(stack, http, provider, office):
    old, new = provider.keys[0], new_key("ES256")
    connected = await Connection.open(stack.nats_url, provider.token("ops"))
    provider.stop()
    try:
        assert await role(http, provider.token("ops")) == "system.oidc"
        assert await role(http, provider.token("ops", key=new)) == 503
        assert stack.metric("policy", "postroom_oidc_provider_failing") > 0
        stack.restart("policy-1")
        for _ in range(6):
            await (await Agent.connect(stack.nats_url, office.key())).close()
        assert await role(http, office.key()) == office.ref("helper")
        provider.keys = [new_key(), new]
    finally:
        provider.start()
    stack.stop("policy-1")  # It never had the old key.
    assert await role(http, provider.token("ops", key=new)) == "system.oidc"
    with pytest.raises(Unauthenticated):
        await Connection.open(stack.nats_url, provider.token("ops", key=old))
    await eventually(lambda: connected.refused)
    await connected.close()
    stack.start("policy-1")
