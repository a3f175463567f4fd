"""A local stack with many mailboxes, the delivery of mail to them, and agents that note when they receive it.

Mail is moved straight into the Maildirs, so that delivering it takes none of the CPU that is being measured.
"""

import asyncio
import contextlib
import itertools
import json
import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from postroom.client import Mailbox
from postroom.client.connection import Connection
from postroom.contract import subjects
from postroom.contract.fleet import Fleet, Tenant
from postroom.contract.ids import MailboxRef
from postroom.dev.dovecot_config import SPECIAL_FOLDERS
from postroom.dev.enrolment import connect_operator, enrol, wait_for_mailboxes
from postroom.dev.stack import Stack, StackOptions

RATE = 20
"""Mails a second, wherever latency is measured."""
STALL_SECONDS = 120
"""Seconds without progress, after which a run is given up."""
_UNLIMITED = 10**6


class InvalidRun(Exception):
    """The run cannot give a true figure."""


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def mailboxes(tenant: str, count: int) -> list[MailboxRef]:
    return [MailboxRef(tenant, f"m{number}") for number in range(count)]


def address(ref: MailboxRef) -> str:
    return f"{ref.mailbox}@{ref.tenant}.test"


async def send(agent: Mailbox, to: str, subject: str, body: str, **options) -> None:
    """Return once the mail is `sent`."""
    outgoing = await agent.send(to, subject, body, wait=60, **options)
    if outgoing.state != "sent":
        raise InvalidRun(f"A mail ended as {outgoing.state}: {outgoing.reason}")


@dataclass
class Received:
    """What the agents received of one batch of mail. Times are counted from when the server's notice was due."""

    notices: list[float] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    events: list[bytes] = field(default_factory=list)
    first_notice: float = 0
    last_event: float = 0

    @property
    def per_second(self) -> float:
        return len(self.events) / (self.last_event - self.first_notice)


class Rig:
    def __init__(self, stack: Stack, operator: Connection) -> None:
        self.stack, self.operator = stack, operator
        self.notice_delay = 0.0
        """The seconds that Dovecot lets pass between a delivery and its notice."""
        self._names = itertools.count()
        self._awaited: dict[MailboxRef, deque[tuple[float, Received]]] = defaultdict(deque)
        self._repeats = 0

    def pids(self, *kinds: str) -> dict[str, list[int]]:
        """Of each kind of process that runs, or of those named."""
        found = defaultdict(list)
        for process in self.stack.processes():
            if process.deaths:
                raise InvalidRun(f"{process.name} died during the run.")
            if process.pid and (process.kind in kinds or not kinds):
                found[process.kind].append(process.pid)
        return dict(found)

    async def declare(self, refs: list[MailboxRef], **agents: dict) -> None:
        """Make these the mailboxes of their tenants. `agent`, and further `agents`, may read and write them all."""
        agents["agent"] = {}
        tenants = defaultdict(
            lambda: {"mailboxes": {}, "agents": {name: each | {"mailboxes": {}} for name, each in agents.items()}}
        )
        for ref in refs:
            sending = {"send_to": ["*"], "unmetered": ["*"], "limits": {"mailbox_per_day": _UNLIMITED}}
            tenants[ref.tenant]["mailboxes"][ref.mailbox] = {"address": address(ref), **sending}
            for agent in tenants[ref.tenant]["agents"].values():
                agent["mailboxes"][ref.mailbox] = ["read", "write"]
        await enrol(self.stack, self.operator, Fleet.model_validate({"tenants": tenants}))

    async def remove(self, tenant: str) -> None:
        await enrol(self.stack, self.operator, Fleet(tenants={tenant: Tenant()}))

    async def all_watched(self, count: int) -> None:
        """By the workers' metric. Asking for the health of each mailbox, again and again, would slow their start."""
        most, moved = 0, time.monotonic()
        while (watched := self.stack.metric("worker", "postroom_mailboxes", state="watching")) != count:
            if watched > most:
                most, moved = watched, time.monotonic()
            elif time.monotonic() > moved + STALL_SECONDS:
                unwatched = await wait_for_mailboxes(self.operator, frozenset({"watching"}), timeout=1)
                raise InvalidRun(f"{watched:.0f} of {count} mailboxes are watched. {unwatched[:1]}")
            await asyncio.sleep(max((count - watched) / 500, 0.5))  # A scrape takes as much CPU as a few logins.

    def key(self, tenant: str, agent: str = "agent") -> str:
        return self.stack.state.keys[f"{tenant}.{agent}"]

    def nats_figure(self, name: str) -> float:
        return httpx.get(f"{self.stack.nats.monitor_urls[0]}/varz", trust_env=False, verify=False).json()[name]

    @contextlib.asynccontextmanager
    async def listening(self, refs: list[MailboxRef]) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as held:
            for tenant, own in itertools.groupby(refs, lambda ref: ref.tenant):
                agent = await held.enter_async_context(await Connection.open(self.stack.nats_url, self.key(tenant)))
                for ref in own:
                    await agent.nats.subscribe(subjects.events(ref, "message"), cb=self._on_event)
                await agent.ask("mailboxes", b"{}")  # Its answer shows that NATS has the subscriptions.
            yield

    async def deliver(self, refs: list[MailboxRef], mails: list[bytes], rate: float | None = None) -> Received:
        """Deliver to the mailboxes in turn, at the rate or all at once, and wait until the agents have received all."""
        count, batch = len(mails), zip(mails, itertools.cycle(refs))
        staged = await asyncio.to_thread(lambda: [(ref, *self._stage(address(ref), mail)) for mail, ref in batch])
        await asyncio.to_thread(os.sync)  # Else the staged mail is written out in the middle of NATS's own syncs.
        began = time.monotonic()
        received = Received(first_notice=began + self.notice_delay)
        for number, (ref, draft, arrived) in enumerate(staged):
            await asyncio.sleep(began + number / rate - time.monotonic() if rate else 0)
            self._awaited[ref].append((time.monotonic() + self.notice_delay, received))
            draft.rename(arrived)
        while len(received.events) < count:
            if time.monotonic() > max(began, received.last_event) + STALL_SECONDS:
                raise InvalidRun(f"The agents received only {len(received.events)} of {count} mails.")
            await asyncio.sleep(0.1)
        events = [json.loads(event) for event in received.events]
        if self._repeats or len({event["id"] for event in events}) != count:
            raise InvalidRun("The agents received a mail twice.")
        if not any(event["data"]["markdown"] for event in events):
            raise InvalidRun("The events have no text.")
        return received

    def check_submitted(self, count: int) -> None:
        if (submitted := len(self.stack.mail.submissions())) != count:
            raise InvalidRun(f"The SMTP server got {submitted} of {count} mails.")

    def empty(self, refs: list[MailboxRef]) -> None:
        for ref in refs:
            for part in ("new", "cur"):
                for file in (self.stack.mail.maildir(address(ref)) / part).iterdir():
                    file.unlink()

    def make_folders(self, refs: list[MailboxRef]) -> None:
        """As a mailbox in use has them. Dovecot creates a folder at the first look, and indexes it at the second."""
        for ref in refs * 2:
            with self.stack.mail.imap(address(ref), None) as client:
                for folder in SPECIAL_FOLDERS:
                    client.folder_status(folder)

    def time_notices(self) -> None:
        """Learn `notice_delay` with a bare IMAP client. The shortest is taken, so no wait comes out too short."""
        delays = []
        with self.stack.mail.imap("probe@bench.test") as client:
            for _ in range(3):
                draft, arrived = self._stage("probe@bench.test", b"Subject: Probe\r\n\r\n")
                client.idle()
                began = time.monotonic()
                draft.rename(arrived)
                while not any(b"EXISTS" in notice for notice in client.idle_check(STALL_SECONDS)):
                    if time.monotonic() > began + STALL_SECONDS:
                        raise InvalidRun("Dovecot gives no notice of new mail.")
                delays.append(time.monotonic() - began)
                client.idle_done()
        self.notice_delay = min(delays)

    def _stage(self, to: str, mail: bytes) -> tuple[Path, Path]:
        """Where the mail now waits, and where Dovecot will find it."""
        maildir, name = self.stack.mail.maildir(to), f"{next(self._names)}.bench,S={len(mail)},W={len(mail)}"
        (maildir / "tmp" / name).write_bytes(mail)
        return maildir / "tmp" / name, maildir / "new" / name

    async def _on_event(self, message) -> None:
        if not (awaited := self._awaited[MailboxRef(*message.subject.split(".")[2:4])]):
            self._repeats += 1
            return
        noticed, received = awaited.popleft()
        received.last_event = time.monotonic()
        received.notices.append(noticed)
        received.waits.append(received.last_event - noticed)
        received.events.append(message.data)


@contextlib.asynccontextmanager
async def running_rig(folder: Path, *, workers: int = 1, policies: int = 1, **settings: object) -> AsyncIterator[Rig]:
    """`settings` are further POSTROOM_* variables. All else is at its default, but for the agents' request rate."""
    services = {"policy": policies, "leases": 1, "sender": 1, "gateway": 1, "worker": workers}
    settings |= {"requests_per_second": _UNLIMITED}
    environment = {f"POSTROOM_{name.upper()}": str(value) for name, value in settings.items()}
    with Stack(folder, StackOptions(services, environment=environment)) as stack:
        async with await connect_operator(stack) as operator:
            rig = Rig(stack, operator)
            await asyncio.to_thread(rig.time_notices)
            yield rig
