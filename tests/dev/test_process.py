import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from postroom.dev.errors import StackError
from postroom.dev.foreground import inherited_options
from postroom.dev.ports import LOOPBACK, Ports, accepts
from postroom.dev.process import ProcessSpec, Supervisor
from tests.support.waiting import eventually

OWNER = """
import sys, time
from pathlib import Path
from postroom.dev.ports import accepts
from postroom.dev.process import ProcessSpec, Supervisor

supervisor, port = Supervisor(Path(sys.argv[1])), int(sys.argv[2])
grandchild = ["sh", "-c", '"$0" -m http.server -b 127.0.0.1 "$1" & wait', sys.executable, str(port)]
supervisor.add("server", ProcessSpec(grandchild, lambda: accepts("127.0.0.1", port))).start()
print(supervisor.scratch_folder(), flush=True)
time.sleep(120)
"""


@pytest.fixture
def ports():
    ports = Ports({})
    yield ports
    ports.release()


async def test_nothing_outlives_an_owner_that_is_killed(tmp_path, ports):
    port = ports["server"]
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, tmp_path, str(port)], stdout=subprocess.PIPE, text=True
    ) as owner:
        scratch = Path(owner.stdout.readline().strip())
        assert accepts(LOOPBACK, port)
        owner.kill()
    await eventually(lambda: not accepts(LOOPBACK, port) and not scratch.exists())


def test_a_process_that_cannot_start_is_reported_with_its_log(tmp_path):
    with closing(Supervisor(tmp_path)) as supervisor, pytest.raises(StackError, match=r"(?s)broken exited.*no disk"):
        supervisor.add("broken", ProcessSpec(["sh", "-c", "echo no disk; exit 1"], lambda: False)).start()


def test_a_process_inherits_none_of_the_users_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", "the user's own")
    with closing(Supervisor(tmp_path)) as supervisor:
        process = supervisor.add(
            "env", ProcessSpec(["sh", "-c", "env; echo end; sleep 60"], lambda: "end\n" in process.log())
        )
        process.start()
    assert "PATH=" in process.log()
    assert "VAULT_TOKEN" not in process.log()


def test_tuning_is_passed_on_and_credentials_are_not(monkeypatch):
    private = ["API_KEY", "ADMIN_KEY_FILE", "NATS_PASSWORD", "VAULT_SECRET_ID", "VAULT_ADDR", "CALLOUT_SEED", "URL"]
    environment = {f"POSTROOM_{name}": "x" for name in [*private, "LEASE_TTL"]} | {"HOME": "/"}
    monkeypatch.setattr(os, "environ", environment)
    assert inherited_options().environment == {"POSTROOM_LEASE_TTL": "x"}


def test_a_port_is_kept_from_run_to_run_unless_somebody_else_has_it(ports):
    before = {name: ports[name] for name in ("free", "listening")}
    assert Ports(before)["free"] != before["free"], "another stack has claimed it, though nothing listens"
    ports.release()
    again = Ports(before)
    with socket.create_server((LOOPBACK, before["listening"])):
        assert again["free"] == before["free"]
        assert again["listening"] != before["listening"]
    again.release()
