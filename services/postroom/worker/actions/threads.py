"""Gather a conversation from the folders where its mail and the mailbox's own answers lie.

The server's search only proposes: a mail belongs to the thread if its header shares an id with one that does.
"""

import contextlib
from datetime import UTC, datetime

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import NotFound, StaleUid
from postroom.contract.message import Message
from postroom.mail.fields import message_ids
from postroom.mail.limits import KIB, MESSAGE_BYTES
from postroom.mail.reading import ReadOptions
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.listing import ANSWER_BYTES, size_of
from postroom.worker.actions.reading import read
from postroom.worker.actions.scan import Scan
from postroom.worker.imap.folders import Folder
from postroom.worker.imap.query import Query
from postroom.worker.reader import Mail

_ROUNDS = 8
"""Each round follows the ids that the one before found, for programs that send In-Reply-To and no References."""
_IDS_AT_ONCE = 12
_MOST_MAILS = 400
_LEAST_BODY = 4 * KIB
_NEVER = datetime.min.replace(tzinfo=UTC)


def parents_of(message: Message) -> list[str]:
    found = [*message_ids(message.headers.get("references", "")), *message_ids(message.headers.get("in-reply-to", ""))]
    return list(dict.fromkeys(found))


def ids_of(message: Message) -> list[str]:
    return [*parents_of(message), *filter(None, [message.message_id])]


def oldest_first(mails: list[Mail]) -> list[Mail]:
    """By arrival, because Date is the sender's word. Within one second, an answer follows what it answers."""
    by_id = {mail.message.message_id: mail for mail in mails}
    parents = {id(mail): [by_id[each] for each in parents_of(mail.message) if each in by_id][-1:] for mail in mails}

    def depth(mail: Mail) -> int:
        steps = 0
        while steps < len(mails) and parents[id(mail)]:
            (mail,), steps = parents[id(mail)], steps + 1
        return steps

    return sorted(mails, key=lambda mail: (mail.arrived or _NEVER, depth(mail), mail.message.date or _NEVER, mail.uid))


async def get_thread(context: ActionContext, request: ask.GetThread) -> get.Thread:
    home = await context.folder(request.folder)
    _, start = await context.mail(home, request.uidvalidity, request.uid or 0)
    folders = await _places(context, home)
    found, is_whole = await _gather(context, folders, start)
    messages: list[Message] = []
    room = ANSWER_BYTES
    for mail in reversed(oldest_first(found)[-request.limit :]):
        if room < size_of(mail.message):
            break
        room -= size_of(mail.message)
        messages.append(mail.message)
    is_whole &= len(messages) == len(found)
    for place, heading in enumerate(messages if request.bodies else ()):  # The newest get their bodies first.
        if room < _LEAST_BODY or (place and context.is_late):
            is_whole = False
            break
        room += size_of(heading)
        options = ReadOptions(budget=min(room - KIB, MESSAGE_BYTES))
        with contextlib.suppress(NotFound, StaleUid):  # It has just been moved.
            _, mail = await read(context, folders[str(heading.folder)], heading.uidvalidity, heading.uid or 0, options)
            messages[place] = mail.message if size_of(mail.message) <= room else heading
        room -= size_of(messages[place])
    return get.Thread(thread_id=start.message.thread_id, messages=messages[::-1], truncated=not is_whole)


async def _places(context: ActionContext, home: Folder) -> dict[str, Folder]:
    listed, settings = await context.folders(), context.settings
    special = [await context.special("sent"), listed.special("archive", settings.folders)]
    places = [home, *map(listed.find, ("INBOX", *settings.watch)), *special]
    return {folder.name: folder for folder in places if folder and folder.is_selectable}


async def _gather(context: ActionContext, folders: dict[str, Folder], start: Mail) -> tuple[list[Mail], bool]:
    """The thread's mails, each once however many folders hold it, and whether the search was finished."""
    found = {start.message.fingerprint: start}
    known = dict.fromkeys(ids_of(start.message))
    searched: set[str] = set()
    room = ANSWER_BYTES
    for _ in range(_ROUNDS):
        unsearched = [each for each in known if each not in searched]
        if not (ids := list(dict.fromkeys([*unsearched[:1], *unsearched[1 - _IDS_AT_ONCE :]]))):
            return list(found.values()), True
        searched.update(ids)
        for folder in folders.values():
            opened = await context.open(folder)
            scan = Scan(context, opened, Query(related=ids), opened.shows)
            async for mail in scan.mails(_MOST_MAILS):
                if not known.keys().isdisjoint(own_ids := ids_of(mail.message)):
                    room -= 0 if mail.message.fingerprint in found else size_of(mail.message)
                    found.setdefault(mail.message.fingerprint, mail)
                    known |= dict.fromkeys(own_ids)
                if len(found) >= _MOST_MAILS or room < 0:
                    return list(found.values()), False
            if scan.stopped_at or context.is_late:
                return list(found.values()), False
    return list(found.values()), searched >= known.keys()
