"""Numbered mail in both directions, and an agent that behaves as the docs advise. It records all that it sees."""

import asyncio
import itertools
import smtplib
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from http import HTTPStatus

from tests.support.agents import Agent, Refused, parse
from tests.system.faults.caller import NatsCaller
from tests.system.faults.conversation_log import Period
from tests.system.faults.listener import listen
from tests.system.faults.observations import Observations, Outcome, SeenEvent
from tests.system.faults.rig import POSTED, Rig

CLAIM_SECONDS = 8
REQUESTS_AT_ONCE = 24
MOST_UNANSWERED = 60
WRITERS = 3
SEND_EVERY = 4
CORRESPONDENTS = 7


class Traffic:
    def __init__(self, rig: Rig, tasks: asyncio.TaskGroup, send_every: int = SEND_EVERY) -> None:
        """For every `send_every` incoming mails, the agent writes one new mail and one reply."""
        self.observed = Observations()
        self.unanswered = 0
        """How many requests to send are still being repeated."""
        self._rig, self._tenant, self._tasks = rig, rig.tenant, tasks
        self._send_every = send_every
        self._started: set[str] = set()
        self._accepted: list[tuple[float, Callable[[], None]]] = []
        """When each request to send was answered, and how to make it again."""
        self._caller = NatsCaller(rig.stack, rig.tenant.key(), self._subscribe)
        self._slots = asyncio.Semaphore(REQUESTS_AT_ONCE)

    @property
    def started(self) -> int:
        """How many mails have been delivered, or handed to `send` or `reply`."""
        return len(self._started)

    async def start(self) -> None:
        await self._caller.connect()
        self._tasks.create_task(self._read_feed())
        self._tasks.create_task(listen(self._rig.port(POSTED), self._take_post, self._tasks))
        self._rig.after_restore.append(self._after_restore)

    async def flow(self, per_second: float, enough: asyncio.Event) -> None:
        """Deliver mail to every mailbox in turn, and send some from it. It slows down when the fleet does."""

        async def keep_writing() -> None:
            while not enough.is_set():
                pause = asyncio.create_task(asyncio.sleep(WRITERS * (1 + 1 / self._send_every) / per_second))
                number = next(numbers)
                lap, place = divmod(number, len(mailboxes))
                await self.deliver(mailboxes[place], number)
                if (lap + place) % self._send_every == 0 and mailboxes[place] != POSTED:
                    self.send(mailboxes[place], number)
                await pause
                while self.unanswered > MOST_UNANSWERED and not enough.is_set():
                    await asyncio.sleep(0.2)

        numbers, mailboxes = itertools.count(), list(self._tenant.mailboxes)
        await asyncio.gather(*(keep_writing() for _ in range(WRITERS)))

    async def deliver(self, mailbox: str, number: int) -> None:
        with suppress(OSError, smtplib.SMTPException):  # It may or may not be there. The mailbox will tell.
            await asyncio.to_thread(self._tenant.deliver, mailbox, sender=self._partner(number), subject=f"in {number}")
            self._started.add(f"in {number}")

    def send(self, mailbox: str, number: int) -> None:
        subject = f"out {number}"
        self._submit(
            subject, "send", mailbox=mailbox, to=self._partner(number), subject=subject, idempotency_key=subject
        )

    async def outbox(self) -> list[Outcome]:
        return list(map(_outcome, await self._caller.outbox()))

    async def _read_feed(self) -> None:
        async with aclosing(self._caller) as caller:
            while True:
                events = (await caller.until_answered("next", max=50, wait=2, claim=CLAIM_SECONDS)).events
                for claimed in events:
                    self._handle(claimed.event)
                if events:  # If this is lost they come again, which is part of the trial.
                    await caller.once("ack", receipts=[each.receipt for each in events])

    async def _take_post(self, event, _posted: int) -> int:
        self.observed.fed.append(SeenEvent(event.data.subject, event.id))
        self.observed.posts += 1
        return HTTPStatus.OK

    async def _after_restore(self, forgotten: Period) -> None:
        """Repeat every request that the backup may lack. What has gone out must not go again, and the rest must go."""
        for repeat in [repeat for answered, repeat in self._accepted if answered > forgotten.start]:
            self.observed.repeats_after_restore += 1
            repeat()

    async def _subscribe(self, agent: Agent) -> None:
        for mailbox in self._rig.boxes:
            await agent.nats.subscribe(f"postroom.events.{agent.tenant}.{mailbox}.message", cb=self._note_live_event)

    def _handle(self, event) -> None:
        if event.type == "outbox":
            self.observed.reported.add(_outcome(event.data))
            return
        mail = event.data
        self.observed.fed.append(SeenEvent(mail.subject, event.id))
        if mail.uid % self._send_every == 0:
            place = {"mailbox": event.mailbox, "uid": mail.uid, "uidvalidity": mail.uidvalidity}
            self._submit(f"Re: {mail.subject}", "reply", **place, idempotency_key=event.id)

    async def _note_live_event(self, message) -> None:
        event = parse(message.data)
        self.observed.live.append(SeenEvent(event.data.subject, event.id))

    def _submit(self, mail: str, action: str, /, **request) -> None:
        async def submit() -> None:
            async with self._slots:
                try:
                    outgoing = await self._caller.until_answered(action, body=f"This is {mail}.", **request)
                    self.observed.accepted.append(_outcome(outgoing))
                    self._accepted.append((time.time(), lambda: self._submit(mail, action, **request)))
                except Refused as refusal:
                    self.observed.refused.append(f"{mail} ({refusal})")
            self.unanswered -= 1

        self._started.add(mail)
        self.unanswered += 1
        self._tasks.create_task(submit())

    def _partner(self, number: int) -> str:
        return f"person{number % CORRESPONDENTS}@{self._tenant.partners}"


def _outcome(outgoing) -> Outcome:
    return Outcome(outgoing.subject, outgoing.id, outgoing.state)
