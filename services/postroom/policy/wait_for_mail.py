"""`wait_for_mail`: have the worker look in the mailbox, and again whenever mail is announced.

The mailbox alone decides what is found. An event only says when to look, and no feed is touched.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from nats.aio.msg import Msg

from postroom.contract import requests as ask
from postroom.contract import subjects
from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import LOOK_FOR_MAIL, LookForMail
from postroom.contract.results import Awaited
from postroom.policy.access import authorize
from postroom.policy.call import Call
from postroom.policy.workers import Workers
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.service import wait_for_event

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 5
"""Between two looks. The longer one finds mail in a folder that is not watched."""
_OVERTIME = 15
"""How long after `wait` a look through much old mail may go on."""


class MailWaits:
    def __init__(self, bus: Bus, registry: Registry, workers: Workers) -> None:
        self._bus, self._registry, self._workers = bus, registry, workers
        self._waiters: dict[MailboxRef, set[asyncio.Event]] = {}

    async def wait_for_mail(self, call: Call, request: ask.WaitForMail) -> Awaited:
        deadline, look = time.monotonic() + request.wait, LookForMail(wanted=request, began=datetime.now(UTC))
        with self._listening((await authorize(self._registry, call, request)).ref) as announced:
            while not self._bus.service.stopping.is_set():
                announced.clear()
                grant, is_last = await authorize(self._registry, call, request), time.monotonic() >= deadline
                try:
                    looked = await self._workers.call(grant, LOOK_FOR_MAIL, look)
                except (Unavailable, RateLimited):
                    if time.monotonic() >= deadline:  # Null would say that no such mail has come.
                        raise
                else:
                    if looked.message or (looked.is_finished and is_last):
                        return Awaited(message=looked.message)
                    look = look.model_copy(update={"checked": looked.checked})
                    if not looked.is_finished:
                        if time.monotonic() > deadline + _OVERTIME:
                            raise Unavailable("Too much mail has arrived since `after`. Give a later time.")
                        announced.set()
                await asyncio.sleep(_SHORTEST_PAUSE)
                await wait_for_event(announced, min(deadline - time.monotonic(), _LONGEST_PAUSE))
        raise Unavailable("Postroom is restarting. Ask again.")

    @contextlib.contextmanager
    def _listening(self, mailbox: MailboxRef) -> Iterator[asyncio.Event]:
        """All who wait on a mailbox share one subscription."""
        if (waiters := self._waiters.get(mailbox)) is None:
            waiters = self._waiters[mailbox] = set()
            self._bus.service.spawn(self._wake(mailbox, waiters), "listening for mail")
        waiters.add(announced := asyncio.Event())
        try:
            yield announced
        finally:
            waiters.discard(announced)

    async def _wake(self, mailbox: MailboxRef, waiters: set[asyncio.Event]) -> None:
        async def wake(_: Msg | None = None) -> None:
            for waiter in waiters:
                waiter.set()

        try:
            subscription = await self._bus.client.subscribe(subjects.events(mailbox, "message"), cb=wake)
            while waiters and not await wait_for_event(self._bus.service.stopping, _LONGEST_PAUSE):
                pass
        finally:
            del self._waiters[mailbox]
        await wake()
        await subscription.unsubscribe()
