"""Turn each way of asking for a mail into one Plan: its effect, which is judged, and a way to get its bytes."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from postroom.contract import internal
from postroom.contract import requests as ask
from postroom.contract.errors import Invalid, NotFound, TooLarge
from postroom.contract.ids import digest
from postroom.contract.intake import is_own
from postroom.contract.message import Message
from postroom.contract.outbox import MailRef
from postroom.contract.scopes import Scope
from postroom.mail.compose import (
    AutoSubmitted,
    FinishedDraft,
    Letter,
    compose,
    finish_draft,
    forward_subject,
    reply_subject,
    threading_of,
)
from postroom.policy.grants import Grant, attaches_other_mail
from postroom.policy.outbox.envelope import Envelope, answering, envelope, found, goes_beyond, require_somebody, typed
from postroom.policy.outbox.sources import Sources
from postroom.policy.outbox.verdict import Proposal
from postroom.policy.outbox.workbench import Workbench

MAX_BODY = 512 * 1024
_SEND, _REPLY = frozenset({Scope.SEND}), frozenset({Scope.REPLY})


@dataclass(frozen=True)
class Plan:
    proposal: Proposal
    render: Callable[[], Awaitable[bytes]]
    in_reply_to: str | None = None
    draft: MailRef | None = None


def mail_ref(mail: Message) -> MailRef:
    return MailRef(**mail.model_dump(include=set(MailRef.model_fields)))


class Planner:
    def __init__(self, sources: Sources, workbench: Workbench) -> None:
        self._sources = sources
        self.workbench = workbench

    async def plan(self, grant: Grant, request: ask.Submission, message_id: str) -> Plan:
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
        return await self._compose(grant, replace(letter, auto_submitted=None), request.attachments, keep_bcc=True)

    def _new_mail(self, grant: Grant, request: ask.Send | ask.Forward, subject: str, message_id: str) -> Plan:
        recipients = envelope(typed(request.to), typed(request.cc), typed(request.bcc))
        require_somebody(recipients.addresses, is_answer=False)
        letter = _letter(grant, request, recipients, subject, message_id)
        proposal = Proposal(recipients=recipients.addresses, subject=subject, scopes=_SEND)
        return Plan(proposal, lambda: self._compose(grant, letter, request.attachments))

    async def _forward(self, grant: Grant, request: ask.Forward, message_id: str) -> Plan:
        original = (await self._sources.describe(grant, request.folder, request.uid, request.uidvalidity)).message
        whole = ask.Attach(folder=request.folder, uid=request.uid, uidvalidity=original.uidvalidity)
        request = request.model_copy(update={"attachments": [whole, *request.attachments]})
        return self._new_mail(grant, request, request.subject or forward_subject(original.subject), message_id)

    async def _reply(self, grant: Grant, request: ask.Reply, message_id: str) -> Plan:
        original = (await self._sources.describe(grant, request.folder, request.uid, request.uidvalidity)).message
        to, cc = answering(original, grant.mailbox, to_all=request.reply_all)
        recipients = envelope(to, [*cc, *typed(request.cc)], typed(request.bcc))
        is_a_send = attaches_other_mail(request) or goes_beyond(original, grant.mailbox, recipients)
        letter = _letter(grant, request, recipients, reply_subject(original.subject), message_id, original)
        once = f"{grant.ref}.{digest(original.fingerprint)}"
        if original.message_id is None:  # A form can write two mails with one From, Subject and Date.
            once += f".{await self._sources.content_digest(grant, original)}"
        proposal = Proposal(
            recipients=recipients.addresses,
            subject=letter.subject,
            scopes=_REPLY | _SEND if is_a_send else _REPLY,
            answers=original,
            to_its_sender=not attaches_other_mail(request),
            once=once,
            again=request.again,
        )
        return Plan(proposal, lambda: self._compose(grant, letter, request.attachments), letter.in_reply_to)

    async def _send_draft(self, grant: Grant, request: ask.SendDraft, message_id: str) -> Plan:
        stored = await self._sources.describe(grant, request.folder, request.uid, request.uidvalidity)
        if stored.role != "drafts":
            raise Invalid("folder: only a mail in the Drafts folder can be sent. To pass other mail on, forward it.")
        raw = await self._sources.whole(grant, stored.message)
        draft = await self.workbench.do(grant.caller, lambda: _finish(grant, raw, message_id))
        recipients = envelope(found(draft.to), found(draft.cc), found(draft.bcc))
        require_somebody(recipients.addresses, is_answer=False)
        original, once = None, digest("draft", stored.message.fingerprint)
        if draft.in_reply_to:
            once = digest("message-id", draft.in_reply_to)
            with contextlib.suppress(NotFound):
                search = internal.FindMail(message_id=draft.in_reply_to)
                original = (await self._sources.workers.call(grant.ref, internal.FIND_MAIL, search)).message
                once = digest(original.fingerprint)
        proposal = Proposal(
            recipients=recipients.addresses,
            subject=draft.subject,
            scopes=_REPLY | _SEND if draft.in_reply_to else _SEND,
            answers=original,
            once=f"{grant.ref}.{once}",
            again=request.again,
        )

        async def render() -> bytes:
            return draft.bytes

        # A sent draft is erased. Moving someone else's mail into Drafts must not become a way to delete it.
        may_erase = Scope.DELETE in grant.scopes or not stored.message.from_ or is_own(grant.mailbox, stored.message)
        return Plan(proposal, render, draft.in_reply_to, mail_ref(stored.message) if may_erase else None)

    async def _compose(
        self, grant: Grant, letter: Letter, attachments: list[ask.Attach], *, keep_bcc: bool = False
    ) -> bytes:
        letter = replace(letter, attachments=await self._sources.files(grant, attachments))
        try:
            return await self.workbench.do(grant.caller, lambda: compose(letter, keep_bcc=keep_bcc))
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
        auto_submitted=_stamp(grant, is_answer=original is not None),
    )


def _finish(grant: Grant, raw: bytes, message_id: str) -> FinishedDraft:
    def finish(*, is_answer: bool) -> FinishedDraft:
        return finish_draft(
            raw,
            name=grant.mailbox.name,
            address=grant.mailbox.address,
            message_id=message_id,
            date=datetime.now(UTC),
            auto_submitted=_stamp(grant, is_answer=is_answer),
        )

    try:
        draft = finish(is_answer=False)
        return finish(is_answer=True) if draft.in_reply_to else draft
    except ValueError as error:
        raise Invalid(f"uid: {error}.") from None


def _stamp(grant: Grant, *, is_answer: bool) -> AutoSubmitted:
    if not grant.mailbox.mark_automatic:
        return None
    return "auto-replied" if is_answer else "auto-generated"  # RFC 3834 §5
