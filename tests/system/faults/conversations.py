"""Customers who write in threads, and several copies of one agent that takes turns. It records all that they see."""

import asyncio
import itertools
import random
import smtplib
import time
from collections import defaultdict
from contextlib import aclosing, nullcontext, suppress
from datetime import UTC, datetime
from http import HTTPStatus

from postroom.contract.actions import USUAL_TIMEOUT
from tests.support.agents import Refused
from tests.support.conversations import as_bytes, written
from tests.system.faults.caller import Caller, Gateways, HttpCaller, NatsCaller
from tests.system.faults.conversation_log import Answer, Conversation, Conversations, Period, Submitted
from tests.system.faults.listener import listen
from tests.system.faults.rig import WAYS, WEBHOOK_SECONDS, Rig

KINDS = {
    "burst": "The customer writes three mails, and the agent answers each turn.",
    "silent": "The agent expects a reply, and none comes.",
    "replying": "The agent expects a reply, and the customer writes one.",
    "scheduled": "The agent's answer is scheduled.",
    "cancelled": "The agent cancels its scheduled answer, at about the time when that is due.",
    "overtaken": "The customer writes again, at about the time when the scheduled answer is due.",
}
SCHEDULING = ("scheduled", "cancelled", "overtaken")
COPIES = 3
WAITING_AT_ONCE = 6
CLAIM_SECONDS = 6
HTTP_CLAIM_SECONDS = 12
"""Well beyond the five seconds for which the gateway first claims an event."""
DELAY_SECONDS = 3
"""Of a timer, and of scheduled mail."""
ABANDONED = 0.15
"""The share of turns that an agent claims and then forgets, as if it had died."""


class Desk:
    """One tenant, whose agent takes turns in one of the WAYS."""

    def __init__(self, rig: Rig, way: str, gateways: Gateways, operator: Caller, tasks: asyncio.TaskGroup) -> None:
        self.log: Conversations = {}
        self.busy = 0
        """How many customers and turns are at work."""
        self.started = 0
        """How many mails customers have written."""
        self._rig, self._name, self._way, self._tenant = rig, way, WAYS[way], rig.desks[way]
        self._gateways, self._operator, self._tasks = gateways, operator, tasks
        self._chance = random.Random(way)
        self._first_mails = {}
        self._deciding = defaultdict(asyncio.Lock)
        self._accepted: dict[str, str] = {}
        """The ids of the Outgoings, by subject."""
        self._seen: set[str] = set()
        self._forgotten: list[Period] = []

    def start(self) -> None:
        self._rig.after_restore.append(self._after_restore)
        if self._way.has_webhook:
            self._tasks.create_task(listen(self._rig.port(self._name), self._take_post, self._tasks))
        else:
            for _ in range(COPIES):
                self._tasks.create_task(self._take_turns())

    async def flow(self, per_second: float, enough: asyncio.Event) -> None:
        """Open one conversation after another. It slows down when the fleet does."""
        for number, kind in enumerate(itertools.cycle(KINDS)):
            await asyncio.sleep(self._chance.uniform(0, 2 / per_second) * (not enough.is_set()))
            while self._waiting() >= WAITING_AT_ONCE and not enough.is_set():
                await asyncio.sleep(0.2)
            if enough.is_set() and number >= len(KINDS):
                return
            mailboxes = list(self._tenant.mailboxes)
            self._spawn(self._open(f"{self._name} {number}", kind, mailboxes[number // len(KINDS) % len(mailboxes)]))

    async def look(self) -> None:
        """Bring the log up to date with the outbox and the mail servers."""
        for mailbox in self._tenant.mailboxes:
            for outgoing in await self._operator.outbox(mailbox=self._tenant.ref(mailbox)):
                self._note(outgoing)
        arrivals, submissions = await asyncio.to_thread(lambda: (self._arrivals(), self._tenant.submissions()))
        for conversation in self.log.values():
            conversation.arrived, conversation.submitted = [], []
        for subject, message_id in arrivals:
            self._conversation(subject).arrived.append(message_id)
        for each in submissions:
            submitted = Submitted(each["message_id"], each["time"], each["in_reply_to"])
            self._conversation(each["subject"]).submitted.append(submitted)
        for conversation in self.log.values():
            conversation.note_faults(self._rig.wrong_clocks, self._forgotten)

    async def _open(self, subject: str, kind: str, mailbox: str) -> None:
        self.log[subject] = Conversation(kind, self._name, time.time())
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
            self.started += 1
            return True
        return False

    def _caller(self, key: str) -> Caller:
        if self._way.is_over_http:
            return HttpCaller(self._gateways, key, HTTP_CLAIM_SECONDS)
        return NatsCaller(self._rig.stack, key)

    async def _take_turns(self) -> None:
        """Be one copy of the agent. It claims on while it works, so that a second claim of a thread would show."""

        async def take(claimed, held: Period) -> None:
            if await self._work(caller, claimed.event, claimed.key, held):
                try:
                    await caller.once("ack", receipts=[claimed.receipt])  # If that is lost, the turn comes again.
                except Refused as refusal:
                    self._conversation(claimed.event.data.subject).refused.append(str(refusal))
            if claimed.key and self._conversation(claimed.event.data.subject).kind == "burst":
                await self._try_late(claimed.event, claimed.key, held.start + seconds)

        seconds = HTTP_CLAIM_SECONDS if self._way.is_over_http else CLAIM_SECONDS
        async with aclosing(self._caller(self._tenant.key())) as caller:
            while True:
                asked = time.time()
                found = await caller.once("next", max=2, wait=2, claim=seconds)
                for claimed in found.events if found else ():
                    self._spawn(take(claimed, Period(time.time(), asked + seconds)))

    async def _take_post(self, event, posted: int) -> int:
        """The fleet waits for an answer from when it signed the post. A turn that is abandoned gets 202."""
        held = Period(time.time(), min(posted, time.time()) + WEBHOOK_SECONDS)
        is_done = await self._spawn(self._work(None, event, event.key, held))
        return HTTPStatus.OK if is_done else HTTPStatus.ACCEPTED

    async def _work(self, own: Caller | None, event, key: str | None, held: Period) -> bool:
        """Whether the turn is finished."""
        turn, is_first_try = event.data, event.id not in self._seen
        conversation = self._conversation(turn.subject)
        self._seen.add(event.id)
        if turn.reason == "no_reply":
            conversation.timer_turns.setdefault(event.id, held.start)
        if is_first_try and self._chance.random() < ABANDONED:
            conversation.claims.append(held)
            return False
        await asyncio.sleep(self._chance.random())
        is_done = turn.reason != "mail"
        # A turn key ends with its claim, and the turn is then left to come again.
        with suppress(TimeoutError):
            async with (
                aclosing(self._caller(key)) if key else nullcontext(own) as caller,
                asyncio.timeout(CLAIM_SECONDS if key else None),
            ):
                is_done = is_done or await self._answer(caller, event, conversation)
        conversation.worked |= {message.message_id for message in turn.messages}
        conversation.claims.append(held._replace(end=min(held.end, time.time())))
        return is_done

    async def _answer(self, caller: Caller, event, conversation: Conversation) -> bool:
        """False if the turn key no longer works."""
        try:
            if event.data.truncated:
                await self._read_left_out(caller, event, conversation)
            if conversation.kind != "burst":
                await self._answer_once(caller, event, conversation)
                return True
            if self._way.is_confined:
                found = await caller.until_answered("search", mailbox=event.mailbox)
                conversation.seen_by_key |= {each.message_id for each in found.messages}
            await self._reply(caller, event, if_latest=event.data.latest, idempotency_key=event.id)
        except Refused as refusal:
            if refusal.code == "unauthenticated" and self._way.is_confined:
                return False
            if refusal.code not in ("superseded", "already_replied"):
                conversation.refused.append(str(refusal))
        return True

    async def _read_left_out(self, caller: Caller, event, conversation: Conversation) -> None:
        """A turn says so if it lacks its older mails, as it may when the mailbox is slow. `get_thread` has them."""
        conversation.truncated_turns += 1
        while True:
            thread = await caller.until_answered("get_thread", mailbox=event.mailbox, thread_id=event.data.thread_id)
            if not thread.truncated:
                break
        first = event.data.messages[0].message_id
        conversation.worked.update(itertools.takewhile(first.__ne__, (each.message_id for each in thread.messages)))

    async def _answer_once(self, caller: Caller, event, conversation: Conversation) -> None:
        """Every kind but a burst gets one answer, however often its turn comes."""
        subject, outgoing = event.data.subject.removeprefix("Re: "), None
        async with self._deciding[subject]:
            if subject in self._accepted:
                return
            while not outgoing:
                due = time.time() + DELAY_SECONDS
                if conversation.kind in SCHEDULING:
                    options = {"send_at": datetime.fromtimestamp(due, UTC).isoformat(), "cancel_if_reply": True}
                else:
                    conversation.timer_due = conversation.timer_due or due
                    options = {"expect_reply_within": DELAY_SECONDS}
                try:
                    outgoing = await self._reply(caller, event, **options, idempotency_key=subject)
                except Refused as refusal:  # A fault can outlast the delay, and a time in the past is refused.
                    is_late = Period(due, time.time()).overlaps(self._rig.wrong_clocks) or time.time() > due
                    if not (refusal.code == "invalid" and "in the past" in refusal.message and is_late):
                        raise
                    await asyncio.sleep(0.3)
            self._accepted[subject] = outgoing.id
            self._note_send_at(outgoing)
        near_due = due + self._chance.uniform(-1.5, 0.3)
        if conversation.kind == "cancelled":
            await self._cancel(caller, outgoing, near_due)
        elif conversation.kind in ("replying", "overtaken"):
            self._spawn(self._answer_as_customer(subject, near_due if conversation.kind == "overtaken" else 0))

    async def _reply(self, caller: Caller, event, **options):
        began, thread = time.time(), {"mailbox": event.mailbox, "thread_id": event.data.thread_id}
        still_at_work = 0
        try:
            return await caller.until_answered("reply", **thread, body="We are on it.", **options)
        except asyncio.CancelledError:  # The agent has stopped waiting, and policy may yet accept the reply.
            still_at_work = USUAL_TIMEOUT
            raise
        finally:
            self._conversation(event.data.subject).replying.append(Period(began, time.time() + still_at_work))

    async def _cancel(self, caller: Caller, outgoing, at: float) -> None:
        conversation = self._conversation(outgoing.subject)
        await asyncio.sleep(at - time.time())
        try:
            if (await caller.until_answered("cancel", id=outgoing.id)).state == "cancelled":
                conversation.cancelled_at = time.time()
        except Refused as refusal:
            is_forgotten = refusal.code == "not_found" and conversation.replying[-1].overlaps(self._forgotten)
            if refusal.code != "conflict" and not is_forgotten:  # After a conflict, the mail has gone out.
                raise

    async def _answer_as_customer(self, subject: str, at: float) -> None:
        await asyncio.sleep(at - time.time())
        if await self._write_again(subject):
            self.log[subject].answered_at = time.time()

    async def _try_late(self, event, key: str, claim_end: float) -> None:
        await asyncio.sleep(claim_end - time.time())
        try:
            works = await HttpCaller(self._gateways, key).once("get_thread", thread_id=event.data.thread_id) is not None
        except Refused:
            works = False
        self._conversation(event.data.subject).late_keys.append(works)

    async def _after_restore(self, forgotten: Period) -> None:
        """An operator cancels again what was cancelled since the backup, as `postroom restore` tells them to."""
        self._forgotten.append(forgotten)
        for subject, conversation in list(self.log.items()):
            if (conversation.cancelled_at or 0) > forgotten.start:
                with suppress(Refused):  # The backup lacks it, or has it as cancelled.
                    await self._operator.until_answered("outbox_cancel", id=self._accepted[subject])

    def _note(self, outgoing) -> None:
        self._conversation(outgoing.subject).answers[outgoing.message_id] = Answer(outgoing.state, outgoing.in_reply_to)
        self._note_send_at(outgoing)

    def _note_send_at(self, outgoing) -> None:
        """A request that is repeated names a later time than the one that was accepted."""
        conversation = self._conversation(outgoing.subject)
        if outgoing.send_at and not conversation.send_at:
            conversation.send_at = datetime.fromisoformat(outgoing.send_at).timestamp()

    def _waiting(self) -> int:
        """How many customers of the last minute have had no turn yet."""
        return sum(not each.worked for each in self.log.values() if time.time() < each.opened + 60)

    def _arrivals(self) -> list[tuple[str, str]]:
        mails = (mail for name in self._tenant.mailboxes for mail in self._tenant.received(self._tenant.address(name)))
        return [(mail["Subject"], mail["Message-ID"].strip()) for mail in mails]

    def _conversation(self, subject: str) -> Conversation:
        return self.log[subject.removeprefix("Re: ")]

    def _spawn(self, work) -> asyncio.Task:
        def done(_: asyncio.Task) -> None:
            self.busy -= 1

        self.busy += 1
        (task := self._tasks.create_task(work)).add_done_callback(done)
        return task
