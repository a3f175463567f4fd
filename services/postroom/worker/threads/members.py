"""Read a thread from the mailbox. The index only says where to look, so what is returned is there now."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from postroom.contract.errors import NotFound, StaleUid
from postroom.contract.intake import is_own, may_be_answered
from postroom.contract.message import Message
from postroom.contract.pages import fitting
from postroom.contract.threads import MAX_THREAD_MAILS, Author, HandOff, ThreadMail, ThreadState, no_thread, person_in
from postroom.mail.thread_links import LINK_HEADERS, is_by_postroom, links_in
from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.connection import HEADERS_AT_ONCE
from postroom.worker.memory import THREAD_BYTES
from postroom.worker.reader import Mail, OpenFolder
from postroom.worker.threads.catch_up import current_index, forget_folder
from postroom.worker.threads.confined import correspondent_index, turn_index
from postroom.worker.threads.index import FolderId, ThreadIndex
from postroom.worker.threads.naming import likeliest_thread
from postroom.worker.threads.order import ThreadMember, each_once, oldest_first
from postroom.worker.visibility import is_unread, is_work

_STATE_BYTES = 800_000
_MOST_ADDRESSES, _ADDRESS_CHARACTERS = 10, 254
_FEW_MEMBERS = 50


class ThreadReading(NamedTuple):
    thread_id: str
    """The thread's own id. It differs from the one asked for if that came from a header alone."""
    members: list[ThreadMember]
    """The visible mails, oldest first, each once."""
    hand_off: HandOff | None
    truncated: bool
    """Whether the thread has more than MAX_THREAD_MAILS in one folder, so that older ones were not read."""

    @property
    def state(self) -> ThreadState:
        """It fits one answer."""
        mails = [member.mail for member in self.members]
        is_with_person, went_to_person = person_in(mails, self.hand_off) if mails else (False, None)
        newest = fitting(reversed(mails[1:][1 - MAX_THREAD_MAILS :]), _STATE_BYTES)
        return ThreadState(
            thread_id=self.thread_id,
            subject=self.members[0].message.subject if mails else "",
            mails=[*mails[:1], *reversed(newest)],
            is_with_person=is_with_person,
            went_to_person=went_to_person,
        )


class _Renumbered(Exception):
    def __init__(self, place: FolderId) -> None:
        self.place = place


async def index_for(context: ActionContext, thread_id: str | None = None) -> ThreadIndex:
    """The index in which the caller may look for this thread, or for any."""
    if not context.confinement:
        return await current_index(context)
    is_own_turn = thread_id and thread_id == context.confinement.thread_id
    return await (turn_index(context) if is_own_turn else correspondent_index(context))


async def read_thread(context: ActionContext, thread_id: str) -> ThreadReading:
    """An unknown thread has no members."""
    return (await read_threads(context, [thread_id], await index_for(context, thread_id)))[0]


async def existing_thread(context: ActionContext, thread_id: str) -> ThreadReading:
    if not (thread := await read_thread(context, thread_id)).members:
        raise no_thread()
    return thread


async def thread_of(context: ActionContext, opened: OpenFolder, mail: Mail) -> ThreadReading:
    """It holds this mail even if the index does not, as with a draft."""
    index = await index_for(context, context.confinement.thread_id if context.confinement else None)
    place, links = FolderId(opened.name, opened.uidvalidity), links_in(mail.message)
    if context.confinement and context.confinement.thread_id and not index.thread_at(place, mail.uid, links.own):
        index = await index_for(context)
    (thread,) = await read_threads(context, [likeliest_thread(index, mail.message, links)], index)
    if any(member.mail.fingerprint == mail.message.fingerprint for member in thread.members):
        return thread
    members = [*thread.members, member_of(opened, mail, thread.thread_id)]
    return thread._replace(members=await _in_order(members))


async def read_threads(context: ActionContext, thread_ids: Sequence[str], index: ThreadIndex) -> list[ThreadReading]:
    """Each folder is opened once, however many of the threads it holds."""
    while True:
        try:
            found = await _members(context, index, thread_ids)
            break
        except _Renumbered as renumbered:
            await forget_folder(context, index, renumbered.place)
            index = await current_index(context)
    return [
        thread._replace(members=await _in_order(thread.members), hand_off=await _hand_off(context, thread))
        for thread in found
    ]


def member_of(opened: OpenFolder, mail: Mail, thread_id: str) -> ThreadMember:
    settings, message = opened.account.settings, mail.message
    author = _author(opened, mail)
    came_in = author == "correspondent" and not is_own(settings, message)
    is_watched = opened.name in settings.watch
    described = ThreadMail(
        folder=opened.name,
        uid=mail.uid,
        uidvalidity=opened.uidvalidity,
        message_id=message.message_id,
        fingerprint=message.fingerprint,
        author=author,
        correspondent=message.correspondent,
        machine=message.machine,
        is_answerable=came_in and may_be_answered(settings, message),
        is_work=is_watched and is_work(mail.visibility) and is_unread(message.flags),
        arrived=mail.arrived,
    )
    return ThreadMember(described, _outline(message, thread_id))


def _outline(message: Message, thread_id: str) -> Message:
    """A thousand mails are held at once, and a stranger can put 100 KB into the header of each."""
    headers = {name: message.headers[name] for name in LINK_HEADERS if name in message.headers}
    addresses = {
        name: [address[:_ADDRESS_CHARACTERS] for address in getattr(message, name)[:_MOST_ADDRESSES]]
        for name in ("from_", "to", "cc", "reply_to")
    }
    return message.model_copy(update={"headers": headers, "thread_id": thread_id, **addresses})


def _author(opened: OpenFolder, mail: Mail) -> Author:
    """Anyone can send mail with the mailbox's From, but delivery leaves a Return-Path (RFC 5321 §4.4), and never goes
    to Sent. Some programs file an answer beside the mail that it answers."""
    settings, message = opened.account.settings, mail.message
    was_filed = opened.role in (None, "archive", "trash") and opened.name not in settings.watch
    if not (opened.role == "sent" or (was_filed and "return-path" not in message.headers)):
        return "correspondent"
    if not is_own(settings, message):
        return "correspondent"
    return "agent" if is_by_postroom(message) or message.machine else "colleague"


async def _members(context: ActionContext, index: ThreadIndex, thread_ids: Sequence[str]) -> list[ThreadReading]:
    """In no order yet, and with every copy."""
    threads: list[ThreadReading] = []
    wanted: dict[FolderId, dict[int, ThreadReading]] = defaultdict(dict)
    for thread_id in thread_ids:
        own_id, found = index.members(thread_id)
        uids: dict[FolderId, list[int]] = defaultdict(list)
        for place, entry in found:
            uids[place].append(entry.uid)
        threads.append(ThreadReading(own_id, [], None, any(len(there) > MAX_THREAD_MAILS for there in uids.values())))
        for place, there in uids.items():
            wanted[place] |= dict.fromkeys((there[0], *there[1:][1 - MAX_THREAD_MAILS :]), threads[-1])
        await asyncio.sleep(0)
    if sum(map(len, wanted.values())) > HEADERS_AT_ONCE:
        await context.reserve_for_thread(THREAD_BYTES)
    for place, by_uid in wanted.items():
        with contextlib.suppress(NotFound, StaleUid):  # The folder has just gone.
            opened = await context.open_once(await context.folder(place.name), place.uidvalidity)
            async for mail in context.headers(opened, list(by_uid)):
                # A turn key has a copy of the index, so it leaves the mending to the next unconfined call.
                if not context.confinement and index.contradicts(place, mail.uid, links_in(mail.message).own):
                    raise _Renumbered(place)
                if mail.is_visible:
                    by_uid[mail.uid].members.append(member_of(opened, mail, by_uid[mail.uid].thread_id))
    return threads


async def _in_order(members: list[ThreadMember]) -> list[ThreadMember]:
    def ordered() -> list[ThreadMember]:
        return oldest_first(each_once(members))

    return await asyncio.to_thread(ordered) if len(members) > _FEW_MEMBERS else ordered()


async def _hand_off(context: ActionContext, thread: ThreadReading) -> HandOff | None:
    """A stranger's mail can have the id of anybody's thread. Outside its turn, a key learns only of its own mail's."""
    hand_off = await context.threads.hand_offs.get(context.account.ref, thread.thread_id) if thread.members else None
    if hand_off and context.confinement and thread.thread_id != context.confinement.thread_id:
        return hand_off if any(member.mail.fingerprint == hand_off.flagged for member in thread.members) else None
    return hand_off
