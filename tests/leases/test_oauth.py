import asyncio
import json

import httpx
import pytest

from postroom.cli.main import run
from postroom.cli.operator.logins import try_logins
from postroom.contract.errors import Invalid
from postroom.leases.oauth_grant import OAuthGrant
from postroom.runtime.secret import NoSecret, parse_secret
from tests.support.graph import Graph
from tests.support.waiting import eventually


def store_grant(stack, name, fields):
    stack.vault.client().write_data(f"postroom/data/grants/{name}", data={"data": fields})


def stored_grant(stack, name):
    return stack.vault.client().read(f"postroom/data/grants/{name}")["data"]["data"]


async def use_oauth(tenant, name, fields, mailboxes=("support",), auth="xoauth2"):
    for mailbox in mailboxes:
        tenant.write_secret(mailbox, email_token=tenant.address(mailbox), email_auth=auth)
    store_grant(tenant.stack, name, fields)
    await tenant.announce()


async def sign_in(provider, capsys, said):
    """Follow the link that a running command prints, and return it."""

    def link():
        said.extend(capsys.readouterr().err.split())
        return next((word for word in said if word.startswith(provider.url)), None)

    async with httpx.AsyncClient(trust_env=False, verify=False) as browser:
        back = (await browser.get(url := await eventually(link))).headers["Location"]
        assert (await browser.get(back.replace("state=", "state=x"))).status_code == 404
        assert (await browser.get(back)).status_code == 200
    return httpx.URL(url)


@pytest.fixture
def graph(stack, provider):
    with Graph(stack.mail, lambda token, user: provider.graph_tokens.get(token, [None])[0] == user) as server:
        yield server


async def secret_of(tenant, mailbox="support", unlike=None):
    def read():
        try:
            secret = parse_secret(tenant.stack.vault.read_secret(tenant.ref(mailbox)))
        except NoSecret:
            return None
        return secret.password != unlike and secret

    return await eventually(read)


@pytest.mark.parametrize(
    ("auth", "changes"), [("xoauth2", {}), ("oauthbearer", {"refresh_token": "", "client_auth": "basic"})]
)
async def test_a_grant_becomes_a_token_that_logs_in_to_imap_and_sends_mail(stack, provider, tenant, auth, changes):
    application = provider.register(tenant.address())
    await use_oauth(tenant, tenant.ref(), provider.grant(application, **changes), auth=auth)
    await tenant.reaches(await tenant.queue(), "sent")
    assert tenant.submissions()[0]["mechanism"] == auth.upper()
    await try_logins(await secret_of(tenant), stack.mail.tls)
    readable = str(stack.vault.read_secret(tenant.ref()))
    assert application.secret not in readable and application.refresh_token not in readable
    assert len(application.issued) == 1
    assert not any(secret in stack.logs() for secret in (application.secret, *application.issued))


@pytest.mark.parametrize("auth", ["xoauth2", "oauthbearer"])
async def test_a_token_that_the_server_refuses_parks_the_mail(tenant, auth):
    tenant.write_secret(email_token=f"{tenant.address()}:not-a-token", email_auth=auth)
    await tenant.reaches(await tenant.queue(), "queued", "refused the login: 535")


async def test_two_replicas_never_use_a_refresh_token_twice(stack, provider, tenant):
    application = provider.register(tenant.address(), life=1)
    await use_oauth(tenant, tenant.ref(), provider.grant(application))
    await eventually(lambda: len(application.issued) >= 4)
    application.life = 3600
    await eventually(lambda: stored_grant(stack, tenant.ref())["refresh_token"] == application.refresh_token)
    assert application.refusals == 0


async def test_a_token_rotated_as_vault_goes_away_is_stored_when_it_is_back(stack, provider, tenant):
    application = provider.register(tenant.address(), before_answer=stack.vault.seal)
    await use_oauth(tenant, tenant.ref(), provider.grant(application))
    try:
        await eventually(lambda: "to store a rotated refresh token" in stack.logs("leases"))
    finally:
        application.before_answer = None
        stack.vault.unseal()
    await secret_of(tenant)
    assert stored_grant(stack, tenant.ref())["refresh_token"] == application.refresh_token
    assert application.refusals == 0


async def test_a_grant_that_an_operator_replaces_during_a_refresh_is_not_overwritten(stack, provider, tenant):
    new = provider.register(tenant.address())
    old = provider.register(
        tenant.address(), before_answer=lambda: store_grant(stack, tenant.ref(), provider.grant(new))
    )
    await use_oauth(tenant, tenant.ref(), provider.grant(old))
    assert (await secret_of(tenant)).password in new.issued
    assert stored_grant(stack, tenant.ref())["refresh_token"] == new.refresh_token


async def test_a_shared_grant_is_asked_once_for_all_and_leaves_passwords_alone(stack, provider, tenant):
    tenant.mailboxes["legal"] = {}
    await tenant.apply()
    application = provider.register(tenant.address())
    await use_oauth(tenant, tenant.id, provider.grant(application, refresh_token=""))
    await secret_of(tenant)
    tenant.write_secret("sales", email_token=tenant.address("sales"), email_auth="xoauth2")
    await tenant.announce()
    joined = await secret_of(tenant, "sales")
    assert ([joined.password], joined.login) == (application.issued, tenant.address("sales"))
    assert stack.vault.read_secret(tenant.ref("legal")) == stack.mail.secret(tenant.address("legal"))


async def test_a_refused_grant_is_named_on_waiting_mail_and_a_new_one_frees_it(stack, provider, tenant):
    application = provider.register(tenant.address())
    await use_oauth(tenant, tenant.ref(), provider.grant(application, refresh_token="revoked-token"))
    await eventually(lambda: "email_error" in stack.vault.read_secret(tenant.ref()))
    record = await tenant.queue()
    await tenant.reaches(record, "queued", "invalid_grant Bad: [hidden]")
    assert application.refusals <= 2 and "revoked-token" not in stack.logs("leases")
    await use_oauth(tenant, tenant.ref(), provider.grant(application), mailboxes=())
    await tenant.reaches(record, "sent")


async def test_a_provider_that_is_down_is_asked_again(stack, provider, tenant):
    application = provider.register(tenant.address(), is_down=True)
    await use_oauth(tenant, tenant.ref(), provider.grant(application))
    await eventually(lambda: "HTTP 503" in stack.vault.read_secret(tenant.ref()).get("email_error", ""))
    application.is_down = False
    await secret_of(tenant)
    assert "email_error" not in stack.vault.read_secret(tenant.ref())


@pytest.mark.parametrize("flow", [[], ["--client-credentials", "--shared"]], ids=["consent", "client credentials"])
async def test_secret_oauth_gets_the_first_token_and_leases_takes_over(stack, provider, tenant, flow, operator, capsys):
    application, said = provider.register(tenant.address()), []
    operator.types(f"{application.secret}\r\n")
    arguments = ["secret", "oauth", tenant.ref(), "--login", tenant.address(), "--client-id", application.id, *flow]
    arguments += ["--url", stack.mail.url, "--token-url", f"{provider.url}/token", "--authorize-url", provider.url]
    command = asyncio.create_task(asyncio.to_thread(run, arguments))
    if not flow:
        await sign_in(provider, capsys, said)
    assert await command == 0
    await tenant.announce()
    await secret_of(tenant, unlike=application.issued[0])
    assert application.refusals == 0
    assert application.secret not in "".join([*said, *capsys.readouterr()])


@pytest.mark.parametrize(
    "flow", [["--send-login", "ada@acme.test"], ["--client-credentials"]], ids=["delegated", "app"]
)
async def test_a_grant_for_graph_gives_two_tokens_and_sends_mail(
    stack, provider, tenant, graph, flow, operator, capsys
):
    application = provider.register(tenant.address())
    operator.types(application.secret)
    arguments = ["secret", "set", tenant.ref(), "--graph", application.id, "--url", graph.email_url, *flow]
    command = asyncio.create_task(asyncio.to_thread(run, [*arguments, "--token-url", f"{provider.url}/token"]))
    if "--send-login" in flow:
        asked = (await sign_in(provider, capsys, [])).params
        assert asked["login_hint"] == "ada@acme.test" and "SMTP" not in asked["scope"]
        assert all(right in asked["scope"] for right in ("IMAP.Access", "Mail.Send.Shared", "Mail.ReadWrite.Shared"))
    assert await command == 0
    await tenant.announce()
    renewed = await secret_of(tenant, unlike=application.issued[0])
    assert [renewed.password, renewed.transport_login.password] == application.issued[2:]
    await tenant.reaches(await tenant.queue(), "sent")
    assert (len(graph.sent), len(application.issued), application.refusals) == (1, 4, 0)
    assert not any(token in stack.logs() for token in application.issued)


@pytest.mark.parametrize(
    ("scope", "cause"), [("", "no graph_scope"), ("https://graph.microsoft.com/Mail.Send", "invalid_scope")]
)
async def test_a_grant_that_gives_no_token_for_graph_still_reads(stack, provider, tenant, graph, scope, cause):
    application = provider.register(tenant.address(), may_use_graph=False)
    tenant.write_secret(email_url=graph.email_url, email_token=tenant.address(), email_auth="xoauth2")
    await use_oauth(tenant, tenant.ref(), provider.grant(application, graph_scope=scope), mailboxes=())
    assert (await secret_of(tenant)).password in provider.tokens
    await tenant.reaches(record := await tenant.queue(), "queued", cause)
    # The other replica may still be rotating the first application's refresh token, so that one cannot be stored.
    grant = provider.grant(provider.register(tenant.address()), graph_scope="https://graph.microsoft.com/Mail.Send")
    await use_oauth(tenant, tenant.ref(), grant, mailboxes=())
    await tenant.reaches(record, "sent")


async def test_a_service_account_gives_each_mailbox_a_token_of_its_own(stack, provider, tenant, operator, tmp_path):
    _, key = provider.service_account()
    (file := tmp_path / "key.json").write_text(json.dumps(key, indent=2), "utf-8-sig", newline="\r\n")
    arguments = ["secret", "oauth", tenant.ref(), "--login", tenant.address(), "--url", stack.mail.url, "--shared"]
    assert await asyncio.to_thread(run, [*arguments, "--service-account", str(file)]) == 0
    tenant.mailboxes["legal"] = {}
    await tenant.apply(store_secrets=False)
    await use_oauth(tenant, tenant.id, stored_grant(stack, tenant.id), mailboxes=("legal", "sales"))
    for mailbox in ("support", "sales"):
        assert provider.tokens[(await secret_of(tenant, mailbox)).password][0] == tenant.address(mailbox)
        await tenant.reaches(await tenant.queue(mailbox=mailbox), "sent")
    await eventually(lambda: "No such user" in stack.vault.read_secret(tenant.ref("legal")).get("email_error", ""))
    assert "PRIVATE KEY" not in f"{stack.logs()}{stack.vault.read_secret(tenant.ref())}"


def test_the_presets_ask_as_the_providers_document():
    google = OAuthGrant.parse({"\ufeffProvider": " Google\r\n", "client_id": "c", "refresh_token": "r\n"})
    assert google.endpoint == "https://oauth2.googleapis.com/token"
    assert google.token_request() == {"grant_type": "refresh_token", "refresh_token": "r"}
    microsoft = OAuthGrant.parse({"provider": "microsoft", "directory": "d-1", "client_id": "c", "client_secret": "s"})
    assert microsoft.endpoint == "https://login.microsoftonline.com/d-1/oauth2/v2.0/token"
    assert microsoft.token_request()["scope"] == "https://outlook.office365.com/.default"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"token_url": "http://sso.acme.test/token"}, "https://"),
        ({"token_url": "https://ada:hunter2@sso.acme.test/"}, "no login"),
        ({"token_url": "https://[hunter2"}, "https://"),
        ({}, "neither a provider nor"),
        ({"provider": "hunter2"}, "google or microsoft"),
        ({"provider": "google"}, "no client-credentials"),
        ({"provider": "microsoft"}, "needs the directory"),
        ({"provider": "microsoft", "directory": "../hunter2"}, "id or domain"),
        ({"provider": "google", "private_key": "hunter2"}, "not an RSA key"),
        ({"provider": "google", "refresh_token": 5}, "must be text"),
    ],
)
def test_a_grant_that_cannot_work_is_refused_without_repeating_it(fields, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        OAuthGrant.parse({"client_id": "c", "client_secret": "hunter2", **fields}).token_request()
    assert "hunter2" not in refusal.value.message
