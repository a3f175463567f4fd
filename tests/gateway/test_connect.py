"""Connect links, as a program uses them, and as a person does in Chromium at the size of a phone."""

import asyncio
import os
import secrets
import socket
from datetime import UTC, datetime

import pytest
from playwright.async_api import async_playwright, expect

from postroom.dev.dovecot_config import MailOptions
from postroom.leases.links import MailboxLinks
from postroom.runtime import stores
from postroom.runtime.table import Table
from tests.gateway.test_browser import CHROMIUM, PHONE, WORST_CONTRAST
from tests.support.core import core_bus
from tests.support.graph import Graph
from tests.support.oauth import Provider
from tests.support.waiting import TIMEOUT, eventually

AGENTS = {"helper": {"mailboxes": {"support": ["read", "write"]}}, "owner": {"admin": True}}


@pytest.fixture(scope="module")
def provider():
    with Provider() as local:
        yield local


@pytest.fixture(scope="module")
def inner():
    """A listener on loopback that the rules deny. It stands for the operator's own network."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture(scope="module")
def stack(make_module_stack, provider, inner):
    rules = {"ALLOW": "localhost 127.0.0.1", "DENY": f"127.0.0.1:{inner.getsockname()[1]}"}
    return make_module_stack(
        {"policy": 1, "leases": 2, "worker": 1, "sender": 1, "gateway": 1},
        environment={f"POSTROOM_TENANT_HOSTS_{name}": value for name, value in rules.items()}
        | {"POSTROOM_LOG_LEVEL": "debug"},
        # The local provider's token endpoint has no TLS.
        service_environment={"leases": {"POSTROOM_TENANT_HOSTS_INSECURE": "true"}},
        mail=MailOptions(introspection_url=f"{provider.url}/who"),
    )


@pytest.fixture
async def tenant(stack, make_tenant):
    """Its mailbox has no secret yet. `owner` is its admin, and `link()` makes a link."""
    made = await make_tenant(agents=AGENTS, store_secrets=False)
    made.owner = await made.connect("owner")

    async def link(**fields):
        return (await made.owner.call("connect_link", id="support", **fields)).url

    made.link = link
    return made


def assert_untouched(listener):
    with pytest.raises(BlockingIOError):
        listener.accept()


async def assert_mail_flows(tenant):
    await tenant.wait_until()
    helper = await tenant.connect()
    tenant.deliver(subject="First")
    mail = await helper.next_message()
    assert (await helper.call("reply", uid=mail.uid, body="Hello.", wait=30)).state == "sent"


async def refusal(http, url, body, status=400):
    answer = await http().post(url, json=body)
    assert answer.status_code == status, answer.text
    return answer.json()["error"]["message"]


async def test_a_program_connects_a_mailbox_once_and_the_password_is_only_in_vault(stack, tenant, http):
    password, url = f"pä:ss {secrets.token_hex(8)}", await tenant.link()
    await asyncio.to_thread(stack.mail.set_password, tenant.address(), password)
    secret = stack.mail.secret(tenant.address())
    answers = await asyncio.gather(*(http().post(url, json=secret) for _ in range(3)))
    assert sorted(answer.status_code for answer in answers) == [200, 404, 404]
    assert "has been used" in await refusal(http, url, secret, 404)
    assert stack.vault.read_secret(tenant.ref()).items() > secret.items()
    await assert_mail_flows(tenant)
    trail = (await tenant.owner.call("audit")).entries
    assert {"connect_link", "connect"} <= {entry.what for entry in trail}
    stored = [file.read_bytes() for file in (stack.folder / "nats").rglob("*.blk")]
    assert any(tenant.address().encode() in each for each in stored)
    seen = b"".join([*stored, stack.logs().encode(), *(answer.content for answer in answers)])
    assert password[-16:].encode() not in seen and url.rpartition(".")[2].encode() not in seen


async def test_what_fails_is_named_and_leaves_the_working_secret_and_the_link(stack, tenant, http, inner):
    tenant.write_secret()
    url, good = await tenant.link(), stack.mail.secret(tenant.address())
    imap, smtp = good["email_url"].split()
    denied = f"localhost:{inner.getsockname()[1]}"
    for changes, cause in (
        ({"email_token": f"{tenant.address()}:wrong"}, "email_token: The mail server did not accept"),
        ({"email_smtp_token": f"{tenant.address()}:wrong"}, "email_token: Mail can be read, but"),
        ({"email_token": "no-colon"}, "email_token must be login:password"),
        ({"email_url": f"imaps://{denied} {smtp}"}, "is not a public host"),
        ({"email_url": f"{imap} smtp://{denied}"}, "is not a public host"),
        ({"email_url": f"imap+insecure://localhost:{stack.mail.ports.imap}"}, "only over TLS"),
        ({"email_url": f"{imap} smtp+insecure://localhost:{stack.mail.ports.smtp}"}, "only over TLS"),
        ({"email_url": f"{imap} {smtp}?auth=none"}, "for operators alone"),
        ({"email_url": f"{imap} {smtp}?from=boss@elsewhere.test"}, "neither the mailbox's address"),
        ({"email_link": ""}, "email_link: unknown key"),
        ({"grant": {"client_id": "a", "refresh_token": "b", "token_url": f"https://{denied}/"}}, "not a public host"),
    ):
        assert cause in await refusal(http, url, good | changes), changes
    assert "over 64 KiB" in await refusal(http, url, good | {"email_token": "a" * 70_000}, 413)
    assert stack.vault.read_secret(tenant.ref()) == good
    assert_untouched(inner)
    over_tls = f"imap://localhost:{stack.mail.ports.imap} smtps://localhost:{stack.mail.ports.smtps}"
    assert (await http().post(url, json=good | {"email_url": over_tls})).json()["result"]["can_send"]


async def test_a_stored_host_of_a_tenant_is_checked_at_each_login(stack, tenant, inner):
    denied = f"localhost:{inner.getsockname()[1]}"
    graph = {"email_url": f"imaps://{denied} graph://{denied}", "email_auth": "xoauth2", "email_graph_token": "a"}
    for fields in ({"email_url": f"imaps://{denied} smtp://{denied}"}, graph):
        tenant.write_secret(email_link="1", **fields)
        failed = [each for each in (await tenant.owner.call("doctor", mailbox="support")).findings if not each.ok]
        assert ["is not a public host" in each.detail for each in failed] == [True, True], failed
    grant = {"link": "1", "client_id": "a", "refresh_token": "b", "token_url": f"https://{denied}/"}
    stack.vault.client().write_data(f"postroom/data/grants/{tenant.ref()}", data={"data": grant})
    assert "is not a public host" in await eventually(lambda: stack.vault.read_secret(tenant.ref()).get("email_error"))
    assert_untouched(inner)


async def test_a_grant_of_the_tenant_is_refreshed_and_sends_by_graph(stack, tenant, http, provider):
    application = provider.register(tenant.address())
    with Graph(stack.mail, lambda token, user: provider.graph_tokens.get(token, [None])[0] == user) as graph:
        posted = {"email_url": graph.email_url, "email_token": tenant.address(), "grant": provider.grant(application)}
        answer = await http().post(await tenant.link(), json=posted)
        assert answer.status_code == 200, answer.text
        await eventually(lambda: stack.vault.read_secret(tenant.ref()).get("email_grant"))
        await assert_mail_flows(tenant)
        assert (len(graph.sent), application.refusals) == (1, 0)


async def test_a_secret_from_a_link_gets_no_token_of_the_operators_grant(stack, make_tenant, provider):
    tenant = await make_tenant({"support": {}, "sales": {}}, store_secrets=False)
    tenant.write_secret(email_token=tenant.address(), email_auth="xoauth2", email_link="1")
    tenant.write_secret("sales", email_token=tenant.address("sales"), email_auth="xoauth2")
    grant = provider.grant(provider.register(tenant.address("sales")))
    stack.vault.client().write_data(f"postroom/data/grants/{tenant.id}", data={"data": grant})
    await eventually(lambda: stack.vault.read_secret(tenant.ref("sales")).get("email_grant"))
    assert stack.vault.read_secret(tenant.ref())["email_token"] == tenant.address()


async def test_a_link_ends_with_its_key_its_address_and_its_time(stack, tenant, http, postroom):
    secret, url = stack.mail.secret(tenant.address()), await tenant.link()
    dead = await refusal(http, url + "0", secret, 404)
    assert await refusal(http, url.replace("support", "nobody"), secret, 404) == dead
    key = await tenant.owner.call("key_create", agent="owner")
    by_key = (await (await tenant.connect(key=key.key)).call("connect_link", id="support")).url
    await tenant.owner.call("key_revoke", id=key.id)
    assert await refusal(http, by_key, secret, 404) == dead
    assert (await http().get(url)).status_code == 200
    await tenant.owner.call("put_mailbox", id="support", settings={"address": f"other@{tenant.domain}"})
    assert await refusal(http, url, secret, 404) == dead

    postroom.as_operator(stack)
    url = (await postroom("mailbox", "link", tenant.ref())).out.strip()
    assert (await http().get(url)).status_code == 200
    async with core_bus(stack, "leases") as bus:
        records = Table(bus, stores.LEASES, MailboxLinks)
        record = await records.get(name := f"{tenant.ref()}.connect.links")
        expired = [each.model_copy(update={"expires": datetime.now(UTC)}) for each in record.links]
        await records.put(name, record.model_copy(update={"links": expired}))
    assert await refusal(http, url, secret, 404) == dead


async def test_a_link_is_no_way_to_guess_passwords(stack, tenant, http):
    url, wrong = await tenant.link(), stack.mail.secret(tenant.address())
    wrong["email_url"] = f"imap+insecure://localhost:{stack.mail.ports.imap}"  # The worker refuses this at once.
    assert [(await http().post(url, json=wrong)).status_code for _ in range(21)] == [400] * 20 + [429]
    assert "too many attempts" in await refusal(http, await tenant.link(), wrong, 429)


async def test_a_link_needs_an_admin_a_mailbox_and_a_plain_return_url(tenant):
    assert (await (await tenant.connect()).refusal("connect_link", id="support")).code == "forbidden"
    assert (await tenant.owner.refusal("connect_link", id="nobody")).message.startswith("id: ")
    for url in ("javascript:alert(1)", "//a.test", "https://a.test@b.test", "https://a.test\\@b.test", "https://a/\n"):
        assert (await tenant.owner.refusal("connect_link", id="support", return_url=url)).message.startswith(
            "return_url"
        )


async def test_an_operator_does_not_vouch_for_a_tenants_servers_by_accident(stack, tenant, postroom):
    postroom.as_operator(stack)
    tenant.write_secret(email_link="1")
    refused = await postroom("secret", "set", tenant.ref(), stdin=stack.mail.password.encode(), exits=5)
    assert "came through a connect link" in refused.err


@pytest.fixture
async def phone(stack):
    if not CHROMIUM:
        pytest.skip("connect links were NOT tested in a browser: no chromium on PATH (apt-get install chromium)")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        page = await browser.new_page(viewport=PHONE, is_mobile=True, has_touch=True)
        page.set_default_timeout(TIMEOUT * 1000)
        expect.set_options(timeout=TIMEOUT * 1000)
        page.asked, complaints = [], []
        page.on("request", lambda request: page.asked.append(request))
        page.on("console", lambda message: "status of 4" in message.text or complaints.append(message.text))
        yield page
        await browser.close()
    assert complaints == []


async def look_at(page, name):
    assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert await page.evaluate(WORST_CONTRAST) >= 4.5
    if folder := os.environ.get("POSTROOM_SCREENSHOTS"):
        await page.screenshot(path=f"{folder}/connect-{name}.png", full_page=True)


async def assert_no_other_site_saw(page, stack, url):
    others = [each for each in page.asked if not each.url.startswith(stack.url("gateway"))]
    assert others
    for request in others:
        assert url.rpartition(".")[2] not in request.url and "referer" not in await request.all_headers()


async def test_an_owner_mistypes_the_password_and_then_connects(stack, tenant, phone):
    back = f'{stack.url("worker")}/healthz?next="><script>alert(1)</script>'
    shown = await phone.goto(url := await tenant.link(return_url=back))
    assert shown.headers["content-security-policy"].startswith("default-src 'none'; style-src 'self'")
    for provider, advice in (("Gmail", "an app password"), ("Microsoft", "takes no password")):
        await phone.get_by_role("link", name=provider).tap()
        await expect(phone.get_by_text(advice)).to_be_visible()
        await phone.get_by_role("link", name="Pick another provider").tap()
    await phone.get_by_role("link", name="Another provider").tap()
    await phone.get_by_label("IMAP").fill(f" localhost:{stack.mail.ports.imaps} ")
    await phone.get_by_label("SMTP").fill(f"localhost:{stack.mail.ports.smtp}")
    await phone.get_by_label("Password").fill("not-the-password")
    await phone.get_by_role("button", name="Connect").tap()
    await expect(phone.get_by_role("alert")).to_contain_text("did not accept this login and password")
    assert "not-the-password" not in await phone.content()
    await look_at(phone, "refused")

    await phone.get_by_label("Password").fill(stack.mail.password)
    await phone.get_by_role("button", name="Connect").tap()
    await expect(phone.get_by_role("status")).to_contain_text(f"{tenant.address()} works")
    assert await phone.locator("script").count() == 0
    await look_at(phone, "done")
    await phone.get_by_role("link", name="Continue to 127.0.0.1").tap()
    await phone.wait_for_url(lambda at: "/healthz" in at)
    await assert_no_other_site_saw(phone, stack, url)
    await phone.goto(url)
    await expect(phone.get_by_role("alert")).to_contain_text("has been used")
    await assert_mail_flows(tenant)


async def test_an_owner_signs_in_with_the_wrong_account_and_then_the_right_one(stack, tenant, phone, provider):
    application = provider.register(f"private@{tenant.domain}")
    fields = provider.grant(application, label="Acme Mail", authorize_url=provider.url, email_url=stack.mail.url)
    vault, path = stack.vault.client(), "postroom/data/applications/acme"
    vault.write_data(path, data={"data": fields})
    await phone.goto(url := await tenant.link())
    await look_at(phone, "providers")
    await phone.get_by_role("link", name="Sign in with Acme Mail").tap()
    await expect(phone.get_by_role("alert")).to_contain_text(f"Sign in as {tenant.address()}")
    await phone.goto(f"{stack.url('gateway')}/connect/callback?code=theirs&state=theirs")
    await expect(phone.get_by_role("alert")).to_contain_text("not the sign-in that was last begun")
    assert stack.vault.read_secret(tenant.ref()) is None

    application.login = tenant.address()
    await phone.get_by_role("link", name="Sign in with Acme Mail").tap()
    await expect(phone.get_by_role("status")).to_contain_text("works")
    await assert_no_other_site_saw(phone, stack, url)
    await eventually(lambda: stack.vault.read_secret(tenant.ref()).get("email_grant"))
    await assert_mail_flows(tenant)
    assert tenant.submissions()[0]["mechanism"] == "XOAUTH2"
    assert not any(
        each in stack.logs() for each in (application.secret, application.refresh_token, *application.issued)
    )

    # The operator changes the application's secret in one place, and the grant goes on working.
    application.secret, issued = "a-new-secret", len(application.issued)
    vault.write_data(path, data={"data": fields | {"client_secret": application.secret}})
    stack.vault.write_secret(tenant.ref(), stack.vault.read_secret(tenant.ref()) | {"email_grant": "older"})
    await tenant.owner.call("mailbox_retry", target=tenant.ref())
    await eventually(lambda: len(application.issued) > issued)
    assert application.refusals == 0
