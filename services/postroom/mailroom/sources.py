"""Bring mail to the sorter: from the agent's durable feed as it arrives, or from the folders as they stand."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from postroom.client import Client, Mail, Message
from postroom.mailroom.mailbox import SortedMailbox
from postroom.mailroom.outcome import Outcome
from postroom.mailroom.sorter import Sorter

CLAIM_SECONDS = 10
"""How long a claimed mail waits after the mailroom is killed."""
_AT_ONCE = 8
_PAGE = 100
_RETRY_SECONDS = (2, 30, 300, 3600)


async def follow(client: Client, sorter: Sorter, report: Callable[[Outcome], None]) -> None:
    """Sort new mail until cancelled. Mailboxes are sorted side by side, and each one's mail in order."""
    room = asyncio.Semaphore(_AT_ONCE)
    locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
    mailboxes: dict[str, SortedMailbox] = {}

    async def handle(mail: Mail) -> None:
        name = f"{mail.event.tenant}.{mail.event.mailbox}"
        mailbox = mailboxes.setdefault(name, SortedMailbox(client.mailbox(mail.event.mailbox), name))
        async with locks[name]:
            outcome = await sorter.sort(mailbox, mail.message)
        report(outcome)
        if outcome.result == "failed":
            await mail.release(outcome.reason, delay=_RETRY_SECONDS[min(mail.attempt, len(_RETRY_SECONDS)) - 1])
        else:
            await mail.ack()

    try:
        async with asyncio.TaskGroup() as handlers:
            while await room.acquire():
                (delivery,) = await client.claim(claim=CLAIM_SECONDS)
                if isinstance(delivery, Mail) and sorter.rules.sorts(delivery.message.folder):
                    work = handle(delivery)
                else:
                    work = delivery.ack()
                handlers.create_task(work).add_done_callback(lambda _: room.release())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def count(mailboxes: list[SortedMailbox], folders: tuple[str, ...], *, unread: bool) -> int:
    statuses = [await mailbox.client.status(folder) for mailbox in mailboxes for folder in folders]
    return sum((status.unread if unread else status.messages) or 0 for status in statuses)


async def sweep(mailboxes: list[SortedMailbox], sorter: Sorter, *, unread: bool) -> AsyncIterator[Outcome]:
    """Sort what is there now, newest first. It does not touch the feed."""
    for mailbox in mailboxes:
        for folder in sorter.rules.folders:
            async for mail in _listed(mailbox, folder, unread):
                yield await sorter.sort(mailbox, mail)


async def _listed(mailbox: SortedMailbox, folder: str, unread: bool) -> AsyncIterator[Message]:
    list_page = mailbox.client.list_unread if unread else mailbox.client.list_messages
    before = None
    while True:
        page = await list_page(folder, limit=_PAGE, before_uid=before)
        for mail in page.messages:
            yield mail
        if (before := page.next) is None:
            return
