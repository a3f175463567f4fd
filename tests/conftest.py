"""Fixtures on real servers. Most tests take `tenant` and `agent`, which are fresh, on the one shared `stack`."""

from collections import Counter
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from postroom.dev import servers  # noqa: E402
from tests.support.agents import Agent  # noqa: E402
from tests.support.commands import Shell  # noqa: E402
from tests.support.servers.courier import Courier  # noqa: E402
from tests.support.servers.cyrus import Cyrus  # noqa: E402
from tests.support.stacks import RUNNING, running_stack  # noqa: E402
from tests.support.tenants import Tenant  # noqa: E402
from tests.worker.proxy import Proxy  # noqa: E402

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile("quick")

LOG_LINES = 25
OWN_STACKS = {"make_stack", "make_module_stack"}
SLOW_FILES = (
    *("worker/test_load", "system/faults/test_trial", "dev/test_command", "oidc/test_signing_in", "system/test_backup"),
    *("webhooks/test_delivery", "release/test_rolling_upgrade", "deploy/test_compose", "deploy/test_chart"),
    *("dev/test_kit", "confinement/test_non_interference"),
)


def pytest_collection_modifyitems(items):
    """First come the files that do without the shared stack, which costs CPU even while idle, and so starts late.

    Slow files lead each part, and unit tests end the run, so that no process is left waiting for another.
    """
    slow = {item.path for item in items if item.nodeid.startswith(tuple(f"tests/{name}.py" for name in SLOW_FILES))}
    on_stack = {item.path for item in items if {"stack", "make_tenant", *OWN_STACKS} & set(item.fixturenames)}
    shared = {item.path for item in items if _takes_shared_stack(item)}
    parts = dict.fromkeys(slow | on_stack, 0) | dict.fromkeys(shared, 1)
    items.sort(key=lambda item: (parts.get(item.path, 2), item.path not in slow))


def _takes_shared_stack(item):
    definitions = item._fixtureinfo.name2fixturedefs.get("stack")
    if definitions:
        return definitions[-1].scope == "session"
    has_own = hasattr(item.module, "stack") or OWN_STACKS & set(item.fixturenames)
    return "make_tenant" in item.fixturenames and not has_own


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail the test if a service swallowed an exception, and show the services' logs with any failure."""
    try:
        result = yield
        if faults := [fault for stack in RUNNING for fault in stack.faults.take()]:
            pytest.fail("\n\n".join(faults), pytrace=False)
    except (Exception, pytest.fail.Exception):
        for stack in RUNNING:
            item.add_report_section("call", "faults", "\n\n".join(stack.faults.take()))
            for process in stack.processes():
                if process.kind not in ("vault", "dovecot"):
                    tail = "\n".join(line[:600] for line in process.log().splitlines()[-LOG_LINES:])
                    item.add_report_section("call", str(process.log_file), tail)
        raise
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    """End a run with what it left out, so that nobody takes it for a whole one."""
    yield
    skipped = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", ())
    )
    if skipped:
        terminalreporter.section("WARNING: THIS RUN DID NOT TEST EVERYTHING", "!", red=True, bold=True)
        for reason, count in skipped.items():
            terminalreporter.line(f"NOT TESTED ({count} skipped): {reason}", red=True)


@pytest.fixture(scope="session")
def installed_servers():
    servers.install_all()


@pytest.fixture(scope="session")
def stack(installed_servers, tmp_path_factory):
    """The whole fleet, shared by every test. One that kills or reconfigures a process takes `make_stack`."""
    with running_stack(tmp_path_factory.mktemp("stack")) as shared:
        yield shared


def _stack_factory(installed_servers, tmp_path_factory):
    """Start a private stack: `make_stack({"worker": 2, "policy": 1}, nats_nodes=3, environment={...})`."""
    with ExitStack() as stacks:
        yield lambda *services, **options: stacks.enter_context(
            running_stack(tmp_path_factory.mktemp("stack"), *services, **options)
        )


make_stack = pytest.fixture(_stack_factory, name="make_stack")
make_module_stack = pytest.fixture(_stack_factory, name="make_module_stack", scope="module")


@pytest.fixture(scope="session")
def courier(stack):
    """Courier, beside the shared stack. It has the methods of `stack.mail`: deliver, imap, messages, maildir."""
    with Courier(stack) as server:
        yield server


@pytest.fixture(scope="session")
def cyrus(stack):
    """Cyrus in today's layout, in which `Sent` lies beside INBOX."""
    with Cyrus(stack) as server:
        yield server


@pytest.fixture(scope="session")
def cyrus_classic(stack):
    """Cyrus in its older layout, in which every folder lies below INBOX: `INBOX.Sent`."""
    with Cyrus(stack, classic=True) as server:
        yield server


@pytest.fixture
async def make_tenant(request):
    """Make a tenant, applied and watched: `await make_tenant({"sales": {"approval": ["send"]}}, agents)`.

    It is on the fixture named `stack`, which a module may override, unless it is given `stack=`. With
    `mail=courier` or the like, its mailboxes are on that server.
    """
    tenants, lasting = [], []

    async def make(mailboxes=None, agents=None, *, stack=None, mail=None, apply=True, **how):
        made = Tenant(stack or request.getfixturevalue("stack"), mailboxes, agents, mail)
        tenants.append(made)
        if apply:
            await made.apply(**how)
        if stack is None:
            lasting.append(made)
        return made

    yield make
    for made in tenants:
        await made.disconnect()
    for made in lasting:
        if all(process.pid for process in made.stack.processes()):
            await made.retire()


@pytest.fixture
async def tenant(stack, make_tenant):
    """A tenant with the mailbox `support`, which may write to `tenant.partner`, and the agent `helper`."""
    return await make_tenant()


@pytest.fixture
async def agent(tenant):
    """The tenant's `helper`, with read and write on `support`."""
    return await tenant.connect()


@pytest.fixture
async def admin(stack):
    """The operator `system.admin`, as an Agent."""
    operator = await Agent.connect(stack.nats_url, stack.admin_key)
    yield operator
    await operator.close()


@pytest.fixture
async def proxy(stack):
    async with Proxy(stack.mail) as started:
        yield started


@pytest.fixture
def postroom(tmp_path, monkeypatch):
    """The command, in an empty folder: `postroom.as_agent(tenant)`, then `await postroom("list", exits=0)`."""
    shell = Shell(tmp_path, monkeypatch)
    yield shell
    shell.close()
