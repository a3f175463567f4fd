"""Announce a mailbox's working set again, to one agent."""

from postroom.contract import internal
from postroom.contract.ids import Caller, MailboxRef
from postroom.policy.access import agent_of
from postroom.policy.workers import Workers
from postroom.runtime.registry import Registry


async def backfill(registry: Registry, workers: Workers, caller: Caller, mailbox: str) -> int:
    """Says how many mails it announced."""
    settings = registry.mailbox(ref := MailboxRef(caller.tenant, mailbox))
    count, watched = 0, settings.watch if settings else ()
    for folder in [each for each in watched if each in (agent_of(registry, caller).feed_folders or watched)]:
        before = None
        while True:
            request = internal.Announce(agent=caller.agent, folder=folder, before_uid=before)
            announced = await workers.call(ref, internal.ANNOUNCE, request, timeout=120)
            count, before = count + announced.count, announced.next
            if before is None:
                break
    return count
