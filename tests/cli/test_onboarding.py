import json
from datetime import UTC, datetime, timedelta

import pytest

from postroom.dev.foreground import describe
from postroom.leases.providers import PROVIDERS, provider_of
from postroom.runtime.secret import parse_secret, parse_urls
from tests.support.graph import Graph
from tests.support.oauth import Provider


@pytest.fixture
async def tenant(make_tenant):
    return await make_tenant({"bot": {}}, apply=False)


async def test_a_mailbox_is_added_to_the_local_stack_with_an_agent_that_starts_from_now(stack, tenant, admin, postroom):
    await admin.call("put_tenant", tenant=tenant.id, quota={"agents": 5})
    (postroom.folder / ".postroom").mkdir()
    (postroom.folder / ".postroom/dev.json").write_text(json.dumps(describe(stack)))
    (env := postroom.folder / ".env").write_text("OTHER=kept")
    with tenant.imap("bot") as imap:
        yesterday = datetime.now(UTC) - timedelta(days=1)
        imap.append("INBOX", f"From: {tenant.partner}\r\nSubject: Old\r\n\r\nHi\r\n", msg_time=yesterday)

    command = ("mailbox", "add", f"bot@{tenant.domain.upper()}", "--tenant", tenant.id)
    added = await postroom(*command, stdin=f"{stack.mail.password}\r\n".encode())
    assert "INBOX has 1 unread mail." in added.out and "never a person's" in added.err
    assert env.read_text().startswith("OTHER=kept\nPOSTROOM_URL=") and env.stat().st_mode & 0o777 == 0o600
    assert stack.mail.password not in added.out + added.err + env.read_text()

    tenant.deliver("bot", subject="New")
    assert [mail.subject for mail in (await postroom("list", "--json")).json.messages] == ["New"]
    assert len((await postroom("list", "--all", "--json")).json.messages) == 2
    assert sorted((await postroom("mailboxes", "--json")).json.mailboxes[0].scopes) == ["draft", "read"]
    await postroom("reply", 2, "--body", "Hi", exits=4)
    assert (await admin.call("usage", tenant=tenant.id)).quota.agents == 5


async def test_a_wrong_password_or_a_name_in_use_changes_nothing(stack, make_tenant, postroom):
    tenant = await make_tenant()
    postroom.as_operator(stack)
    before = (await postroom("fleet", tenant.id)).out
    add = ("mailbox", "add", "--url", stack.mail.url, "--tenant", tenant.id)
    right = stack.mail.password.encode()
    assert "Nothing was stored" in (await postroom(*add, tenant.address("bot"), stdin=b"wrong", exits=5)).err
    assert "--id" in (await postroom(*add, "support@other.test", stdin=right, exits=13)).err
    assert "--agent" in (await postroom(*add, "helper@other.test", stdin=right, exits=13)).err
    assert (await postroom("fleet", tenant.id)).out == before
    assert not stack.vault.read_secret(tenant.ref("bot")) and not (postroom.folder / ".env").exists()

    await postroom(*add, tenant.address("bot"), "--since", "all", stdin=right)
    assert "--env-file" in (await postroom(*add, tenant.address("second"), stdin=right, exits=13)).err
    assert set((await postroom("fleet", tenant.id, "--json")).json.tenants[tenant.id].mailboxes) == {"support", "bot"}


@pytest.mark.parametrize("way", ["graph", "service account", "smtp login"])
async def test_a_mailbox_is_added_with_any_way_to_send(stack, tenant, postroom, way):
    postroom.as_operator(stack)
    with Provider() as provider, Graph(stack.mail) as graph:
        application, (_, key) = provider.register(tenant.address("bot")), provider.service_account()
        (postroom.folder / "key.json").write_text(json.dumps(key))
        to_graph = ["--graph", application.id, "--client-credentials", "--token-url", f"{provider.url}/token"]
        url, options, typed = {  # This stack's Dovecot takes no tokens.
            "graph": (graph.email_url, [*to_graph, "--no-test"], application.secret),
            "service account": (stack.mail.url, ["--service-account", "key.json", "--no-test"], ""),
            "smtp login": (stack.mail.url, ["--send-login", tenant.partner], stack.mail.password),
        }[way]
        add = ("mailbox", "add", tenant.address("bot"), "--tenant", tenant.id, "--url", url)
        await postroom(*add, *options, stdin=typed.encode())
        sending = parse_secret(stack.vault.read_secret(tenant.ref("bot"))).transport_login
    if way == "smtp login":
        assert sending.user == tenant.partner
    else:
        assert sending.password in (provider.graph_tokens if way == "graph" else provider.tokens)
        assert stack.vault.client().read(f"postroom/data/grants/{tenant.ref('bot')}")


async def test_a_secret_that_is_in_vault_already_is_tested_and_kept(stack, tenant, postroom):
    postroom.as_operator(stack)
    add = ("mailbox", "add", tenant.address("bot"), "--tenant", tenant.id, "--stored")
    assert "finds no secret" in (await postroom(*add, exits=6)).err
    tenant.write_secret("bot")
    assert "The IMAP and SMTP logins work." in (await postroom(*add)).out
    assert (await postroom("list")).out.startswith("No unread mail")


async def test_no_password_is_asked_for_a_host_that_would_be_a_guess(postroom):
    assert "--url" in (await postroom("mailbox", "add", "bot@example.test", exits=5)).err
    assert (
        "secret oauth" in (await postroom("mailbox", "add", "b@example.test", "--provider", "Microsoft", exits=5)).err
    )


def test_every_known_provider_is_reached_over_tls():
    assert parse_urls(provider_of("agent@gmail.com").email_url)[0].host == "imap.gmail.com"
    assert provider_of("agent@notgmail.com") is None
    for provider in PROVIDERS.values():
        imap, smtp, *_ = parse_urls(provider.email_url)
        assert imap.security == "tls" and smtp.security != "none"
