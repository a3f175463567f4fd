"""Notice when events expire before their agent has finished them, and give it its unread mail when it is back.

JetStream drops an expired event from its consumers without a trace. So each feed's progress is noted as a time, and a
feed whose time has fallen out of retention has lapsed. Its working set is announced again once the agent has worked
off the events that are left, so that mail which it has dealt with by then does not come twice.
"""

import asyncio
import contextlib
import time
from collections import defaultdict

from postroom.contract import internal
from postroom.contract.errors import PostroomError
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.wire import Model
from postroom.policy.access import agent_of
from postroom.policy.feed.consumers import Consumers, FeedState
from postroom.policy.workers import Workers
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.registry import Registry
from postroom.runtime.table import Outdated, Row, Table

_STEPS = 16
"""How often a feed's progress is noted within one retention."""
_RECOVERY_SECONDS = 120
"""For how long other replicas leave a recovery alone, and so how soon one that failed is tried again."""
_PATIENCE = 2


class Progress(Model):
    """Times are seconds since the epoch."""

    finished_until: float
    """The agent has finished every event that was stored earlier."""
    recovering_until: float = 0


class Retention:
    def __init__(self, bus: Bus, registry: Registry, consumers: Consumers, workers: Workers, seconds: float) -> None:
        self._service = bus.service
        self._registry = registry
        self._consumers = consumers
        self._workers = workers
        self._seconds = seconds
        self._table = Table(bus, stores.FEEDS, Progress)
        self._recovered: dict[tuple[Caller, float], set[str]] = defaultdict(set)
        """The mailboxes that an unfinished recovery has done, so that one which is down does not repeat the others."""
        self.used: dict[Caller, float] = {}
        """How much of the retention each feed's oldest unfinished event has used. Above 1, the feed has lapsed."""

    def start(self) -> None:
        self._service.every(min(max(self._seconds / _STEPS, 0.25), 60), self._note_all, "noting the feeds' progress")

    async def recover_if_lapsed(self, caller: Caller) -> None:
        """For an agent that is asking for events."""
        if self.used.get(caller, 0) > 1 and not (await self._consumers.state(caller)).waiting:
            recovering = self._service.spawn(self._recover(caller), "recovering a lapsed feed")
            await asyncio.wait([recovering], timeout=_PATIENCE)

    async def _note_all(self) -> None:
        now, rows = time.time(), {Caller.parse(row.key): row async for row in self._table.rows()}
        used = {}
        for caller, state in (await self._consumers.states()).items():
            if self._is_fed_mail(caller):
                used[caller] = (now - await self._note(caller, state, rows.get(caller), now)) / self._seconds
        self.used = used
        for caller, row in rows.items():
            if not self._is_fed_mail(caller):
                await self._table.erase(row.key, up_to=row.revision)

    def _is_fed_mail(self, caller: Caller) -> bool:
        agent = self._registry.agent(caller)
        return bool(agent and "message" in agent.feed and agent.readable())

    async def _note(self, caller: Caller, state: FeedState, row: Row[Progress] | None, now: float) -> float:
        """Give the feed's `finished_until`, moved on if it can be."""
        known = row.value.finished_until if row else None
        if known and not self._seconds / _STEPS < now - known <= self._seconds:
            return known
        oldest = await self._consumers.oldest_unfinished(caller) if any(state) else None
        reached = oldest.timestamp() if oldest else now
        if known and (reached <= known or time.time() - known > self._seconds):  # One may have expired meanwhile.
            return known
        with contextlib.suppress(Outdated):
            await self._table.put(str(caller), Progress(finished_until=reached), row.revision if row else 0)
        return reached

    async def _recover(self, caller: Caller) -> None:
        key, began = str(caller), time.time()
        progress, revision = await self._table.read(key)
        agent = self._registry.agent(caller)
        if not (agent and progress) or began - progress.finished_until <= self._seconds:
            self.used.pop(caller, None)
            return
        if began < progress.recovering_until:
            return
        done = self._recovered[caller, progress.finished_until]
        with contextlib.suppress(Outdated):  # Another replica has it.
            for mailbox in [each for each in agent.readable() if each not in done]:
                held = progress.model_copy(update={"recovering_until": time.time() + _RECOVERY_SECONDS})
                revision = await self._table.put(key, held, revision)
                try:
                    await backfill(self._registry, self._workers, caller, mailbox)
                    done.add(mailbox)
                except PostroomError as error:
                    log.warning("a lapsed feed awaits a mailbox", agent=key, mailbox=mailbox, cause=error.message)
            if done.issuperset(agent.readable()):
                await self._table.put(key, Progress(finished_until=began), revision)
                del self._recovered[caller, progress.finished_until]
                log.info("announced the unread mail of a lapsed feed again", agent=key)


async def backfill(registry: Registry, workers: Workers, caller: Caller, mailbox: str) -> int:
    """Announce a mailbox's working set again, to one agent. Says how many mails that was."""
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
