import asyncio
import json

import pytest

from postroom.cli import exits
from postroom.cli.main import run
from postroom.cli.operator.secret import parse_entries
from postroom.contract.errors import Invalid
from tests.support.tenants import Tenant
from tests.support.vault_operator import VaultOperator
from tests.support.waiting import eventually


@pytest.fixture
def secret_set(stack, monkeypatch, tmp_path, capsys):
    """Run the command with a token that has only the operators' policy. Gives its exit code and its JSON."""
    operator = VaultOperator(stack, monkeypatch, tmp_path)
    token = stack.vault.client().auth.token.create(policies=["postroom-operator"])["auth"]["client_token"]
    operator.sets(VAULT_TOKEN=token)

    async def command(typed, *arguments, **variables):
        operator.sets(**variables)
        operator.types(typed)
        code = await asyncio.to_thread(run, ["secret", "set", *arguments, "--json"])
        said = capsys.readouterr()
        assert not any(secret in said.out + said.err for secret in (stack.mail.password, "hunter2", token))
        return code, json.loads(said.out)

    return command


async def test_a_working_password_is_stored_and_a_wrong_one_does_not_replace_it(stack, secret_set):
    tenant = Tenant(stack)
    typed = f"\ufeff{stack.mail.password}\r\n"
    code, result = await secret_set(typed, tenant.ref(), "--url", stack.mail.url, "--login", tenant.address())
    assert (code, result["version"], result["announced"]) == (0, 1, False)
    code, result = await secret_set("hunter2 \n", tenant.ref())
    assert code == exits.BY_ERROR["invalid"]
    assert "refused the IMAP login" in result["error"]["message"] and "with a space" in result["error"]["message"]
    assert stack.vault.read_secret(tenant.ref()) == stack.mail.secret(tenant.address())
    assert (await secret_set("hunter2", tenant.ref(), "--no-test"))[1]["version"] == 2


async def test_a_server_that_cannot_be_verified_gets_no_password(stack, secret_set):
    tenant = Tenant(stack)
    tenant.write_secret()
    _, result = await secret_set(stack.mail.password, tenant.ref(), POSTROOM_CA_FILE="")
    assert "certificate is not trusted" in result["error"]["message"]


async def test_the_smtp_login_is_tried_too(stack, secret_set):
    tenant = Tenant(stack)
    tenant.write_secret(email_url=f"{stack.mail.url.split()[0]} smtp://127.0.0.1:{stack.ports['no-smtp']}")
    code, result = await secret_set(stack.mail.password, tenant.ref())
    assert code == exits.BY_ERROR["unavailable"] and "SMTP server" in result["error"]["message"]


async def test_a_separate_smtp_login_outlasts_a_new_password_and_follows_to_no_other_server(stack, secret_set):
    tenant, password = Tenant(stack), stack.mail.password
    stack.mail.passwords.set(relay := f"relay@{tenant.domain}", "relay password")
    options = tenant.ref(), "--url", stack.mail.url, "--login", tenant.address(), "--send-login", relay
    assert "535" in (await secret_set(password, *options))[1]["error"]["message"]
    assert (await secret_set(f"{password}\r\nrelay password\r\n", *options))[0] == 0
    assert (await secret_set(password, tenant.ref()))[0] == 0
    assert stack.vault.read_secret(tenant.ref())["email_smtp_token"] == f"{relay}:relay password"
    elsewhere = f"{stack.mail.url.split()[0]} smtps://localhost:{stack.mail.ports.smtps}"
    assert (await secret_set(password, tenant.ref(), "--url", elsewhere))[0] == 0
    assert "email_smtp_token" not in stack.vault.read_secret(tenant.ref())


async def test_in_bulk_each_password_that_works_is_stored_and_the_others_are_named(stack, secret_set):
    tenant = Tenant(stack)
    passwords = {"a": stack.mail.password, "b": "hunter2", "c": stack.mail.password}
    rows = [f"{tenant.ref(name)},{tenant.address(name)},{password}" for name, password in passwords.items()]
    code, result = await secret_set("\n".join(["mailbox,login,password", *rows]), "--url", stack.mail.url)
    assert (code, list(result["failed"])) == (exits.NO, [tenant.ref("b")])
    assert [bool(stack.vault.read_secret(tenant.ref(name))) for name in passwords] == [True, False, True]


async def test_a_new_password_frees_a_parked_mailbox_and_its_queued_mail(stack, tenant, agent, secret_set):
    tenant.write_secret(email_token=f"{tenant.address()}:old")
    waiting = await agent.call("send", to=[tenant.partner], subject="Hello", body="Hello.")

    async def outgoing():
        return await agent.call("outbox", id=waiting["id"])

    async def is_parked():
        return "refused the login" in ((await outgoing())["reason"] or "")

    await eventually(is_parked)
    code, result = await secret_set(stack.mail.password, tenant.ref(), POSTROOM_ADMIN_KEY=stack.admin_key)
    assert (code, result["announced"]) == (0, True)
    assert len(await eventually(tenant.received)) == 1


@pytest.mark.parametrize(
    "text",
    [
        'mailbox,password\nacme.support,"a,b;""c"\n',
        '\n Mailbox ; PASSWORD\n ACME.support ; "a,b;""c"\n;\n\n',
        'sep=;\nmailbox;password;note;\nacme.support;"a,b;""c";new;\n',
        'password\tmailbox\turl\na,b;"c\tacme.support\t',
    ],
)
def test_csv_is_read_as_spreadsheets_save_it(text):
    [entry] = parse_entries(text)
    assert (str(entry.mailbox), entry.url, entry.password) == ("acme.support", "", 'a,b;"c')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Line 1 .* must name the columns"),
        ("acme.support,hunter2", "Line 1 .* must name the columns"),
        ("mailbox,password", "names no mailbox"),
        ("mailbox,password\nhunter2,acme.support", "Line 2 .* not of the form"),
        ("mailbox,password\nacme.support,hunter2,3", "Line 2 .* Quote a cell"),
        ("mailbox,password\nacme.support,", "Line 2 .* password is empty"),
        ('mailbox,password\nacme.support,"hunter2', "Line 2 .* unexpected end"),
        ("mailbox,password\nacme.a,hunter2\nacme.a,hunter2", "Line 3 .* twice"),
    ],
)
def test_malformed_csv_is_refused_by_line_without_repeating_a_cell(text, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        parse_entries(text)
    assert "hunter2" not in refusal.value.message
