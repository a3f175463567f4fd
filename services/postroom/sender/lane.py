"""One mailbox's share of a sender: its waiting mail, oldest first, and its few couriers.

A lane waits for nothing that another lane holds, so a slow, paused or parked mailbox delays only itself.
"""

import asyncio
import time

from postroom.contract.errors import Unavailable
from postroom.contract.ids import MailboxRef
from postroom.runtime.service import report_fault, wait_for_event
from postroom.sender.access import Access
from postroom.sender.courier import Courier, Done, Hold, Later, Next, Rest
from postroom.sender.depot import Depot
from postroom.sender.wake import WakeUp

_KEEP_CONNECTION_SECONDS = 15
_KEEP_LEASE_SECONDS = 300
_PROBE_SECONDS = 3
_AFTER_OUTAGE_SECONDS = 1
_AFTER_FAULT_SECONDS = 30


class Lane:
    def __init__(self, depot: Depot, mailbox: MailboxRef) -> None:
        self._depot = depot
        self._mailbox = mailbox
        self._access = Access(depot, mailbox, self._rouse)
        self._waiting: dict[str, WakeUp] = {}
        self._resting: dict[str, WakeUp] = {}
        self._in_hand: dict[Courier, WakeUp] = {}
        self._couriers: dict[Courier, asyncio.Task[None]] = {}
        self._stirred = asyncio.Event()
        self._paused = depot.registry.pause(mailbox) is not None
        self._closing = False
        self._last_used = self._last_probe = time.monotonic()

    @property
    def wake_ups(self) -> list[WakeUp]:
        return [*self._in_hand.values(), *self._waiting.values(), *self._resting.values()]

    @property
    def depth(self) -> int:
        return len(self._in_hand) + len(self._waiting) + len(self._resting)

    @property
    def is_parked(self) -> bool:
        return bool(self._access.parked and self.depth)

    @property
    def is_spent(self) -> bool:
        if self.depth or self._couriers:
            return False
        unused = time.monotonic() - self._last_used > _KEEP_LEASE_SECONDS and not self._access.remembers_refusal
        return unused or self._depot.registry.mailbox(self._mailbox) is None

    async def add(self, wake: WakeUp) -> None:
        await self._file(wake, self._waiting)
        self._staff()

    def try_again(self) -> None:
        self._access.try_again()

    def tend(self) -> None:
        """Call this every second, and when the registry changes."""
        was_paused, self._paused = self._paused, self._depot.registry.pause(self._mailbox) is not None
        if self._resting and not self._paused and (was_paused or not self._access.parked):
            self._rouse()
        elif self._resting and time.monotonic() - self._last_probe >= _PROBE_SECONDS:
            self._last_probe = time.monotonic()  # Vault has no change feed, so the oldest mail looks for all.
            oldest = _take_oldest(self._resting)
            self._waiting[oldest.key] = oldest
            self._staff()

    async def close(self) -> None:
        """Give back all that has not reached `sending`, and finish what has."""
        self._closing = True
        self._stirred.set()
        for courier, task in self._couriers.items():
            if courier in self._in_hand and not courier.committed:
                task.cancel()
        for queue in (self._waiting, self._resting):
            while queue:
                await _take_oldest(queue).give_back()
        if self._couriers:
            await asyncio.wait(self._couriers.values())
        self._access.close()

    def _rouse(self) -> None:
        self._waiting |= self._resting
        self._resting.clear()
        self._staff()

    def _staff(self) -> None:
        self._stirred.set()
        wanted = min(self._most_couriers(), len(self._in_hand) + len(self._waiting))
        if not self._closing and len(self._couriers) < wanted:
            courier = Courier(self._depot, self._access)
            self._couriers[courier] = self._depot.bus.service.spawn(self._work(courier), "submitting mail")

    def _most_couriers(self) -> int:
        mailbox, provider = self._depot.registry.mailbox(self._mailbox), self._access.provider
        if mailbox is None or provider is None or self._access.parked:
            return 1
        return 1 if mailbox.sends_per_minute or provider.sends_per_minute else self._depot.settings.smtp_connections

    async def _work(self, courier: Courier) -> None:
        try:
            while not self._closing:
                if self._waiting:
                    await self._serve(courier, _take_oldest(self._waiting))
                    continue
                self._stirred.clear()
                if not (courier.has_connection and await wait_for_event(self._stirred, _KEEP_CONNECTION_SECONDS)):
                    break
        finally:
            try:
                await courier.hang_up()
            finally:
                del self._couriers[courier]
                self._staff()

    async def _serve(self, courier: Courier, wake: WakeUp) -> None:
        self._in_hand[courier] = wake
        after: Next = Later(0)
        try:
            while isinstance(after := await courier.deliver(wake.key), Hold):
                if after.seconds > _KEEP_CONNECTION_SECONDS:
                    await courier.hang_up()
                await self._wait_for_pace(courier, after.seconds)
            if isinstance(after, Rest):
                await courier.hang_up()
        except Unavailable:
            after = Later(_AFTER_OUTAGE_SECONDS)
        except Exception:
            report_fault("submitting a mail")
            after = Later(_AFTER_FAULT_SECONDS)
        finally:
            del self._in_hand[courier]
            self._last_used = time.monotonic()
            if isinstance(after, Done):
                await wake.finish()
            elif isinstance(after, Rest) and not self._closing:
                await self._file(wake, self._resting)
            else:
                await wake.give_back(after.seconds if isinstance(after, Later) else 0)

    async def _wait_for_pace(self, courier: Courier, seconds: float) -> None:
        ends = time.monotonic() + seconds
        while (left := ends - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 1))
            if not courier.has_connection:
                await courier.hang_up()

    async def _file(self, wake: WakeUp, queue: dict[str, WakeUp]) -> None:
        """Of two wake-ups for one mail, every replica keeps the older, so that they never finish both."""
        other = self._waiting.pop(wake.key, None) or self._resting.pop(wake.key, None) or wake
        older, newer = sorted((wake, other), key=lambda each: each.sequence)
        queue[wake.key] = older
        if newer.sequence != older.sequence:
            await newer.finish()


def _take_oldest(queue: dict[str, WakeUp]) -> WakeUp:
    return queue.pop(min(queue, key=lambda key: queue[key].sequence))
