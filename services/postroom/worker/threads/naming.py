"""Give mail the id of its thread. A header alone gives the right one only if it names the thread's first mail."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.message import Message
from postroom.contract.outbox import outgoing_id_in
from postroom.mail.thread_links import ThreadLinks, links_in
from postroom.runtime.secret import NoSecret
from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.faults import ServerFault
from postroom.worker.reader import Watched
from postroom.worker.threads.catch_up import current_index, forget_folder, index_for_arrivals
from postroom.worker.threads.index import FolderId, NewMail, ThreadIndex, keys_of, new_mail

T = TypeVar("T")
PATIENCE = 5
"""Mail does not wait longer than this for an index to be built. It then has the id that its header gives."""


async def with_thread_ids(
    context: ActionContext, messages: Sequence[Message], watched: Watched | None = None
) -> list[Message]:
    """The same mails, each with its `thread_id`. It may leave any folder open, and never fails for want of an index.

    `watched` is for mails that have just arrived there.
    """
    if context.confinement:
        return await _for_turn_key(context, messages, context.confinement.thread_id)
    is_gmail = (watched.connection if watched else context.mailbox.action_connection).has_labels
    index = context.threads.in_memory(context.account.ref) or ThreadIndex()
    links = [links_in(message) async for message in _yielding(messages)]
    ids = [_known(index, *each, is_gmail) async for each in _yielding(zip(messages, links, strict=True))]
    if None in ids:
        with contextlib.suppress(ServerFault, NoSecret, Unavailable, RateLimited):
            index = await _index_of(context, messages, links, None if is_gmail else watched)
    return [
        message.model_copy(update={"thread_id": known or likeliest_thread(index, message, own_links)})
        async for message, own_links, known in _yielding(zip(messages, links, ids, strict=True))
    ]


async def have_right_ids(index: ThreadIndex | None, arrivals: Sequence[Message]) -> bool:
    """Whether the ids that their headers give can stand, with no look at the mailbox. It notes them in the index.

    Other folders are not asked. A mail there changes an id only if the header names no incoming mail of the thread,
    and the header of an answer that lists several mails, the first not ours, does name one.
    """
    are_right = True
    async for message in _yielding(arrivals):
        links = links_in(message)
        agrees = index and index.note_announced(_as_announced(message, links))
        if links.continues and not (agrees and len(links.parents) > 1 and not outgoing_id_in(links.parents[0])):
            are_right = False
    return are_right


async def _for_turn_key(context: ActionContext, messages: Sequence[Message], turn: str | None) -> list[Message]:
    """Outside the turn's thread a mail keeps the id that its header gives: any other could come from hidden mail."""
    index = await context.threads.get(context.account.ref) if turn else ThreadIndex()
    return [
        mail.model_copy(update={"thread_id": turn}) if likeliest_thread(index, mail, links_in(mail)) == turn else mail
        async for mail in _yielding(messages)
    ]


async def _yielding(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield to the event loop between the items, because each may cost a search of the whole index."""
    for number, item in enumerate(items):
        if number:
            await asyncio.sleep(0)
        yield item


def place_of(message: Message) -> FolderId:
    return FolderId(message.folder or "", message.uidvalidity or 0)


def _as_announced(message: Message, links: ThreadLinks) -> NewMail:
    return new_mail(place_of(message), message.uid or 0, 0, links, message.thread_id)


async def _index_of(
    context: ActionContext, messages: Sequence[Message], links: list[ThreadLinks], watched: Watched | None
) -> ThreadIndex:
    try:
        index = watched and await index_for_arrivals(context, watched, [*map(_as_announced, messages, links)])
    except ServerFault as fault:  # The mail is announced all the same, or such a fault could stop it for ever.
        context.account.note(fault)
        index = None
    index = index or await context.once_more_if_broken(lambda: current_index(context, PATIENCE))
    for message, own_links in zip(messages, links, strict=True):
        if index.contradicts(place_of(message), message.uid or 0, own_links.own):
            await forget_folder(context, index, place_of(message))
            return await current_index(context, PATIENCE)
    return index


def _known(index: ThreadIndex, message: Message, links: ThreadLinks, is_gmail: bool) -> str | None:
    """The id, if no mail that the index still lacks could change it."""
    if not (links.continues or is_gmail):
        return message.thread_id
    at_place = index.thread_at(place_of(message), message.uid or 0, links.own)
    return at_place or index.thread_by(keys_of(links)[:2] if links.parents else ())


def likeliest_thread(index: ThreadIndex, message: Message, links: ThreadLinks) -> str:
    """A draft, or a mail too old to be indexed, goes by the mail that it names."""
    at_place = index.thread_at(place_of(message), message.uid or 0, links.own)
    return at_place or index.thread_by(keys_of(links)) or message.thread_id
