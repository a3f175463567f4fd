"""Run a stack in the foreground until a signal comes, and describe it in `dev.json` for as long as it serves."""

import asyncio
import hashlib
import json
import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from postroom.client.settings import ClientSettings
from postroom.contract.fleet import Fleet
from postroom.dev.dovecot_config import MailOptions, MailPorts
from postroom.dev.enrolment import PARKED, WATCHED, connect_operator, enrol, update_secret_urls, wait_for_mailboxes
from postroom.dev.fleet_file import DEMO_FLEET, read_fleet
from postroom.dev.mail_server import MailServer
from postroom.dev.process import SUPERVISE_INTERVAL, Supervisor
from postroom.dev.stack import SERVICES, Stack, StackOptions
from postroom.dev.state import load_state, lock_folder, save_state, write_private

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# The stack sets these itself, and the user's may be those of a real fleet.
NOT_PASSED_ON = re.compile(
    r"POSTROOM_(URL|LISTEN|CA_FILE|REPLICAS|(NATS|VAULT)_.*|.*(KEY|PASSWORD|SECRET|SEED|TOKEN)(_FILE)?)"
)

Say = Callable[[str], None]


def inherited_options(workers: int = 1) -> StackOptions:
    """With those of the user's settings that every service may have."""
    settings = {name: value for name, value in os.environ.items() if name.startswith("POSTROOM_")}
    ca_file = ClientSettings.load().get("CA_FILE")
    return StackOptions(
        dict.fromkeys(SERVICES, 1) | {"worker": workers},
        environment={name: value for name, value in settings.items() if not NOT_PASSED_ON.fullmatch(name)},
        ca_file=Path(ca_file) if ca_file else None,
    )


@contextmanager
def until_signalled() -> Iterator[None]:
    """The first signal ends the block, as Ctrl-C would. Later ones cannot cut the cleaning up short."""

    def interrupt(*_: object) -> None:
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in SIGNALS:
        signal.signal(number, interrupt)
    with suppress(KeyboardInterrupt):
        yield


@contextmanager
def running_fleet(folder: Path, fleet: Fleet | None, workers: int, say: Say) -> Iterator[Stack]:
    """A stack with every mailbox watched. With no `fleet` it keeps the folder's, or else gets the demo's."""
    stack = Stack(folder, inherited_options(workers))
    description = stack.folder / "dev.json"
    description.unlink(missing_ok=True)
    say(f"Starting NATS, Vault, a mail server and the services in {folder}")
    with stack:
        try:
            update_secret_urls(stack)
            asyncio.run(_apply_and_wait(stack, fleet, say))
            write_private(description, json.dumps(describe(stack), indent=2))
            yield stack
        finally:
            description.unlink(missing_ok=True)


def keep_description_current(stack: Stack, say: Say) -> None:
    """Rewrite dev.json whenever a process id changes, and report each death. It never returns."""
    known = json.loads((stack.folder / "dev.json").read_text())["pids"]
    deaths = {process.name: 0 for process in stack.processes()}
    while True:
        if (now := describe(stack))["pids"] != known:
            write_private(stack.folder / "dev.json", json.dumps(now, indent=2))
            known = now["pids"]
        for process in stack.processes():
            if process.deaths > deaths[process.name]:
                deaths[process.name] = process.deaths
                say(f"{process.name} died, and was started again. Its log is {process.log_file}")
        time.sleep(SUPERVISE_INTERVAL)


def describe(stack: Stack) -> dict[str, Any]:
    kinds = dict.fromkeys(process.kind for process in stack.processes())
    return {
        "nats_url": stack.nats_url,
        "http_url": stack.url("gateway"),
        "vault_addr": stack.vault.address,
        "vault_token": stack.vault.root_token,
        "admin_key": stack.admin_key,
        "keys": stack.state.keys,
        "mailboxes": stack.state.addresses,
        "mail": describe_mail(stack.mail),
        "pids": {kind: [pid for process in stack.processes(kind) if (pid := process.pid)] for kind in kinds},
        "metrics": {kind: [f"{stack.url(each.name)}/metrics" for each in stack.processes(kind)] for kind in SERVICES},
        "logs": str(stack.folder / "logs"),
    }


def describe_mail(mail: MailServer) -> dict[str, Any]:
    ports = {f"{name}_port": port for name, port in asdict(mail.ports).items()}
    return {"host": mail.host, **ports, "password": mail.password, "ca_file": str(mail.ca_file), "email_url": mail.url}


@contextmanager
def running_mail(folder: Path, options: MailOptions, ports: MailPorts, password: str | None) -> Iterator[MailServer]:
    """The mail server alone, described in `mail.json`. With no `password`, the folder keeps one of its own."""
    folder = folder.absolute()
    with ExitStack() as held:
        held.enter_context(lock_folder(folder))
        state = load_state(folder)
        save_state(folder, state)
        supervisor = held.enter_context(closing(Supervisor(folder / "logs")))
        mail = MailServer(supervisor, folder / "mail", options, ports, password or state.mail_password)
        mail.start()
        held.callback(mail.dovecot.stop)
        supervisor.keep_running()
        write_private(folder / "mail.json", json.dumps(describe_mail(mail), indent=2))
        held.callback((folder / "mail.json").unlink, missing_ok=True)
        yield mail


async def _apply_and_wait(stack: Stack, fleet: Fleet | None, say: Say) -> None:
    if fleet is None and stack.state.fleet_digest is None:
        fleet = read_fleet(DEMO_FLEET)
    async with await connect_operator(stack) as operator:
        # An unchanged file is not applied again, which would undo what `postroom apply` has done since.
        digest = hashlib.sha256(fleet.model_dump_json().encode()).hexdigest() if fleet else None
        if fleet and digest != stack.state.fleet_digest:
            await enrol(stack, operator, fleet)
            stack.state.fleet_digest = digest
            stack.save()
        await wait_for_mailboxes(operator, WATCHED | PARKED)
        for each in await wait_for_mailboxes(operator, timeout=2):
            say(f"{each.tenant}.{each.mailbox} is not watched ({each.state}): {each.reason}")
