"""What docs/compose.md and docs/backup.md promise of a Compose project, on local processes."""

import json
import shutil

import pytest

from postroom.dev import lmtp
from postroom.dev.stack import SERVICES
from tests.deploy.compose import Project, read_compose
from tests.deploy.demo import answers_to, assert_the_agent_answers, call, read, write_as_ada
from tests.deploy.host import HTTP, until

pytestmark = pytest.mark.timeout(600)
BACKED_UP = ("credentials", "backups", "vault", "vault-keys")


@pytest.fixture(scope="module")
def project(host):
    started = Project(host)
    started.up("demo")
    return started


def operator(project, action, **request):
    return call(project, read(project, "operator/admin-key"), action, **request)["result"]


def test_three_workers_share_the_mailboxes(project):
    project.up("demo", worker=3)
    until(lambda: len(operator(project, "health")["workers"]) == 3, "three workers")
    assert_the_agent_answers(project)
    project.stop("worker")
    project.up("demo", worker=1)


def test_down_and_up_keep_the_credentials_and_the_mail_that_was_waiting(project):
    key = read(project, "operator/admin-key")
    project.stop("agent")
    subject = write_as_ada(project)
    statuses = project.down()
    assert [statuses[f"{name}-1"] for name in (*SERVICES, "unseal")] == [0] * (len(SERVICES) + 1)
    project.up("demo")
    assert read(project, "operator/admin-key") == key
    assert answers_to(project, subject) == [f"Re: {subject}"]


def test_after_a_power_cut_vault_is_unsealed_and_mail_flows_with_no_job_run(project):
    project.reboot()
    assert_the_agent_answers(project)


@pytest.mark.parametrize(
    ("credentials", "restarted"),
    [
        (["admin-key"], ["policy"]),
        (["callout-seed"], ["nats", "policy"]),
        (["nats-password-worker"], ["nats", "worker"]),
        ([f"nats-password-{user}" for user in ("policy", "sender", "leases")], ["nats", "policy", "sender", "leases"]),
        (["console-secret"], ["gateway"]),
    ],
    ids=lambda names: "+".join(names),
)
def test_a_rotation_retires_the_old_credential_and_loses_no_mail(project, credentials, restarted):
    old = {name: read(project, f"credentials/{name}") for name in credentials}
    subject = write_as_ada(project)
    project.run("setup", *(f"--rotate={name}" for name in credentials))
    project.run("nats-config")
    project.restart(*restarted)
    project.run("cli", "selftest", "--gateway=http://gateway:8000")
    assert answers_to(project, subject) == [f"Re: {subject}"]
    in_use = "".join(file.read_text() for name in SERVICES for file in (project.volumes / name).iterdir())
    assert not any(text in in_use + read(project, "nats/nats.conf") for text in old.values())
    if "admin-key" in old:
        assert call(project, old["admin-key"], "health")["error"]["code"] == "unauthenticated"


def test_a_rotated_vault_login_stops_working(project):
    old = {"role_id": read(project, "leases/vault-role-id"), "secret_id": read(project, "leases/vault-secret-id")}
    login = f"{project.url('vault', 8200)}/v1/auth/approle/login"
    assert HTTP.post(login, json=old).is_success
    project.run("vault-setup", "--rotate")
    project.restart("leases")
    assert HTTP.post(login, json=old).is_client_error
    project.run("cli", "selftest")


def test_the_operators_container_applies_a_fleet_stores_a_secret_and_makes_a_key(project, tmp_path):
    mail = json.loads(read(project, "mail/mail.json"))
    fleet = (
        "tenants: {shop: {mailboxes: {info: {address: info@shop.test}}, agents: {bot: {mailboxes: {info: [read]}}}}}"
    )
    project.run("cli", "apply", "-", stdin=fleet)
    login = [f"--url={mail['email_url']}", "--login=info@shop.test"]
    project.run("cli", "secret", "set", "shop.info", *login, stdin=mail["password"])
    key = json.loads(project.run("cli", "key", "create", "shop.bot", "--json").splitlines()[-1])["key"]
    until(lambda: call(project, key, "has_unread")["ok"], "the mailbox to be watched")


def test_the_mailroom_archives_to_its_volume(project):
    key = operator(project, "key_create", agent="partner.ada")["key"]
    project.services = read_compose(POSTROOM_MAILROOM_KEY=key)["services"]
    project.up("demo", "mailroom")
    newsletter = b"From: news@shop.test\r\nList-Id: <news.shop.test>\r\nSubject: Sale\r\n\r\nHi\r\n"
    lmtp.deliver(project.host.address("mail-1"), 1024, "news@shop.test", ["ada@partner.test"], newsletter)
    until(lambda: list((project.volumes / "archive").rglob("*.md")), "the newsletter to be archived")
    assert project.stop("mailroom") == {"mailroom-1": 0}


def test_the_steps_of_a_backup_and_a_restore_bring_the_fleet_back_and_send_nothing_twice(project, tmp_path):
    def waiting():
        return {mail["subject"] for mail in operator(project, "list_outbox", state="queued")["outgoing"]}

    def copies(subject):
        found = call(project, read(project, "demo/acme.helper"), "search", subject=subject)
        return found["ok"] and len(found["result"]["messages"])

    project.stop("sender")
    queued = write_as_ada(project)
    project.run("backup")
    project.stop("vault")
    for volume in BACKED_UP:
        shutil.copytree(project.volumes / volume, tmp_path / volume)
    project.up("demo")
    answers_to(project, queued)
    project.stop("agent")
    later = write_as_ada(project)
    until(lambda: copies(later), "the mail that came after the backup")

    project.down()
    for volume in project.volumes.iterdir():
        if volume.name not in ("mail", "demo"):  # The provider, and the agents' own keys.
            shutil.rmtree(volume)
    for volume in BACKED_UP:
        shutil.copytree(tmp_path / volume, project.volumes / volume)
    project.run("setup")
    project.run("nats-config")
    project.restart("nats")
    project.run("backup", "restore", "/var/lib/postroom/backups")
    project.up("demo", sender=0)
    until(lambda: {queued, f"Re: {later}"} <= waiting(), "the agent to catch up")  # The first has gone out already.
    project.up("demo", sender=1)

    assert answers_to(project, later) == [f"Re: {later}"]
    assert copies(queued) == 1
    assert answers_to(project, queued) == [f"Re: {queued}"]
