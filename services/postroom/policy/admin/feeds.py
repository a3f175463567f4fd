"""An operator's view of the feeds: their backlog, replaying what was set aside, and announcing mail again."""

import operator
from dataclasses import dataclass

from postroom.contract.errors import NotFound
from postroom.contract.ids import Caller
from postroom.contract.operations import Backfill, FeedInfo, Feeds, Replay, Selection, SetAside
from postroom.contract.pages import is_under, page
from postroom.contract.results import Counted
from postroom.policy.access import agent_of
from postroom.policy.admin.targets import known_agent
from postroom.policy.call import Call
from postroom.policy.feed.consumers import Consumers, FeedState
from postroom.policy.feed.dead_letters import DeadLetters
from postroom.policy.feed.retention import backfill
from postroom.policy.turns.view import TurnView
from postroom.policy.webhooks.posts import WebhookPosts
from postroom.policy.workers import Workers
from postroom.runtime.audit import Audit
from postroom.runtime.registry import Registry


@dataclass(eq=False)
class FeedAdmin:
    _registry: Registry
    _consumers: Consumers
    _turns: TurnView
    _dead_letters: DeadLetters
    _webhooks: WebhookPosts
    _workers: Workers
    _audit: Audit

    async def feed_list(self, _: Call, selection: Selection) -> Feeds:
        await self._registry.sync()
        callers = [
            Caller(tenant, agent)
            for tenant, record in self._registry.tenants.items()
            for agent in record.tenant.agents
            if is_under(selection.target, f"{tenant}.{agent}")
        ]
        if selection.target and not callers and selection.target not in self._registry.tenants:
            raise NotFound(f"The fleet has no tenant or agent {selection.target[:140]!r}.")
        counts, entries = await self._dead_letters.counts(), []
        if len(callers) == 1:
            states = {callers[0]: await self._consumers.state(callers[0])}
            entries = [SetAside(**entry.model_dump()) for entry in (await self._dead_letters.of(callers[0]))[:100]]
        else:
            states = await self._consumers.states()
        await self._turns.mirror.sync()
        turns = self._turns.backlogs()

        def info(caller: Caller) -> FeedInfo:
            waiting, claimed = map(operator.add, states.get(caller, FeedState(0, 0)), turns.get(caller, (0, 0)))
            return FeedInfo(
                agent=str(caller), backlog=waiting, claimed=claimed, set_aside=counts[caller], aside=entries
            )

        shown, following = page(callers, selection, str, info)
        return Feeds(feeds=shown, next=following)

    async def feed_replay(self, call: Call, request: Replay) -> Counted:
        caller = await known_agent(self._registry, request.agent)
        has_webhook = agent_of(self._registry, caller).webhook is not None
        count = await self._webhooks.retry_now(caller) if has_webhook and request.ids is None else 0
        count += await self._dead_letters.replay(caller, request.ids)
        self._audit.note(call.entry("fleet", tenant=caller.tenant, detail=f"{count} events for {caller}"))
        return Counted(count=count)

    async def feed_backfill(self, call: Call, request: Backfill) -> Counted:
        caller = await known_agent(self._registry, request.agent)
        agent = agent_of(self._registry, caller)
        named = request.mailbox and request.mailbox.removeprefix(f"{caller.tenant}.")
        if named and named not in agent.readable():
            raise NotFound(f"{caller} reads no mailbox {named[:140]!r}.")
        count = 0
        for name in [named] if named else agent.readable():
            count += await backfill(self._registry, self._workers, caller, name)
        self._audit.note(call.entry("fleet", tenant=caller.tenant, detail=f"{count} events for {caller}"))
        return Counted(count=count)
