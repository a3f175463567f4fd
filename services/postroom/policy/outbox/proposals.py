"""Turn each way of asking for a mail into one Proposal, and the way to write its bytes."""

import contextlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from postroom.contract import internal
from postroom.contract import requests as ask
from postroom.contract.addresses import Recipient, comparable
from postroom.contract.errors import Invalid, NotFound, TooLarge
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import digest
from postroom.contract.intake import is_own
from postroom.contract.message import Message
from postroom.contract.outbox import MailRef, outgoing_id_in
from postroom.contract.scopes import Scope
from postroom.mail.compose import HeaderFields, compose, finish_draft, next_thread_index, threading_of
from postroom.mail.invitations import InvitationReply, reply_to_invitation
from postroom.mail.subject_prefixes import forward_subject, reply_subject
from postroom.policy.grants import Grant, attaches_other_mail
from postroom.policy.outbox.claims import Claims
from postroom.policy.outbox.compose_limiter import ComposeLimiter
from postroom.policy.outbox.envelope import (
    Envelope,
    answering,
    envelope,
    following_up,
    found,
    goes_beyond,
    own_address_in,
    require_somebody,
    typed,
)
from postroom.policy.outbox.fetcher import MailFetcher
from postroom.policy.outbox.originals import Original, Originals
from postroom.policy.outbox.verdict import Proposal

T = TypeVar("T")
Write = Callable[[], Awaitable[bytes]]
"""Gives a mail's bytes. It fetches the attachments, so it is called only once the verdict has not refused the mail."""

_FEW = 20
MAX_BODY = 512 * 1024
_SEND, _REPLY = frozenset({Scope.SEND}), frozenset({Scope.REPLY})


def mail_ref(mail: Message) -> MailRef:
    return MailRef(**mail.model_dump(include=set(MailRef.model_fields)))


@dataclass(eq=False)
class Proposer:
    _fetcher: MailFetcher
    _originals: Originals
    _claims: Claims
    limiter: ComposeLimiter

    async def propose(self, grant: Grant, request: ask.Submission, message_id: str) -> tuple[Proposal, Write]:
        match request:
            case ask.Reply():
                return await self._reply(grant, request, message_id)
            case ask.Forward():
                return await self._forward(grant, request, message_id)
            case ask.SendDraft():
                return await self._send_draft(grant, request, message_id)
            case ask.Send():
                return self._new_mail(grant, request, request.subject, message_id)
        raise TypeError(type(request))

    async def draft(self, grant: Grant, request: ask.Draft, message_id: str) -> bytes:
        """A draft may name anyone, and keeps its Bcc: it is judged when it is sent."""
        to, cc, original = typed(request.to), typed(request.cc), None
        if request.uid or request.thread_id:
            named = await self._originals.named_by(grant, request)
            senders, others = await self._on_addresses(
                grant, named.mail, partial(_people_of, grant, named, request.reply_all)
            )
            to, cc, original = to or senders, [*others, *cc], named.mail
        subject = request.subject or (reply_subject(original.subject) if original else "")
        header = _header(grant, request, envelope(to, cc, typed(request.bcc)), subject, message_id, original)
        return await self._compose(grant, replace(header, is_automatic=False), request)

    def _new_mail(
        self, grant: Grant, request: ask.Send | ask.Forward, subject: str, message_id: str
    ) -> tuple[Proposal, Write]:
        recipients = envelope(typed(request.to), typed(request.cc), typed(request.bcc))
        require_somebody(recipients.addresses, is_answer=False)
        header = _header(grant, request, recipients, subject, message_id)
        proposal = Proposal(recipients=recipients.addresses, subject=subject, scopes=_SEND)
        return proposal, partial(self._compose, grant, header, request)

    async def _forward(self, grant: Grant, request: ask.Forward, message_id: str) -> tuple[Proposal, Write]:
        original = (await self._fetcher.describe(grant, request.folder, request.uid, request.uidvalidity)).message
        whole = ask.Attach(folder=request.folder, uid=request.uid, uidvalidity=original.uidvalidity)
        request = request.model_copy(update={"attachments": [whole, *request.attachments]})
        return self._new_mail(grant, request, request.subject or forward_subject(original.subject), message_id)

    async def _reply(self, grant: Grant, request: ask.Reply, message_id: str) -> tuple[Proposal, Write]:
        original = await self._originals.named_by(grant, request)
        mail = original.mail
        to, cc = await self._on_addresses(grant, mail, partial(_people_of, grant, original, request.reply_all))
        if original.is_own and not grant.turn:
            await self._check_copy(grant, mail, [*to, *cc])
        invitation = await self._answer_invitation(grant, mail, request.rsvp) if request.rsvp else None
        if invitation and not grant.turn:
            to = found([invitation.organizer])
        recipients = envelope(to, [*cc, *typed(request.cc)], typed(request.bcc))
        header = _header(grant, request, recipients, reply_subject(mail.subject), message_id, mail)
        once = await self._originals.once_key(grant, mail)
        is_follow_up = original.is_own or await self._follows_an_answer(request, mail, once)
        incoming: Message | None = mail
        if original.is_own and original.thread:
            incoming = await self._originals.last_from(grant, original.thread, recipients.addresses)
        first = once if incoming is mail else incoming and await self._originals.once_key(grant, incoming)
        further = [f"{first}.reply-{n}" for n in range(2, grant.mailbox.limits.replies_per_mail + 1)]
        attaches = attaches_other_mail(request, request.folder if request.uid else mail.folder, mail.uid)
        is_a_send = (
            attaches
            or incoming is None
            or await self._on_addresses(grant, incoming, partial(goes_beyond, incoming, grant.mailbox, recipients))
        )
        if is_follow_up and request.send_at:  # One mail may be followed up on several days.
            once += f".at-{int(request.send_at.timestamp())}"
        proposal = Proposal(
            recipients=recipients.addresses,
            subject=header.subject,
            scopes=_REPLY | _SEND if is_a_send else _REPLY,
            answers=None if is_follow_up and request.send_at else mail,
            is_follow_up=is_follow_up,
            sender=incoming.correspondent if incoming and not attaches else None,
            admissions=[first] * is_follow_up + further if first else [],
            once=once,
            again=request.again,
            in_reply_to=header.in_reply_to,
            also_answers=original.earlier_unread,
            thread_id=mail.thread_id,
            latest=original.latest,
            is_conditional=original.is_conditional,
        )
        return proposal, partial(self._compose, grant, header, request, invitation.calendar if invitation else None)

    async def _on_addresses(self, grant: Grant, mail: Message, work: Callable[[], T]) -> T:
        """Do the work in a thread if there are many addresses: a stranger can write a thousand, each needing IDNA."""
        is_crowded = sum(map(len, (mail.from_, mail.reply_to, mail.to, mail.cc))) > _FEW
        return await self.limiter.run(grant.caller, work) if is_crowded else work()

    async def _check_copy(self, grant: Grant, copy: Message, people: list[Recipient]) -> None:
        """Cyrus stores each 8-bit byte of a header as X, so the copy of a mail can name someone who never had it."""
        outgoing_id = outgoing_id_in(copy.message_id or "")
        record = await self._claims.decided(f"{grant.ref.tenant}.{outgoing_id}") if outgoing_id else None
        if record and not all(each.address.isascii() for each in record.outgoing.recipients):
            sent_to = {comparable(each.address) for each in record.outgoing.recipients}
            if not all(comparable(person.address) in sent_to for person in people):
                raise Invalid("The mail server has altered an address in its copy of that mail. Use `send` instead.")

    async def _follows_an_answer(self, request: ask.Reply, mail: Message, once: str) -> bool:
        """A mail that is scheduled in a thread just after an answer follows that up, filed in Sent yet or not."""
        if not (request.thread_id and request.send_at):
            return False
        taken = await self._claims.look_once(once)
        return taken.first.send_at is None if taken and taken.first else "\\Answered" in mail.flags

    async def _answer_invitation(self, grant: Grant, mail: Message, answer: str) -> InvitationReply:
        raw, mailbox = await self._fetcher.whole(grant, mail), grant.mailbox
        work = partial(reply_to_invitation, raw, answer, _from_address(mailbox, mail), mailbox.owns, datetime.now(UTC))
        try:
            return await self.limiter.run(grant.caller, work)
        except ValueError as error:
            raise Invalid(f"rsvp: {error}.") from None

    async def _send_draft(self, grant: Grant, request: ask.SendDraft, message_id: str) -> tuple[Proposal, Write]:
        stored = await self._fetcher.describe(grant, request.folder, request.uid, request.uidvalidity)
        if stored.role != "drafts":
            raise Invalid("folder: only a mail in the Drafts folder can be sent. To pass other mail on, forward it.")
        raw = await self._fetcher.whole(grant, stored.message)
        address, date = own_address_in(stored.message.from_, grant.mailbox), request.send_at or datetime.now(UTC)
        finish = partial(finish_draft, raw, name=grant.mailbox.name, address=address, message_id=message_id, date=date)
        try:
            draft = await self.limiter.run(grant.caller, partial(finish, is_automatic=grant.mailbox.mark_automatic))
        except ValueError as error:
            raise Invalid(f"uid: {error}.") from None
        recipients = await self.limiter.run(
            grant.caller, lambda: envelope(*map(found, (draft.to, draft.cc, draft.bcc)))
        )
        require_somebody(recipients.addresses, is_answer=False)
        original, once = None, f"{grant.ref}.{digest('draft', stored.message.fingerprint)}"
        if draft.in_reply_to:
            once = f"{grant.ref}.{digest('message-id', draft.in_reply_to)}"
            with contextlib.suppress(NotFound):
                search = internal.FindMail(message_id=draft.in_reply_to)
                answered = (await self._fetcher.workers.call(grant, internal.FIND_MAIL, search)).message
                original = await self._originals.with_thread(grant, request, answered)
                once = await self._originals.once_key(grant, answered)
        # A sent draft is erased. Moving someone else's mail into Drafts must not become a way to delete it.
        may_erase = Scope.DELETE in grant.scopes or not stored.message.from_ or is_own(grant.mailbox, stored.message)
        proposal = Proposal(
            recipients=recipients.addresses,
            subject=draft.subject,
            scopes=_REPLY | _SEND if draft.in_reply_to else _SEND,
            answers=original.mail if original else None,
            is_follow_up=bool(original and original.is_own),
            thread_id=original.mail.thread_id if original else stored.message.thread_id if draft.in_reply_to else None,
            latest=original.latest if original else None,
            once=once,
            again=request.again,
            in_reply_to=draft.in_reply_to,
            draft=mail_ref(stored.message) if may_erase else None,
        )

        async def write() -> bytes:
            return draft.bytes

        return proposal, write

    async def _compose(
        self, grant: Grant, header: HeaderFields, content: ask.Content, calendar_reply: str | None = None
    ) -> bytes:
        signature = re.sub(r"\A-- ?\r?\n", "", grant.mailbox.signature.strip())
        write = partial(
            compose,
            header,
            f"{content.body.rstrip()}\n\n-- \n{signature}\n".lstrip("\n") if signature else content.body,
            format=content.format,
            attachments=await self._fetcher.files(grant, content.attachments),
            calendar_reply=calendar_reply,
            keep_bcc=isinstance(content, ask.Draft),
        )
        try:
            return await self.limiter.run(grant.caller, write)
        except ValueError as error:
            raise Invalid(f"The mail cannot be written: {error}.") from None


def _people_of(grant: Grant, original: Original, to_all: bool) -> tuple[list[Recipient], list[Recipient]]:
    """To and Cc. For a turn key, nothing that the mail names counts."""
    if grant.correspondent:
        return found([grant.correspondent]), []
    if original.is_own:
        return following_up(original.mail, grant.mailbox)
    return answering(original.mail, grant.mailbox, to_all=to_all)


def _from_address(mailbox: Mailbox, original: Message) -> str:
    """The address that was written to, or that wrote the mail which is followed up."""
    if not mailbox.aliases:
        return mailbox.address
    delivered = [line for name in ("x-original-to", "delivered-to") for line in original.headers.get(name, "").split()]
    writers = original.from_[:1] if is_own(mailbox, original) else []
    return own_address_in([*writers, *original.to[:_FEW], *original.cc[:_FEW], *delivered[:_FEW]], mailbox)


def _header(
    grant: Grant, content: ask.Content, to: Envelope, subject: str, message_id: str, original: Message | None = None
) -> HeaderFields:
    if len(content.body) > MAX_BODY:
        raise TooLarge(f"body: at most {MAX_BODY} characters. Send more as an attachment.")
    in_reply_to, references = threading_of(original) if original else (None, [])
    date = (content.send_at if isinstance(content, ask.Submission) else None) or datetime.now(UTC)
    return HeaderFields(
        from_address=_from_address(grant.mailbox, original) if original else grant.mailbox.address,
        from_name=grant.mailbox.name,
        **to._asdict(),
        subject=subject,
        message_id=message_id,
        date=date,
        thread_index=next_thread_index(original, date) if original else None,
        in_reply_to=in_reply_to,
        references=references,
        is_answer=original is not None,
        is_automatic=grant.mailbox.mark_automatic,
    )
