"""Pull wake-ups from the OUTBOX stream, and give each to its mailbox's queue.

The pull never waits for a queue. What a full queue cannot hold goes back to the stream for a while.
"""

import asyncio
import random
import re
from collections.abc import Callable

from nats.aio.msg import Msg

from postroom.contract.ids import ID_PATTERN, MailboxRef
from postroom.contract.internal import SECRET_CHANGED, SecretChanged
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.registry import Registry
from postroom.runtime.streams import pull
from postroom.sender import metrics
from postroom.sender.mailbox_queue import MailboxQueue, WakeUp

_BATCH = 64
_MOST_WAKE_UPS = 10_000
"""Past this, only an empty queue takes a wake-up."""
_LONGEST_OVERFLOW_SECONDS = 20
_EXTEND_SECONDS = 4  # Well inside the consumer's ack_wait.
_WAKE_UP = re.compile(rf"outbox\.({ID_PATTERN})\.({ID_PATTERN}) ([\w-]{{1,64}})", re.ASCII)


class WakeUpRouter:
    def __init__(
        self, bus: Bus, registry: Registry, new_queue: Callable[[MailboxRef], MailboxQueue], depth: int
    ) -> None:
        """`depth` is how many wake-ups one queue may hold."""
        self._bus, self._service, self._registry = bus, bus.service, registry
        self._new_queue, self._depth = new_queue, depth
        self._queues: dict[MailboxRef, MailboxQueue] = {}
        self._pulling = asyncio.Lock()

    async def start(self) -> None:
        await self._bus.client.subscribe(SECRET_CHANGED, cb=self._on_secret_changed)
        changed = asyncio.Event()
        self._registry.on_change(changed.set)
        self._service.every(1, self._check_queues, "checking the queues", changed)
        self._service.every(_EXTEND_SECONDS, self._extend_all, "extending wake-ups")
        self._service.every(0.25, self._pull, "pulling wake-ups")

    async def drain(self) -> None:
        async with self._pulling:
            await asyncio.gather(*(queue.close() for queue in self._queues.values()))

    async def _pull(self) -> None:
        async with self._pulling:
            while not self._service.stopping.is_set():
                asked = asyncio.get_running_loop().time()
                messages = await pull(self._bus, stores.OUTBOX.name, stores.SENDER_CONSUMER, _BATCH, wait=1)
                if not messages and asyncio.get_running_loop().time() - asked < 0.5:
                    return  # The consumer turned the pull away, as it does while it changes leader.
                crowded = sum(queue.depth for queue in self._queues.values()) >= _MOST_WAKE_UPS
                for message in messages:
                    await self._route(message, 1 if crowded else self._depth)

    async def _route(self, message: Msg, depth: int) -> None:
        bus, sequence = self._bus, message.metadata.sequence.stream
        if not (named := _WAKE_UP.fullmatch(f"{message.subject} {message.data.decode(errors='replace')}")):
            log.warning("a wake-up names no mail", sequence=sequence)
            await bus.publish(message.reply, b"+TERM")
            return
        mailbox = MailboxRef(named[1], named[2])
        wake_up = WakeUp(bus, f"{mailbox.tenant}.{named[3]}", sequence, message.reply)
        if mailbox not in self._queues:
            self._queues[mailbox] = self._new_queue(mailbox)
        if self._queues[mailbox].depth < depth:
            await self._queues[mailbox].add(wake_up)
        else:
            longest = min(2 * message.metadata.num_delivered, _LONGEST_OVERFLOW_SECONDS)
            await wake_up.release(longest * random.uniform(0.5, 1))

    async def _check_queues(self) -> None:
        for tenant in self._registry.tenants:
            metrics.start_tenant(tenant)
        for mailbox, queue in list(self._queues.items()):
            queue.recheck()
            if queue.is_unused:
                await self._queues.pop(mailbox).close()
        metrics.PARKED.set(sum(queue.is_parked for queue in self._queues.values()))

    async def _extend_all(self) -> None:
        for queue in list(self._queues.values()):
            for wake_up in queue.wake_ups:
                await wake_up.extend()

    async def _on_secret_changed(self, message: Msg) -> None:
        notice = SecretChanged.model_validate_json(message.data)
        for mailbox, queue in self._queues.items():
            if mailbox.tenant == notice.tenant and notice.mailbox in (None, mailbox.mailbox):
                queue.account.try_again()
