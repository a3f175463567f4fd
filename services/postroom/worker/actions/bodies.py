"""Read again the mails of a listing or a thread, with their bodies, in a few round trips and in bounded memory.

A mail that has been moved meanwhile stays as it was given.
"""

import asyncio
import contextlib
import heapq
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import zip_longest

from postroom.contract.errors import NotFound, StaleUid
from postroom.contract.message import Message
from postroom.mail.limits import MIB, SNIPPET_BYTES
from postroom.mail.reading import ReadOptions
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.reading import read
from postroom.worker.reader import Mail

BATCH = 20
_START_BYTES = SNIPPET_BYTES
"""A longer mail is fetched again, alone."""
_GROWTH = 8
"""Bytes of a Message for each byte of its mail: a character may be escaped, and one emoji makes each take four."""


async def with_headers(context: ActionContext, mails: Sequence[Message]) -> AsyncIterator[Message]:
    """With all that a listing shows of them."""
    for start in range(0, len(mails), BATCH):
        found: list[Mail] = []
        for name, uidvalidity, uids in _by_folder(batch := mails[start : start + BATCH]):
            with contextlib.suppress(NotFound, StaleUid):
                opened = await context.open(await context.folder(name), uidvalidity)
                found += [mail async for mail in context.headers(opened, uids)]
        for message in _in_place_of(batch, found):
            yield message


async def with_bodies(
    context: ActionContext, mails: Sequence[Message], options: ReadOptions, *, only_start: bool = False
) -> AsyncIterator[Message]:
    """In their order. Once the call is late, no further batch is read, and the mails end early."""
    largest = heapq.nlargest(BATCH, (min((mail.size or MIB) * _GROWTH, MIB) for mail in mails))
    if not only_start and sum(largest) > MIB:
        await context.reserve_for_thread(sum(largest) * 3 // 2)
    for start in range(0, len(mails), BATCH):
        if start and context.is_late:
            return
        found: list[Mail] = []
        for name, uidvalidity, uids in _by_folder(batch := mails[start : start + BATCH]):
            with contextlib.suppress(NotFound, StaleUid):
                folder = await context.folder(name)
                opened, fetched = await context.fetch(folder, uidvalidity, uids, _START_BYTES)
                short = [each for each in fetched if each.data and (only_start or len(each.data) < _START_BYTES)]
                found += await asyncio.gather(*(context.reader.read(opened, each, options) for each in short))
                for uid in [each.uid for each in fetched if each not in short]:
                    if not (only_start or context.is_late):
                        found.append((await read(context, folder, uidvalidity, uid, options))[1])
        for message in _in_place_of(batch, found):
            yield message


async def with_snippets(context: ActionContext, mails: Sequence[Message]) -> list[Message]:
    """The same mails, each with its `snippet` for as long as there is time."""
    read = with_bodies(context, mails, ReadOptions(include=frozenset({"snippet"})), only_start=True)
    snippets = [message.snippet async for message in read]
    return [mail.model_copy(update={"snippet": text}) for mail, text in zip_longest(mails, snippets)]


def _by_folder(mails: Sequence[Message]) -> Iterator[tuple[str, int | None, list[int]]]:
    for name, uidvalidity in dict.fromkeys((mail.folder, mail.uidvalidity) for mail in mails):
        uids = [mail.uid or 0 for mail in mails if (mail.folder, mail.uidvalidity) == (name, uidvalidity)]
        yield name or "", uidvalidity, uids


def _in_place_of(mails: Sequence[Message], found: list[Mail]) -> Iterator[Message]:
    """Each keeps its `thread_id`, which its header alone does not give."""
    by_place = {_place(mail.message): mail.message for mail in found if mail.is_visible}
    for mail in mails:
        yield by_place.get(_place(mail), mail).model_copy(update={"thread_id": mail.thread_id})


def _place(mail: Message) -> tuple[str | None, int | None, int | None]:
    return mail.folder, mail.uidvalidity, mail.uid
