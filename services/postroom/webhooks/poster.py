"""Claim what is due from policy, post it, and report the answer. Nothing is kept here, so any replica may do any post.

Each agent and each tenant has a bounded part of a replica's connections, so a slow endpoint delays only its own.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

import httpx

from postroom.client.webhook import post, signing_keys
from postroom.contract import internal
from postroom.contract.errors import PostroomError
from postroom.contract.ids import Caller, digest
from postroom.contract.results import Claimed
from postroom.contract.webhooks import ClaimPosts, EndpointAnswer, Posts, SettlePost
from postroom.contract.wire import Empty
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.service import retry_until_available
from postroom.webhooks import metrics

PER_AGENT, PER_TENANT, IN_ALL = 8, 32, 2048
_PER_TENANT_WHEN_CROWDED = 2
_POLICY_SECONDS = 30
"""How long policy may take to read the threads of the turns that it gives."""


class Slots:
    """Counts the open posts. No I/O."""

    def __init__(self) -> None:
        self._agents, self._tenants, self._all = Counter[Caller](), Counter[str](), 0

    def free_for(self, agent: Caller) -> int:
        of_agent, of_tenant = self._agents[agent], self._tenants[agent.tenant]
        if self._all >= IN_ALL / 2:
            return min(_PER_TENANT_WHEN_CROWDED - of_tenant, IN_ALL - self._all)
        # Past its tenant's share, an agent may still have one post, so that slow agents do not shut out the others.
        if PER_TENANT <= of_tenant < 4 * PER_TENANT:
            return 1 - of_agent
        return min(PER_AGENT - of_agent, PER_TENANT - of_tenant)

    def add(self, agent: Caller, count: int) -> None:
        self._agents[agent] += count
        self._tenants[agent.tenant] += count
        self._all += count


class Poster:
    def __init__(self, bus: Bus, new_client: Callable[[], httpx.AsyncClient], timeout: float) -> None:
        self._bus = bus
        self._new_client = new_client
        self._timeout = timeout
        self._slots = Slots()
        self._claiming: set[Caller] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def poll(self) -> None:
        for agent in (await self._bus.call(internal.DUE_WEBHOOKS, Empty())).agents:
            self._start(Caller.parse(agent))

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _start(self, agent: Caller) -> None:
        most = self._slots.free_for(agent)
        if most > 0 and agent not in self._claiming and not self._bus.service.stopping.is_set():
            self._claiming.add(agent)
            self._slots.add(agent, most)
            self._spawn(self._claim(agent, most), "claiming a webhook's events")

    def _spawn(self, work: Coroutine[Any, Any, None], doing: str) -> None:
        self._tasks.add(task := self._bus.service.spawn(work, doing))
        task.add_done_callback(self._tasks.discard)

    async def _claim(self, agent: Caller, most: int) -> None:
        request = ClaimPosts(agent=str(agent), max=most, claim=self._timeout + _POLICY_SECONDS)
        try:
            posts = await self._bus.call(internal.CLAIM_POSTS, request, timeout=_POLICY_SECONDS)
        except PostroomError as error:
            log.warning("a webhook's events could not be claimed", agent=str(agent), cause=error.message)
            return
        finally:
            self._claiming.remove(agent)
            self._slots.add(agent, -most)
        for claimed in posts.events:
            self._slots.add(agent, 1)
            self._spawn(self._deliver(agent, posts, claimed), "posting to a webhook")

    async def _deliver(self, agent: Caller, posts: Posts, claimed: Claimed) -> None:
        try:
            answer = await self._post(posts, claimed)
            if answer.problem:
                log.info("a post failed", agent=str(agent), event_id=claimed.event.id, cause=answer.problem)
            report = SettlePost(
                agent=str(agent),
                receipt=claimed.receipt,
                attempt=claimed.attempt,
                url_digest=digest(posts.url),
                answer=answer,
            )
            with contextlib.suppress(TimeoutError, PostroomError):  # The claim then runs out, and it is posted again.
                async with asyncio.timeout(_POLICY_SECONDS):
                    await retry_until_available(lambda: self._bus.call(internal.SETTLE_POST, report), "policy")
        finally:
            self._slots.add(agent, -1)
        self._start(agent)

    async def _post(self, posts: Posts, claimed: Claimed) -> EndpointAnswer:
        event, keys = claimed.event, signing_keys(posts.secrets)
        receipt = claimed.receipt if event.type == "turn" else None
        with metrics.OPEN.track_inprogress(), metrics.POST_SECONDS.time():
            async with self._new_client() as http:  # A shared one would take one tenant's cookies to another's URL.
                answer = await post(http, posts.url, keys, event, self._timeout, key=claimed.key, receipt=receipt)
        metrics.POSTS.labels("unanswered" if not answer.status else "refused" if answer.problem else "delivered").inc()
        return answer
