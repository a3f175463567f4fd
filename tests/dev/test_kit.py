"""The pytest plugin, in a project of its own, as an agent's builder has it."""

import os
import subprocess
import sys
import threading

import pytest

from postroom.contract.errors import Invalid
from postroom.dev.eml import read_eml
from postroom.dev.errors import StackError
from postroom.dev.testing import Postroom
from tests.support.pages import ROOT, blocks

MAIL = b"From: Ada <ada@partner.test>\r\nTo: help@elsewhere.test\r\nSubject: Saved\r\n\r\nHello.\r\n"
TESTS = f"""
import sys
import pytest
from postroom.client import Client

async def forwarder():
    async with Client() as client:
        async for mail in client.inbox():
            await client.send("grace@partner.test", "Seen", mail.message.subject, bcc=["joan@partner.test"])

@pytest.mark.parametrize("again", [1, 2])
def test_each_test_starts_empty(postroom, again):
    postroom.start(forwarder)
    postroom.deliver_file("saved.eml")
    [mail] = postroom.wait_for_sent()
    assert (mail.recipients, mail.text.strip()) == (["grace@partner.test", "joan@partner.test"], "Saved")
    assert mail.message["From"] == "Acme Support <support@acme.test>"
    with postroom.imap() as imap:
        assert len(imap.search()) == 1

def test_a_command_and_a_thread(postroom):
    postroom.start([sys.executable, "{ROOT}/examples/reply_agent.py"])
    question = postroom.deliver(subject="Hours")
    [answer] = postroom.wait_for_sent()
    thanks = postroom.deliver("Thanks.", answering=answer)
    last = postroom.wait_for_sent(2)[1]
    assert last.message["References"].split() == [each.message["Message-ID"] for each in (question, answer, thanks)]

def test_an_agent_that_raises(postroom):
    async def broken():
        raise RuntimeError("no model key")
    postroom.start(broken)
    postroom.wait_for_sent()

def test_nothing_is_sent(postroom):
    postroom.wait_for_sent(timeout=0)

@pytest.mark.parametrize("postroom_fleet", [{{"tenants": {{"shop": {{"mailboxes": {{"a": {{"adress": ""}}}}}}}}}}])
def test_a_bad_fleet(postroom):
    pass
"""


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-rA", f"--basetemp={folder / 'tmp'}", *arguments]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | {"COLUMNS": "300"}
    ).stdout


def test_the_manuals_example_passes_and_failures_name_their_cause(installed_servers, tmp_path):
    [example] = [
        each.code for each in blocks(ROOT / "docs" / "local-stack.md") if each.value == "tests/dev/test_kit.py"
    ]
    (tmp_path / "test_example.py").write_text(example)
    (tmp_path / "test_more.py").write_text(TESTS)
    (tmp_path / "saved.eml").write_bytes(MAIL)
    printed = run_pytest(tmp_path)
    assert "2 failed, 4 passed, 1 error in" in printed, printed
    assert "test_an_agent_that_raises - RuntimeError: no model key" in printed
    assert "test_nothing_is_sent - AssertionError: 0 mails were sent" in printed
    assert "adress" in printed.partition("ERROR at setup of test_a_bad_fleet")[2]


def test_a_kit_that_cannot_start_leaves_no_thread(stack, monkeypatch):
    async def never_watched(*_, **__):
        monkeypatch.undo()
        raise StackError("not watched")

    monkeypatch.setattr("postroom.dev.testing.wait_for_mailboxes", never_watched)
    with pytest.raises(StackError, match="not watched"):
        Postroom(stack)
    assert "agents" not in [thread.name for thread in threading.enumerate()]


def test_it_loads_nothing_for_a_test_that_does_not_use_it(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test_it():\n    print('loaded:', sorted(name for name in sys.modules if 'postroom' in name))"
    )
    assert "loaded: ['postroom', 'postroom.dev', 'postroom.dev.pytest_plugin']" in run_pytest(tmp_path)


@pytest.mark.parametrize(
    "before", [b"", b"\xef\xbb\xbf", b"\r\n", b"From ada@partner.test Mon Mar  3 09:00:00 2025\r\n"]
)
def test_a_saved_mail_is_read_from_its_header_on(tmp_path, before):
    (tmp_path / "saved.eml").write_bytes(before + MAIL)
    assert read_eml(tmp_path / "saved.eml") == ("ada@partner.test", MAIL)


@pytest.mark.parametrize(
    ("header", "sender"),
    [
        (b"Return-Path: <>\nFrom: daemon@partner.test", ""),
        (b"Return-Path: <bounces@list.test>\nFrom: ada@partner.test", "bounces@list.test"),
        (b"Subject: Nobody wrote this, and it is no bounce", "unknown@partner.test"),
        (b'From: "a>\\\n RCPT TO:<b"@partner.test', "unknown@partner.test"),
    ],
)
def test_a_saved_mail_keeps_its_envelope_sender(tmp_path, header, sender):
    (tmp_path / "saved.eml").write_bytes(header + b"\n\nHello.\n")
    assert read_eml(tmp_path / "saved.eml").sender == sender


@pytest.mark.parametrize("content", [b"", b"Dear Ada: hello.\n", b"\xd0\xcf\x11\xe0", MAIL.decode().encode("utf-16")])
def test_a_file_that_is_no_mail_is_refused(tmp_path, content):
    (tmp_path / "saved.eml").write_bytes(content)
    with pytest.raises(Invalid, match="does not start with a mail's header"):
        read_eml(tmp_path / "saved.eml")
