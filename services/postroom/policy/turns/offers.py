"""Turn a record that is due into a claimed turn.

The record is reserved first, and the thread is read second. Mail that comes in between is noted on the record again,
so it is in this turn or in the next. A replica that dies meanwhile costs a few seconds, and no try.
"""

import asyncio
import contextlib
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from postroom.contract import internal
from postroom.contract.backoff import backoff_seconds
from postroom.contract.errors import PostroomError, Unavailable
from postroom.contract.events import Event, new_event
from postroom.contract.fleet import Agent
from postroom.contract.ids import MailboxRef
from postroom.contract.message import Message
from postroom.contract.threads import ThreadMail, ThreadState
from postroom.contract.turns import Claim, Turn, TurnContent, TurnRecord, TurnRef
from postroom.policy.feed.dead_letters import DeadLetters, tries_for
from postroom.policy.outbox.clearance import Clearance
from postroom.policy.turns.choice import MAX_TURN_MAILS, TurnChoice, choose
from postroom.policy.turns.view import TurnView
from postroom.policy.workers import Confined, Workers
from postroom.runtime.turns import TurnRecords

_READ_SECONDS = 10
_RESERVED = timedelta(seconds=15)
_LATE_MAIL = timedelta(seconds=30)
"""How long a server may take to show one connection a mail that it has announced on another."""
_MOST_INTERRUPTIONS = 3
"""After these, a turn is offered with the mails that could be read, so that a slow server cannot stop a thread."""


@dataclass(frozen=True)
class Offer:
    ref: TurnRef
    claim: Claim
    attempt: int
    event: Event[Turn]


class Offers:
    def __init__(
        self, records: TurnRecords, view: TurnView, workers: Workers, clearance: Clearance, dead_letters: DeadLetters
    ) -> None:
        self._records = records
        self._view = view
        self._workers = workers
        self._clearance = clearance
        self._dead_letters = dead_letters
        self._unreadable: dict[MailboxRef, tuple[int, float]] = {}
        """The failures in a row of each mailbox, and until when it is left alone, so that it delays no other."""

    async def make(self, ref: TurnRef, seconds: float, keys: list[str]) -> Offer | None:
        """Claim the record's turn for `seconds`, if it has one now."""
        schedule = self._view.schedules[ref.caller]
        failures, resting_until = self._unreadable.get(ref.mailbox_ref, (0, 0))
        if time.time() < resting_until:
            schedule.put_back(ref, resting_until)
            return None
        claim_id = secrets.token_hex(16)
        try:
            offer = await self._make(ref, claim_id, seconds, tuple(keys))
        except (PostroomError, asyncio.CancelledError) as error:
            schedule.put_back(ref, time.time())
            if not isinstance(error, PostroomError):
                raise
            rest = backoff_seconds(failures + 1, 0.25, 30)
            self._unreadable[ref.mailbox_ref] = failures + 1, time.time() + rest
            # The mailbox's other threads go first, in case the fault is this one's.
            again = datetime.now(UTC) + timedelta(seconds=1.5 * rest)
            with contextlib.suppress(Unavailable):  # Else the reservation runs out.
                await self._records.change_claimed(ref, claim_id, lambda record: record.released(again))
            return None
        self._unreadable.pop(ref.mailbox_ref, None)
        return offer

    async def _make(self, ref: TurnRef, claim_id: str, seconds: float, keys: tuple[str, ...]) -> Offer | None:
        record, agent = await self._reserve(ref, claim_id), self._records.agent_of(ref)
        if not (record and agent):
            return None
        change = partial(self._records.change_claimed, ref, claim_id)
        if await self._clearance.review(ref.mailbox_ref, ref.thread_id):  # A stale answer's mail belongs in this turn.
            await change(lambda stored: stored.released(_soon()))
            return None
        asked = internal.ReadThread(thread_id=ref.thread_id)
        thread = await self._workers.call(ref.mailbox_ref, internal.READ_THREAD, asked, timeout=_READ_SECONDS)
        if thread.thread_id != ref.thread_id:
            await self._pass_on(ref, claim_id, record, thread.thread_id)
            return None
        choice = choose(ref, record, thread, agent, datetime.now(UTC))
        if not (content := choice.content):
            await change(lambda stored: _without_turn(stored, record, thread, choice))
            return None
        if _awaits_mail(record, thread):
            content = content.model_copy(update={"leaves_mail": True})
        if record.tries_of(content) >= (tries := tries_for(agent)):
            await self._dead_letters.put_turn(ref, content, f"Not acknowledged in {tries} tries.")
            await change(lambda stored: stored.done(content, datetime.now(UTC)))
            return None
        read = await self._read(ref, agent, content, choice.mails[-MAX_TURN_MAILS:])
        if read.is_interrupted and record.interruptions < _MOST_INTERRUPTIONS:
            await change(lambda stored: stored.interrupted(_soon()))
            return None
        turn = _turn(agent, thread, content, read.messages)
        until = datetime.now(UTC) + timedelta(seconds=seconds)
        claim = Claim(id=claim_id, until=until, content=content, is_confined=bool(agent.confine), keys=keys)
        present = {mail.identity for mail in thread.mails}
        if choice.mails and not turn.messages:
            # It counts as a try, so that a turn whose mail can never be read is set aside.
            await change(lambda stored: stored.claimed(claim, present).released(_soon()))
            return None
        stored = await change(lambda stored: stored.without_causes(choice.moot).claimed(claim, present))
        event = new_event(ref.mailbox_ref, turn).model_copy(update={"id": content.id})
        return Offer(ref, claim, stored.tries, event) if stored else None

    async def _reserve(self, ref: TurnRef, claim_id: str) -> TurnRecord | None:
        def reserve(record: TurnRecord) -> TurnRecord:
            now = datetime.now(UTC)
            return record.reserved(claim_id, now + _RESERVED) if record.due and record.due <= now else record

        if not await self._records.is_wanted(ref):
            await self._records.table.delete(str(ref))
            return None
        record = await self._records.change(ref, reserve)
        if record.due:  # The view may have seen this version before the record was taken from the schedule.
            self._view.schedules[ref.caller].put_back(ref, record.due.timestamp())
        return record if record.claim and record.claim.id == claim_id else None

    async def _pass_on(self, ref: TurnRef, claim_id: str, record: TurnRecord, thread_id: str) -> None:
        """Mail that was announced while the thread index was being built may have had the id of its header alone."""
        await self._records.note_mail(ref._replace(thread_id=thread_id), record.last_mail)
        for cause in record.causes:
            await self._records.add_cause(ref.mailbox_ref, ref.agent, thread_id, cause)
        await self._records.change_claimed(ref, claim_id, lambda stored: stored.without_causes(record.causes).idle())

    async def _read(self, ref: TurnRef, agent: Agent, content: TurnContent, mails: list[ThreadMail]) -> internal.Mails:
        if not mails:
            return internal.Mails(messages=[])
        confined = Confined(ref.mailbox_ref, content.correspondent or "", ref.thread_id)
        on = confined if agent.confine else ref.mailbox_ref
        return await self._workers.call(on, internal.READ_MAILS, internal.ReadMails(mails=mails), timeout=_READ_SECONDS)


def _turn(agent: Agent, thread: ThreadState, content: TurnContent, messages: list[Message]) -> Turn:
    cause = content.cause
    # The thread's own subject may be that of someone else's mail.
    subject = messages[-1].subject if messages else cause.subject if cause else ""
    return Turn(
        thread_id=thread.thread_id,
        correspondent=content.correspondent,
        subject=subject if agent.confine else thread.subject or subject,
        reason=cause.reason if cause else "mail",
        messages=[message.model_copy(update={"thread_id": thread.thread_id}) for message in messages],
        latest=content.latest,
        detail=cause and cause.detail,
        outgoing=cause and cause.outgoing,
        truncated=len(messages) < len(content.mails),
    )


def _soon() -> datetime:
    return datetime.now(UTC) + timedelta(seconds=1)


def _awaits_mail(record: TurnRecord, thread: ThreadState) -> bool:
    """Whether the mail that was noted last is missing from the thread, and may yet show."""
    is_recent = record.mail_due is not None and datetime.now(UTC) < record.mail_due + _LATE_MAIL
    is_missing = record.last_mail not in (None, *(mail.fingerprint for mail in thread.mails))
    return is_recent and is_missing and not thread.is_with_person


def _without_turn(current: TurnRecord, reserved: TurnRecord, thread: ThreadState, choice: TurnChoice) -> TurnRecord:
    current = current.without_causes(choice.moot)
    if _awaits_mail(reserved, thread):
        return current.released(_soon())
    return current.idle()
