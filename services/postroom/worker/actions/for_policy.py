"""What policy asks for itself: describing mail, and the follow-up work of a send. Each is safe to repeat."""

from functools import partial

from postroom.contract import internal
from postroom.contract.errors import NotFound, StaleUid, Unavailable
from postroom.contract.ids import Caller
from postroom.contract.intake import is_own
from postroom.contract.outbox import MailRef, outgoing_id_in
from postroom.contract.requests import ListMail
from postroom.contract.results import Counted, Saved
from postroom.mail.reading import ReadOptions
from postroom.runtime.blobs import Blobs
from postroom.runtime.events import Events
from postroom.runtime.turns import TurnRecords
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.listing import list_unread, normal_flag
from postroom.worker.actions.reading import read
from postroom.worker.actions.scan import Scan
from postroom.worker.imap.faults import RefusedForGood
from postroom.worker.imap.fetched import ANSWERED, DELETED, DRAFT, SEEN
from postroom.worker.imap.folders import Folder
from postroom.worker.imap.query import Query
from postroom.worker.reader import Mail, OpenFolder
from postroom.worker.threads.arrivals import note_turns
from postroom.worker.threads.naming import with_thread_ids

_ANNOUNCED_AT_ONCE = 25
_MOST_COPIES = 20
_OWN_ID_HEADERS = ("x-microsoft-original-message-id", "message-id")
"""Outlook.com replaces the Message-ID, and keeps the one that it was given in the first of these."""
_UNFINISHED = "The mailbox is too large to be searched in one call. Try again, or name the mail by its uid."


async def describe(context: ActionContext, request: internal.Describe) -> internal.Described:
    folder = await (context.folder(request.folder) if request.folder else _drafts(context))
    opened, mail = await read(context, folder, request.uidvalidity, request.uid, ReadOptions())
    bodiless = {"markdown": None, "truncated": False, "next_offset": None}
    return internal.Described(message=mail.message.model_copy(update=bodiless), role=opened.role)


async def find_mail(context: ActionContext, request: internal.FindMail) -> internal.Described:
    if not (found := await _find(context, await _everywhere(context), request.message_id)):
        raise NotFound("The mailbox has no mail with this Message-ID.")
    opened, mail = found
    return await describe(context, internal.Describe(folder=opened.name, uid=mail.uid, uidvalidity=opened.uidvalidity))


async def find_sent(context: ActionContext, request: internal.FindSent) -> internal.FoundSent:
    searches = [(name, f"<{request.outgoing_id}.") for name in _OWN_ID_HEADERS if request.outgoing_id]
    searches += [("in-reply-to", request.in_reply_to[:900])] if request.in_reply_to else []
    mails: list[Mail] = []
    if searches and (folder := await context.special("sent")):
        opened = await context.open(folder)
        for name, text in searches:
            scan = Scan(context, opened, Query(since=request.since, headers={name: text}), opened.shows)
            async for mail in scan.mails(1):
                mails.append(mail)
                if len(mails) % _MOST_COPIES == 0:
                    break
            if scan.stopped_at:
                raise Unavailable("The Sent folder could not be searched in time. Try again.")
    copies = [
        mail.message.model_copy(update={"message_id": own_id})
        for mail in mails
        for name in _OWN_ID_HEADERS
        if outgoing_id_in(own_id := mail.message.headers.get(name, "")) and is_own(context.settings, mail.message)
    ]
    original = request.original and await _locate(context, request.original)
    return internal.FoundSent(copies=copies, is_answered=bool(original and ANSWERED in original.message.flags))


async def save_mail(bodies: Blobs, context: ActionContext, request: internal.SaveMail) -> Saved:
    folder = await context.special_or_new(request.role)
    saved = Saved(folder=folder.name, message_id=request.message_id)
    if not (found := await _find(context, [folder], request.message_id)):
        connection, flags = await context.connection(), [SEEN, DRAFT] if request.role == "drafts" else [SEEN]
        size = 2 * request.body.size  # imaplib copies it.
        async with context.reader.memory.for_whole_mail(connection.share_key, size):
            told = await connection.append(folder, await bodies.get(request.body), flags)
        if told:
            return saved.model_copy(update={"uidvalidity": told[0], "uid": told[1]})
        found = await _find(context, [folder], request.message_id)
    return saved.model_copy(update={"uidvalidity": found[0].uidvalidity, "uid": found[1].uid} if found else {})


async def mark_mail(context: ActionContext, request: internal.MarkMail) -> Counted:
    add, remove = ([normal_flag(name, "flags") for name in names] for names in (request.add, request.remove))
    found = await _locate(context, request.mail)
    if found and not (request.unless_answered and ANSWERED in found.message.flags):
        await (await context.connection()).set_flags([found.uid], add, remove)
    return Counted(count=int(bool(found)))


async def remove_draft(context: ActionContext, draft: MailRef) -> Counted:
    """A draft that was edited since has a new UID, and is kept."""
    if found := await _in_place(context, draft):
        await (await context.connection()).erase([draft.uid])
    return Counted(count=int(bool(found)))


async def announce(
    events: Events, turns: TurnRecords, context: ActionContext, request: internal.Announce
) -> internal.Announced:
    page = ListMail(folder=request.folder, limit=_ANNOUNCED_AT_ONCE, before_uid=request.before_uid)
    listing, folder = await list_unread(context, page), await context.folder(request.folder)
    ref, count = context.account.ref, 0
    listed = await with_thread_ids(context, listing.messages)
    await note_turns(turns, context.account, listed, only_for=request.agent)
    if (settings := turns.agents_of(ref).get(request.agent)) and settings.takes_only_turns:
        return internal.Announced(count=len(listed), next=listing.next)
    agent, is_reused = Caller(ref.tenant, request.agent), partial(context.mailbox.is_reused, folder.name)
    for each in listed:
        try:
            _, mail = await read(context, folder, each.uidvalidity, each.uid or 0, ReadOptions())
        except NotFound:
            continue
        context.has_changed = True
        message = mail.message.model_copy(update={"thread_id": each.thread_id})
        await events.store_direct(agent, ref.mailbox, message, is_reused=is_reused)
        count += 1
        if context.is_late:
            return internal.Announced(count=count, next=mail.uid)
    return internal.Announced(count=count, next=listing.next)


async def _drafts(context: ActionContext) -> Folder:
    if not (folder := await context.special("drafts")):
        raise NotFound("The mailbox has no Drafts folder, and so no drafts.")
    return folder


async def _locate(context: ActionContext, named: MailRef) -> Mail | None:
    """The mail, wherever it has moved. Its folder is left open."""
    found = await _in_place(context, named)
    if not found and named.message_id:
        found = await _find(context, await _everywhere(context), named.message_id, named.fingerprint)
    return found[1] if found else None


async def _in_place(context: ActionContext, named: MailRef) -> tuple[OpenFolder, Mail] | None:
    try:
        opened, mail = await context.mail(await context.folder(named.folder), named.uidvalidity, named.uid, fresh=True)
    except (NotFound, StaleUid):
        return None
    is_left_behind = DELETED in mail.message.flags  # By a move on a server that cannot erase.
    return (opened, mail) if mail.message.fingerprint == named.fingerprint and not is_left_behind else None


async def _everywhere(context: ActionContext) -> list[Folder]:
    """Every folder but Drafts, the likeliest first."""
    listed, settings = await context.folders(fresh=True), context.settings
    roles = listed.roles(settings.folders)
    order = {"inbox": 0, "archive": 2, None: 3, "junk": 4, "trash": 5, "sent": 6}
    folders = [each for each in listed.folders.values() if each.is_selectable and roles.get(each.name) in order]
    return sorted(folders, key=lambda each: min(order[roles.get(each.name)], 1 if each.name in settings.watch else 9))


async def _find(
    context: ActionContext, folders: list[Folder], message_id: str, fingerprint: str | None = None
) -> tuple[OpenFolder, Mail] | None:
    for folder in folders:
        try:
            opened = await context.open(folder)
        except (NotFound, RefusedForGood):
            if len(folders) == 1:
                raise
            continue
        query = Query(headers={"Message-ID": message_id[:900]}, without_flags=[DELETED])
        scan = Scan(context, opened, query, opened.shows)
        async for mail in scan.mails(1):
            if mail.message.message_id == message_id and fingerprint in (None, mail.message.fingerprint):
                return opened, mail
        if scan.stopped_at:
            raise Unavailable(_UNFINISHED)
    return None
