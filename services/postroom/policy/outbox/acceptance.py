"""Accept a mail: judge it, and commit it to the outbox at most once.

The record is stored as `preparing`. Then come the bytes, the claims, the audit entry, and a compare-and-set that
commits the record. Before that last write nothing will be sent, and after it nothing can be lost.
"""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from postroom.contract import requests as ask
from postroom.contract.addresses import matching_entry
from postroom.contract.errors import Conflict, Invalid, PostroomError, RateLimited, Unavailable
from postroom.contract.ids import MailboxRef, digest
from postroom.contract.lifecycle import commit, to_be_held
from postroom.contract.message import Message
from postroom.contract.outbox import OutboxRecord, message_id_for
from postroom.contract.outgoing import Delivery, Outgoing, State
from postroom.contract.scopes import Scope
from postroom.contract.trace import TRACEPARENT
from postroom.mail.thread_links import thread_id_for
from postroom.policy import metrics
from postroom.policy.access import agent_of, authorize
from postroom.policy.call import Call
from postroom.policy.grants import Grant
from postroom.policy.outbox.capacity import check_room
from postroom.policy.outbox.claims import Claims
from postroom.policy.outbox.envelope import require_somebody
from postroom.policy.outbox.follow_up_work import FollowUpWork, only_needs_waking
from postroom.policy.outbox.proposals import Proposer, mail_ref
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.sent_history import SentHistory, confirmed_by, is_copy_of
from postroom.policy.outbox.verdict import LOCK_OF, Proposal, Rule, Taken, Verdict, is_by_sender, judge, meters
from postroom.policy.settings import PolicySettings
from postroom.policy.spending import Exhausted, new_tag
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.blobs import blob_ref
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.table import Outdated

_NAMED_RECIPIENTS = 3
_CLOCK_SKEW = timedelta(seconds=5)


async def verdict_on(proposal: Proposal, grant: Grant, claims: Claims) -> Verdict:
    """What would become of the mail now. Nothing is claimed."""
    taken = await claims.look_once(proposal.once) if proposal.once else None
    stages = [] if proposal.is_scheduled else meters(grant.ref, grant.mailbox, proposal.recipients, proposal.subject)
    verdict = judge(proposal, grant.mailbox, taken, await claims.budgets.look(stages, datetime.now(UTC)))
    if not verdict.refusal:
        require_somebody(proposal.recipients, is_answer=Scope.SEND not in proposal.scopes)
        if Scope.SEND in proposal.scopes:
            grant.require(Scope.SEND, "Writing to someone who had no part in the mail")
    return verdict


@dataclass(eq=False)
class Acceptance:
    _registry: Registry
    _records: Records
    _claims: Claims
    _proposer: Proposer
    _history: SentHistory
    _work: FollowUpWork
    _shares: Shares
    _audit: Audit
    _settings: PolicySettings

    def __post_init__(self) -> None:
        self._mailbox_locks: dict[MailboxRef, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def submit(self, call: Call, request: ask.Submission) -> Outgoing:
        await self._registry.sync()  # A list that was narrowed a moment ago, through any replica, holds for this mail.
        grant = await authorize(self._registry, call, request)
        key = request.idempotency_key
        outgoing_id = digest(call.caller, key, *filter(None, [grant.turn_owner])) if key else secrets.token_hex(16)
        asked = request.model_dump_json(exclude={*ask.Submission.model_fields, "if_latest"}, exclude_defaults=True)
        request_digest = digest(call.action.name, grant.ref, asked)
        if key and not call.is_first_try and (first := await self._accepted_before(grant, outgoing_id, request_digest)):
            return first
        try:
            async with self._proposer.limiter.reserve(call.caller, request):
                return await self._accept(call, grant, request, outgoing_id, request_digest)
        except PostroomError:  # A concurrent request with the same key may have been accepted.
            if key and (first := await self._accepted_before(grant, outgoing_id, request_digest)):
                return first
            raise

    async def _accepted_before(self, grant: Grant, outgoing_id: str, request_digest: str) -> Outgoing | None:
        record = await self._claims.decided(f"{grant.ref.tenant}.{outgoing_id}")
        if record and record.request_digest != request_digest:
            raise Conflict(
                "This idempotency_key was used for another request, so nothing was sent. "
                "If this is meant to be a second mail, give it a key of its own.",
                outgoing=record.outgoing,
            )
        return record.outgoing if record else None

    async def _accept(
        self, call: Call, grant: Grant, request: ask.Submission, outgoing_id: str, request_digest: str
    ) -> Outgoing:
        tag = new_tag()
        message_id = message_id_for(outgoing_id, tag, grant.mailbox.address)
        self._check_times(grant, request)
        mail, write = await self._proposer.propose(grant, request, message_id)
        mail = replace(mail, confined_to=grant.correspondent, is_scheduled=request.send_at is not None)
        if request.cancel_if_reply and mail.thread_id is None:
            raise Invalid("cancel_if_reply: nobody can answer a mail that starts a thread. Use it with `reply`.")
        copy, unchecked = await self._earlier_copy(call, grant, request, outgoing_id)
        if copy:
            body, verdict = b"", _as_sent(copy, mail)
        else:
            may_need_admission = grant.mailbox.reply_to_sender and (mail.again or mail.is_follow_up)
            admissions = await self._claims.first_free(mail.admissions if may_need_admission else ())
            mail = replace(mail, answered_by=await self._answered_by(grant, mail), admissions=admissions)
            verdict = await verdict_on(mail, grant, self._claims)
            self._refuse_if_so(call, grant, mail, verdict, dry_run=request.dry_run)
            body = await write()
        # The lock is not for safety: it only keeps this replica's requests from colliding.
        async with self._mailbox_locks[grant.ref]:
            now = datetime.now(UTC)
            outgoing = Outgoing(
                id=outgoing_id,
                **grant.ref._asdict(),
                agent=call.caller.agent,
                action=call.action.name,
                state=_state(verdict),
                reason=verdict.reason,
                message_id=message_id,
                subject=mail.subject,
                recipients=verdict.deliveries,
                in_reply_to=mail.in_reply_to,
                thread_id=mail.thread_id or thread_id_for(message_id),
                send_at=request.send_at and request.send_at.astimezone(UTC),
                cancel_if_reply=request.cancel_if_reply,
                expect_reply_within=request.expect_reply_within,
                size=len(body),
                created=now,
                updated=now,
                dry_run=request.dry_run,
            )
            prepared = OutboxRecord(
                outgoing=outgoing,
                tag=tag,
                request_digest=request_digest,
                scope=Scope.SEND if Scope.SEND in mail.scopes else Scope.REPLY,
                keys=call.keys,
                body=blob_ref(_body_name(grant, outgoing_id, tag), body),
                once=mail.once,
                again=mail.again,
                hold_seconds=self._settings.hold_seconds,
                answers=mail_ref(mail.answers) if mail.answers and not mail.is_follow_up else None,
                also_answers=list(mail.also_answers),
                admission=mail.admissions[0] if mail.admissions and is_by_sender(verdict.deliveries) else None,
                approval_scopes=mail.approval_scopes,
                correspondent=grant.correspondent or mail.sender or next(iter(mail.recipients), None),
                turn_thread=grant.turn.ref.thread_id if grant.turn else None,
                latest=mail.latest,
                yields_to_newer_mail=request.cancel_if_reply or (mail.is_conditional and not mail.is_scheduled),
                draft=mail.draft,
                unchecked=unchecked,
                traceparent=TRACEPARENT.get(),
            )
            if copy:
                return await self._restore_record(grant, prepared, copy, mail)
            self._check_room(prepared, grant, verdict, before=0)
            if request.dry_run:
                self._audit.note(call.entry("access", **_audit_summary(mail, grant, verdict, dry_run=True)))
                return outgoing
            record = await self._store(call, grant, mail, prepared, body)
        with contextlib.suppress(Unavailable):  # The sweeper finishes whatever fails here.
            await (self._work.wake(record) if only_needs_waking(record) else self._work.do(record))
        return record.outgoing

    def _check_times(self, grant: Grant, request: ask.Submission) -> None:
        now, agent = datetime.now(UTC), agent_of(self._registry, grant.caller)
        if request.send_at and not -_CLOCK_SKEW <= request.send_at - now <= timedelta(days=ask.MAX_DAYS_AHEAD):
            fault = "in the past" if request.send_at < now else f"more than {ask.MAX_DAYS_AHEAD} days ahead"
            raise Invalid(f"send_at: {request.send_at.isoformat()} is {fault}. It is now {now:%Y-%m-%dT%H:%M:%SZ}.")
        if request.expect_reply_within and not agent.takes_turns(grant.ref.mailbox):
            raise Invalid("expect_reply_within: it ends in a turn, so the agent needs `read` and `turn` in its feed.")

    async def _earlier_copy(
        self, call: Call, grant: Grant, request: ask.Submission, outgoing_id: str
    ) -> tuple[Message | None, bool]:
        """The copy in Sent of a mail with the same idempotency key, and whether the search for it was put off.

        New mail is accepted even while the mailbox cannot be read. The search is then made just before it is sent.
        """
        if call.is_first_try or not request.idempotency_key:
            return None, False
        is_new_mail = isinstance(request, ask.Send)
        try:
            return await self._history.earlier_copy(grant.ref, outgoing_id, is_new_mail=is_new_mail), False
        except (Unavailable, RateLimited):
            if not is_new_mail:
                raise
            return None, True

    async def _answered_by(self, grant: Grant, mail: Proposal) -> Taken | None:
        if mail.once and mail.answers and (taken := await self._claims.look_format_1(mail.once, mail.answers)):
            return taken
        return Taken(None) if await self._history.shows_answer(grant.ref, mail) else None

    async def _restore_record(self, grant: Grant, prepared: OutboxRecord, copy: Message, mail: Proposal) -> Outgoing:
        """Give a mail that went out under this idempotency key the record that it has lost."""
        shown = {
            "thread_id": copy.thread_id,
            "expect_reply_within": None,
            "subject": copy.subject,
            "size": copy.size or 0,
            "dry_run": False,
        }
        lost: dict[str, object] = {"outgoing": prepared.outgoing.model_copy(update=shown), "body": None}
        if not is_copy_of(copy, mail):
            lost |= {"request_digest": "", "once": None, "answers": None, "draft": None}
        record = confirmed_by(copy, commit(prepared.model_copy(update=lost), State.QUEUED, None))
        record = record.model_copy(update={"unannounced": [record.outgoing]})
        await self._take_shares(record)
        await self._records.table.change(record.key, lambda stored: stored or record)
        if first := await self._accepted_before(grant, record.outgoing.id, prepared.request_digest):
            return first
        raise Outdated("A request with the same idempotency_key is under way. Try again.")

    async def _store(
        self, call: Call, grant: Grant, mail: Proposal, prepared: OutboxRecord, body: bytes
    ) -> OutboxRecord:
        await self._take_shares(prepared)
        revision = await self._prepare(prepared)
        try:
            await self._records.bodies.put(_body_name(grant, prepared.outgoing.id, prepared.tag), body)
            verdict, revision = await self._claim(call, grant, mail, prepared, revision)
            await self._audit.record(call.entry("send", **_audit_fields(mail, verdict), outgoing=prepared.outgoing.id))
        except PostroomError:
            with contextlib.suppress(Unavailable):  # Else the sweeper does it.
                await self._claims.abandon(prepared)
            raise
        record = commit(prepared, _state(verdict), verdict.reason)
        record = record if only_needs_waking(record) else self._work.reserved(record)
        await self._commit(record, revision)
        _count(grant, verdict)
        return record

    async def _prepare(self, prepared: OutboxRecord) -> int:
        """Store the record where there is none, and return its revision."""
        table = self._records.table
        with contextlib.suppress(Outdated):  # Most keys have never been used, and need no read.
            return await table.put(prepared.key, prepared, 0)
        earlier, revision = await table.read(prepared.key)
        if earlier and earlier.phase == "abandoned":
            await self._claims.abandon(earlier)
            earlier, revision = await table.read(prepared.key)
        if earlier:
            raise Outdated("A request with the same idempotency_key is under way. Try again.")
        return await table.put(prepared.key, prepared, revision)

    async def _take_shares(self, record: OutboxRecord) -> None:
        """The record grows with its steps, and holds copies of the Outgoing until their events are stored."""
        tenant = record.outgoing.tenant
        await self._shares.take(stores.RECORDS, tenant, 2 * len(record.model_dump_json()))
        if record.body:
            await self._shares.take(stores.BODIES, tenant, record.body.size)
        for key in filter(None, (record.once, record.admission)):
            await self._shares.take(stores.ONCE, tenant, len(key))

    async def _claim(
        self, call: Call, grant: Grant, mail: Proposal, prepared: OutboxRecord, revision: int
    ) -> tuple[Verdict, int]:
        """Take what the mail needs, and judge it again by what there was to take."""
        taken: Taken | None = await self._claims.take_once(prepared, prepared.once)
        exhausted: Exhausted | None = None
        if mail.needs_admission(taken) and await self._claims.take_once(prepared, prepared.admission):
            raise Outdated("Another answer to the same mail was accepted at the same moment. Try again.")
        if judge(mail, grant.mailbox, taken, None).outcome == "allowed" and not mail.is_scheduled:
            stages, now, budgets = self._claims.meters_of(prepared), datetime.now(UTC), self._claims.budgets
            if prepared.outgoing.state is State.HELD:  # A claim that fails would still leave a key for each recipient.
                exhausted = await budgets.look(stages, now)
            exhausted = exhausted or await budgets.claim(stages, prepared.tag, now)
        verdict = judge(mail, grant.mailbox, taken, exhausted)
        self._refuse_if_so(call, grant, mail, verdict, dry_run=False)
        await self._claims.take_quota(prepared)
        if verdict.outcome == "held":
            if prepared.outgoing.state is not State.HELD:
                revision = await self._records.table.put(prepared.key, to_be_held(prepared), revision)
            await self._records.mirror.sync()
            self._check_room(prepared, grant, verdict, before=revision)
        return verdict, revision

    async def _commit(self, record: OutboxRecord, revision: int) -> None:
        try:
            await self._records.table.put(record.key, record, revision)
        except Unavailable:
            try:  # The write may have happened, or still be on its way. Abandoning the record settles which.
                await self._claims.abandon(record)
                stored = await self._records.table.get(record.key)
            except Unavailable:
                raise Unavailable(
                    f"Postroom could not tell whether it has stored the mail. Ask `outbox` for {record.outgoing.id} "
                    "before you send it again, unless you gave an idempotency_key.",
                    retryable=False,
                ) from None
            if not stored or stored.tag != record.tag:
                raise Unavailable("The mail could not be stored, and was not sent. Try again.") from None

    def _check_room(self, prepared: OutboxRecord, grant: Grant, verdict: Verdict, *, before: int) -> None:
        """Count committed mail and mail prepared before this one: if only one more fits, the earlier is accepted."""
        rows = self._records.unfinished_in(grant.ref)
        others = [row.value for row in rows if row.value.phase == "committed" or row.revision < before]
        bucket, scheduled = self._settings.room_in(stores.BODIES), self._records.scheduled.bytes[grant.ref]
        check_room(prepared, others, grant.mailbox, held=verdict.outcome == "held", bucket=bucket, scheduled=scheduled)

    def _refuse_if_so(self, call: Call, grant: Grant, mail: Proposal, verdict: Verdict, *, dry_run: bool) -> None:
        if verdict.refusal:
            self._audit.note(call.entry("refusal", **_audit_summary(mail, grant, verdict, dry_run=dry_run)))
            if not dry_run:
                _count(grant, verdict)
            raise verdict.refusal


def _as_sent(copy: Message, mail: Proposal) -> Verdict:
    recipients = mail.recipients if is_copy_of(copy, mail) else [*copy.to, *copy.cc]
    return Verdict(Rule.SEND_TO, [Delivery(address=address) for address in recipients])


def _body_name(grant: Grant, outgoing_id: str, tag: str) -> str:
    return f"{grant.ref}.{outgoing_id}-{tag}"


def _state(verdict: Verdict) -> State:
    return State.HELD if verdict.outcome == "held" else State.QUEUED


def _audit_fields(mail: Proposal, verdict: Verdict) -> dict[str, object]:
    return {"recipients": mail.recipients, "verdict": verdict.outcome, "rule": verdict.rule}


def _audit_summary(mail: Proposal, grant: Grant, verdict: Verdict, *, dry_run: bool) -> dict[str, object]:
    """Audit a refusal or dry run. No budget limits those, so name few recipients, those off the allowlist first."""
    everyone = sorted(mail.recipients, key=lambda each: bool(matching_entry(grant.mailbox.send_to, each)))
    notes = ["dry run"] * dry_run + [f"{len(everyone)} recipients"] * (len(everyone) > _NAMED_RECIPIENTS)
    return _audit_fields(mail, verdict) | {
        "recipients": everyone[:_NAMED_RECIPIENTS],
        "detail": ", ".join(notes) or None,
    }


def _count(grant: Grant, verdict: Verdict) -> None:
    metrics.VERDICTS.labels(grant.caller.tenant, verdict.outcome, verdict.rule).inc()
    if lock := LOCK_OF.get(verdict.rule):
        metrics.LOCKS.labels(grant.caller.tenant, lock).inc()
