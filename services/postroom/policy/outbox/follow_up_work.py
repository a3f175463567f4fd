"""Do the follow-up work that an outbox record is owed, and take it off. All of it can be done twice without harm.

Work in the stores needs only NATS. Work in the mailbox is done apart, so a slow mail server never holds up an event.
"""

import contextlib
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from postroom.contract import actions, internal, subjects
from postroom.contract.audit import AuditEntry
from postroom.contract.errors import NotFound, PostroomError, RateLimited, StaleUid, Unavailable
from postroom.contract.lifecycle import FINAL
from postroom.contract.outbox import OutboxRecord, Work
from postroom.contract.outgoing import UNDELIVERED, Outgoing, State
from postroom.contract.requests import SomeMail
from postroom.contract.scopes import Scope
from postroom.contract.turns import MAX_DETAIL, Cause, Reason, TurnRecord, TurnRef
from postroom.policy.notices import Notices
from postroom.policy.outbox.claims import Claims
from postroom.policy.outbox.corrections import first_name
from postroom.policy.outbox.records import Records
from postroom.policy.workers import Workers
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.events import Events
from postroom.runtime.registry import Registry
from postroom.runtime.turns import TurnRecords

IN_STORES = frozenset({Work.WAKE, Work.CHARGE, Work.TAKE_ONCE, Work.FREE_ONCE, Work.NOTE_TURN})
_FLAGS: dict[Work, dict[str, Any]] = {
    Work.MARK_SEEN: {"add": ["\\Seen"]},
    Work.MARK_UNSEEN: {"remove": ["\\Seen"], "unless_answered": True},
    Work.MARK_ANSWERED: {"add": ["\\Answered"]},
}
_MARK_SEVERAL = {Work.MARK_SEEN: actions.MARK_SEEN, Work.MARK_UNSEEN: actions.MARK_UNSEEN}
_RESERVED_SECONDS = 10
_BYTES_PER_SECOND = 200_000
_GIVE_UP = timedelta(days=7)
_AUDITED = frozenset({State.HELD, State.UNCERTAIN, State.EXPIRED, State.CANCELLED, State.FAILED, State.SENT})


def is_reserved(record: OutboxRecord, now: datetime) -> bool:
    return record.settling_until is not None and now < record.settling_until


def owes_stores(record: OutboxRecord) -> bool:
    return bool(record.unannounced or record.owed & IN_STORES)


def only_needs_waking(record: OutboxRecord) -> bool:
    """Such a mail's acceptance wakes the sender and writes nothing more, which could only get in the sender's way."""
    return record.outgoing.revision == 1 and record.owed == {Work.WAKE}


def may_reserve(record: OutboxRecord, now: datetime) -> bool:
    """Whether it owes work in the mailbox that no replica is doing."""
    return bool(record.owed - IN_STORES) and not is_reserved(record, now)


@dataclass
class _Done:
    """What has been done for a record, and is to be taken off it in one write."""

    before: OutboxRecord
    work: dict[Work, str | None] = field(default_factory=dict)
    """Each with its warning."""
    announced: set[int] = field(default_factory=set)
    """Revisions of the Outgoing."""
    has_erased_body: bool = False

    def taken_off(self, record: OutboxRecord, *, release: bool) -> OutboxRecord:
        mail, finished = record.outgoing, set(self.work)
        if mail.revision != self.before.outgoing.revision:  # A person's step can make any work owed again.
            finished = set() if mail.decided_by else finished - {Work.NOTE_TURN}
        warnings = [*mail.warnings, *filter(None, map(self.work.get, finished))][-10:]
        is_mine = release and record.settling_until == self.before.settling_until
        changes = {
            "outgoing": mail.model_copy(update={"warnings": warnings}),
            "owed": record.owed.difference(finished),
            "unannounced": [each for each in record.unannounced if each.revision not in self.announced],
            "settling_until": None if is_mine else record.settling_until,
            "body": None if self.has_erased_body else record.body,
        }
        return record.model_copy(update=changes)


@dataclass(eq=False)
class FollowUpWork:
    _bus: Bus
    _registry: Registry
    _records: Records
    _claims: Claims
    _workers: Workers
    _turns: TurnRecords
    _events: Events
    _notices: Notices
    _audit: Audit

    def reserved(self, record: OutboxRecord) -> OutboxRecord:
        """The record with its work in the mailbox reserved, so that two replicas never change one flag at once."""
        size = record.body.size if record.body and Work.SENT_COPY in record.owed else 0
        seconds = _RESERVED_SECONDS + size / _BYTES_PER_SECOND
        return record.model_copy(update={"settling_until": datetime.now(UTC) + timedelta(seconds=seconds)})

    async def do(self, record: OutboxRecord, *, in_stores: bool = True) -> None:
        """Do the work of a record that this replica has reserved, and end the reservation."""
        done = _Done(record)
        try:
            if in_stores:
                await self._in_stores(record, done)
            await self._in_mailbox(record, done)
            if record.body and Work.SENT_COPY in done.work and record.outgoing.state in FINAL:
                await self._records.bodies.delete(first_name(record.body))
                done.has_erased_body = True
        finally:
            await self._records.table.change(
                record.key,
                lambda stored: done.taken_off(stored, release=True) if stored and stored.tag == record.tag else stored,
            )

    async def do_in_stores(self, record: OutboxRecord, *, then_reserve: bool) -> OutboxRecord | None:
        """Returns the record if the write that ends this work has also reserved the work in the mailbox."""
        done, mine = _Done(record), None

        def edit(stored: OutboxRecord | None) -> OutboxRecord | None:
            nonlocal mine
            mine = None
            if stored is None or stored.tag != record.tag or not (done.work or done.announced):
                return stored
            left = done.taken_off(stored, release=False)
            mine = self.reserved(left) if then_reserve and may_reserve(left, datetime.now(UTC)) else None
            return mine or left

        try:
            await self._in_stores(record, done)
        except PostroomError:
            then_reserve = False
            raise
        finally:
            await self._records.table.change(record.key, edit)
        return mine

    async def reserve(self, key: str) -> OutboxRecord | None:
        """The record, if its work in the mailbox is now this replica's."""
        mine = None

        def edit(stored: OutboxRecord | None) -> OutboxRecord | None:
            nonlocal mine
            mine = self.reserved(stored) if stored and may_reserve(stored, datetime.now(UTC)) else None
            return mine or stored

        if await self._records.table.change(key, edit) is None:
            await self._records.read(key)  # Drops a purged record from the index.
        return mine

    async def wake(self, record: OutboxRecord) -> None:
        await self._bus.store(subjects.wake_up(record.mailbox), record.outgoing.id.encode())

    async def _in_stores(self, record: OutboxRecord, done: _Done) -> None:
        for work in filter(record.owed.intersection(IN_STORES).__contains__, Work):
            if work is Work.WAKE and record.outgoing.state is State.QUEUED:
                await self.wake(record)
            elif work is Work.CHARGE:  # Approved mail counts too, though no budget can stop it.
                stages = self._claims.meters_of(record)
                await self._claims.budgets.claim(stages, record.tag, datetime.now(UTC), force=True)
            elif work is Work.TAKE_ONCE:
                await self._claims.take_once(record, record.once)
                await self._claims.take_once(record, record.admission)
            elif work is Work.NOTE_TURN and (turn := self._turn_of(record)):
                await self._turns.note(turn, lambda stored: with_causes(stored, record))
            elif work is Work.FREE_ONCE:
                await self._claims.free_once(record)
            done.work[work] = None
        for outgoing in record.unannounced:
            await self._events.store(record.mailbox, outgoing)
            if outgoing.state is State.HELD:
                await self._notices.held(outgoing)
            if outgoing.state in UNDELIVERED | {State.UNCERTAIN} and self._would_miss_it(record):
                await self._events.store_direct(record.caller, outgoing.mailbox, outgoing, once=True)
            if outgoing.revision > 1 and outgoing.state in _AUDITED:  # Policy and the sender both take such steps.
                await self._audit.record(_entry(outgoing))
            done.announced.add(outgoing.revision)

    def _would_miss_it(self, record: OutboxRecord) -> bool:
        agent = self._registry.agent(record.caller)
        if agent is None or agent.takes_only_turns:
            return False
        return not ("outbox" in agent.feed and Scope.READ in agent.scopes(record.mailbox.mailbox))

    def _turn_of(self, record: OutboxRecord) -> TurnRef | None:
        """None unless the mail's agent takes turns. A confined turn must not tell of mail that no turn key sent."""
        mail = record.outgoing
        ref = TurnRef(mail.tenant, mail.mailbox, mail.thread_id or "", mail.agent)
        agent = self._turns.agent_of(ref)
        return ref if mail.thread_id and agent and (record.is_confined or not agent.confine) else None

    async def _in_mailbox(self, record: OutboxRecord, done: _Done) -> None:
        for work in filter(record.owed.difference(IN_STORES).__contains__, Work):
            now = datetime.now(UTC)
            left = ((record.settling_until or now) - now).total_seconds()
            if left < 1:
                return
            try:
                await self._ask_worker(record, work, left - 0.5)
                done.work[work] = None
            except PostroomError as error:
                if isinstance(error, Unavailable | RateLimited) and now - record.outgoing.updated < _GIVE_UP:
                    raise Unavailable(error.message) from None
                done.work[work] = f"The step {work} was left undone. {error.message}"

    async def _ask_worker(self, record: OutboxRecord, work: Work, timeout: float) -> None:
        ref, mailbox = record.mailbox, self._registry.mailbox(record.mailbox)
        if mailbox is None:
            raise Unavailable("The mailbox has been removed.")
        wants_copy = mailbox.sent_copy == "always" or (mailbox.sent_copy == "auto" and not record.provider_files_sent)
        if work is Work.MARK_UNSEEN and record.once and await self._claims.look_once(record.once):
            return  # Another answer holds the Once lock, so the mail stays read: no agent could answer it.
        if work in _FLAGS and record.answers:
            mark = internal.MarkMail(mail=record.answers, **_FLAGS[work])
            await self._workers.call(ref, internal.MARK_MAIL, mark, timeout=timeout)
            for earlier in record.also_answers if work in _MARK_SEVERAL else ():
                with contextlib.suppress(NotFound, StaleUid):
                    await self._workers.call(
                        ref, _MARK_SEVERAL[work], SomeMail(**earlier.model_dump()), timeout=timeout
                    )
        elif work is Work.REOPEN_TURN and (turn := self._turn_of(record)):
            request = internal.ReadThread(thread_id=turn.thread_id)
            thread = await self._workers.call(ref, internal.READ_THREAD, request, timeout=timeout)
            mails = (each for each in thread.mails if each.is_work and record.goes_by(each.correspondent))
            unread, now = tuple(each.identity for each in mails), datetime.now(UTC)
            await self._turns.note(turn, lambda stored: stored.reopened(unread, now))
        elif work is Work.REMOVE_DRAFT and record.draft:
            await self._workers.call(ref, internal.REMOVE_DRAFT, record.draft, timeout=timeout)
        elif work is Work.SENT_COPY and record.body and wants_copy:
            save = internal.SaveMail(body=record.body, role="sent", message_id=record.outgoing.message_id)
            await self._workers.call(ref, internal.SAVE_MAIL, save, timeout=timeout)


def _entry(mail: Outgoing) -> AuditEntry:
    """Without the reason of a failure, in which a mail server may quote the mail."""
    is_sent = mail.state is State.SENT
    has_bounced = is_sent and any(each.bounced for each in mail.recipients)
    return AuditEntry(
        kind="send",
        who=f"{mail.tenant}.{mail.agent}" if is_sent and not has_bounced else "service.policy",
        what="bounced" if has_bounced else mail.state,
        tenant=mail.tenant,
        mailbox=mail.mailbox,
        recipients=[each.address for each in mail.recipients],
        verdict="allowed" if is_sent else "refused" if mail.state in UNDELIVERED else "held",
        outgoing=mail.id,
        approved_by=mail.approved_by,
        corrected_by=mail.corrected_by,
        missed=[each.address for each in mail.recipients if each.state != "sent" and mail.has_reached_anyone],
        detail=mail.message_id if is_sent else None if mail.state is State.FAILED else mail.reason,
    )


def with_causes(turn: TurnRecord, record: OutboxRecord) -> TurnRecord:
    """With the causes for a turn that this mail's outcome gives. They follow from the record, so a repeat adds none."""
    mail = record.outgoing
    bounced = [f"{each.address}: {each.reason}" for each in mail.recipients if each.bounced]
    if bounced:
        turn = turn.with_cause(_cause(record, "bounced", f"bounce-{len(bounced)}", " ".join(bounced)))
    elif mail.state in UNDELIVERED:
        reason: Reason = "bounced" if mail.state is State.FAILED else "rejected"
        turn = turn.with_cause(_cause(record, reason, str(mail.revision), mail.reason))
    if mail.expect_reply_within and mail.has_reached_anyone:
        due = mail.updated + timedelta(seconds=mail.expect_reply_within)
        timer = _cause(record, "no_reply", "timer", None)
        timer = timer.model_copy(update={"due": due, "after": record.latest, "since": mail.created})
        can_be_answered = any(each.state == "sent" for each in mail.recipients)
        turn = turn.with_cause(timer) if can_be_answered else turn.without_causes([timer])
    return turn


def _cause(record: OutboxRecord, reason: Reason, name: str, detail: str | None) -> Cause:
    mail = record.outgoing
    return Cause(
        id=f"{mail.id}.{name}",
        reason=reason,
        due=mail.updated,
        correspondent=record.correspondent,
        subject=mail.subject,
        detail=detail and detail[:MAX_DETAIL],
        outgoing=mail.id,
    )
