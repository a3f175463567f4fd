"""Turn each way of asking for a mail into one Proposal, and a Proposal into its bytes."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from postroom.contract import internal
from postroom.contract import requests as ask
from postroom.contract.errors import Invalid, NotFound, TooLarge
from postroom.contract.ids import digest
from postroom.contract.intake import is_own
from postroom.contract.message import Message
from postroom.contract.outbox import MailRef
from postroom.contract.scopes import Scope
from postroom.mail.compose import FinishedDraft, Letter, compose, finish_draft, threading_of
from postroom.mail.subjects import forward_subject, reply_subject
from postroom.policy.grants import Grant, attaches_other_mail
from postroom.policy.outbox.envelope import Envelope, answering, envelope, found, goes_beyond, require_somebody, typed
from postroom.policy.outbox.limiter import ComposeLimiter
from postroom.policy.outbox.sources import Sources
from postroom.policy.outbox.verdict import Proposal

MAX_BODY = 512 * 1024
_SEND, _REPLY = frozenset({Scope.SEND}), frozenset({Scope.REPLY})


def mail_ref(mail: Message) -> MailRef:
    return MailRef(**mail.model_dump(include=set(MailRef.model_fields)))


class Proposer:
    def __init__(self, sources: Sources, limiter: ComposeLimiter) -> None:
        self._sources = sources
        self.limiter = limiter

    async def propose(self, grant: Grant, request: ask.Submission, message_id: str) -> Proposal:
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
        if request.uid:
            original = (await self._sources.describe(grant, request.folder, request.uid, request.uidvalidity)).message
            senders, others = answering(original, grant.mailbox, to_all=request.reply_all)
            to, cc = to or senders, [*others, *cc]
        subject = request.subject or (reply_subject(original.subject) if original else "")
        letter = _letter(grant, request, envelope(to, cc, typed(request.bcc)), subject, message_id, original)
        return await self._compose(grant, replace(letter, is_automatic=False), request.attachments, keep_bcc=True)

    def _new_mail(self, grant: Grant, request: ask.Send | ask.Forward, subject: str, message_id: str) -> Proposal:
        recipients = envelope(typed(request.to), typed(request.cc), typed(request.bcc))
        require_somebody(recipients.addresses, is_answer=False)
        letter = _letter(grant, request, recipients, subject, message_id)
        return Proposal(
            recipients=recipients.addresses,
            subject=subject,
            scopes=_SEND,
            content=letter,
            attachments=request.attachments,
        )

    async def _forward(self, grant: Grant, request: ask.Forward, message_id: str) -> Proposal:
        original = (await self._sources.describe(grant, request.folder, request.uid, request.uidvalidity)).message
        whole = ask.Attach(folder=request.folder, uid=request.uid, uidvalidity=original.uidvalidity)
        request = request.model_copy(update={"attachments": [whole, *request.attachments]})
        return self._new_mail(grant, request, request.subject or forward_subject(original.subject), message_id)

    async def _reply(self, grant: Grant, request: ask.Reply, message_id: str) -> Proposal:
        original = (await self._sources.describe(grant, request.folder, request.uid, request.uidvalidity)).message
        to, cc = answering(original, grant.mailbox, to_all=request.reply_all)
        recipients = envelope(to, [*cc, *typed(request.cc)], typed(request.bcc))
        is_a_send = attaches_other_mail(request) or goes_beyond(original, grant.mailbox, recipients)
        letter = _letter(grant, request, recipients, reply_subject(original.subject), message_id, original)
        once = f"{grant.ref}.{digest(original.fingerprint)}"
        if original.message_id is None:  # A form can write two mails with one From, Subject and Date.
            once += f".{await self._sources.content_digest(grant, original)}"
        return Proposal(
            recipients=recipients.addresses,
            subject=letter.subject,
            scopes=_REPLY | _SEND if is_a_send else _REPLY,
            answers=original,
            to_its_sender=not attaches_other_mail(request),
            once=once,
            again=request.again,
            content=letter,
            attachments=request.attachments,
            in_reply_to=letter.in_reply_to,
        )

    async def _send_draft(self, grant: Grant, request: ask.SendDraft, message_id: str) -> Proposal:
        stored = await self._sources.describe(grant, request.folder, request.uid, request.uidvalidity)
        if stored.role != "drafts":
            raise Invalid("folder: only a mail in the Drafts folder can be sent. To pass other mail on, forward it.")
        raw = await self._sources.whole(grant, stored.message)
        draft = await self.limiter.run(grant.caller, lambda: _finish(grant, raw, message_id))
        recipients = envelope(found(draft.to), found(draft.cc), found(draft.bcc))
        require_somebody(recipients.addresses, is_answer=False)
        original, once = None, digest("draft", stored.message.fingerprint)
        if draft.in_reply_to:
            once = digest("message-id", draft.in_reply_to)
            with contextlib.suppress(NotFound):
                search = internal.FindMail(message_id=draft.in_reply_to)
                original = (await self._sources.workers.call(grant, internal.FIND_MAIL, search)).message
                once = digest(original.fingerprint)
        # A sent draft is erased. Moving someone else's mail into Drafts must not become a way to delete it.
        may_erase = Scope.DELETE in grant.scopes or not stored.message.from_ or is_own(grant.mailbox, stored.message)
        return Proposal(
            recipients=recipients.addresses,
            subject=draft.subject,
            scopes=_REPLY | _SEND if draft.in_reply_to else _SEND,
            answers=original,
            once=f"{grant.ref}.{once}",
            again=request.again,
            content=draft.bytes,
            in_reply_to=draft.in_reply_to,
            draft=mail_ref(stored.message) if may_erase else None,
        )

    async def render(self, grant: Grant, mail: Proposal) -> bytes:
        content = mail.content
        return content if isinstance(content, bytes) else await self._compose(grant, content, mail.attachments)

    async def _compose(
        self, grant: Grant, letter: Letter, attachments: Sequence[ask.Attach], *, keep_bcc: bool = False
    ) -> bytes:
        letter = replace(letter, attachments=await self._sources.files(grant, attachments))
        try:
            return await self.limiter.run(grant.caller, lambda: compose(letter, keep_bcc=keep_bcc))
        except ValueError as error:
            raise Invalid(f"The mail cannot be written: {error}.") from None


def _letter(
    grant: Grant, content: ask.Content, to: Envelope, subject: str, message_id: str, original: Message | None = None
) -> Letter:
    if len(content.body) > MAX_BODY:
        raise TooLarge(f"body: at most {MAX_BODY} characters. Send more as an attachment.")
    in_reply_to, references = threading_of(original) if original else (None, [])
    return Letter(
        from_address=grant.mailbox.address,
        from_name=grant.mailbox.name,
        **to._asdict(),
        subject=subject,
        body=content.body,
        format=content.format,
        message_id=message_id,
        date=datetime.now(UTC),
        in_reply_to=in_reply_to,
        references=references,
        is_answer=original is not None,
        is_automatic=grant.mailbox.mark_automatic,
    )


def _finish(grant: Grant, raw: bytes, message_id: str) -> FinishedDraft:
    name, address, now = grant.mailbox.name, grant.mailbox.address, datetime.now(UTC)
    try:
        return finish_draft(
            raw, name=name, address=address, message_id=message_id, date=now, is_automatic=grant.mailbox.mark_automatic
        )
    except ValueError as error:
        raise Invalid(f"uid: {error}.") from None
