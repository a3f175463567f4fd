"""`postroom dev` and the demo, run as a newcomer runs them."""

import json
import os
import signal
import smtplib
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import hvac
import psutil
import pytest

from postroom.cli.main import run
from tests.support.agents import Agent
from tests.support.waiting import eventually

CHECKOUT = Path(__file__).parents[2]
FLEET = """
tenants:
  shop:
    mailboxes:
      sales: {address: sales@shop.test}
    agents:
      clerk:
        mailboxes: {sales: [read]}
"""


def described(folder):
    file = folder / "dev.json"
    return json.loads(file.read_text()) if file.exists() else None


@asynccontextmanager
async def postroom_dev(folder, *arguments, ends_with):
    """Its dev.json. The signal must end it with 0, and leave nothing running."""
    command = subprocess.Popen([sys.executable, "-m", "postroom", "dev", "--dir", folder, *arguments])
    try:
        await eventually(lambda: described(folder) or command.poll() is not None, timeout=120)
        assert command.poll() is None
        yield described(folder)
        started = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(ends_with)
        assert command.wait(90) == 0
        await eventually(lambda: not [each for each in started if _runs(each)])
        assert described(folder) is None
    finally:
        command.kill()
        command.wait()


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def deliver(dev, subject):
    with smtplib.LMTP(dev["mail"]["host"], dev["mail"]["lmtp_port"]) as lmtp:
        lmtp.sendmail("ada@partner.test", "sales@shop.test", f"From: ada@partner.test\nSubject: {subject}\n\nHello.\n")


def secret_of(dev):
    return hvac.Client(dev["vault_addr"], dev["vault_token"]).read("postroom/data/mailboxes/shop.sales")["data"]


async def test_it_describes_its_fleet_restarts_what_dies_and_resumes_on_the_same_folder(installed_servers, tmp_path):
    folder, fleet = tmp_path / "a folder", tmp_path / "fleet.yaml"
    fleet.write_text(FLEET)
    async with postroom_dev(folder, "--fleet", fleet, "--workers", "2", ends_with=signal.SIGTERM) as first:
        assert {"host", "imaps_port", "smtp_port", "lmtp_port", "password", "ca_file"} <= first["mail"].keys()
        replicas = {"worker": 2, "policy": 1, "sender": 1, "leases": 1, "gateway": 1, "webhooks": 1}
        assert {kind: len(urls) for kind, urls in first["metrics"].items()} == replicas
        assert (replicas | {"nats": 1, "vault": 1}).items() <= {
            k: len(pids) for k, pids in first["pids"].items()
        }.items()
        with httpx.Client(trust_env=False, headers={"Authorization": f"Bearer {first['admin_key']}"}) as http:
            assert "postroom_" in http.get(first["metrics"]["worker"][1]).text
            health = http.post(f"{first['http_url']}/v1/health", json={}, timeout=45).json()["result"]
        assert [(each["mailbox"], each["state"]) for each in health["mailboxes"]] == [("sales", "watching")]

        [dead] = first["pids"]["sender"]
        os.kill(dead, signal.SIGKILL)
        await eventually(lambda: described(folder)["pids"]["sender"] not in ([], [dead]))
        deliver(first, "Before")
        secret = secret_of(first)

    async with postroom_dev(folder, ends_with=signal.SIGINT) as second:
        assert (second["keys"], second["admin_key"]) == (first["keys"], first["admin_key"])
        assert secret_of(second) == secret
        (saved := tmp_path / "saved.eml").write_text("From: ada@partner.test\nTo: b@c.test\nSubject: After\n\nHi.\n")
        assert run(["dev-deliver", str(saved), "--dir", str(folder), "--to", "shop.nobody"]) != 0
        assert run(["dev-deliver", str(saved), "--dir", str(folder)]) == 0
        agent = await Agent.connect(second["nats_url"], second["keys"]["shop.clerk"])
        assert [(await agent.next_message()).subject for _ in range(2)] == ["Before", "After"]
        await agent.close()


async def test_it_trusts_the_users_authority_beside_its_own(make_stack, tmp_path, monkeypatch):
    stack = make_stack({})
    monkeypatch.setenv("POSTROOM_CA_FILE", os.path.relpath(stack.mail.ca_file))  # Another stack's mail server.
    async with postroom_dev(tmp_path, ends_with=signal.SIGTERM) as dev:
        secret = {"data": stack.mail.secret("support@acme.test")}
        hvac.Client(dev["vault_addr"], dev["vault_token"]).write_data(
            "postroom/data/mailboxes/acme.support", data=secret
        )
        operator = await Agent.connect(dev["nats_url"], dev["admin_key"])
        for mailbox in ("acme.support", "partner.ada"):
            findings = (await operator.call("doctor", mailbox=mailbox)).findings
            assert {"imap", "smtp"} <= {each.check.lower().split()[0] for each in findings}
            assert [each for each in findings if not each.ok] == []
        await operator.close()


def test_a_ca_file_that_is_none_is_refused_before_anything_starts(installed_servers, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("POSTROOM_CA_FILE", __file__)
    assert run(["dev", "--dir", str(tmp_path)]) != 0
    assert f"{__file__} is not a readable PEM file" in capsys.readouterr().err


@pytest.mark.parametrize(("text", "cause"), [(None, "No such file"), (FLEET.replace("address", "adress"), "adress")])
def test_a_bad_fleet_file_is_refused_before_anything_starts(tmp_path, capsys, monkeypatch, text, cause):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # The command would take over pytest's own signals.
    if text:
        (tmp_path / "fleet.yaml").write_text(text)
    assert run(["dev", "--dir", str(tmp_path / "stack"), "--fleet", str(tmp_path / "fleet.yaml")]) != 0
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "stack").exists()


def test_the_demo_shows_every_step(installed_servers):
    demo = subprocess.run([CHECKOUT / "scripts" / "demo", "--once"], capture_output=True, text=True, timeout=170)
    assert demo.returncode == 0, demo.stderr
    for shown in (
        "**not arrived**",
        "Subject: Re: Where is my order?",
        "recipient_not_allowed",
        "your 3 mails",
        "UID: not_found",
    ):
        assert shown in demo.stdout
    assert "Hidden text" not in demo.stdout
