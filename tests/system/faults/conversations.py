"""Customers who write in threads, and several copies of one agent that takes turns. It records all that they see."""

import asyncio
import itertools
import random
import smtplib
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

from tests.support.agents import Refused
from tests.support.conversations import as_bytes, written
from tests.support.tenants import Tenant
from tests.system.faults.caller import Caller
from tests.system.faults.conversation_log import Conversation, Conversations, Held, Submitted

KINDS = {
    "burst": "The customer writes three mails, and the agent answers each turn.",
    "silent": "The agent expects a reply, and none comes.",
    "replying": "The agent expects a reply, and the customer writes one.",
    "scheduled": "The agent's answer is scheduled.",
    "cancelled": "The agent cancels its scheduled answer, at about the time when that is due.",
    "overtaken": "The customer writes again, at about the time when the scheduled answer is due.",
}
SCHEDULING = ("scheduled", "cancelled", "overtaken")
COPIES = 4
WAITING_AT_ONCE = 12
CLAIM_SECONDS = 6
DELAY_SECONDS = 3
"""Of a timer, and of scheduled mail."""
ABANDONED = 0.15
"""The share of turns that an agent claims and then forgets, as if it had died."""


class Desk:
    def __init__(self, tenant: Tenant, tasks: asyncio.TaskGroup, seed: int = 1) -> None:
        self.log: Conversations = {}
        self.busy = 0
        """How many customers and turns are at work."""
        self._tenant, self._tasks = tenant, tasks
        self._chance = random.Random(seed)
        self._caller = Caller(tenant)
        self._first_mails = {}
        self._deciding = defaultdict(asyncio.Lock)
        self._accepted: set[str] = set()

    async def flow(self, per_second: float, enough: asyncio.Event) -> None:
        """Open one conversation after another. It slows down when the fleet does."""
        for number, kind in enumerate(itertools.cycle(KINDS)):
            while self._waiting() >= WAITING_AT_ONCE and not enough.is_set():
                await asyncio.sleep(0.1)
            if enough.is_set() and number >= len(KINDS):
                return
            mailboxes = list(self._tenant.mailboxes)
            self._spawn(self._open(f"talk {number}", kind, mailboxes[number // len(KINDS) % len(mailboxes)]))
            await asyncio.sleep(1 / per_second)

    async def take_turns(self) -> None:
        """Be one copy of the agent. It claims on while it works, so that a second claim of a thread would show."""
        caller = Caller(self._tenant)
        while True:
            asked = time.time()
            found = await caller.once("next", max=2, wait=1, claim=CLAIM_SECONDS)
            for claimed in found.events if found else ():
                self._spawn(self._take(caller, claimed, Held(time.time(), asked + CLAIM_SECONDS)))

    async def look(self) -> None:
        """Bring the log up to date with the outbox and the mail servers."""
        for outgoing in await self._caller.outbox():
            self._conversation(outgoing.subject).states[outgoing.message_id] = outgoing.state
        for subject, message_id in await asyncio.to_thread(self._arrivals):
            self._conversation(subject).arrived.add(message_id)
        for conversation in self.log.values():
            conversation.submitted.clear()
        for each in self._tenant.submissions():
            self._conversation(each["subject"]).submitted.append(Submitted(each["message_id"], each["time"]))

    async def _open(self, subject: str, kind: str, mailbox: str) -> None:
        self.log[subject] = Conversation(kind, time.time())
        customer = f"{subject.replace(' ', '')}@{self._tenant.partners}"
        self._first_mails[subject] = (
            mailbox,
            written(customer, self._tenant.address(mailbox), "Hello.", subject=subject),
        )
        if await self._deliver(*self._first_mails[subject]) and kind == "burst":
            for _ in range(2):
                await asyncio.sleep(self._chance.random())
                await self._write_again(subject)

    async def _write_again(self, subject: str) -> bool:
        mailbox, first = self._first_mails[subject]
        return await self._deliver(mailbox, written(first["From"], first["To"], "And another thing.", after=first))

    async def _deliver(self, mailbox: str, mail) -> bool:
        with suppress(OSError, smtplib.SMTPException):  # It may or may not be there. The mailbox will tell.
            await asyncio.to_thread(self._tenant.deliver, mailbox, as_bytes(mail))
            return True
        return False

    async def _take(self, caller: Caller, claimed, held: Held) -> None:
        turn = claimed.event.data
        conversation = self._conversation(turn.subject)
        if turn.reason == "no_reply":
            conversation.timer_turns.setdefault(claimed.event.id, held.start)
        if claimed.attempt == 1 and self._chance.random() < ABANDONED:
            conversation.claims.append(held)
            return
        await asyncio.sleep(self._chance.random())
        if turn.reason == "mail":
            try:
                await self._answer(caller, claimed.event, conversation)
            except Refused as refusal:
                if refusal.code not in ("superseded", "already_replied"):
                    conversation.refused.append(str(refusal))
        conversation.worked |= {message.message_id for message in turn.messages}
        conversation.claims.append(held._replace(end=min(held.end, time.time())))
        await caller.once("ack", receipts=[claimed.receipt])  # If that is lost, the turn comes again.

    async def _answer(self, caller: Caller, event, conversation: Conversation) -> None:
        turn, subject = event.data, event.data.subject.removeprefix("Re: ")
        reply = {"mailbox": event.mailbox, "thread_id": turn.thread_id, "body": "We are on it."}
        if conversation.kind == "burst":
            await caller.until_answered("reply", **reply, if_latest=turn.latest, idempotency_key=event.id)
            return
        async with self._deciding[subject]:  # The other kinds get one answer, however often their turn comes.
            if subject in self._accepted:
                return
            while True:
                due = time.time() + DELAY_SECONDS
                if conversation.kind in SCHEDULING:
                    conversation.send_at = due
                    options = {"send_at": datetime.fromtimestamp(due, UTC).isoformat(), "cancel_if_reply": True}
                else:
                    conversation.timer_due = due
                    options = {"expect_reply_within": DELAY_SECONDS}
                try:
                    outgoing = await caller.until_answered("reply", **reply, **options, idempotency_key=subject)
                    break
                except Refused as refusal:  # A fault can outlast the delay, and a time in the past is refused.
                    if not (refusal.code == "invalid" and "send_at" in refusal.message and time.time() > due):
                        raise
            self._accepted.add(subject)
        self._spawn(self._go_on(subject, outgoing, due))

    async def _go_on(self, subject: str, outgoing, due: float) -> None:
        conversation = self.log[subject]
        if conversation.kind in ("cancelled", "overtaken"):
            await asyncio.sleep(due + self._chance.uniform(-1.5, 0.3) - time.time())
        if conversation.kind == "cancelled":
            try:
                cancelled = await self._caller.until_answered("cancel", id=outgoing.id)
                conversation.is_cancelled = cancelled.state == "cancelled"
            except Refused as refusal:
                if refusal.code != "conflict":  # It has gone out.
                    conversation.refused.append(str(refusal))
        elif conversation.kind in ("replying", "overtaken") and await self._write_again(subject):
            conversation.answered_at = time.time()

    def _waiting(self) -> int:
        """How many customers of the last minute have had no turn yet."""
        return sum(not each.worked for each in self.log.values() if time.time() < each.opened + 60)

    def _arrivals(self) -> list[tuple[str, str]]:
        mails = (mail for name in self._tenant.mailboxes for mail in self._tenant.received(self._tenant.address(name)))
        return [(mail["Subject"], mail["Message-ID"].strip()) for mail in mails]

    def _conversation(self, subject: str) -> Conversation:
        return self.log[subject.removeprefix("Re: ")]

    def _spawn(self, work) -> None:
        def done(_: asyncio.Task) -> None:
            self.busy -= 1

        self.busy += 1
        self._tasks.create_task(work).add_done_callback(done)
