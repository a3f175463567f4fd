"""What an agent's test holds: a fleet of its own on a shared local stack, the agent, and the mail in both directions.

Each copy of a fleet has its own tenants and its own accounts at the mail server, under the fleet file's addresses. So
no test sees another's mail, locks or budgets.
"""

import asyncio
import os
import secrets
import subprocess
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import parseaddr
from pathlib import Path
from typing import Any

from postroom.contract.answers import parse_request
from postroom.contract.fleet import Fleet, Tenant
from postroom.dev.eml import read_eml
from postroom.dev.enrolment import connect_operator, enrol, wait_for_mailboxes
from postroom.dev.errors import StackError
from postroom.dev.fleet_file import DEMO_FLEET, read_fleet
from postroom.dev.mail_server import CORRESPONDENT
from postroom.dev.process import wait_for
from postroom.dev.stack import Stack

Agent = Callable[[], Coroutine[Any, Any, object]] | Sequence[str | Path]
"""An async function, or a command."""

_STOP_SECONDS = 10


@dataclass(frozen=True)
class Mail:
    recipients: list[str]
    """Of the envelope, so Bcc is included."""
    message: EmailMessage

    @property
    def subject(self) -> str:
        return str(self.message.get("Subject", ""))

    @property
    def text(self) -> str:
        body = self.message.get_body(("plain",))
        return str(body.get_content()).replace("\r\n", "\n") if body else ""


class Postroom:
    def __init__(self, stack: Stack, fleet: Path | str | dict[str, Any] | None = None) -> None:
        wanted = parse_request(Fleet, fleet) if isinstance(fleet, dict) else read_fleet(Path(fleet or DEMO_FLEET))
        self._stack = stack
        self._suffix = suffix = secrets.token_hex(4)
        self._tenants = {f"{name[:20]}-{number}{suffix}": name for number, name in enumerate(wanted.tenants)}
        """The names in the fleet file, by those on the stack."""
        copy = {own: wanted.tenants[name] for own, name in self._tenants.items()}
        self._addresses: list[str] = []
        for own, tenant in copy.items():
            for name, mailbox in tenant.mailboxes.items():
                stack.vault.write_secret(f"{own}.{name}", stack.mail.secret(self._account(mailbox.address)))
                self._addresses.append(mailbox.address.lower())
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="agents", daemon=True)
        self._thread.start()
        self._functions: list[Future[object]] = []
        self._commands: list[subprocess.Popen[bytes]] = []
        try:
            self._run(self._apply(copy)).result()
        except BaseException:
            self.close()
            raise
        self.url = stack.nats_url
        self.http_url = stack.url("gateway")
        self.admin_key = stack.admin_key
        self.keys = {
            f"{self._tenants[own]}.{agent}": stack.state.keys[f"{own}.{agent}"]
            for own, tenant in copy.items()
            for agent in tenant.agents
        }
        """By `<tenant>.<agent>`, as the fleet file names them."""

    def environment(self) -> dict[str, str]:
        settings = {"URL": self.url, "HTTP_URL": self.http_url, "API_KEY": next(iter(self.keys.values()), "")}
        return {f"POSTROOM_{name}": value for name, value in settings.items()}

    def start(self, agent: Agent) -> None:
        """Run an agent until the test ends. If it fails, so does the test."""
        if callable(agent):
            self._functions.append(self._run(agent()))
        else:
            self._commands.append(subprocess.Popen(agent, env=os.environ | self.environment()))

    def deliver(
        self,
        body: str = "Hello there.",
        *,
        to: str | None = None,
        sender: str = CORRESPONDENT,
        subject: str | None = None,
        html: str | None = None,
        headers: Mapping[str, str] | None = None,
        answering: Mail | None = None,
    ) -> Mail:
        """Put a mail into the mailbox with the address `to`, by default the fleet's first."""
        to = self._mailbox(to)
        fields = {"To": to}
        if answering:
            parent = str(answering.message["Message-ID"]).strip()
            fields |= {
                "In-Reply-To": parent,
                "References": f"{answering.message.get('References', '')} {parent}".strip(),
            }
            subject = subject or f"Re: {answering.subject.removeprefix('Re: ')}"
        delivered = self._stack.mail.deliver(
            self._account(to),
            sender=sender,
            subject="Hello" if subject is None else subject,
            body=body,
            html=html,
            headers=fields | dict(headers or {}),
        )
        return Mail([to], _parsed(delivered.raw))

    def deliver_file(self, file: Path | str, *, to: str | None = None) -> Mail:
        """Deliver an .eml file, whomever its header names."""
        to, saved = self._mailbox(to), read_eml(Path(file))
        self._stack.mail.deliver(self._account(to), saved.raw, sender=saved.sender)
        return Mail([to], _parsed(saved.raw))

    def sent(self) -> list[Mail]:
        """What the SMTP server has taken from this fleet so far, oldest first."""
        return [self._as_received(each["recipients"], each["message_id"]) for each in self._submissions()]

    def wait_for_sent(self, count: int = 1, timeout: float = 30) -> list[Mail]:
        """All that was sent, once that is at least `count` mails."""
        __tracebackhide__ = True

        def are_sent() -> bool:
            self._check_agents()
            return len(self._submissions()) >= count

        if not wait_for(are_sent, timeout):
            raise AssertionError(
                f"{len(self._submissions())} mails were sent in {timeout} s, and {count} were expected."
            )
        return self.sent()

    def imap(self, address: str | None = None, folder: str = "INBOX") -> Any:
        """An IMAPClient on a mailbox of the fleet, as a person's mail program has. Use it in a `with`."""
        return self._stack.mail.imap(self._account(self._mailbox(address)), folder)

    def close(self) -> None:
        try:
            self._check_agents()
        finally:
            for command in self._commands:
                _stop(command)
            self._run(self._retire()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _run(self, work: Coroutine[Any, Any, object]) -> Future[object]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _apply(self, tenants: dict[str, Tenant]) -> None:
        async with await connect_operator(self._stack) as operator:
            await enrol(self._stack, operator, Fleet(tenants=tenants), store_secrets=False)
            for own in tenants:
                for each in await wait_for_mailboxes(operator, target=own):
                    raise StackError(f"{self._tenants[own]}.{each.mailbox} is not watched: {each.reason}")

    async def _retire(self) -> None:
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=_STOP_SECONDS)
        await self._apply(dict.fromkeys(self._tenants, Tenant()))

    def _check_agents(self) -> None:
        """Raise each agent's failure once."""
        __tracebackhide__ = True
        for function in [each for each in self._functions if each.done()]:
            self._functions.remove(function)
            function.result()
        for command in [each for each in self._commands if each.poll()]:
            self._commands.remove(command)
            raise AssertionError(f"The agent {command.args!r} exited with {command.returncode}.")

    def _mailbox(self, address: str | None) -> str:
        found = parseaddr(address)[1].lower() if address else next(iter(self._addresses), "")
        if found not in self._addresses:
            raise ValueError(f"The fleet has no mailbox {found}. It has: {', '.join(self._addresses) or 'none'}.")
        return found

    def _account(self, address: str) -> str:
        return f"{self._suffix}.{address}"

    def _submissions(self) -> list[dict[str, Any]]:
        return [each for each in self._stack.mail.submissions() if each["login"].startswith(f"{self._suffix}.")]

    def _as_received(self, recipients: list[str], message_id: str) -> Mail:
        with self._stack.mail.imap(recipients[0]) as imap:
            [row] = imap.fetch(imap.search(["HEADER", "Message-ID", message_id])[-1:], ["BODY.PEEK[]"]).values()
        return Mail(recipients, _parsed(row[b"BODY[]"]))


def _parsed(raw: bytes) -> EmailMessage:
    return message_from_bytes(raw, policy=policy.default)


def _stop(command: subprocess.Popen[bytes]) -> None:
    command.terminate()
    try:
        command.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        command.kill()
        command.wait()
