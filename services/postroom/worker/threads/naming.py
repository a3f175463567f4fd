"""Give mail the id of its thread. A header alone gives the right one only if it names the thread's first mail."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.message import Message
from postroom.mail.thread_links import Links, links_in
from postroom.runtime.secret import NoSecret
from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.faults import ServerFault
from postroom.worker.threads.catch_up import current_index, forget_folder
from postroom.worker.threads.index import FolderId, ThreadIndex, keys_of

T = TypeVar("T")
PATIENCE = 5
"""Mail does not wait longer than this for an index to be built. It then has the id that its header gives."""


async def with_thread_ids(
    context: ActionContext, messages: Sequence[Message], *, is_gmail: bool = False
) -> list[Message]:
    """The same mails, each with its `thread_id`. It may leave any folder open, and never fails for want of an index."""
    if context.confinement:
        return await _for_turn_key(context, messages, context.confinement.thread_id)
    is_gmail |= context.mailbox.action_connection.has_labels
    index = context.threads.in_memory(context.account.ref) or ThreadIndex()
    links = [links_in(message) async for message in _yielding(messages)]
    ids = [_known(index, *each, is_gmail) async for each in _yielding(zip(messages, links, strict=True))]
    if None in ids:
        with contextlib.suppress(ServerFault, NoSecret, Unavailable, RateLimited):
            index = await _index_of(context, messages, links)
    return [
        message.model_copy(update={"thread_id": known or likeliest_thread(index, message, own_links)})
        async for message, own_links, known in _yielding(zip(messages, links, ids, strict=True))
    ]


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


async def _index_of(context: ActionContext, messages: Sequence[Message], links: list[Links]) -> ThreadIndex:
    index = await context.once_more_if_broken(lambda: current_index(context, PATIENCE))
    for message, own_links in zip(messages, links, strict=True):
        if index.contradicts(place_of(message), message.uid or 0, own_links.own):
            await forget_folder(context, index, place_of(message))
            return await current_index(context, PATIENCE)
    return index


def _known(index: ThreadIndex, message: Message, links: Links, is_gmail: bool) -> str | None:
    """The id, if no mail that the index still lacks could change it."""
    if not (links.continues or is_gmail):
        return message.thread_id
    at_place = index.thread_at(place_of(message), message.uid or 0, links.own)
    return at_place or index.thread_by(keys_of(links)[:1] if links.parents else ())


def likeliest_thread(index: ThreadIndex, message: Message, links: Links) -> str:
    """A draft, or a mail too old to be indexed, goes by the mail that it names."""
    at_place = index.thread_at(place_of(message), message.uid or 0, links.own)
    return at_place or index.thread_by(keys_of(links)) or message.thread_id
