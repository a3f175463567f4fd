"""All that the webhooks service may ask. It is given only the feeds of agents that have a webhook."""

import contextlib
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from http import HTTPStatus

from pydantic_core import to_json

from postroom.contract import actions, internal
from postroom.contract import requests as ask
from postroom.contract.errors import Forbidden, Unavailable
from postroom.contract.fleet import Webhook
from postroom.contract.ids import Caller, MailboxRef, digest
from postroom.contract.turns import TurnRef
from postroom.contract.webhooks import ClaimPosts, DueAgents, Posts, SettlePost
from postroom.contract.wire import Empty, Model
from postroom.policy.call import Call, Handler
from postroom.policy.feed.receipts import EventReceipt, ReceiptSigner, TurnReceipt
from postroom.policy.replicas import Replicas
from postroom.policy.turns.feed import TurnFeed
from postroom.policy.webhooks.queue import EventQueue
from postroom.policy.webhooks.record import TRIES, RetrySchedule, WebhookRecord
from postroom.policy.webhooks.secret import current_secret
from postroom.policy.webhooks.store import WebhookRecords
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry

_MOST_LISTED = 2000
_SILENT_SECONDS = 20
_LONGEST_DELAY = 86400


@dataclass(eq=False)
class WebhookPosts:
    _bus: Bus
    _registry: Registry
    _replicas: Replicas
    _records: WebhookRecords
    _queue: EventQueue
    _turns: TurnFeed
    _receipts: ReceiptSigner
    _schedule: RetrySchedule

    def __post_init__(self) -> None:
        self._filling: set[Caller] = set()
        self._last_asked = time.monotonic()

    async def start(self) -> None:
        await self._records.mirror.start()
        await self._bus.serve(internal.DUE_WEBHOOKS, self._due, only_for="webhooks")
        await self._bus.serve(internal.CLAIM_POSTS, self._claim, only_for="webhooks")
        await self._bus.serve(internal.SETTLE_POST, self._settle, only_for="webhooks")
        self._bus.service.every(0.5, self._follow_fleet, "looking after the webhooks")

    @property
    def is_served(self) -> bool:
        """Whether a webhooks service is running."""
        return time.monotonic() - self._last_asked < _SILENT_SECONDS

    async def retry_now(self, caller: Caller) -> int:
        """End every wait of this webhook, and enable it again. Says how many events and turns were waiting."""
        await self._records.mirror.sync()
        now = datetime.now(UTC)
        waiting = sum(each.due > now for each in self._records.of(caller).queue)
        await self._records.change(caller, lambda record: record.resumed(now))
        return waiting + await self._turns.retry_now(caller)

    def noting_answers(self, handler: Handler) -> Handler:
        """For an action that answers a thread, and so finishes a turn that its webhook has kept with 202."""

        async def answer(call: Call, request: Model) -> Model | bytes:
            result = await handler(call, request)
            thread_id = None if getattr(result, "dry_run", False) else getattr(result, "thread_id", None)
            if thread_id and call.mailbox and call.caller in self._records.webhooks():
                ref = TurnRef(*call.mailbox, thread_id, call.caller.agent)
                if not call.turn or call.turn.ref == ref:
                    with contextlib.suppress(Unavailable):  # The turn then ends with its claim.
                        await self._turns.note_answer(ref)
            return result

        return answer

    async def _due(self, _: Empty) -> DueAgents:
        self._last_asked, now = time.monotonic(), datetime.now(UTC)
        due = [
            str(caller)
            for caller in self._records.webhooks()
            if (record := self._records.of(caller)).is_open(now)
            and ((record.queue and record.ready(now)) or not self._turns.due_in(caller))
        ]
        return DueAgents(agents=random.sample(due, min(len(due), _MOST_LISTED)))

    async def _claim(self, request: ClaimPosts) -> Posts | bytes:
        await self._registry.fresh()
        caller = Caller.parse(request.agent)
        webhook = self._records.webhooks().get(caller)
        if not (webhook and self._records.of(caller).is_open(datetime.now(UTC))):
            return Posts(events=[])
        # Either source may go first, so that a flood in one does not starve the other.
        events = partial(self._queue.claim, caller, request.max, request.claim)
        first, second = random.sample([partial(self._claim_turns, caller, webhook, request), events], 2)
        if not (claimed := await first() or await second()):
            return Posts(events=[])
        secrets = (await current_secret(self._records, caller)).secrets(datetime.now(UTC))
        return b'{"url":%b,"secrets":%b,"events":[%b]}' % (to_json(webhook.url), to_json(secrets), b",".join(claimed))

    async def _claim_turns(self, caller: Caller, webhook: Webhook, request: ClaimPosts) -> list[bytes]:
        call = Call(caller, actions.NEXT, [webhook.key_id])
        return await self._turns.claim(call, ask.Next(max=request.max, claim=request.claim))

    async def _settle(self, request: SettlePost) -> Empty:
        await self._registry.fresh()
        caller, answer, now = Caller.parse(request.agent), request.answer, datetime.now(UTC)
        if not (webhook := self._records.webhooks().get(caller)):
            raise Forbidden(f"{caller} has no webhook.")
        is_current = request.url_digest == digest(webhook.url)
        may_wait = is_current and answer.status != HTTPStatus.GONE
        wait = self._schedule.after(request.attempt) if may_wait else timedelta()
        receipt, is_back = self._receipts.read(caller, request.receipt), False
        in_queue = await self._settle_event(caller, receipt, answer.problem, wait)

        def step(record: WebhookRecord) -> WebhookRecord:
            nonlocal is_back
            is_back = is_current and not answer.problem and record.is_down(self._schedule)
            if not is_current:
                return in_queue(record)
            known = record if record.url_digest else record.moved(request.url_digest)
            return in_queue(known.answered(answer, now, self._schedule))

        await self._records.change(caller, step)
        if isinstance(receipt, TurnReceipt):
            await self._settle_turn(receipt, webhook, request, wait)
        if is_back:
            self._bus.service.spawn(self.retry_now(caller), "retrying a webhook that is back")
        return Empty()

    async def _settle_event(
        self, caller: Caller, receipt: EventReceipt | TurnReceipt, problem: str | None, wait: timedelta
    ) -> Callable[[WebhookRecord], WebhookRecord]:
        """Gives what is left to do in the queue."""
        if isinstance(receipt, TurnReceipt):
            return lambda record: record
        if not problem:
            await self._queue.finish(receipt)
        elif receipt.attempt < TRIES or not await self._queue.set_aside(caller, receipt, problem):
            now = datetime.now(UTC)
            return lambda record: record.postponed(receipt.seq, receipt.attempt, now, now + wait)
        return lambda record: record.without([receipt.seq])

    async def _settle_turn(self, receipt: TurnReceipt, webhook: Webhook, request: SettlePost, wait: timedelta) -> None:
        if problem := request.answer.problem:
            delay = min(wait.total_seconds(), _LONGEST_DELAY)
            await self._turns.release(receipt, ask.Release(receipts=[], delay=delay, reason=problem))
        else:
            await self._turns.note_posted(receipt, webhook.claim, is_kept=request.answer.status == HTTPStatus.ACCEPTED)

    def _is_mine(self, caller: Caller) -> bool:
        return self._replicas.is_mine(MailboxRef(*caller))

    def _has_events(self, caller: Caller) -> bool:
        agent = self._registry.agent(caller)
        return bool(agent and agent.webhook and not agent.takes_only_turns and self._is_mine(caller))

    async def _follow_fleet(self) -> None:
        for caller in filter(self._has_events, self._records.webhooks().keys() - self._filling):
            self._filling.add(caller)
            self._bus.service.spawn(self._fill(caller), "queueing a webhook's events")
        for caller in [caller for caller in self._records.view if self._has_moved(caller) and self._is_mine(caller)]:
            await self._registry.sync()
            if self._has_moved(caller):
                await self._move(caller)

    async def _fill(self, caller: Caller) -> None:
        try:
            while self._has_events(caller) and not self._bus.service.stopping.is_set():
                if not await self._queue.fill(caller):
                    break
        finally:
            self._filling.remove(caller)

    def _has_moved(self, caller: Caller) -> bool:
        """Whether the record is about a URL that the agent no longer has."""
        record, webhook = self._records.of(caller), self._records.webhooks().get(caller)
        if webhook:
            return record.url_digest not in (None, digest(webhook.url))
        return bool(record.url_digest or record.queue or not self._registry.agent(caller))

    async def _move(self, caller: Caller) -> None:
        if not self._registry.agent(caller):
            await self._records.erase(caller)
            return
        if caller not in self._records.webhooks():
            await self._queue.give_back(caller)
        await self.retry_now(caller)
        await self._records.change(caller, lambda record: record.moved(None))
