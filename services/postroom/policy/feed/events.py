"""The stored events in a feed. An event leaves a feed only when it is acknowledged or set aside.

A claim is JetStream's delayed redelivery, so it outlives the replica that made it.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from nats.aio.msg import Msg

from postroom.contract import requests as ask
from postroom.contract import subjects
from postroom.contract.errors import Unavailable
from postroom.contract.ids import Caller
from postroom.contract.pages import ROOM
from postroom.policy.access import agent_of
from postroom.policy.call import Call
from postroom.policy.feed.consumers import Consumers, consumer_name
from postroom.policy.feed.dead_letters import TRIES, DeadLetters
from postroom.policy.feed.entitlement import AnyEvent, is_entitled
from postroom.policy.feed.receipts import EventReceipt, ReceiptSigner
from postroom.policy.feed.retention import Retention
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.shares import OverShare
from postroom.runtime.streams import ACK, delete_message, get_stored, nak, pull

_EARLIER_TRIES = "Postroom-Tries"
_RECEIPT_BYTES = 300
_SKIPPING_SECONDS = 5
_NO_ROOM_SECONDS = 600


@dataclass(eq=False)
class EventFeed:
    _bus: Bus
    _registry: Registry
    _consumers: Consumers
    _retention: Retention
    _dead_letters: DeadLetters
    _receipts: ReceiptSigner

    async def claim(self, call: Call, request: ask.Next, until: float) -> list[bytes]:
        """The next events, each as the JSON of a Claimed. It waits for the first until `until`."""
        caller, deadline = call.caller, max(until, time.monotonic())
        due: list[Msg] = []
        while not due and not self._bus.service.stopping.is_set():
            pulled = await self.pull(caller, request.max, deadline)
            due = await self._deliverable(caller, pulled)
            if time.monotonic() >= deadline + (_SKIPPING_SECONDS if pulled else 0):
                break
        await asyncio.gather(*(self.come_again(message.reply, request.claim) for message in due))
        if due and request.wait:
            call.if_unheard = lambda: self._put_back(caller, due)
        return [
            self.as_claimed(caller, each.data, EventReceipt(each.reply, _seq(each), _attempt(each))) for each in due
        ]

    async def ack(self, receipt: EventReceipt) -> bool:
        await self.finish(receipt.subject)
        return True

    async def extend(self, receipt: EventReceipt, seconds: float) -> bool:
        await self.come_again(receipt.subject, seconds)
        return True

    async def release(self, caller: Caller, receipt: EventReceipt, request: ask.Release) -> bool:
        if receipt.attempt < TRIES:
            await self.come_again(receipt.subject, request.delay)
        else:
            await self.set_aside(caller, receipt, request.reason or f"Released {TRIES} times.")
        return True

    async def set_aside(self, caller: Caller, receipt: EventReceipt, reason: str) -> None:
        """Raises `OverShare` if the tenant has no room for another dead letter."""
        if stored := await get_stored(self._bus, stores.EVENTS.name, seq=receipt.seq):
            await self._dead_letters.put(caller, AnyEvent.model_validate_json(stored.data), receipt.seq, reason)
            await self.finish(receipt.subject)
        else:  # The stream's leader may be behind. JetStream offers it again unless it is really gone.
            await self.come_again(receipt.subject, 0)

    async def entitled(self, caller: Caller, events: list[tuple[AnyEvent, int, str]]) -> list[bool]:
        """For each event, with its sequence number and subject, whether it is for this agent."""

        def judge() -> list[bool]:
            tenant = self._registry.tenants.get(caller.tenant)
            return [is_entitled(caller, tenant, event, seq, direct=_is_direct(on)) for event, seq, on in events]

        if all(verdicts := judge()):
            return verdicts
        await self._registry.sync()  # Dropping is for good, so it must not rest on a view that lags.
        return judge()

    def as_claimed(self, caller: Caller, event: bytes, receipt: EventReceipt) -> bytes:
        """The JSON of a Claimed, without parsing the event."""
        written = self._receipts.write(caller, receipt).encode()
        return b'{"event":%b,"receipt":"%b","attempt":%d}' % (event, written, receipt.attempt)

    async def pull(self, caller: Caller, most: int, deadline: float) -> list[Msg]:
        """The next deliveries, unchecked. Each comes again in a few seconds, unless it is finished or put off."""
        await self._retention.recover_if_lapsed(caller)
        wait = max(deadline - time.monotonic(), 0)
        room = ROOM - most * _RECEIPT_BYTES
        name = consumer_name(caller)
        pulling = asyncio.create_task(pull(self._bus, stores.EVENTS.name, name, most, wait=wait, max_bytes=room))
        stopping = asyncio.create_task(self._bus.service.stopping.wait())
        try:
            await asyncio.wait([pulling, stopping], return_when=asyncio.FIRST_COMPLETED)
            return pulling.result() if pulling.done() else []
        except Unavailable:
            # A restore from a backup of the streams alone brings no consumers.
            agent = agent_of(self._registry, caller)
            start = min(self._registry.tenants[caller.tenant].feed_starts[caller.agent].values(), default=0)
            await self._consumers.ensure(caller, [agent], start, only_if_missing=True)
            if time.monotonic() >= deadline:
                raise
            await asyncio.sleep(0.1)
            return []
        finally:
            pulling.cancel()
            stopping.cancel()

    async def _deliverable(self, caller: Caller, pulled: list[Msg]) -> list[Msg]:
        """Those to deliver. The others are finished: they are not for this agent, or have had their tries."""
        events = [(message, AnyEvent.model_validate_json(message.data)) for message in pulled]
        await self._registry.fresh()
        verdicts = await self.entitled(caller, [(event, _seq(message), message.subject) for message, event in events])
        due, finished = [], []
        for (message, event), is_for_agent in zip(events, verdicts, strict=True):
            if is_for_agent and _attempt(message) <= TRIES:
                due.append(message)
                continue
            try:
                if is_for_agent:
                    await self._dead_letters.put(caller, event, _seq(message), f"Not acknowledged in {TRIES} tries.")
                finished.append(message)
            except OverShare:  # It stays in the feed, out of the others' way, until it can be set aside.
                await self.come_again(message.reply, _NO_ROOM_SECONDS)
        await asyncio.gather(*(self.finish(message.reply) for message in finished))
        return due

    async def _put_back(self, caller: Caller, unheard: list[Msg]) -> None:
        """An agent that went away during its long poll has not tried these, so they must cost it no try."""
        for message in unheard:
            mailbox = message.subject.split(".")[3 if _is_direct(message.subject) else 2]
            with contextlib.suppress(Unavailable):  # If the stream is full, it comes again when its claim ends.
                tries = {_EARLIER_TRIES: str(_attempt(message) - 1)}
                await self._bus.store(subjects.direct_event(caller, mailbox), message.data, tries)
                await self.finish(message.reply)
                if _is_direct(message.subject):  # Or an agent that never listens could fill the stream with copies.
                    await delete_message(self._bus, stores.EVENTS.name, _seq(message))

    async def finish(self, subject: str) -> None:
        await self._bus.request(subject, ACK)

    async def come_again(self, subject: str, seconds: float) -> None:
        await self._bus.request(subject, nak(seconds))


def _seq(message: Msg) -> int:
    return message.metadata.sequence.stream


def _attempt(message: Msg) -> int:
    return message.metadata.num_delivered + int((message.headers or {}).get(_EARLIER_TRIES, 0))


def _is_direct(subject: str) -> bool:
    return subject.startswith(f"{subjects.DIRECT_EVENTS}.")
