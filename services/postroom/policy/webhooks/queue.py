"""The stored events of a webhook's feed, in order within each thread.

One replica moves each agent's events from its consumer into its queue. They stay unacknowledged in JetStream until
they are delivered or set aside, so the backlog, retention and trimming count them like any other feed's.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from nats.aio.msg import Msg

from postroom.contract.ids import Caller, digest
from postroom.contract.pages import ROOM
from postroom.policy.feed.consumers import UNCLAIMED_SECONDS
from postroom.policy.feed.entitlement import AnyEvent
from postroom.policy.feed.events import EventFeed
from postroom.policy.feed.receipts import EventReceipt
from postroom.policy.webhooks.record import MAX_QUEUED, Queued, WebhookRecord
from postroom.policy.webhooks.store import WebhookRecords
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.shares import OverShare, Shares
from postroom.runtime.streams import Stored, get_stored

_PULL_SECONDS = 5
_QUEUED_SECONDS = 3600
"""JetStream offers a queued event again this often, which mends a record that was restored without it."""
_QUEUED_BYTES = 250
_LEADER_LAG = timedelta(seconds=10)
"""How long an event that cannot be read keeps its place. In a cluster, a consumer can deliver an event from its own
node's copy before the stream's leader, which answers reads, has it."""


@dataclass(eq=False)
class EventQueue:
    _bus: Bus
    _records: WebhookRecords
    _feed: EventFeed
    _shares: Shares

    async def fill(self, caller: Caller) -> bool:
        """Queue the next events, waiting a while for the first. Says whether there was room."""
        queued = len(self._records.of(caller).queue)
        # An empty queue may take one event even when the tenant's share is full, so that every feed moves.
        most = MAX_QUEUED if not (await self._shares.usage(stores.WEBHOOKS, caller.tenant)).is_full else 1
        if queued >= most:
            return False
        if not (pulled := await self._feed.pull(caller, most - queued, time.monotonic() + _PULL_SECONDS)):
            return True
        is_wanted = caller in self._records.webhooks()
        if is_wanted:
            now = datetime.now(UTC)
            events = [_queued(message, now) for message in pulled]
            numbers = range(pulled[0].metadata.sequence.consumer, pulled[-1].metadata.sequence.consumer + 1)
            lost_until = now + timedelta(seconds=UNCLAIMED_SECONDS + 1)
            await self._shares.take(stores.WEBHOOKS, caller.tenant, len(events) * _QUEUED_BYTES, force=True)
            await self._records.change(caller, lambda record: record.with_events(events, numbers, lost_until))
        seconds = _QUEUED_SECONDS if is_wanted else 0
        await asyncio.gather(*(self._feed.come_again(message.reply, seconds) for message in pulled))
        await self._records.mirror.sync()
        return True

    async def give_back(self, caller: Caller) -> None:
        """For an agent that has no webhook any more, and now calls `next`."""
        for each in self._records.of(caller).queue:
            await self._feed.come_again(each.ack, 0)
        await self._records.change(caller, WebhookRecord.without_queue)

    async def claim(self, caller: Caller, most: int, seconds: float) -> list[bytes]:
        """Each as the JSON of a Claimed. An event is judged by today's grant at every try."""
        now, room = datetime.now(UTC), ROOM
        found: dict[int, bytes] = {}
        for each in self._records.of(caller).ready(now)[:most]:
            stored = await get_stored(self._bus, stores.EVENTS.name, seq=each.seq)
            if stored is None:
                if now > each.due + _LEADER_LAG:
                    await self._feed.come_again(each.ack, 0)  # JetStream offers it again unless it is really gone.
                    await self._drop(caller, each.seq)
            elif not await self._is_entitled(caller, stored):
                await self._feed.finish(each.ack)
                await self._drop(caller, each.seq)
            elif (room := room - len(stored.data)) >= 0:
                found[each.seq] = stored.data
        if not found:
            return []
        won: set[int] = set()

        def claim(record: WebhookRecord) -> WebhookRecord:
            nonlocal won
            won = found.keys() & {each.seq for each in record.ready(now) if record.is_open(now)}
            return record.claimed(won, now, now + timedelta(seconds=seconds))

        queue = (await self._records.change(caller, claim)).queue
        receipts = (EventReceipt(each.ack, each.seq, each.tries) for each in queue if each.seq in won)
        return [self._feed.as_claimed(caller, found[receipt.seq], receipt) for receipt in receipts]

    async def finish(self, receipt: EventReceipt) -> None:
        """Call this while the event is still queued, so that after a crash it is repeated before later ones."""
        await self._feed.finish(receipt.subject)

    async def set_aside(self, caller: Caller, receipt: EventReceipt, reason: str) -> bool:
        """False if the tenant has no room for another dead letter."""
        with contextlib.suppress(OverShare):
            await self._feed.set_aside(caller, receipt, reason)
            return True
        return False

    async def _drop(self, caller: Caller, seq: int) -> None:
        await self._records.change(caller, lambda record: record.without([seq]))

    async def _is_entitled(self, caller: Caller, stored: Stored) -> bool:
        event = AnyEvent.model_validate_json(stored.data)
        return all(await self._feed.entitled(caller, [(event, stored.seq, stored.subject)]))


def _queued(message: Msg, now: datetime) -> Queued:
    """The events of a mailbox that belong to no thread keep their order among themselves."""
    event = AnyEvent.model_validate_json(message.data)
    thread = digest(event.mailbox, event.data.get("thread_id"))[:16]
    return Queued(seq=message.metadata.sequence.stream, ack=message.reply, thread=thread, due=now)
