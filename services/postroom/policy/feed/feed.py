"""`next`, `ack`, `extend` and `release`. A feed has two sources: the stored events, and the turns."""

import asyncio
import random
import time
from dataclasses import dataclass

from postroom.contract import requests as ask
from postroom.contract.errors import Forbidden
from postroom.contract.fleet import Agent
from postroom.contract.results import Counted, Extended
from postroom.policy.access import agent_of
from postroom.policy.call import Call
from postroom.policy.feed.events import EventFeed
from postroom.policy.feed.receipts import EventReceipt, ReceiptSigner, TurnReceipt
from postroom.policy.turns.feed import TurnFeed
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service

_LONGEST_WAIT = 10
"""A long poll looks at the agent's settings again this often."""
_SHORTEST_PULL = 0.2


@dataclass(eq=False)
class Feed:
    _service: Service
    _registry: Registry
    _events: EventFeed
    _turns: TurnFeed
    _receipts: ReceiptSigner

    async def next(self, call: Call, request: ask.Next) -> bytes:
        deadline = time.monotonic() + request.wait
        if "turn" in agent_of(self._registry, call.caller).feed:
            await self._turns.sync()
        claimed: list[bytes] = []
        while not claimed and not self._service.stopping.is_set():
            until = min(deadline, time.monotonic() + _LONGEST_WAIT)
            claimed = await self._claim(call, request, agent_of(self._registry, call.caller), until)
            if time.monotonic() >= deadline:
                break
        return b'{"events":[%b]}' % b",".join(claimed)

    async def ack(self, call: Call, request: ask.Receipts) -> Counted:
        events, turns = self._read(call, request)
        return _count(await asyncio.gather(*map(self._events.ack, events), *map(self._turns.ack, turns)))

    async def extend(self, call: Call, request: ask.Extend) -> Extended:
        events, turns = self._read(call, request)
        done = await asyncio.gather(*(self._events.extend(receipt, request.claim) for receipt in events))
        found = await asyncio.gather(*(self._turns.extend(receipt, request.claim) for receipt in turns))
        standing = list(filter(None, found))
        return Extended(count=sum(done) + len(standing), turns=standing)

    async def release(self, call: Call, request: ask.Release) -> Counted:
        events, turns = self._read(call, request)
        releasing = [self._events.release(call.caller, receipt, request) for receipt in events]
        releasing += [self._turns.release(receipt, request) for receipt in turns]
        return _count(await asyncio.gather(*releasing))

    async def _claim(self, call: Call, request: ask.Next, agent: Agent, until: float) -> list[bytes]:
        """What there is now. If there is nothing, this may wait, at most until `until`."""
        if agent.webhook:
            raise Forbidden("The fleet posts this agent's feed to its `webhook`. Remove that setting to use `next`.")
        if "turn" not in agent.feed:
            return await self._events.claim(call, request, until)
        if agent.takes_only_turns:
            await self._turns.wait(call.caller, until)
            return await self._turns.claim(call, request)
        # Either source may go first, so that a flood in one does not starve the other.
        claimed = await self._events.claim(call, request, 0) if random.getrandbits(1) else []
        if claimed := claimed or await self._turns.claim(call, request):
            return claimed
        # A pull cannot be withdrawn, so it ends before the next turn can be due.
        quiet = min(self._turns.due_in(call.caller), max(agent.settle, _SHORTEST_PULL))
        return await self._events.claim(call, request, min(until, time.monotonic() + quiet))

    def _read(self, call: Call, request: ask.Receipts) -> tuple[list[EventReceipt], list[TurnReceipt]]:
        receipts = [self._receipts.read(call.caller, receipt) for receipt in dict.fromkeys(request.receipts)]
        events = [receipt for receipt in receipts if isinstance(receipt, EventReceipt)]
        return events, [receipt for receipt in receipts if isinstance(receipt, TurnReceipt)]


def _count(done: list[bool]) -> Counted:
    return Counted(count=sum(done))
