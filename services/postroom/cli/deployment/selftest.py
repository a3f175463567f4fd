"""`postroom selftest`, which `helm test` runs, and `postroom setup wait`."""

from typing import Annotated

import typer

from postroom.cli.output import JSON, show
from postroom.cli.session import operator_login
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid
from postroom.deploy.selftest import Deployment, check_gateway, count_workers, run_doctor

Seconds = Annotated[int, typer.Option("--wait", min=0, max=3600, help="How many seconds to wait for each step.")]


async def selftest(
    gateway: Annotated[str | None, typer.Option(help="Also make a request through the gateway at this URL.")] = None,
    from_agent: Annotated[
        str | None, typer.Option("--from", help="Also send a real mail as this agent, which needs `send`.")
    ] = None,
    to_agent: Annotated[
        str | None, typer.Option("--to", help="The agent that must find it, which needs `read` and `organize`.")
    ] = None,
    seconds: Seconds = 60,
) -> None:
    """Make a round trip through a deployment: NATS, policy, JetStream, the workers, leases and Vault.

    Examples:
      postroom selftest --gateway http://127.0.0.1:8000
      postroom selftest --from partner.ada --to acme.helper
    """
    if bool(from_agent) != bool(to_agent):
        raise Invalid("--from and --to go together.")
    deployment, key = _deployment(seconds)
    steps: list[str] = []

    def passed(step: str) -> None:
        steps.append(step)
        if not JSON.get():
            show(None, f"ok  {step}")

    async with await deployment.log_in(key) as operator:
        passed(f"Policy let {operator.caller} in to NATS.")
        passed(await deployment.eventually(lambda: run_doctor(operator)))
        passed(await deployment.eventually(lambda: count_workers(operator)))
        async with deployment.key_for(operator, "system.selftest") as fresh, await deployment.log_in(fresh):
            passed("A new key was stored, and logs in.")
            if gateway:
                passed(await deployment.eventually(lambda: check_gateway(gateway, fresh)))
        if from_agent and to_agent:
            passed(await deployment.send_test_mail(operator, from_agent, to_agent))
    show({"ok": True, "steps": steps}, "")


async def wait(seconds: Seconds = 300) -> None:
    """Wait until an operator can log in, which takes NATS, JetStream and policy.

    Examples:
      postroom setup wait && postroom apply fleet.yaml
    """
    deployment, key = _deployment(seconds)
    async with await deployment.log_in(key):
        show({"ok": True}, "The fleet answers.")


def _deployment(seconds: int) -> tuple[Deployment, str]:
    settings = ClientSettings.load()
    url, key = operator_login(settings)
    return Deployment(url, settings.ca_file, seconds), key
