"""The servers of the conformance suite, and its table. Only scripts/test-servers names the suite."""

import os
import tempfile
from pathlib import Path

import pytest

from postroom.dev.dovecot_config import MailOptions
from tests.support.servers.courier import Courier
from tests.support.servers.cyrus import Cyrus
from tests.support.servers.postfix import DOVECOT_LOGINS, Postfix
from tests.support.stacks import running_stack

SERVERS = {"dovecot": "Dovecot", "cyrus": "Cyrus", "cyrus_classic": "Cyrus, `INBOX.` layout", "courier": "Courier"}
AGENTS = {"helper": {"mailboxes": {"support": ["read", "write", "delete"]}}}
RESULTS = {}


@pytest.fixture(scope="module")
def logins_socket():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        yield Path(folder) / "logins"


@pytest.fixture(scope="module")
def stack(installed_servers, tmp_path_factory, logins_socket):
    mail = MailOptions(quota="1M", extra_config=DOVECOT_LOGINS.format(socket=logins_socket))
    with running_stack(
        tmp_path_factory.mktemp("stack"), ["worker", "policy", "sender", "leases"], mail=mail
    ) as private:
        yield private


@pytest.fixture(scope="module")
def postfix(stack, logins_socket):
    with Postfix(stack, logins_socket) as server:
        yield server


@pytest.fixture(scope="module", params=SERVERS)
def server(request, stack):
    if request.param == "dovecot":
        yield stack.mail
        return
    with Courier(stack) if request.param == "courier" else Cyrus(stack, classic="classic" in request.param) as made:
        yield made


@pytest.fixture
def make(request, server, make_tenant):
    """A tenant whose mailbox is on `server`, and sends through Postfix if that can run."""

    async def made(settings=None, agents=AGENTS):
        tenant = await make_tenant({"support": settings or {}}, agents, mail=server, apply=False)
        tenant.email_url = server.url
        if os.geteuid() == 0:
            postfix = request.getfixturevalue("postfix")
            postfix.homes[tenant.domain], tenant.email_url = server, f"{server.url.split()[0]} {postfix.url}"
        tenant.write_secret(email_url=tenant.email_url)
        await tenant.apply(store_secrets=False)
        await tenant.wait_until()
        return tenant

    return made


@pytest.fixture
async def tenant(make):
    return await make()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.when == "call" or not report.passed:
        row = RESULTS.setdefault((item.location[1], item.function.__doc__), {})
        row[item.callspec.params["server"]] = "yes" if report.passed else "not run" if report.skipped else "**NO**"
    return report


def pytest_terminal_summary(terminalreporter):
    rows = [[check, *(found.get(name, "") for name in SERVERS)] for (_, check), found in sorted(RESULTS.items())]
    for row in [["Check", *SERVERS.values()], ["---"] * (len(SERVERS) + 1), *rows] if rows else ():
        terminalreporter.write_line(f"| {' | '.join(row)} |")
