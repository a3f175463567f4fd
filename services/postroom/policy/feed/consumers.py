"""One durable JetStream consumer on EVENTS for each agent. Its filter only saves work: each delivery is checked."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from nats.js.api import ConsumerConfig, ConsumerInfo, DeliverPolicy

from postroom.contract import subjects
from postroom.contract.fleet import Agent
from postroom.contract.ids import Caller, MailboxRef, digest
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.streams import (
    delete_consumer,
    find_consumer,
    first_time,
    first_unfinished,
    list_consumers,
    put_consumer,
)

_STREAM = stores.EVENTS.name
_NAMED_MAILBOXES = 64
UNCLAIMED_SECONDS = 15
"""How soon an event comes again if policy dies between taking it and claiming it."""
MAX_CLAIMED = 10_000
_NEW = ConsumerConfig(
    deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
    ack_wait=UNCLAIMED_SECONDS,
    max_ack_pending=MAX_CLAIMED,
    max_waiting=4096,
)


class FeedState(NamedTuple):
    waiting: int
    claimed: int


def consumer_name(caller: Caller) -> str:
    return f"feed-{digest(caller)}"


def filters(caller: Caller, grants: Iterable[Agent]) -> list[str]:
    """The subjects of all that any of these grants is fed. It is never empty, which would mean every subject."""
    mailboxes = sorted({mailbox for agent in grants for mailbox in agent.readable()})
    kinds = sorted({kind for agent in grants for kind in agent.feed})
    named = mailboxes if len(mailboxes) <= _NAMED_MAILBOXES else ["*"]
    stored = [subjects.stored_event(MailboxRef(caller.tenant, mailbox), kind) for mailbox in named for kind in kinds]
    return [subjects.direct_event(caller, "*"), *stored]


class Consumers:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def ensure(self, caller: Caller, grants: list[Agent], after: int, *, only_if_missing: bool = False) -> None:
        """Make the consumer follow these grants. A new one starts behind the sequence number `after`."""
        name, wanted = consumer_name(caller), filters(caller, grants)
        found = await find_consumer(self._bus, _STREAM, name)
        if not (found and (only_if_missing or found.config.filter_subjects == wanted)):
            config = found.config if found else _NEW.evolve(description=str(caller), opt_start_seq=after + 1)
            await put_consumer(self._bus, _STREAM, config.evolve(name=name, durable_name=name, filter_subjects=wanted))

    async def delete(self, caller: Caller) -> None:
        await delete_consumer(self._bus, _STREAM, consumer_name(caller))

    async def state(self, caller: Caller) -> FeedState:
        found = await find_consumer(self._bus, _STREAM, consumer_name(caller))
        return _state(found) if found else FeedState(0, 0)

    async def oldest_unfinished(self, caller: Caller) -> datetime | None:
        """When the oldest event that is waiting or claimed was stored."""
        found = await find_consumer(self._bus, _STREAM, consumer_name(caller))
        if not (found and any(_state(found))):
            return None
        return await first_time(self._bus, _STREAM, found.config.filter_subjects or [], first_unfinished(found))

    async def unfinished_from(self, caller: Caller) -> int | None:
        """The sequence number below which the agent has finished every event. None if it has finished all."""
        found = await find_consumer(self._bus, _STREAM, consumer_name(caller))
        return first_unfinished(found) if found and any(_state(found)) else None

    async def states(self) -> dict[Caller, FeedState]:
        feeds = (info for info in await list_consumers(self._bus, _STREAM) if info.name.startswith("feed-"))
        return {Caller.parse(info.config.description or ""): _state(info) for info in feeds}


def _state(info: ConsumerInfo) -> FeedState:
    return FeedState(info.num_pending or 0, info.num_ack_pending or 0)
