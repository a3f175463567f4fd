"""Show a person a mail that waits for their decision, and take that decision once."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from postroom.contract import requests as ask
from postroom.contract.admission import readmit
from postroom.contract.errors import Conflict, Forbidden, NotFound, PostroomError, Unavailable
from postroom.contract.lifecycle import Step, advance, overdue
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import Outgoing, State
from postroom.contract.pages import chunk_of
from postroom.contract.results import Previewed
from postroom.contract.wire import BlobRef
from postroom.policy.call import Call
from postroom.policy.outbox.actions import NO_SUCH, OutboxActions
from postroom.policy.outbox.clearance import Clearance
from postroom.policy.outbox.compose_limiter import ComposeLimiter
from postroom.policy.outbox.conversation import read_conversation
from postroom.policy.outbox.corrections import Corrections, corrected
from postroom.policy.outbox.preview import digest_of, part_of, preview
from postroom.policy.outbox.records import Records
from postroom.policy.workers import Workers
from postroom.runtime.audit import Audit
from postroom.runtime.registry import Registry

STEP_OF = {
    "approve": Step.APPROVE,
    "reject": Step.REJECT,
    "outbox_retry": Step.RETRY,
    "outbox_cancel": Step.CANCEL,
    "outbox_confirm": Step.CONFIRM,
}
_REASONS = {
    Step.REJECT: "An approver rejected it.",
    Step.CANCEL: "An operator cancelled it.",
    Step.CONFIRM: "An operator confirmed that it was delivered.",
}
_REPEATED_CLICK = timedelta(minutes=1)


@dataclass
class Decisions:
    _registry: Registry
    _records: Records
    _outbox: OutboxActions
    _corrections: Corrections
    _clearance: Clearance
    _workers: Workers
    _limiter: ComposeLimiter
    _audit: Audit

    async def preview(self, call: Call, request: ask.Preview) -> Previewed:
        record = await self._outbox.find(call, request)
        if request.conversation:
            return await self._with_conversation(call, request, record)
        if record.body is None or record.outgoing.state not in ("held", "uncertain", "failed"):
            raise _undecidable(record)
        async with self._limiter.reserve(call.caller, request):
            body = await self._records.bodies.get(record.body)
            if request.raw_offset is None:
                mailbox = self._registry.mailbox(record.mailbox)
                return await self._limiter.run(call.caller, lambda: preview(record, body, mailbox))
            index = request.part
            data = body if index is None else await self._limiter.run(call.caller, lambda: part_of(body, index))
        return Previewed(outgoing=record.outgoing, digest=digest_of(record), raw=chunk_of(data, request.raw_offset))

    async def decide(self, call: Call, request: ask.Decide) -> Outgoing:
        """Of any number who decide at once, one compare-and-set wins, and the others get `conflict`."""
        await self._registry.sync()
        step, seen = STEP_OF[call.action.name], await self._outbox.find(call, request)
        correction: BlobRef | None = None

        def take_step(record: OutboxRecord | None) -> OutboxRecord:
            if record is None or record.tag != seen.tag:
                raise NotFound(NO_SUCH)
            now = datetime.now(UTC)
            before = overdue(record, now) or record
            if correction and before.outgoing.state is State.HELD:
                if record.outgoing.revision != seen.outgoing.revision:
                    raise Conflict("The mail changed while it was being corrected.", outgoing=record.outgoing)
                before = corrected(before, correction, call.actor)
            reason = request.reason or _REASONS.get(step)
            after = advance(before, step, now, reason=reason, decided_by=call.actor)
            if request.digest not in (None, digest_of(record)):
                raise Conflict("digest: this is not the mail that was previewed.", outgoing=record.outgoing)
            _check_attempt(record, step, request.attempt, now)
            if step in (Step.APPROVE, Step.RETRY):
                self._check_may_go(call, after)
            return after

        if isinstance(request, ask.Approve) and request.body is not None:
            take_step(seen)  # Nothing is stored for a decision that would be refused.
            async with self._limiter.reserve(call.caller, request):
                correction = await self._corrections.store(call.caller, seen, request.body)
        try:
            mail = (await self._records.table.change(seen.key, take_step) or seen).outgoing
        except PostroomError as error:
            if correction and not isinstance(error, Unavailable):  # After Unavailable, the write may have happened.
                await self._discard(seen.key, correction)
            raise
        version = f"Corrected to version {mail.version}, SHA-256 {correction.sha256}." if correction else None
        entry = call.entry(
            "approval",
            recipients=[each.address for each in mail.recipients],
            verdict="refused" if step in (Step.REJECT, Step.CANCEL) else "allowed",
            outgoing=mail.id,
            corrected_by=mail.corrected_by,
            detail=" ".join(filter(None, (version, request.reason))) or None,
        )
        try:
            await self._audit.record(entry)
        except Unavailable:
            self._audit.note(entry)
        return mail

    async def _discard(self, key: str, correction: BlobRef) -> None:
        with contextlib.suppress(Unavailable):  # Then it goes with the mail's first version.
            record = await self._records.read(key)
            if not (record and record.body == correction):
                await self._records.bodies.delete(correction.name)

    async def _with_conversation(self, call: Call, request: ask.Preview, record: OutboxRecord) -> Previewed:
        """The caller may have no read scope. It sees only this thread, while the answer is held, and is audited."""
        if record.outgoing.state is State.HELD and record.outgoing.thread_id:
            # If someone has answered meanwhile, there may be nothing left to decide.
            await self._clearance.review(record.mailbox, record.outgoing.thread_id)
            record = await self._outbox.find(call, request)
        if record.outgoing.state is not State.HELD:
            raise _undecidable(record)
        conversation = await read_conversation(self._workers, record)
        if conversation.mails:
            self._audit.note(
                call.entry("access", outgoing=record.outgoing.id, detail="Read the thread that it answers.")
            )
        return Previewed(outgoing=record.outgoing, digest=digest_of(record), conversation=conversation)

    def _check_may_go(self, call: Call, record: OutboxRecord) -> None:
        """An approval lifts a hold, and no other rule."""
        mailbox = self._registry.mailbox(record.mailbox)
        if record.caller == call.caller:
            raise Forbidden("An agent cannot approve its own mail.")
        if mailbox is None or record.body is None:
            raise Conflict("Its mailbox has been removed." if record.body else "Its bytes are no longer kept.")
        for delivery in record.outgoing.recipients:
            if delivery.state == "pending":
                readmit(mailbox, delivery)


def _undecidable(record: OutboxRecord) -> Conflict:
    return Conflict(f"It is {record.outgoing.state}, and waits for no decision.", outgoing=record.outgoing)


def _check_attempt(record: OutboxRecord, step: Step, attempt: int | None, now: datetime) -> None:
    """A retry can end as uncertain again within milliseconds, and a second click would then send a third copy."""
    mail = record.outgoing
    if attempt is None:
        was_just_retried = record.retried is not None and now - record.retried < _REPEATED_CLICK
        is_stale = step is Step.RETRY and mail.state is State.UNCERTAIN and was_just_retried
    else:
        is_stale = attempt != mail.attempts
    if is_stale:
        raise Conflict(
            f"attempt: its latest attempt is {mail.attempts}, and this decision may be about another, so nothing was "
            f"done. If you mean that one, give attempt {mail.attempts}.",
            outgoing=mail,
        )
