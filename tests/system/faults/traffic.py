"""Numbered mail in both directions, and an agent that behaves as the docs advise. It records all that it sees."""

import asyncio
import itertools
import smtplib
from contextlib import suppress

from tests.support.agents import Agent, Refused, parse
from tests.support.tenants import Tenant
from tests.system.faults.caller import Caller
from tests.system.faults.observations import Observations, Outcome, SeenEvent

CLAIM_SECONDS = 8
REQUESTS_AT_ONCE = 24
REPLY_EVERY = 3
CORRESPONDENTS = 7


class Traffic:
    def __init__(self, tenant: Tenant, tasks: asyncio.TaskGroup) -> None:
        self.observed = Observations()
        self.unanswered = 0
        """How many requests to send are still being repeated."""
        self._tenant, self._tasks = tenant, tasks
        self._started: set[str] = set()
        self.caller = Caller(tenant, self._subscribe)
        self._slots = asyncio.Semaphore(REQUESTS_AT_ONCE)

    @property
    def started(self) -> int:
        """How many mails have been delivered, or handed to `send` or `reply`."""
        return len(self._started)

    async def flow(self, per_second: float, enough: asyncio.Event) -> None:
        """Deliver one mail and send one, in turn, with every mailbox. It slows down when the fleet does."""
        for number, mailbox in enumerate(itertools.cycle(self._tenant.mailboxes)):
            if enough.is_set():
                return
            pause = asyncio.create_task(asyncio.sleep(2 / per_second))
            await self.deliver(mailbox, number)
            async with self._slots:
                self.send(mailbox, number)
            await pause

    async def deliver(self, mailbox: str, number: int) -> None:
        with suppress(OSError, smtplib.SMTPException):  # It may or may not be there. The mailbox will tell.
            await asyncio.to_thread(self._tenant.deliver, mailbox, sender=self._partner(number), subject=f"in {number}")
            self._started.add(f"in {number}")

    def send(self, mailbox: str, number: int) -> None:
        subject = f"out {number}"
        self._submit(
            subject, "send", mailbox=mailbox, to=self._partner(number), subject=subject, idempotency_key=subject
        )

    async def read_feed(self) -> None:
        while True:
            events = (await self.caller.until_answered("next", max=50, wait=2, claim=CLAIM_SECONDS)).events
            for claimed in events:
                self._handle(claimed.event)
            if events:  # If this is lost they come again, which is part of the trial.
                await self.caller.once("ack", receipts=[each.receipt for each in events])

    async def outbox(self) -> list[Outcome]:
        return list(map(_outcome, await self.caller.outbox()))

    async def _subscribe(self, agent: Agent) -> None:
        for mailbox in self._tenant.mailboxes:
            await agent.nats.subscribe(f"postroom.events.{agent.tenant}.{mailbox}.message", cb=self._note_live_event)

    def _handle(self, event) -> None:
        if event.type == "outbox":
            self.observed.reported.add(_outcome(event.data))
            return
        mail = event.data
        self.observed.fed.append(SeenEvent(mail.subject, event.id))
        if mail.uid % REPLY_EVERY == 0:
            place = {"mailbox": event.mailbox, "uid": mail.uid, "uidvalidity": mail.uidvalidity}
            self._submit(f"Re: {mail.subject}", "reply", **place, idempotency_key=event.id)

    async def _note_live_event(self, message) -> None:
        event = parse(message.data)
        self.observed.live.append(SeenEvent(event.data.subject, event.id))

    def _submit(self, mail: str, action: str, /, **request) -> None:
        async def submit() -> None:
            async with self._slots:
                try:
                    self.observed.accepted.append(
                        _outcome(await self.caller.until_answered(action, body=f"This is {mail}.", **request))
                    )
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
