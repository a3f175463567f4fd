"""Bring a mailbox's thread index up to date. A few new mails are read at once, and many in the background.

New mail is placed only when all folders have been read, because an answer in one folder may name a mail in another.
"""

import asyncio
import contextlib
import time
from bisect import bisect_right
from collections.abc import AsyncIterator
from typing import NamedTuple

from postroom.contract.backoff import Backoff
from postroom.contract.errors import NotFound, PostroomError, StaleUid, Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.outbox import outgoing_id_in
from postroom.mail.thread_links import ThreadLinks, links_in
from postroom.runtime.replaced_ids import is_outlook_id
from postroom.runtime.secret import NoSecret
from postroom.runtime.service import wait_for_event
from postroom.runtime.shares import OverShare
from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.connection import HEADERS_AT_ONCE, Connection, FolderCounts
from postroom.worker.imap.faults import Broken, RefusedForGood, ServerFault
from postroom.worker.imap.fetched import DRAFT
from postroom.worker.imap.folders import Folder, FolderList
from postroom.worker.reader import HEADER_START, Mail, OpenFolder, Watched
from postroom.worker.threads.index import ENTRY_BYTES, FolderId, FolderIndex, NewMail, ThreadIndex, new_mail, own_key
from postroom.worker.threads.store import Build

MAX_FOLDERS = 500
MAX_MAILS = 300_000
"""Of a larger mailbox, the newest mails of its largest folders are indexed."""
_AT_ONCE = 400
"""More new mails than this are read in the background."""
_ROUND = 50_000
"""The most mails that wait in memory to be placed."""
_OUTGOING_LOOKUPS = 200
_TRIES = 4
_BUILDING = "The mailbox's threads are being indexed, which takes a while for a large one. Try again shortly."


class _Gap(NamedTuple):
    """The mail of one folder that the index may lack."""

    folder: Folder
    place: FolderId
    uidnext: int | None
    size: int
    """At most this many."""


async def current_index(context: ActionContext, patience: float | None = None) -> ThreadIndex:
    """The index, with all mail that was there when the call began. It leaves any folder open.

    Raises Unavailable while the index is being built. `patience` is how long after the start of a build that is worth
    waiting for. By default a call waits for as long as it may work.
    """
    store, ref = context.threads, context.account.ref
    while True:
        await context.acquire()
        if not (build := store.builds.get(ref)):
            index = await store.get(ref)
            gaps, present = await _gaps(context, index)
            if sum(gap.size for gap in gaps) <= _AT_ONCE:
                await _Reading(context, index).close_gaps(gaps, present)
                return index
            build = store.builds[ref] = Build()
            store.spawn(_build(context.detached(), build, index, gaps, present), "indexing threads")
        await context.close()
        while not await wait_for_event(build.ended, 0.1):
            if context.is_late or (patience and time.monotonic() > build.started + patience):
                raise Unavailable(_BUILDING)
        if build.failure:
            raise Unavailable(f"The mailbox's threads could not be indexed. {build.failure}")


async def index_for_arrivals(context: ActionContext, watched: Watched, arrivals: list[NewMail]) -> ThreadIndex | None:
    """An index that gives these new mails their threads, got on their watcher's connection to spare a login.

    That connection has to stay in its folder. So the answer is None if another folder has new mail, or this one much.
    """
    (connection, opened), store, ref = watched, context.threads, context.account.ref
    await context.acquire()
    if context.mailbox.action_connection.is_warm or ref in store.builds or not (changes := connection.followed):
        return None
    index, place = await store.get(ref), FolderId(opened.name, opened.uidvalidity)
    store.keep(ref, index)
    uids = changes.uids[bisect_right(changes.uids, index.folders.get(place, FolderIndex()).through) :]
    if not uids or len(uids) + changes.new_count > _AT_ONCE or opened.role == "drafts":
        return None
    others = [each for each in _indexed(await connection.folders(), context.settings) if each.name != opened.name]
    for name, (uidvalidity, uidnext, exists) in (await connection.folder_counts(others)).items():
        if exists and uidnext != index.folders.get(FolderId(name, uidvalidity), FolderIndex()).through + 1:
            return None
    if not all(map(index.has_announced, arrivals)):
        await _Reading(context, index).close_watched_gap(watched, uids.tolist())
    return index


async def forget_folder(context: ActionContext, index: ThreadIndex, place: FolderId) -> None:
    """For a folder whose UIDs now name other mail, as after a restore. It will be read again."""
    await context.threads.saved.erase(context.account.ref, place)
    index.folders.pop(place, None)


def links_of_mail(mail: Mail) -> ThreadLinks:
    """On Gmail, its own thread takes the place of Outlook's."""
    links = links_in(mail.message)
    thread = mail.provider_thread
    return links._replace(conversation=f"gmail {thread}", continues=True) if thread else links


def _indexed(listed: FolderList, settings: Mailbox) -> list[Folder]:
    roles = listed.roles(settings.folders)
    folders = [each for each in listed.folders.values() if each.is_selectable and roles.get(each.name) != "drafts"]
    return sorted(folders, key=lambda each: each.name not in roles and each.name not in settings.watch)[:MAX_FOLDERS]


async def _gaps(context: ActionContext, index: ThreadIndex) -> tuple[list[_Gap], set[FolderId]]:
    """The gaps, and all the folders that belong in the index."""
    connection = await context.connection()
    folders = _indexed(await context.folders(fresh=True), context.settings)
    counts = await _counts(connection, folders, index)
    counted = sorted((each for each in folders if each.name in counts), key=lambda each: counts[each.name].exists)
    if index.size > 2 * MAX_MAILS * ENTRY_BYTES:  # The entries of mail that has gone have piled up.
        await forget_folder(context, index, max(index.folders, key=lambda place: len(index.folders[place])))
    gaps, present, room = [], set(), MAX_MAILS
    for number, folder in enumerate(counted):
        uidvalidity, uidnext, exists = counts[folder.name]
        present.add(place := FolderId(folder.name, uidvalidity))
        if _went_back(index, folder, counts[folder.name]):
            await forget_folder(context, index, place)
        known = index.folders.get(place, FolderIndex())
        room -= (allowed := min(exists, room // (len(counted) - number)))
        size = min(allowed, uidnext - 1 - known.through if uidnext else max(exists - len(known), HEADERS_AT_ONCE // 10))
        if size:
            gaps.append(_Gap(folder, place, uidnext, size))
    return gaps, present


async def _counts(connection: Connection, folders: list[Folder], index: ThreadIndex) -> dict[str, FolderCounts]:
    """A folder is opened only where STATUS is in doubt, as it is for the open one (RFC 9051 §6.3.11)."""
    opened = [each for each in folders if connection.selected and each.on_wire == connection.selected.name]
    counts = await connection.folder_counts([each for each in folders if each not in opened])
    for folder in opened + [each for each in folders if _went_back(index, each, counts.get(each.name))]:
        selected = await connection.open(folder)
        counts[folder.name] = FolderCounts(selected.uidvalidity, selected.uidnext, selected.exists)
    return counts


def _went_back(index: ThreadIndex, folder: Folder, counts: FolderCounts | None) -> bool:
    known = index.folders.get(FolderId(folder.name, counts.uidvalidity)) if counts else None
    return bool(known and counts and counts.uidnext and counts.uidnext <= known.through)


async def _build(
    context: ActionContext, build: Build, index: ThreadIndex, gaps: list[_Gap], present: set[FolderId]
) -> None:
    store, ref = context.threads, context.account.ref
    try:
        async with store.build_of_tenant[ref.tenant], store.build_places:
            await _Reading(context, index, in_background=True).close_gaps(gaps, present)
    except (ServerFault, NoSecret, PostroomError) as fault:
        context.account.note(fault)
        build.failure = fault
    finally:
        del store.builds[ref]
        build.ended.set()
        await context.close()


class _Reading:
    """One pass over the gaps. In the background, it lets other calls have the connection between two fetches."""

    def __init__(self, context: ActionContext, index: ThreadIndex, *, in_background: bool = False) -> None:
        self._context, self._index, self._in_background = context, index, in_background
        self._mails: list[NewMail] = []
        self._through: dict[FolderId, int] = {}
        self._answered: dict[bytes, str] = {}
        """The Message-IDs of Postroom's own form that the new mails name, by their key."""

    async def close_gaps(self, gaps: list[_Gap], present: set[FolderId]) -> None:
        for gap in gaps:
            try:
                await self._read(gap)
            except (NotFound, StaleUid):  # The folder has just gone. Another may have its mail by the next call.
                continue
            except RefusedForGood:  # This login may not read the folder.
                pass
            self._through[gap.place] = max(self._through.get(gap.place, 0), (gap.uidnext or 1) - 1)
        await self._place()
        for place in self._index.folders.keys() - present:  # Only now, so that a renamed folder keeps its threads.
            await forget_folder(self._context, self._index, place)

    async def close_watched_gap(self, watched: Watched, uids: list[int]) -> None:
        (connection, opened), reader = watched, self._context.reader
        fetched = await connection.headers(uids, limit=HEADER_START)
        async for mail in reader.read_headers(connection, opened, fetched):
            self._add(opened, mail)
        self._through[FolderId(opened.name, opened.uidvalidity)] = uids[-1]
        await self._place()

    async def _read(self, gap: _Gap) -> None:
        context, known = self._context, self._index.folders.get(gap.place, FolderIndex())
        opened, uids = await context.open_once(gap.folder, gap.place.uidvalidity), list[int]()
        async for found, _ in (await context.connection()).search(after_uid=known.through):
            uids += found
            if len(uids) >= (most := max(gap.size, _AT_ONCE) + HEADERS_AT_ONCE):
                del uids[most:]
                break
        uids.reverse()
        for start in range(0, len(uids), HEADERS_AT_ONCE):
            some = uids[start : start + HEADERS_AT_ONCE]
            async for mail in self._fetch(gap, some) if self._in_background else context.headers(opened, some):
                self._add(opened, mail)
            self._through[gap.place] = some[-1]
            if len(self._mails) >= _ROUND:
                await self._place()

    async def _fetch(self, gap: _Gap, uids: list[int]) -> AsyncIterator[Mail]:
        """A long reading outlasts a connection that breaks."""
        context, backoff = self._context, Backoff(0.5, 10)
        for tries_left in reversed(range(_TRIES)):
            await context.close()
            try:
                opened = await context.open(gap.folder, gap.place.uidvalidity)
                mails = [mail async for mail in context.headers(opened, uids)]
                break
            except Broken:
                if not tries_left:
                    raise
                context.mailbox.action_connection.close()
                await context.close()
                await backoff.sleep()
        for mail in mails:
            yield mail

    def _add(self, opened: OpenFolder, mail: Mail) -> None:
        if DRAFT in mail.message.flags and opened.role != "sent":  # Gmail's All Mail holds the drafts.
            return
        place = FolderId(opened.name, opened.uidvalidity)
        links, arrived = links_of_mail(mail), mail.arrived.timestamp() if mail.arrived else 0
        self._mails.append(new_mail(place, mail.uid, arrived, links, mail.message.thread_id))
        maybe_ours = (parent for parent in links.parents if outgoing_id_in(parent) or is_outlook_id(parent))
        self._answered |= {own_key(parent): parent for parent in maybe_ours}

    async def _place(self) -> None:
        context, index, store = self._context, self._index, self._context.threads
        mails, self._mails = self._mails, []
        if self._in_background:
            await context.close()
        elsewhere = await self._threads_of_outgoing(mails)
        is_long = len(mails) * (index.size + 100_000) > 10_000_000
        packed = await asyncio.to_thread(index.place, mails, elsewhere) if is_long else index.place(mails, elsewhere)
        for place, through in self._through.items():
            folder = index.folders.setdefault(place, FolderIndex())
            folder.entries += packed.get(place, b"")
            folder.through, folder.announced = max(folder.through, through), b""
        store.keep(context.account.ref, index)
        with contextlib.suppress(OverShare, Unavailable):  # What is not stored is read again.
            for place in packed:
                await store.saved.save(context.account.ref, place, index.folders[place])

    async def _threads_of_outgoing(self, mails: list[NewMail]) -> dict[bytes, str]:
        """Our own mail may be in no folder, or not yet. Its record knows its thread."""
        answered, self._answered, found = self._answered, {}, {}
        filed = {mail.entry.own for mail in mails}
        for key in [key for key in answered if key not in filed][-_OUTGOING_LOOKUPS:]:
            outgoing = await self._context.reader.outgoing(self._context.account.ref, answered[key])
            if outgoing and outgoing.thread_id:
                found[key] = outgoing.thread_id
        return found
