"""Read the thread that a held mail answers, for whoever decides on it. The caller cannot name another."""

from postroom.contract import actions, internal
from postroom.contract.errors import NotFound, StaleUid
from postroom.contract.message import Message
from postroom.contract.outbox import OutboxRecord
from postroom.contract.requests import GetThread
from postroom.contract.results import Conversation, ConversationMail
from postroom.contract.threads import ThreadState
from postroom.policy.workers import Workers

_MAILS = 20
_CHARACTERS = 6000
"""Of each mail. At six bytes a character, they all fit one answer."""
_NAMED = 10
_TIMEOUT = 10


async def read_conversation(workers: Workers, record: OutboxRecord) -> Conversation:
    if record.outgoing.thread_id:
        place: dict[str, object] = {"thread_id": record.outgoing.thread_id}
    elif record.answers:  # Release 0.1.0 accepted it.
        place = record.answers.model_dump(include={"folder", "uid", "uidvalidity"})
    else:
        return Conversation()
    request = GetThread.model_validate(place | {"limit": _MAILS, "include": ["new_text"]})
    try:
        thread = await workers.call(record.mailbox, actions.GET_THREAD, request, timeout=_TIMEOUT)
    except (NotFound, StaleUid):  # The held mail starts its thread, or the mail that it answers is gone.
        return Conversation()
    asked = internal.ReadThread(thread_id=thread.thread_id)
    state = await workers.call(record.mailbox, internal.READ_THREAD, asked, timeout=_TIMEOUT)
    return _conversation(record, state, thread.messages)


def _conversation(record: OutboxRecord, thread: ThreadState, messages: list[Message]) -> Conversation:
    members = {(mail.folder, mail.uid): mail for mail in thread.mails}
    latest = record.latest or (record.answers.fingerprint if record.answers else None)
    newer = thread.mails_since(latest, record.outgoing.created)
    mails = [
        ConversationMail(
            fingerprint=message.fingerprint,
            author=member.author,
            sender=(message.correspondent or ", ".join(message.from_[:_NAMED]))[:320],
            time=member.arrived or message.date,
            text=text[:_CHARACTERS],
            truncated=message.truncated or message.markdown is None or len(text) > _CHARACTERS,
            attachments=[(each.filename or each.content_type)[:100] for each in (message.attachments or [])[:_NAMED]],
            machine=member.machine,
            is_answered=bool(record.answers and record.answers.fingerprint == message.fingerprint),
            is_newer=member in newer and (member.is_answerable or member.author == "colleague"),
        )
        for place, message in enumerate(messages)
        if (member := members.get((message.folder or "", message.uid or 0)))
        # The first mail keeps its quote, which nothing before it shows.
        for text in [(place and message.new_text) or message.markdown or ""]
    ]
    return Conversation(mails=mails, omitted=len(thread.mails) - len(mails), is_with_person=thread.is_with_person)
