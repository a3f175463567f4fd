"""No service of the released version works beside today's, in whatever order an upgrade replaces things."""

import asyncio
import json
import sys

import httpx
import pytest
import yaml

from postroom.dev.process import ProcessSpec, answers
from postroom.dev.stack import Stack, StackOptions
from postroom.runtime.nkeys import public_key
from tests.support import fork_server
from tests.support.faults import Faults
from tests.support.outbox import reaches
from tests.support.tenants import Tenant
from tests.support.waiting import eventually

SERVICES = ("policy", "leases", "worker", "sender")
OLD_NODES = ("nats-1", "nats-2")
RENDER_ACCOUNTS = """
import json, sys
from postroom.runtime.nats_config import Credentials, render_nats_config
print(render_nats_config(None, Credentials(*json.loads(sys.argv[1]))))
"""


@pytest.fixture
def stack(installed_servers, tmp_path):
    made = Stack(tmp_path, StackOptions({}, nats_nodes=3), fork_server.popen)
    yield made
    made.close(drain=False)


def use_released_accounts(stack, released):
    """Give OLD_NODES the released configuration. Returns today's, by file."""
    credentials = json.dumps([stack.state.nats_passwords, public_key(stack.state.callout_seed)])
    accounts = released.python("-c", RENDER_ACCOUNTS, credentials)
    todays = {(file := stack.folder / "nats" / f"{node}.conf"): file.read_text() for node in OLD_NODES}
    for file, text in todays.items():
        file.write_text(text.partition("accounts:")[0] + accounts)
    return todays


def start_released(stack, released, service):
    name = f"old-{service}"
    settings = stack.environment(service, name) | released.path | {"POSTROOM_URL": ",".join(stack.nats.urls[1:])}
    command = ProcessSpec([sys.executable, "-m", f"postroom.{service}"], answers(f"{stack.url(name)}/readyz"), settings)
    stack.add_process(name, command).start(wait=False)


def readiness(stack, service, query=""):
    return httpx.get(f"{stack.url(service)}/readyz{query}", trust_env=False, verify=False).status_code


@pytest.mark.timeout(360)
async def test_new_services_wait_for_old_ones_to_stop_and_a_frozen_one_can_do_nothing_afterwards(released, stack):
    # Partway through a rolling upgrade: one NATS node has today's configuration, and the old services still run.
    todays = use_released_accounts(stack, released)
    stack.launch()
    for service in SERVICES:
        start_released(stack, released, service)
    stack.start("old")
    tenant = Tenant(stack, {f"box{number}": {} for number in range(8)})
    for mailbox in tenant.mailboxes:
        tenant.write_secret(mailbox)
    (released.folder / "rolling.yaml").write_text(yaml.safe_dump(tenant.fleet()))
    as_operator = {"url": stack.nats.urls[1], "api_key": stack.admin_key}
    released.python("-m", "postroom", "apply", "rolling.yaml", **as_operator)
    key = json.loads(released.python("-m", "postroom", "key", "create", tenant.ref("helper"), "--json", **as_operator))

    for service in SERVICES:
        stack.add_replica(service, wait=False)
    await eventually(lambda: "cannot be a rolling one" in stack.logs("policy"))
    assert "(policy, worker, sender, leases)" in stack.logs("policy")
    for service in SERVICES:  # The chart asks with `upgrading`, so that Kubernetes goes on to stop the old pods.
        await eventually(lambda service=service: "waiting_for" in stack.logs(service))
        await eventually(lambda service=service: readiness(stack, service, "?upgrading=ok") == 200)
        assert readiness(stack, service) == 503

    # The old services freeze, and so seem to be gone. The upgrade finishes, and then they wake up.
    stack.freeze("old")
    for file, text in todays.items():
        file.write_text(text)
        stack.restart(file.stem)
    for service in SERVICES:
        stack.start(service)
    stack.thaw("old")
    for service in SERVICES:
        await eventually(lambda service=service: "permissions violation" in stack.logs(f"old-{service}").lower())

    await tenant.wait_until()
    agent, operator = await tenant.connect(key=key["key"]), await tenant.connect(key=stack.admin_key)
    for mailbox in tenant.mailboxes:  # An old policy or worker would get about half of these.
        tenant.deliver(mailbox, subject=mailbox)
        event = await agent.next_event("message")
        await reaches(agent, await agent.call("reply", mailbox=mailbox, uid=event.data.uid, body="Yes."), "sent")
    assert sorted(mail["Subject"] for mail in tenant.received()) == [f"Re: {name}" for name in tenant.mailboxes]
    assert len((await operator.call("health")).workers) == 1
    await tenant.disconnect()
    assert Faults(stack).take() == []

    for process in stack.processes("old"):
        process.kill()
        process.start(wait=False)
    await asyncio.gather(*(eventually(lambda each=each: each.pid is None) for each in stack.processes("old")))
    for process in stack.processes("old"):
        assert "has format 2, and this release reads 1. Upgrade it." in process.log().splitlines()[-1]
