"""Read a thread from the mailbox. The index only says where to look, so what is returned is there now."""

import contextlib
from collections import defaultdict
from typing import NamedTuple

from postroom.contract.errors import NotFound, StaleUid
from postroom.contract.intake import is_own, may_be_answered
from postroom.contract.threads import MAX_THREAD_MAILS, Author, HandOff, ThreadMail, ThreadState, person_in
from postroom.mail.links import LINK_HEADERS, is_by_postroom, links_in
from postroom.worker.actions.context import ActionContext
from postroom.worker.reader import Mail, OpenFolder
from postroom.worker.threads.catch_up import current_index, forget_folder
from postroom.worker.threads.index import Entry, FolderId, ThreadIndex
from postroom.worker.threads.order import Member, each_once, oldest_first
from postroom.worker.visibility import is_unread, is_work

_STATE_BYTES = 800_000


class ThreadReading(NamedTuple):
    thread_id: str
    """The thread's own id. It differs from the one asked for if that came from a header alone."""
    members: list[Member]
    """The visible mails, oldest first, each once."""
    hand_off: HandOff | None
    truncated: bool = False
    """Whether the thread has more than MAX_THREAD_MAILS in one folder, so that older ones were not read."""

    @property
    def state(self) -> ThreadState:
        """It fits one answer."""
        mails = [member.mail for member in self.members]
        is_with_person, went_to_person = person_in(mails, self.hand_off) if mails else (False, None)
        room, newest = _STATE_BYTES, []
        for mail in reversed(mails[1:][1 - MAX_THREAD_MAILS :]):
            if (room := room - len(mail.model_dump_json().encode())) < 0:
                break
            newest.append(mail)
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


async def read_thread(context: ActionContext, thread_id: str, index: ThreadIndex | None = None) -> ThreadReading:
    """An unknown thread has no members. A caller that reads many threads passes the `current_index`."""
    index = index or await current_index(context)
    while True:
        try:
            own_id, members, truncated = await _members(context, index, thread_id)
            break
        except _Renumbered as found:
            await forget_folder(context, index, found.place)
            index = await current_index(context)
    hand_off = await context.hand_offs.get(context.account.ref, own_id) if members else None
    return ThreadReading(own_id, oldest_first(each_once(members)), hand_off, truncated)


def member_of(opened: OpenFolder, mail: Mail, thread_id: str) -> Member:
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
    headers = {name: message.headers[name] for name in LINK_HEADERS if name in message.headers}
    return Member(described, message.model_copy(update={"headers": headers, "thread_id": thread_id}))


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


async def _members(context: ActionContext, index: ThreadIndex, thread_id: str) -> tuple[str, list[Member], bool]:
    own_id, found = index.members(thread_id)
    entries: dict[FolderId, list[Entry]] = defaultdict(list)
    for place, entry in found:
        entries[place].append(entry)
    members = []
    for place, there in entries.items():
        uids = [entry.uid for entry in (there[0], *there[1:][1 - MAX_THREAD_MAILS :])]
        with contextlib.suppress(NotFound, StaleUid):  # The folder has just gone.
            opened = await context.open(await context.folder(place.name), place.uidvalidity)
            async for mail in context.headers(opened, uids):
                if index.contradicts(place, mail.uid, links_in(mail.message).own):
                    raise _Renumbered(place)
                if mail.is_visible:
                    members.append(member_of(opened, mail, own_id))
    return own_id, members, any(len(there) > MAX_THREAD_MAILS for there in entries.values())
