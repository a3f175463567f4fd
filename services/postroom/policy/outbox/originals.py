"""Find the mail that a reply or draft answers or follows up, and refuse an answer that its thread has outrun."""

from collections import defaultdict
from dataclasses import dataclass

from postroom.contract import internal
from postroom.contract import requests as ask
from postroom.contract.addresses import comparable
from postroom.contract.errors import Superseded, TakenOver
from postroom.contract.ids import digest
from postroom.contract.intake import is_own
from postroom.contract.message import Message
from postroom.contract.outbox import FolderUids
from postroom.contract.threads import ThreadMail, ThreadState, no_thread
from postroom.policy.grants import Grant
from postroom.policy.outbox.fetcher import MailFetcher
from postroom.runtime.turns import TurnRecords


@dataclass(frozen=True)
class Original:
    mail: Message
    is_own: bool = False
    """Whether the mailbox sent it."""
    thread: ThreadState | None = None
    """Null if the request depends on nothing but the one mail."""
    is_conditional: bool = False
    """Whether the thread was compared with an `if_latest`."""
    earlier_unread: tuple[FolderUids, ...] = ()

    @property
    def latest(self) -> str | None:
        written = self.thread.written_since(None) if self.thread else []
        return written[-1].fingerprint if written else None


class Originals:
    def __init__(self, fetcher: MailFetcher, turns: TurnRecords) -> None:
        self._fetcher = fetcher
        self._turns = turns

    async def named_by(self, grant: Grant, request: ask.Answer) -> Original:
        if request.thread_id is None:
            named = await self._fetcher.describe(grant, request.folder, request.uid or 0, request.uidvalidity)
            return await self.with_thread(grant, request, named.message)
        thread = await self._read(grant, request.thread_id)
        if not thread.mails:
            raise no_thread()
        is_conditional, seen = await self._check(grant, request, thread)
        # An answer that has been filed since the turn began must meet Once, and not be followed up. A turn key's
        # `latest` leaves out the mailbox's own mail, so it says what the turn saw only if new mail raised the turn.
        mails = _up_to(thread.mails, None if grant.turn and grant.turn.reason != "mail" else seen)
        chosen, message = await self._choose(grant, mails)
        is_incoming, unread = chosen.author == "correspondent", mails[: mails.index(chosen)]
        message = message.model_copy(update={"thread_id": thread.thread_id})
        return Original(message, not is_incoming, thread, is_conditional, _unread(unread) if is_incoming else ())

    async def _choose(self, grant: Grant, mails: list[ThreadMail]) -> tuple[ThreadMail, Message]:
        """The mail to answer or follow up: the newest that no program wrote, if there is one.

        But a person's newest mail comes first while it is unread and unanswered, even if the mailbox has written since.
        """
        people = [mail for mail in mails if mail.is_answerable or mail.author != "correspondent"] or mails
        written = next((mail for mail in reversed(mails) if mail.is_answerable), None)
        if written and written.is_work and written is not people[-1]:
            message = await self._describe(grant, written)
            if "\\Answered" not in message.flags:  # A hand-off makes an answered mail unread again.
                return written, message
        return people[-1], await self._describe(grant, people[-1])

    async def with_thread(self, grant: Grant, request: ask.InMailbox, mail: Message) -> Original:
        """A reply by UID that sets no condition or time goes out whoever has the thread."""
        is_timed = isinstance(request, ask.Submission) and (
            request.send_at or request.cancel_if_reply or request.expect_reply_within
        )
        is_checked = grant.turn or is_timed or _if_latest(request)
        if not (is_checked or is_own(grant.mailbox, mail)):
            return Original(mail)
        thread = await self._read(grant, mail.thread_id)
        is_conditional, _ = await self._check(grant, request, thread) if is_checked else (False, None)
        was_sent = any(each.fingerprint == mail.fingerprint and each.author != "correspondent" for each in thread.mails)
        return Original(mail, was_sent, thread, is_conditional)

    async def last_from(self, grant: Grant, thread: ThreadState, people: list[str]) -> Message | None:
        """The newest mail that one of these people wrote to the thread."""
        wanted = set(map(comparable, people)) - {None}
        theirs = [mail for mail in thread.written_since(None) if comparable(mail.correspondent or "") in wanted]
        return await self._describe(grant, theirs[-1]) if theirs else None

    async def once_key(self, grant: Grant, mail: Message) -> str:
        """A fingerprint does not tell apart the people behind one relay, nor a form's mails that have no Message-ID."""
        key = f"{grant.ref}.{digest(mail.fingerprint)}"
        if mail.message_id is None:
            return f"{key}.{await self._fetcher.content_digest(grant, mail)}"
        return f"{key}.{digest(comparable(mail.correspondent or ''))}" if mail.relay else key

    async def _check(self, grant: Grant, request: ask.InMailbox, thread: ThreadState) -> tuple[bool, str | None]:
        """Whether the request has an `if_latest`, and its value. A turn key's is that of its turn."""
        if not isinstance(request, ask.Submission):  # A draft sends nothing, and may be meant for the person.
            return False, None
        if thread.is_with_person:
            raise TakenOver("A person has this thread, so nothing was sent. Leave it to them until they hand it back.")
        turn = grant.turn if grant.turn and grant.turn.ref.thread_id == thread.thread_id else None
        seen = _if_latest(request) or (turn.latest if turn else None)
        if (seen or turn) and thread.written_since(seen):
            # A turn key could otherwise make any turn come again, without end, by giving a false `if_latest`.
            is_outrun = not grant.turn or (turn and thread.written_since(turn.latest))
            if is_outrun and not request.dry_run:
                await self._turns.note_superseded(grant.ref, grant.caller.agent, thread.thread_id)
            raise Superseded(
                "A person has written in this thread since, so nothing was sent. Acknowledge this turn: the next one "
                "has all the unanswered mail. Without turns, read the thread again and answer that."
            )
        return bool(seen or turn), seen

    async def _read(self, grant: Grant, thread_id: str) -> ThreadState:
        return await self._fetcher.workers.call(grant, internal.READ_THREAD, internal.ReadThread(thread_id=thread_id))

    async def _describe(self, grant: Grant, mail: ThreadMail) -> Message:
        return (await self._fetcher.describe(grant, mail.folder, mail.uid, mail.uidvalidity)).message


def _if_latest(request: ask.InMailbox) -> str | None:
    return request.if_latest if isinstance(request, ask.Reply) else None


def _up_to(mails: list[ThreadMail], fingerprint: str | None) -> list[ThreadMail]:
    return mails[: max((n for n, mail in enumerate(mails, 1) if mail.fingerprint == fingerprint), default=len(mails))]


def _unread(mails: list[ThreadMail]) -> tuple[FolderUids, ...]:
    places: dict[tuple[str, int], list[int]] = defaultdict(list)
    for mail in mails:
        if mail.is_work:
            places[mail.folder, mail.uidvalidity].append(mail.uid)
    return tuple(FolderUids(folder=name, uidvalidity=number, uids=uids) for (name, number), uids in places.items())
