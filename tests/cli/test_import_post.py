import json

import pytest

from postroom.cli.operator.import_post import Configuration, plan_import
from postroom.contract.errors import Invalid

IMAP = {"host": "imap.example.test", "port": 993, "username": "ada@example.test", "password": "p:w"}
SMTP = IMAP | {"host": "smtp.example.test", "port": 587}


def plan(servers, **addresses):
    return plan_import(Configuration.model_validate({"servers": servers}), addresses, None)


async def test_an_imported_server_is_watched_and_its_script_runs(stack, make_tenant, postroom):
    tenant = await make_tenant({"work": {}}, apply=False)
    login = {"host": " localhost ", "username": tenant.address("work"), "password": stack.mail.password}
    server = {
        "credentials": login | {"port": stack.mail.ports.imaps, "security": "tls"},
        "smtp": {"credentials": login | {"port": stack.mail.ports.smtp}},
        "idle": True,
        "command": 'echo "$POST_SERVER: $POST_SUBJECT" > ran',
    }
    text = json.dumps({"servers": {"Work": server}, "httpPort": 8025}, indent=2)
    (postroom.folder / "post.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    postroom.as_operator(stack)
    command = ("import", "post", "post.json", "--tenant", tenant.id)

    await postroom(*command, "--dry-run")
    assert not stack.vault.read_secret(tenant.ref("work")) and not (postroom.folder / "fleet.yaml").exists()
    imported = await postroom(*command, "--json")
    assert "means nobody" in imported.err
    assert stack.mail.password not in imported.out + imported.err + (postroom.folder / "fleet.yaml").read_text()
    assert "--output" in (await postroom(*command, exits=13)).err

    tenant.deliver("work", subject="Hello")
    running = postroom.start("sh", "-ec", "\n".join(imported.json.next) + " --limit 1")
    assert await running.exit_code() == 0, running.output
    assert (postroom.folder / "ran").read_text() == "work: Hello\n"


@pytest.mark.parametrize(
    ("imap_port", "smtp_port", "url"),
    [
        (993, 587, "imaps://imap.example.test:993 smtp://smtp.example.test:587"),
        (143, 465, "imap://imap.example.test:143 smtps://smtp.example.test:465"),
    ],
)
def test_ports_choose_tls_or_starttls_as_in_post(imap_port, smtp_port, url):
    server = {"credentials": IMAP | {"port": imap_port}, "smtp": {"credentials": SMTP | {"port": smtp_port}}}
    assert plan({"work": server}).secrets == {"work": (url, "ada@example.test", "p:w")}


def test_what_cannot_be_carried_over_is_named():
    found = plan(
        {
            "keychain": {},
            "named": {"idleMailbox": "Projects/Active"},
            "relay": {"credentials": IMAP, "smtp": {"credentials": SMTP | {"password": "other"}}, "command": "x"},
        },
        named="ada@example.test",
    )
    assert (list(found.mailboxes), found.mailboxes["named"]["watch"]) == (["named", "relay"], ["Projects/Active"])
    assert found.secrets["relay"][3] == "ada@example.test:other"
    for words in ("keychain is LEFT OUT", "named has its password in the Keychain", "`idle` is off"):
        assert words in " ".join(found.warnings)


def test_posts_first_format_is_read_too():
    assert plan([{"id": "old", "name": "Old", **IMAP}]).secrets["old"][0] == "imaps://imap.example.test:993"


def test_two_servers_never_share_an_id():
    with pytest.raises(Invalid, match="both have the id my-work"):
        plan({"My Work": {"credentials": IMAP}, "my.work": {"credentials": IMAP}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"servers": {,}}', "post.json:2: not JSON"),
        ("[]", "servers: required"),
        ('{"servers": {}}', "no server to import"),
        ('{"servers": {"a": {}, "a": {}}}', "'a' is given twice"),
        ('{"servers": {"a": {"credentials": {"password": "hunter2"}}}}', "servers.a.credentials.host: required"),
    ],
)
async def test_a_bad_file_is_refused_with_the_place_and_no_password(postroom, text, cause):
    (postroom.folder / "post.json").write_text(text)
    said = (await postroom("import", "post", "post.json", exits=5)).err
    assert cause in said and "hunter2" not in said
