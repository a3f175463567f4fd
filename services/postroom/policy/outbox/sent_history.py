"""Ask the mailbox what has gone out. A store that was restored or wiped has forgotten, and the mailbox has not."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from postroom.contract import internal
from postroom.contract.addresses import comparable
from postroom.contract.errors import PostroomError, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.lifecycle import Step, advance
from postroom.contract.message import Message
from postroom.contract.outbox import OutboxRecord, outgoing_id_in
from postroom.contract.outgoing import State
from postroom.policy.outbox.claims import RECORD_LIFE, Claims
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.verdict import Proposal
from postroom.policy.workers import Workers

_TIMEOUT = 15
_TIMEOUT_FOR_NEW_MAIL = 3
_DAY = timedelta(days=1)
_IN_SENT = "Its copy is in the Sent folder, so it has gone out before. It was not sent again."
_ANSWERED = "The mailbox shows the mail that it answers as answered, so it was not sent."


def confirmed_by(copy: Message, record: OutboxRecord) -> OutboxRecord:
    now, message_id = datetime.now(UTC), copy.message_id or record.outgoing.message_id
    return advance(record, Step.CONFIRM, now, reason=_IN_SENT, message_id=message_id, provider_files_sent=True)


def is_copy_of(copy: Message, mail: Proposal) -> bool:
    """Whether the copy in Sent is of this mail, as far as its recipients and subject tell."""
    is_addressed_alike = set(map(comparable, [*copy.to, *copy.cc])) <= set(map(comparable, mail.recipients))
    return is_addressed_alike and copy.subject.split() == mail.subject.split()


@dataclass(eq=False)
class SentHistory:
    _workers: Workers
    _records: Records
    _claims: Claims

    async def earlier_copy(self, mailbox: MailboxRef, outgoing_id: str, *, is_new_mail: bool) -> Message | None:
        """The copy in Sent of a mail that was sent under the same idempotency key, for as long as a key lasts."""
        horizon = datetime.now(UTC) - RECORD_LIFE
        search = internal.FindSent(since=(horizon - _DAY).date(), outgoing_id=outgoing_id)
        timeout = _TIMEOUT_FOR_NEW_MAIL if is_new_mail else _TIMEOUT
        found = await self._workers.call(mailbox, internal.FIND_SENT, search, timeout=timeout)
        return _copy_of(outgoing_id, found, horizon)

    async def shows_answer(self, mailbox: MailboxRef, mail: Proposal) -> bool:
        """Whether the mail to be answered has the flag, or an answer in Sent of which the outbox knows nothing."""
        if (original := mail.answers) is None or mail.again:
            return False
        if "\\Answered" in original.flags:
            return True
        if original.message_id is None:
            return False
        now = datetime.now(UTC)
        since = max(min(original.date or now, now), datetime(1980, 1, 1, tzinfo=UTC)) - _DAY
        search = internal.FindSent(since=since.date(), in_reply_to=original.message_id)
        recipients = set(map(comparable, mail.recipients))
        for copy in (await self._workers.call(mailbox, internal.FIND_SENT, search)).copies:
            # Some programs give all their mails one Message-ID. While the record lasts, Once tells those apart.
            is_forgotten = not await self._records.read(f"{mailbox.tenant}.{outgoing_id_in(copy.message_id or '')}")
            if is_forgotten and not recipients.isdisjoint(map(comparable, copy.to)):
                return True
        return False

    async def compare(self, key: str) -> None:
        """End a waiting mail that the mailbox shows as done. Raises `Unavailable` if the mailbox cannot be read."""
        record = await self._records.read(key)
        if not (record and record.phase == "committed" and _can_be_compared(record)):
            return
        mail, horizon = record.outgoing, record.outgoing.created - RECORD_LIFE
        holder = record.once and await self._claims.look_once(record.once)
        is_first_answer = not record.again and holder and holder.first and holder.first.id == mail.id
        search = internal.FindSent(
            since=((horizon if record.unchecked else mail.created) - _DAY).date(),
            outgoing_id=mail.id,
            original=record.answers if is_first_answer and mail.state is not State.UNCERTAIN else None,
        )
        try:
            found = await self._workers.call(record.mailbox, internal.FIND_SENT, search, timeout=_TIMEOUT)
        except PostroomError as error:
            raise Unavailable(error.message) from None

        def end(current: OutboxRecord) -> OutboxRecord:
            if copy := _copy_of(mail.id, found, horizon):
                return confirmed_by(copy, current)
            return advance(current, Step.CANCEL, datetime.now(UTC), reason=_ANSWERED) if found.is_answered else current

        await self._records.change_unmoved(record, end)


def _can_be_compared(record: OutboxRecord) -> bool:
    """A mail that has reached some of its recipients may have left the copy and the flag itself."""
    mail = record.outgoing
    has_left_traces = mail.has_reached_anyone and (record.provider_files_sent or mail.decided_by)
    return mail.state in (State.HELD, State.QUEUED, State.UNCERTAIN) and not has_left_traces


def _copy_of(outgoing_id: str, found: internal.FoundSent, horizon: datetime) -> Message | None:
    recent = (copy for copy in found.copies if copy.date is None or copy.date > horizon)
    return next((copy for copy in recent if outgoing_id_in(copy.message_id or "") == outgoing_id), None)
