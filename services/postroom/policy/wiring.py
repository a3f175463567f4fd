"""Build policy's parts, start their background work, and find the handler of every action."""

from dataclasses import dataclass

from postroom.contract.actions import ACTIONS
from postroom.contract.internal import CLEAR_MAIL
from postroom.contract.operations import OPERATIONS
from postroom.contract.requests import Submission
from postroom.policy.admin.audit import AuditReader
from postroom.policy.admin.connect_links import ConnectLinks
from postroom.policy.admin.erasure import Erasure
from postroom.policy.admin.feeds import FeedAdmin
from postroom.policy.admin.fleet import FleetAdmin
from postroom.policy.admin.health import Health
from postroom.policy.admin.keys import KeyAdmin
from postroom.policy.admin.locks import FleetLocks
from postroom.policy.admin.logins import LoginAdmin
from postroom.policy.admin.sending import SendingAdmin
from postroom.policy.admin.tenant_writer import TenantWriter
from postroom.policy.admin.tenants import TenantAdmin
from postroom.policy.admin.usage import UsageReport
from postroom.policy.budgets import Budgets
from postroom.policy.call import Handler
from postroom.policy.feed.consumers import Consumers
from postroom.policy.feed.dead_letters import DeadLetters
from postroom.policy.feed.events import EventFeed
from postroom.policy.feed.feed import Feed
from postroom.policy.feed.receipts import Receipts
from postroom.policy.feed.retention import Retention
from postroom.policy.feed.trimming import Trimming
from postroom.policy.gauges import Gauges
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.mailboxes import MailboxActions
from postroom.policy.notices import Notices
from postroom.policy.outbox.acceptance import Acceptance
from postroom.policy.outbox.actions import OutboxActions
from postroom.policy.outbox.bounces import Bounces
from postroom.policy.outbox.claims import Claims
from postroom.policy.outbox.clearance import Clearance
from postroom.policy.outbox.corrections import Corrections
from postroom.policy.outbox.decisions import Decisions
from postroom.policy.outbox.drafts import Drafts
from postroom.policy.outbox.follow_up_work import FollowUpWork
from postroom.policy.outbox.history import MailboxHistory
from postroom.policy.outbox.limiter import ComposeLimiter
from postroom.policy.outbox.originals import Originals
from postroom.policy.outbox.proposals import Proposer
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.repeats import Repeats
from postroom.policy.outbox.sources import Sources
from postroom.policy.outbox.sweeper import Sweeper
from postroom.policy.outbox.uploads import Uploads
from postroom.policy.replicas import Replicas
from postroom.policy.settings import PolicySettings
from postroom.policy.storage import StorageWatch
from postroom.policy.threads import ThreadActions
from postroom.policy.turns.feed import TurnFeed
from postroom.policy.turns.hand_offs import HandOffs
from postroom.policy.turns.keys import TurnKeys
from postroom.policy.turns.offers import Offers
from postroom.policy.turns.view import TurnView
from postroom.policy.waiting import MailWaits
from postroom.policy.webhooks.posts import WebhookPosts
from postroom.policy.webhooks.queue import EventQueue
from postroom.policy.webhooks.record import RetrySchedule
from postroom.policy.webhooks.records import WebhookRecords
from postroom.policy.webhooks.secret import WebhookSecrets
from postroom.policy.webhooks.states import WebhookStates
from postroom.policy.workers import Workers
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.events import Events
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.stores import DAY
from postroom.runtime.turns import TurnRecords

_HOUR = 3600


@dataclass
class Wiring:
    bus: Bus
    registry: Registry
    keyring: Keyring
    replicas: Replicas
    shares: Shares
    audit: Audit
    settings: PolicySettings

    def __post_init__(self) -> None:
        bus, registry = self.bus, self.registry
        self.workers = Workers(bus, registry)
        self.storage = StorageWatch(registry, self.shares)
        self.budgets = Budgets(bus, self.shares)
        self.records = Records(bus)
        self.consumers = Consumers(bus)
        self.turns = TurnRecords(bus, registry, self.shares)
        self.turn_view = TurnView(bus)
        self.turn_keys = TurnKeys(self.settings.callout_seed.get_secret_value())
        self.dead_letters = DeadLetters(bus, self.shares, self.turns)
        self.retention = Retention(bus, registry, self.consumers, self.workers, self.settings.events_days * DAY)
        self.claims = Claims(bus, registry, self.records, self.budgets)
        events = Events(bus, self.shares)
        self.notices = Notices(registry, events, self.settings.public_url)
        self.work = FollowUpWork(
            bus, registry, self.records, self.claims, self.workers, self.turns, events, self.notices, self.audit
        )
        self.history = MailboxHistory(self.workers, self.records, self.claims)
        self.clearance = Clearance(registry, self.records, self.claims, self.history, self.workers)
        self.limiter = ComposeLimiter()
        self.outbox = OutboxActions(bus.service, registry, self.records, self.clearance, self.limiter)
        corrections = Corrections(registry, self.records, self.limiter, self.shares, self.settings)
        self.decisions = Decisions(
            registry, self.records, self.outbox, corrections, self.clearance, self.workers, self.limiter, self.audit
        )
        self.keys = KeyAdmin(bus, registry, self.keyring, self.audit)
        self.locks = FleetLocks(bus)
        self.erasure = Erasure(
            bus, registry, self.records, self.turns, self.locks, self.keys, self.consumers, self.audit
        )
        self._wire_feeds()

    async def start(self) -> None:
        await self.records.mirror.start()
        await self.turn_view.mirror.start()
        sweeper = Sweeper(self.bus, self.registry, self.records, self.claims, self.work, self.history, self.replicas)
        sweeper.start()
        self.retention.start()
        await self.posts.start()
        await Bounces(self.bus, self.records).start()
        await self.bus.serve(CLEAR_MAIL, self.clearance.clear)
        every, kept = self.bus.service.every, self.settings.removal_seconds
        every(1, self.workers.replicas.refresh, "listing the workers")
        every(_HOUR, sweeper.forget_old, "dropping old outbox records")
        every(_HOUR, self.turns.erase_old, "dropping old turn records")
        every(_HOUR, self.erasure.erase_leftovers, "dropping leftovers")
        every(min(kept, 60), lambda: self.erasure.erase_overdue(kept), "erasing removed mailboxes")
        gauges = Gauges(self.bus, self.registry, self.records)
        every(1, gauges.of_outbox, "measuring the outbox")
        every(2, lambda: gauges.of_workers(self.workers.replicas), "counting unowned mailboxes")
        every(5, lambda: gauges.of_feeds(self.consumers, self.turn_view, self.dead_letters), "measuring the feeds")
        every(1, lambda: gauges.of_retention(self.retention.used), "measuring the feeds' age")
        every(2, lambda: gauges.of_webhooks(self.webhook_states.of()), "counting the webhooks")
        trimming = Trimming(self.bus, self.registry, self.shares, self.consumers, self.dead_letters, self.replicas)
        every(2, trimming.trim_all, "erasing finished events")
        every(2, self.storage.find_crowded, "finding crowded stores")
        every(15, self.storage.measure, "measuring the tenants' shares")
        every(15, gauges.of_stores, "measuring the stores")

    def handlers(self) -> dict[str, Handler]:
        handlers = self._for_agents() | self._for_operators()
        return handlers | {name: self.posts.noting_answers(handlers[name]) for name in ("reply", "hand_off")}

    def _for_agents(self) -> dict[str, Handler]:
        bus, registry, settings, outbox = self.bus, self.registry, self.settings, self.outbox
        mailboxes = MailboxActions(registry, self.workers, self.budgets, self.storage)
        uploads = Uploads(bus, registry, self.budgets, self.shares, settings)
        sources = Sources(self.workers, uploads, settings.max_mail_mb)
        proposer = Proposer(sources, Originals(sources, self.turns), self.claims, self.limiter)
        drafts = Drafts(registry, proposer, self.records.bodies, self.shares, self.workers)
        acceptance = Acceptance(
            registry, self.records, self.claims, proposer, self.history, self.work, self.shares, self.audit, settings
        )
        repeats = Repeats(bus, registry, self.shares, acceptance.submit)
        return {
            **dict.fromkeys(ACTIONS, mailboxes.by_worker),
            **{name: repeats.submit for name, action in ACTIONS.items() if issubclass(action.request, Submission)},
            **_named_after_actions(
                MailWaits(self.bus, self.registry, self.workers),
                mailboxes,
                drafts,
                uploads,
                self.feed,
                HandOffs(registry, self.workers, self.turns, self.clearance, self.notices, self.audit),
            ),
            **_named_after_actions(ThreadActions(registry, self.workers, outbox, self.records)),
            "cancel": outbox.cancel,
            "outbox": outbox.get,
            "list_outbox": outbox.listing,
            "preview": self.decisions.preview,
            "approve": self.decisions.decide,
            "reject": self.decisions.decide,
        }

    def _wire_feeds(self) -> None:
        service, view, dead_letters = self.bus.service, self.turn_view, self.dead_letters
        receipts = Receipts(self.settings.callout_seed.get_secret_value())
        events = EventFeed(self.bus, self.registry, self.consumers, self.retention, dead_letters, receipts)
        offers = Offers(self.turns, view, self.workers, self.clearance, dead_letters)
        turns = TurnFeed(service, self.turns, view, offers, dead_letters, receipts, self.turn_keys)
        self.feed = Feed(service, self.registry, events, turns, receipts)
        self.webhooks = webhooks = WebhookRecords(self.bus, self.registry)
        queue = EventQueue(self.bus, self.registry, webhooks, events, dead_letters, self.shares)
        schedule = RetrySchedule(self.settings.webhook_wait_factor)
        self.posts = WebhookPosts(self.bus, self.registry, self.replicas, webhooks, queue, turns, receipts, schedule)
        self.webhook_states = WebhookStates(webhooks, lambda: self.posts.is_served)

    def _for_operators(self) -> dict[str, Handler]:
        bus, registry, audit = self.bus, self.registry, self.audit
        writer = TenantWriter(bus, registry, self.consumers, self.dead_letters, self.webhooks, self.keys, audit)
        hosts = self.settings.host_rules()
        return _named_after_actions(
            FleetAdmin(bus, registry, self.locks, writer, self.consumers, self.keys, hosts),
            TenantAdmin(registry, self.locks, writer, self.keys, hosts),
            WebhookSecrets(registry, self.webhooks, audit),
            ConnectLinks(bus, registry, audit),
            UsageReport(bus, registry, self.shares, self.records),
            *(
                self.keys,
                self.erasure,
                AuditReader(bus),
                Health(bus, registry, self.workers.replicas, self.webhook_states),
            ),
            SendingAdmin(bus, registry, self.records, self.claims, self.work, self.workers, audit),
            FeedAdmin(registry, self.consumers, self.turn_view, self.dead_letters, self.posts, self.workers, audit),
            LoginAdmin(bus, registry, self.workers, audit),
        ) | dict.fromkeys(("outbox_retry", "outbox_cancel", "outbox_confirm"), self.decisions.decide)


def _named_after_actions(*parts: object) -> dict[str, Handler]:
    """A part's method that has the name of an action is its handler."""
    return {name: getattr(part, name) for part in parts for name in ACTIONS | OPERATIONS if hasattr(type(part), name)}
