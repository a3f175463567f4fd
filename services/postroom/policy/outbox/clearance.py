"""Look at a queued mail again just before it goes out. The sender asks for this, and waits while it cannot be done.

The thread is read from the mailbox after the mail is due, so an answer that came before then is never missed.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime

from postroom.contract import internal
from postroom.contract.errors import PostroomError, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.lifecycle import STEPS, Step, advance
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import State
from postroom.contract.threads import ThreadState
from postroom.contract.wire import Empty
from postroom.policy.outbox.claims import Claims
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.sent_history import SentHistory
from postroom.policy.outbox.verdict import why_spent
from postroom.policy.workers import Confined, Target, Workers
from postroom.runtime.registry import Registry

_TIMEOUT = 15
_REVIEW_SECONDS = 3


def why_overtaken(record: OutboxRecord, thread: ThreadState) -> str | None:
    """Only scheduled mail stops for a hand-off, so that an agent can tell its correspondent and then hand off."""
    mail, written = record.outgoing, thread.written_since(record.latest, record.outgoing.created)
    if record.yields_to_newer_mail and any(record.goes_by(each.correspondent) for each in written):
        return "A person has written in its thread since, so it was not sent."
    has_colleague_written = thread.is_with_person and any(
        each.author == "colleague" for each in thread.mails_since(record.latest, mail.created)
    )
    if has_colleague_written or (mail.send_at and thread.went_to_person_since(mail.created)):
        return "A person has taken its thread over, so it was not sent."
    return None


@dataclass(eq=False)
class Clearance:
    _registry: Registry
    _records: Records
    _claims: Claims
    _history: SentHistory
    _workers: Workers

    async def clear(self, request: internal.AskClearance) -> Empty:
        if request.may_have_gone:
            await self._history.compare(request.key)
        record = await self._records.read(request.key)
        if record and record.phase == "committed" and record.outgoing.state is State.QUEUED:
            if _depends_on_thread(record) and (reason := why_overtaken(record, await self._thread_of(record))):
                await self._take(record, Step.OVERTAKE, reason)
            elif reason := await self._why_held(record):
                await self._take(record, Step.HOLD, reason)
        return Empty()

    async def review(self, mailbox: MailboxRef, thread_id: str) -> bool:
        """Cancel now what `clear` would cancel later in this thread, if the mailbox can be read at once.

        Returns whether that leaves mail unanswered, which is then about to become unread.
        """
        threads, leaves_mail = dict[Target, ThreadState](), False
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_REVIEW_SECONDS):
                for key in list(self._records.waiting[mailbox].get(thread_id, ())):
                    record = await self._records.read(key)
                    if record and (record.outgoing.state, Step.OVERTAKE) in STEPS and _depends_on_thread(record):
                        if (view := _view_for(record)) not in threads:
                            threads[view] = await self._thread_of(record)
                        if reason := why_overtaken(record, threads[view]):
                            await self._take(record, Step.OVERTAKE, reason)
                            leaves_mail |= record.answers is not None
        return leaves_mail

    async def _why_held(self, record: OutboxRecord) -> str | None:
        """Scheduled mail meets the approval rules and the budgets of the time at which it is due."""
        await self._registry.fresh()
        mail, mailbox = record.outgoing, self._registry.mailbox(record.mailbox)
        if mail.send_at is None or mail.attempts or mail.decided_by or mailbox is None:
            return None
        if needed := sorted(record.approval_scopes.intersection(mailbox.approval)):
            return f"This mailbox now needs a person's approval for each {needed[0]}. Do not resend it."
        exhausted = await self._claims.budgets.claim(self._claims.meters_of(record), record.tag, datetime.now(UTC))
        return why_spent(exhausted) if exhausted else None

    async def _thread_of(self, record: OutboxRecord) -> ThreadState:
        request = internal.ReadThread(thread_id=record.outgoing.thread_id or "")
        try:
            return await self._workers.call(_view_for(record), internal.READ_THREAD, request, timeout=_TIMEOUT)
        except PostroomError as error:
            raise Unavailable(error.message) from None

    async def _take(self, seen: OutboxRecord, step: Step, reason: str) -> None:
        await self._records.change_unmoved(seen, lambda record: advance(record, step, datetime.now(UTC), reason=reason))


def _view_for(record: OutboxRecord) -> Target:
    """Outside its turn's thread, a key's mail goes by what that key sees: the id may be that of anybody's thread."""
    if record.turn_thread is None or record.turn_thread == record.outgoing.thread_id:
        return record.mailbox
    return Confined(record.mailbox, record.correspondent or "", record.turn_thread)


def _depends_on_thread(record: OutboxRecord) -> bool:
    mail = record.outgoing
    return record.yields_to_newer_mail or (mail.send_at is not None and mail.action in ("reply", "send_draft"))
