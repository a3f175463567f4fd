"""compose.yaml as Compose reads it, and its own commands, variables and mounted files run as local processes."""

import json
import re

import pytest

from postroom.dev.stack import SERVICES
from postroom.runtime.settings import Settings
from tests.deploy.compose import Project, read_compose
from tests.deploy.demo import assert_the_agent_answers, read
from tests.deploy.host import HTTP, answers, until
from tests.deploy.tools import REPOSITORY


@pytest.fixture(scope="module")
def services():
    return read_compose()["services"]


@pytest.fixture(scope="module")
def project(host):
    started = Project(host)
    started.up("demo", worker=2)
    return started


def test_every_port_binds_to_loopback(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_every_container_is_confined(services):
    for service in services.values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert service.get("user", "10001").split(":")[0] not in ("0", "root")


def test_each_service_has_a_health_check_and_time_to_drain_and_all_but_the_gateway_can_be_scaled(services):
    for name in SERVICES:
        service = services[name]
        assert service["healthcheck"]["test"]
        assert int(service["stop_grace_period"].removesuffix("s")) > Settings.model_fields["drain_seconds"].default
        assert "container_name" not in service
        assert ("ports" in service) == (name == "gateway")


def test_the_image_owns_the_folder_under_each_volume_so_that_docker_makes_it_writable(services):
    owned = re.search(r"for volume in (.*); do", (REPOSITORY / "Dockerfile").read_text())[1].split()
    mounts = [mount for each in services.values() if "postroom" in each["image"] for mount in each["volumes"]]
    targets = {mount["target"] for mount in mounts if mount["type"] == "volume"}
    assert targets == {f"/var/lib/postroom/{name}" for name in owned}


@pytest.mark.parametrize("lock", ["requirements.lock", "deploy/build.lock", "deploy/demo.lock"])
def test_what_goes_into_an_image_is_pinned_by_hash_with_no_address(lock):
    lines = (REPOSITORY / lock).read_text().replace("\\\n", "").splitlines()
    pins = [line for line in lines if line and not line.startswith("#")]
    assert pins
    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[^:/@]+( +--hash=sha256:[0-9a-f]{64})+", pin)] == []


def test_a_mail_is_answered_by_the_example_agent_with_no_editing(project):
    assert_the_agent_answers(project)


def test_the_self_test_passes_with_both_workers(project):
    printed = project.run("cli", "selftest", "--gateway=http://gateway:8000", "--from=acme.helper", "--to=partner.ada")
    assert "Workers: 2." in printed
    assert "A mail went from support@acme.test to ada@partner.test." in printed


def test_the_health_check_fails_a_service_that_is_up_but_not_ready_and_one_that_is_gone(project):
    stray = project.container("policy", "policy-2")
    stray.hosts["nats"] = project.host.address("nobody")
    process = project.host.start(stray)
    until(lambda: answers(f"http://{stray.address}:8080/healthz"), "it to be up")
    status, printed = project.check("policy", "policy-2")
    assert (status, json.loads(printed)["checks"]["nats:policy"]) == (1, False)
    process.stop()
    status, printed = project.check("policy", "policy-2")
    assert (status, "does not answer" in printed) == (1, True)


def test_prometheus_scrapes_every_replica_and_has_the_alerts(project):
    def ask(path, **query):
        url = f"{project.url('prometheus', 9090)}/api/v1/{path}"
        return HTTP.get(url, params=query).json()["data"]

    def scraped():
        rows = ask("query", query='sum by (service) (up{job="postroom"})')["result"]
        return {row["metric"]["service"]: int(row["value"][1]) for row in rows}

    until(lambda: scraped() == dict.fromkeys(SERVICES, 1) | {"worker": 2}, "every target to be up")
    assert "PostroomServiceDown" in [rule["name"] for group in ask("rules")["groups"] for rule in group["rules"]]


def test_a_killed_vault_is_unsealed_again_and_has_its_secrets(project):
    project.running.pop("vault-1").kill()
    project.restart("vault")
    url = f"{project.url('vault', 8200)}/v1/postroom/data/mailboxes/acme.support"
    until(lambda: HTTP.get(url, headers={"X-Vault-Token": read(project, "operator/.vault-token")}).is_success, "it")


def test_a_service_can_read_its_own_credentials_and_no_others(project):
    def readable(name):
        mounts = project.container(name, f"{name}-1").mounts.values()
        return {file.name for mount in mounts for file in mount.iterdir()} - {"demo-ca.pem"}

    assert {name: readable(name) for name in SERVICES} == {
        "worker": {"nats-password-worker"},
        "sender": {"nats-password-sender"},
        "webhooks": {"nats-password-webhooks"},
        "leases": {"nats-password-leases", "vault-role-id", "vault-secret-id"},
        "policy": {"nats-password-policy", "admin-key", "callout-seed"},
        "gateway": {"console-secret"},
    }


def test_no_credential_is_in_any_log(project):
    files = [*(project.volumes / "credentials").iterdir(), "operator/.vault-token", "leases/vault-secret-id"]
    logs = "".join(process.log() for process in project.host.supervisor.processes.values())
    assert [file for file in files if read(project, file) in logs] == []
