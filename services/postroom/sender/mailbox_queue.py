"""One mailbox's waiting mail, oldest first, and the few submitters that work on it.

A queue waits for nothing that another holds, so a slow, paused or parked mailbox delays only itself.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from postroom.contract.errors import Unavailable
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service, report_fault, wait_for_event
from postroom.runtime.streams import ACK, IN_PROGRESS, nak
from postroom.sender.account import Account
from postroom.sender.submitter import Blocked, Done, Later, Next, Paced, Submitter

_KEEP_CONNECTION_SECONDS = 15
_KEEP_LEASE_SECONDS = 300
_PROBE_SECONDS = 3
_AFTER_OUTAGE_SECONDS = 1
_AFTER_FAULT_SECONDS = 30


@dataclass(frozen=True, slots=True)
class WakeUp:
    """The id of an Outgoing that may be ready. It proves nothing, and may come any number of times."""

    bus: Bus
    key: str
    """The key of the mail's outbox record."""
    sequence: int
    reply: str

    async def ack(self) -> None:
        await self._answer(ACK)

    async def release(self, seconds: float = 0) -> None:
        await self._answer(nak(seconds))

    async def extend(self) -> None:
        await self._answer(IN_PROGRESS)

    async def _answer(self, answer: bytes) -> None:
        with contextlib.suppress(Unavailable):  # It then comes again, which is harmless.
            await self.bus.publish(self.reply, answer)


class MailboxQueue:
    def __init__(
        self, service: Service, registry: Registry, account: Account, new_submitter: Callable[[], Submitter], most: int
    ) -> None:
        """`most` is how many submitters, each with a connection, may work at once."""
        self.account, self._new_submitter, self._most = account, new_submitter, most
        self._service, self._registry, self._mailbox = service, registry, account.ref
        account.on_change = self._unblock
        self._waiting: dict[str, WakeUp] = {}
        self._blocked: dict[str, WakeUp] = {}
        self._active: dict[Submitter, WakeUp] = {}
        self._submitters: dict[Submitter, asyncio.Task[None]] = {}
        self._has_news = asyncio.Event()
        self._paused = registry.pause(account.ref) is not None
        self._closing = False
        self._last_used = self._last_probe = time.monotonic()

    @property
    def wake_ups(self) -> list[WakeUp]:
        return [*self._active.values(), *self._waiting.values(), *self._blocked.values()]

    @property
    def depth(self) -> int:
        return len(self._active) + len(self._waiting) + len(self._blocked)

    @property
    def is_parked(self) -> bool:
        return bool(self.account.parked and self.depth)

    @property
    def is_unused(self) -> bool:
        if self.depth or self._submitters:
            return False
        is_idle = time.monotonic() - self._last_used > _KEEP_LEASE_SECONDS and not self.account.parking.is_active
        return is_idle or self._registry.mailbox(self._mailbox) is None

    async def add(self, wake_up: WakeUp) -> None:
        await self._enqueue(wake_up, self._waiting)
        self._start_submitter()

    def recheck(self) -> None:
        """See whether blocked mail can go on. Call this every second, and when the registry changes."""
        was_paused, self._paused = self._paused, self._registry.pause(self._mailbox) is not None
        if self._blocked and not self._paused and (was_paused or not self.account.parked):
            self._unblock()
        elif self._blocked and time.monotonic() - self._last_probe >= _PROBE_SECONDS:
            self._last_probe = time.monotonic()  # Vault has no change feed: try one mail, to read the secret again.
            oldest = _take_oldest(self._blocked)
            self._waiting[oldest.key] = oldest
            self._start_submitter()

    async def close(self) -> None:
        """Release all that has not reached `sending`, and finish what has."""
        self._closing = True
        self._has_news.set()
        for submitter, task in self._submitters.items():
            if submitter in self._active and not submitter.committed:
                task.cancel()
        for queue in (self._waiting, self._blocked):
            while queue:
                await _take_oldest(queue).release()
        if self._submitters:
            await asyncio.wait(self._submitters.values())
        self.account.close()

    def _unblock(self) -> None:
        self._waiting |= self._blocked
        self._blocked.clear()
        self._start_submitter()

    def _start_submitter(self) -> None:
        self._has_news.set()
        wanted = min(self._most_submitters(), len(self._active) + len(self._waiting))
        if not self._closing and len(self._submitters) < wanted:
            submitter = self._new_submitter()
            self._submitters[submitter] = self._service.spawn(self._work(submitter), "submitting mail")

    def _most_submitters(self) -> int:
        mailbox, provider = self._registry.mailbox(self._mailbox), self.account.provider
        if mailbox is None or provider is None or self.account.parked:
            return 1
        return 1 if mailbox.sends_per_minute or provider.sends_per_minute else self._most

    async def _work(self, submitter: Submitter) -> None:
        try:
            while not self._closing:
                if self._waiting:
                    await self._serve(submitter, _take_oldest(self._waiting))
                    continue
                self._has_news.clear()
                if not (submitter.has_connection and await wait_for_event(self._has_news, _KEEP_CONNECTION_SECONDS)):
                    break
        finally:
            try:
                await submitter.disconnect()
            finally:
                del self._submitters[submitter]
                self._start_submitter()

    async def _serve(self, submitter: Submitter, wake_up: WakeUp) -> None:
        self._active[submitter] = wake_up
        after: Next = Later(0)
        try:
            while isinstance(after := await submitter.submit(wake_up.key), Paced):
                if after.seconds > _KEEP_CONNECTION_SECONDS:
                    await submitter.disconnect()
                await self._wait_for_pace(submitter, after.seconds)
            if isinstance(after, Blocked):
                await submitter.disconnect()
        except Unavailable:
            after = Later(_AFTER_OUTAGE_SECONDS)
        except Exception:
            report_fault("submitting a mail")
            after = Later(_AFTER_FAULT_SECONDS)
        finally:
            del self._active[submitter]
            self._last_used = time.monotonic()
            if isinstance(after, Done):
                await wake_up.ack()
            elif isinstance(after, Blocked) and not self._closing:
                await self._enqueue(wake_up, self._blocked)
            else:
                await wake_up.release(after.seconds if isinstance(after, Later) else 0)

    async def _wait_for_pace(self, submitter: Submitter, seconds: float) -> None:
        ends = time.monotonic() + seconds
        while (left := ends - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 1))
            if not submitter.has_connection:  # One that can no longer be used may still be open.
                await submitter.disconnect()

    async def _enqueue(self, wake_up: WakeUp, queue: dict[str, WakeUp]) -> None:
        """Of two wake-ups for one mail, keep the older. If replicas chose differently, both could be dropped."""
        other = self._waiting.pop(wake_up.key, None) or self._blocked.pop(wake_up.key, None) or wake_up
        older, newer = sorted((wake_up, other), key=lambda each: each.sequence)
        queue[wake_up.key] = older
        if newer.sequence != older.sequence:
            await newer.ack()


def _take_oldest(queue: dict[str, WakeUp]) -> WakeUp:
    return queue.pop(min(queue, key=lambda key: queue[key].sequence))
