"""Give mail the id of its thread. A header alone gives the right one only if it names the thread's first mail."""

import contextlib
from collections.abc import Sequence

from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.message import Message
from postroom.mail.links import Links, links_in
from postroom.runtime.secret import NoSecret
from postroom.worker.actions.context import ActionContext
from postroom.worker.imap.faults import ServerFault
from postroom.worker.threads.catch_up import current_index, forget_folder
from postroom.worker.threads.index import FolderId, ThreadIndex, keys_of

PATIENCE = 5
"""Mail does not wait longer than this for an index to be built. It then has the id that its header gives."""


async def with_thread_ids(
    context: ActionContext, messages: Sequence[Message], *, is_gmail: bool = False
) -> list[Message]:
    """The same mails, each with its `thread_id`. It may leave any folder open, and never fails for want of an index."""
    is_gmail |= context.mailbox.action_connection.has_labels
    links = [links_in(message) for message in messages]
    index = context.threads.in_memory(context.account.ref) or ThreadIndex()
    ids = [_known(index, *each, is_gmail) for each in zip(messages, links, strict=True)]
    if None in ids:
        with contextlib.suppress(ServerFault, NoSecret, Unavailable, RateLimited):
            index = await _index_of(context, messages, links)
    return [
        message.model_copy(update={"thread_id": known or _likeliest(index, message, own_links)})
        for message, own_links, known in zip(messages, links, ids, strict=True)
    ]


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


def _likeliest(index: ThreadIndex, message: Message, links: Links) -> str:
    """A draft, or a mail too old to be indexed, goes by the mail that it names."""
    at_place = index.thread_at(place_of(message), message.uid or 0, links.own)
    return at_place or index.thread_by(keys_of(links)) or message.thread_id
