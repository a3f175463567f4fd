"""Give one thread, as its mails or as a transcript. The work grows with what fits the answer, not with the thread."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_json

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.message import Message
from postroom.mail.limits import KIB, MESSAGE_BYTES
from postroom.mail.reading import ReadOptions
from postroom.mail.subject_prefixes import bare_subject
from postroom.mail.transcript import Transcript, mail_entry, transcript
from postroom.worker.actions.bodies import BATCH, with_bodies, with_headers
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.listing import ANSWER_BYTES, size_of
from postroom.worker.threads.members import existing_thread, thread_of
from postroom.worker.threads.order import ThreadMember

_ROOM = ANSWER_BYTES - 128 * KIB
"""Policy adds the thread's unsent mail."""
_LEAST_BODY = 4 * KIB
_QUOTED = 4
"""A quote is looked for in the thread's first mail, and in at least this many before the one that has it."""
_MAIL_BYTES = 128 * KIB
"""Of each mail, a transcript reads this much."""


async def get_thread(context: ActionContext, request: ask.GetThread) -> get.Thread:
    if request.uid:
        opened, mail = await context.mail(await context.folder(request.folder), request.uidvalidity, request.uid)
        thread = await thread_of(context, opened, mail)
    else:
        thread = await existing_thread(context, request.thread_id or "")
    messages, text = list[Message](), None
    if request.format == "transcript":
        text, is_cut = await _transcript(context, thread.members, request)
    else:
        messages, is_cut = await _messages(context, [member.message for member in thread.members], request)
    state = thread.state
    return get.Thread(
        thread_id=thread.thread_id,
        messages=messages,
        transcript=text,
        truncated=is_cut or thread.truncated,
        latest=state.latest,
        waiting_on=state.waiting_on,
    )


async def _messages(context: ActionContext, mails: list[Message], request: ask.GetThread) -> tuple[list[Message], bool]:
    """The newest that fit, and whether any is missing or lacks its body. The newest get their bodies first."""
    newest, room = list[Message](), _ROOM
    async for message in with_headers(context, mails[::-1][: request.limit]):
        if size_of(message) > room:
            break
        room -= size_of(message)
        newest.append(message)
    options, place = ReadOptions(include=frozenset(request.include), compact=request.compact), 0
    async for message in with_bodies(context, newest[:] if request.bodies else (), options):
        if room < _LEAST_BODY:
            break
        room += size_of(newest[place])
        if size_of(message) > room:
            shorter = replace(options, budget=min(room - KIB, MESSAGE_BYTES))
            (message,) = [each async for each in with_bodies(context, [newest[place]], shorter)]
        newest[place] = message if size_of(message) <= room else newest[place]
        room -= size_of(newest[place])
        place += 1
    return newest[::-1], len(newest) < len(mails) or (request.bodies and any(each.markdown is None for each in newest))


async def _transcript(context: ActionContext, members: list[ThreadMember], request: ask.GetThread) -> Transcript:
    """The first mail is read, and then the others from the newest back, until there is more text than fits."""
    first, *others = members
    max_chars, options = min(request.max_chars, _ROOM), ReadOptions(budget=_MAIL_BYTES, compact=request.compact)
    unwritten, read, newest, length = others[::-1], list[Message](), list[str](), 0
    bodies = with_bodies(context, [member.message for member in (first, *unwritten)], options)
    opening = await anext(bodies)
    while True:
        async for message in bodies:
            read.append(message)
            if len(read) == BATCH + _QUOTED:
                break
        count = BATCH if len(read) == BATCH + _QUOTED else len(read)
        opening, *stripped = await context.reader.converter.without_quotes(
            [opening, *reversed(read)], tenant=context.account.ref.tenant
        )
        entries = _entries(unwritten[:count], stripped[::-1], opening)
        newest, length = newest + entries, length + sum(map(len, entries))
        del unwritten[:count], read[:count]
        if not read or length > max_chars:
            break
    entries = [mail_entry(first.mail.author, opening, first.mail.arrived, with_subject=True), *reversed(newest)]
    while (size := len(to_json((written := transcript(entries, max_chars, len(unwritten))).text))) > _ROOM:
        max_chars = len(written.text) * _ROOM // size - KIB
    return written


def _entries(members: Sequence[ThreadMember], messages: Sequence[Message], opening: Message) -> list[str]:
    subject = bare_subject(opening.subject[:200])
    return [
        mail_entry(mail.author, message, mail.arrived, with_subject=bare_subject(message.subject[:200]) != subject)
        for (mail, _), message in zip(members, messages, strict=False)
    ]
