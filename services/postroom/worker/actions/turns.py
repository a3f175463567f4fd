"""What policy asks of a thread for its turns: its state, its unread mail, and passing it to a person and back."""

from datetime import UTC, datetime
from itertools import chain

from postroom.contract import internal
from postroom.contract.errors import Forbidden, NotFound, StaleUid
from postroom.contract.intake import concerns
from postroom.contract.message import Message
from postroom.contract.threads import HandOff, ThreadMail, ThreadState
from postroom.mail.limits import KIB, MESSAGE_BYTES
from postroom.mail.reading import ReadOptions
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.reading import read
from postroom.worker.imap.fetched import FLAGGED, SEEN
from postroom.worker.threads import members
from postroom.worker.threads.members import ThreadReading

_TURN_BYTES = 248 * KIB
"""What an event leaves for the mails of a turn."""
_LEAST_BYTES = 8 * KIB


async def read_thread(context: ActionContext, request: internal.ReadThread) -> ThreadState:
    return (await members.read_thread(context, request.thread_id)).state


async def read_mails(context: ActionContext, request: internal.ReadMails) -> internal.Mails:
    """The newest first, so that they are the ones that fit. Each has an equal part of the room that is left."""
    messages, room, is_interrupted = list[Message](), _TURN_BYTES, False
    for left, mail in reversed(list(enumerate(request.mails, 1))):
        if messages and context.is_late:
            is_interrupted = True
            break
        options = ReadOptions(budget=min(max(room // left, _LEAST_BYTES), MESSAGE_BYTES))
        try:
            _, found = await read(context, await context.folder(mail.folder), mail.uidvalidity, mail.uid, options)
        except (NotFound, StaleUid):
            is_interrupted = True
            continue
        room -= len(found.message.model_dump_json().encode()) + 1
        if messages and room < 0:
            break
        messages.append(found.message)
    return internal.Mails(messages=messages[::-1], is_interrupted=is_interrupted)


async def give_to_person(context: ActionContext, request: internal.GiveToPerson) -> ThreadState:
    """The mail is flagged first: a thread that agents have let go of must never be one that nobody was shown."""
    thread = await members.existing_thread(context, request.thread_id)
    if context.confinement and thread.thread_id != context.confinement.thread_id:
        # Its mail can name any thread, even one that a person has already, and this would replace that hand-off.
        raise Forbidden("A turn key can hand off only the thread of its turn.")
    mails = [member.mail for member in thread.members]
    shown = max(reversed(mails), key=lambda mail: (mail.is_answerable, mail.author == "correspondent"))
    await _set_flags(context, shown, add=[FLAGGED], remove=[SEEN])
    hand_off = HandOff(time=datetime.now(UTC), by=request.by, note=request.note, flagged=shown.fingerprint)
    return await _store(context, thread, hand_off)


async def give_to_agents(context: ActionContext, request: internal.ReadThread) -> internal.GivenBack:
    thread = await members.existing_thread(context, request.thread_id)
    state, hand_off = thread.state, thread.hand_off
    mails = [member.mail for member in thread.members]
    flagged = [mail for mail in mails if hand_off and mail.fingerprint == hand_off.flagged]
    if state.is_with_person:
        for mail in flagged:
            await _set_flags(context, mail, add=[], remove=[FLAGGED])
        written = tuple(mail.fingerprint for mail in mails if mail.author == "colleague")
        changes = {
            "time": state.went_to_person or datetime.now(UTC),
            "is_handed_back": True,
            "colleague_mails": written,
        }
        state = await _store(
            context, thread, HandOff.model_validate((hand_off.model_dump() if hand_off else {}) | changes)
        )
    # Not whoever wrote last, because anyone can join a thread.
    writers = (mail.correspondent for mail in (*flagged, *mails) if mail.is_answerable)
    recipients = (each for mail, message in thread.members if mail.author != "correspondent" for each in message.to)
    correspondent = next(filter(None, chain(writers, recipients)), None)
    has_others = not all(
        concerns(context.settings, message, correspondent or "", is_in_sent=mail.author != "correspondent")
        for mail, message in thread.members
        if mail.is_answerable or mail.author != "correspondent"
    )
    return internal.GivenBack(thread=state, correspondent=correspondent, has_others=has_others)


async def _set_flags(context: ActionContext, mail: ThreadMail, add: list[str], remove: list[str]) -> None:
    await context.open(await context.folder(mail.folder), mail.uidvalidity)
    await (await context.connection()).set_flags([mail.uid], add, remove)


async def _store(context: ActionContext, thread: ThreadReading, hand_off: HandOff) -> ThreadState:
    await context.threads.hand_offs.put(context.account.ref, thread.thread_id, hand_off)
    return thread._replace(hand_off=hand_off).state
