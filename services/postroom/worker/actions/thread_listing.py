"""List threads by their newest mail. The index proposes them, and each is then read from the mailbox."""

import asyncio
import heapq
import re
from collections.abc import Iterator

from postroom.contract import internal
from postroom.contract import results as get
from postroom.contract.errors import Invalid, NotFound
from postroom.contract.threads import WaitingOn
from postroom.worker.actions.bodies import with_snippets
from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.query import unread_query
from postroom.worker.threads.index import FolderId, ThreadIndex
from postroom.worker.threads.members import ThreadReading, index_for, read_threads

_MOST_READ = 2000
"""Threads that one call reads before it gives what it has."""
_MAILS_AT_ONCE = 200
_SUBJECT_CHARACTERS = 200

_Key = tuple[int, str]
"""When a thread's newest mail arrived, and its id."""


async def summarize_threads(context: ActionContext, request: internal.SummarizeThreads) -> get.Threads:
    before = _parse_cursor(request.before)
    index = await index_for(context)
    unread = await _unread(context) if request.waiting_on == "agent" else None
    candidates = await asyncio.to_thread(_candidates, index, unread, before)
    page: list[get.ThreadSummary] = []
    newest, done = [], 0
    for batch in _batches(candidates[:_MOST_READ], request.limit):
        for thread in await read_threads(context, batch, index):
            if len(page) < request.limit:
                done += 1
                if thread.members and request.waiting_on in (None, waiting_on := _waiting_on(thread, request.held)):
                    page.append(_summary(thread, waiting_on, is_confined=bool(context.confinement)))
                    newest.append(thread.members[-1].message)
        if len(page) == request.limit or context.is_late:
            break
    if request.compact:
        snippets = [each.snippet for each in await with_snippets(context, newest)]
        page = [each.model_copy(update={"snippet": text}) for each, text in zip(page, snippets, strict=True)]
    cursor = "{}.{}".format(*candidates[done - 1][0]) if done < len(candidates) else None
    return get.Threads(threads=page, next=cursor)


def _parse_cursor(cursor: str | None) -> _Key | None:
    if cursor is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,10})\.([0-9a-f]{32})", cursor, re.ASCII)):
        raise Invalid("before: give the `next` of the page before, exactly as it came.")
    return int(found[1]), found[2]


async def _unread(context: ActionContext) -> dict[FolderId, set[int]]:
    unread: dict[FolderId, set[int]] = {}
    for name in context.settings.watch:
        try:
            opened = await context.open(await context.folder(name))
        except NotFound:
            continue
        uids = unread.setdefault(FolderId(opened.name, opened.uidvalidity), set())
        async for found, _ in (await context.connection()).search(unread_query(context.settings.since)):
            uids.update(found)
    return unread


def _candidates(
    index: ThreadIndex, unread: dict[FolderId, set[int]] | None, before: _Key | None
) -> list[tuple[_Key, int]]:
    """Newest first, each with the number of its mails. With `unread`, only the threads of those mails."""
    found = [((arrived, name), size) for name, (arrived, size) in index.overview(unread).items()]
    return heapq.nlargest(_MOST_READ + 1, (each for each in found if not before or each[0] < before))


def _batches(candidates: list[tuple[_Key, int]], most: int) -> Iterator[list[str]]:
    batch, mails = list[str](), 0
    for (_, name), size in candidates:
        if batch and (mails + size > _MAILS_AT_ONCE or len(batch) == max(most, 20)):
            yield batch
            batch, mails = [], 0
        batch.append(name)
        mails += size
    if batch:
        yield batch


def _waiting_on(thread: ThreadReading, held: frozenset[str]) -> WaitingOn:
    """An answer that is held waits for an approver."""
    waiting_on = thread.state.waiting_on
    return "person" if waiting_on == "correspondent" and thread.thread_id in held else waiting_on


def _summary(thread: ThreadReading, waiting_on: WaitingOn, *, is_confined: bool) -> get.ThreadSummary:
    first, last = thread.members[0], thread.members[-1]
    writers = [mail.correspondent for mail, _ in thread.members if mail.is_answerable and mail.correspondent]
    other = first.message.from_ if first.mail.author == "correspondent" else first.message.to
    hand_off = thread.hand_off if not is_confined else None  # The note may be about someone else in the thread.
    return get.ThreadSummary(
        thread_id=thread.thread_id,
        subject=first.message.subject[:_SUBJECT_CHARACTERS],
        correspondent=next((each[:320] for each in (*writers[-1:], *other)), None),
        waiting_on=waiting_on,
        mails=len(thread.members),
        latest=last.mail.fingerprint,
        updated=last.mail.arrived,
        note=hand_off.note if hand_off and not hand_off.is_handed_back else None,
    )
