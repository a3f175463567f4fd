"""Keep the gauges current: those of the outbox, the feeds, the workers and the stores."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import get_args

from prometheus_client import Gauge

from postroom.contract.errors import Unavailable
from postroom.contract.ids import SYSTEM, Caller
from postroom.contract.outgoing import State
from postroom.contract.webhooks import WebhookHealth, WebhookState
from postroom.policy import metrics
from postroom.policy.feed.consumers import Consumers
from postroom.policy.feed.dead_letters import DeadLetters
from postroom.policy.outbox.records import Records
from postroom.policy.replicas import Replicas
from postroom.policy.turns.view import TurnView
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.streams import missing_copies, stream_info, used_ratio
from postroom.runtime.tls import certificate_expiry

_UNFINISHED = (State.HELD, State.QUEUED, State.SENDING, State.UNCERTAIN)


class Gauges:
    def __init__(self, bus: Bus, registry: Registry, records: Records) -> None:
        self._bus = bus
        self._registry = registry
        self._records = records
        self._started: set[str] = set()
        self._shown: dict[Gauge, set[tuple[str, ...]]] = {}
        registry.on_change(self._start_tenants)
        self._start_tenants()

    def _start_tenants(self) -> None:
        for tenant in {SYSTEM, *self._registry.tenants} - self._started:
            self._started.add(tenant)
            metrics.start_tenant(tenant)

    async def of_outbox(self) -> None:
        now = datetime.now(UTC)
        mails: dict[tuple[str, ...], float] = {
            (tenant, state): 0 for tenant in self._registry.tenants for state in _UNFINISHED
        }
        oldest: dict[tuple[str, ...], float] = {(tenant,): 0 for tenant in self._registry.tenants}
        owing = 0
        for record in self._records.unfinished():
            mail = record.outgoing
            if record.phase == "committed" and (mail.tenant, mail.state) in mails:
                mails[mail.tenant, mail.state] += 1
                if mail.state is State.QUEUED and not self._registry.pause(record.mailbox):
                    since = mail.updated if mail.decided_by and not mail.attempts else mail.send_at or mail.created
                    oldest[mail.tenant,] = max(oldest[mail.tenant,], (now - since).total_seconds())
            owing += bool(record.owed or record.unannounced)
        mails |= {(tenant, "scheduled"): self._records.scheduled.counts[tenant] for tenant in self._registry.tenants}
        self._show(metrics.OUTBOX, mails)
        self._show(metrics.OUTBOX_OLDEST, oldest)
        metrics.FOLLOW_UP_WORK.set(owing)

    async def of_feeds(self, consumers: Consumers, turns: TurnView, dead_letters: DeadLetters) -> None:
        backlog = Counter[str]()
        for caller, state in (await consumers.states()).items():
            backlog[caller.tenant] += state.waiting + state.claimed
        for caller, counts in turns.backlogs().items():
            backlog[caller.tenant] += sum(counts)
        set_aside = Counter[str]()
        for caller, count in (await dead_letters.counts()).items():
            set_aside[caller.tenant] += count
        self._show(metrics.BACKLOG, {(tenant,): backlog[tenant] for tenant in self._registry.tenants})
        self._show(metrics.SET_ASIDE, {(tenant,): set_aside[tenant] for tenant in self._registry.tenants})

    async def of_retention(self, used: Mapping[Caller, float]) -> None:
        most: dict[tuple[str, ...], float] = {(tenant,): 0 for tenant in self._registry.tenants}
        for caller, ratio in used.items():
            most[caller.tenant,] = max(most.get((caller.tenant,), 0), ratio)
        self._show(metrics.RETENTION_USED, most)

    async def of_webhooks(self, webhooks: list[WebhookHealth]) -> None:
        counts = Counter((Caller.parse(each.agent).tenant, each.state) for each in webhooks)
        labels = ((tenant, state) for tenant, _ in counts for state in get_args(WebhookState))
        self._show(metrics.WEBHOOKS, {each: counts[each] for each in labels})

    async def of_workers(self, workers: Replicas) -> None:
        wanted = sum(len(record.tenant.mailboxes) for record in self._registry.tenants.values())
        metrics.UNOWNED.set(max(wanted - await workers.mailboxes_owned(), 0))

    async def of_stores(self) -> None:
        metrics.CERTIFICATE_EXPIRY.set(certificate_expiry(self._bus.client) or 0)
        try:
            found = {stream.name: await stream_info(self._bus, stream.name) for stream in stores.STREAMS}
        except Unavailable:
            metrics.JETSTREAM_UP.set(0)
            raise
        metrics.JETSTREAM_UP.set(1)
        metrics.COPIES_MISSING.set(max(map(missing_copies, found.values())))
        for name, info in found.items():
            metrics.STORE_USED.labels(name).set(used_ratio(info))

    def _show(self, gauge: Gauge, values: dict[tuple[str, ...], float]) -> None:
        for gone in self._shown.get(gauge, set()) - values.keys():
            gauge.remove(*gone)
        for labels, value in values.items():
            gauge.labels(*labels).set(value)
        self._shown[gauge] = set(values)
