import json
import os
import secrets
import subprocess

import pytest

from postroom.cli import exits
from postroom.cli.deployment.vault import VaultAccess
from postroom.cli.main import run
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Unauthenticated
from postroom.dev import servers
from postroom.leases.provision import VaultLayout
from tests.support.vault_operator import VaultOperator


@pytest.fixture(autouse=True)
def operator(stack, monkeypatch, tmp_path):
    return VaultOperator(stack, monkeypatch, tmp_path)


def what_stands(stack, mount):
    """Its policies and roles, with the mount's name taken out."""
    layout, root = VaultLayout(mount), stack.vault.client()
    paths = [*(f"sys/policies/acl/{name}" for name in layout.policies("")), *layout.roles()]
    found = [root.read(path)["data"] for path in paths], root.read(f"sys/mounts/{mount}")["data"]["options"]
    return json.dumps(found).replace(mount, "MOUNT")


@pytest.fixture(scope="module")
def path(installed_servers):
    """With the `vault` command on it. It is looked for before a test moves HOME."""
    return f"{servers.require(servers.VAULT).path.parent}{os.pathsep}{os.environ['PATH']}"


def test_init_twice_changes_nothing_and_its_printed_script_does_the_same(stack, path, capsys):
    applied, printed = (f"m{secrets.token_hex(4)}" for _ in range(2))
    assert run(["vault", "init", "--mount", applied]) == 0
    first = what_stands(stack, applied)
    capsys.readouterr()
    assert run(["vault", "init", "--mount", applied, "--credentials"]) == 0
    assert what_stands(stack, applied) == first
    given = dict(line.split("=") for line in capsys.readouterr().out.splitlines())
    login = stack.vault.client().auth.approle.login(given["POSTROOM_VAULT_ROLE_ID"], given["POSTROOM_VAULT_SECRET_ID"])
    assert login["auth"]["policies"] == [f"{applied}-leases"]

    assert run(["vault", "init", "--mount", printed, "--print"]) == 0
    script = capsys.readouterr().out
    subprocess.run(["sh", "-c", script], env=os.environ | {"PATH": path}, check=True, capture_output=True)
    assert what_stands(stack, printed) == first


def test_init_names_what_is_wrong(stack, operator, capsys):
    assert run(["vault", "init", "--mount", "cubbyhole"]) == exits.BY_ERROR["invalid"]
    assert run(["vault", "init", "--mount", "a; b", "--print"]) == exits.BY_ERROR["invalid"]
    operator.sets(VAULT_TOKEN="hunter2")
    assert run(["vault", "init"]) == exits.BY_ERROR["forbidden"]
    operator.sets(VAULT_ADDR=f"http://127.0.0.1:{stack.ports['no-vault']}")
    assert run(["vault", "init"]) == exits.BY_ERROR["unavailable"]
    lines = capsys.readouterr().err.splitlines()
    causes = ["not KV version 2", "not a mount's path", "refused your token", "cannot be reached"]
    assert all(cause in line and "hunter2" not in line for cause, line in zip(causes, lines, strict=True))


def test_the_local_stacks_token_goes_only_to_the_local_stacks_vault(stack, operator, tmp_path):
    (tmp_path / ".postroom").mkdir()
    local = {"nats_url": stack.nats_url, "vault_addr": stack.vault.address, "vault_token": "local"}
    (tmp_path / ".postroom/dev.json").write_text(json.dumps(local))
    operator.sets(VAULT_ADDR="", VAULT_TOKEN="")
    assert VaultAccess.find(ClientSettings.load()).token == "local"
    operator.sets(VAULT_ADDR="https://vault.acme.test")
    with pytest.raises(Unauthenticated):
        VaultAccess.find(ClientSettings.load())
    (tmp_path / ".vault-token").write_text("saved\n")
    assert VaultAccess.find(ClientSettings.load()).token == "saved"
