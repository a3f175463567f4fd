"""Build policy's parts, start their background work, and find the handler of every action."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from postroom.contract.actions import ACTIONS
from postroom.contract.internal import CLEAR_MAIL
from postroom.contract.operations import OPERATIONS
from postroom.contract.outgoing import Outgoing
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
from postroom.policy.feed.receipts import ReceiptSigner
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
from postroom.policy.outbox.compose_limiter import ComposeLimiter
from postroom.policy.outbox.corrections import Corrections
from postroom.policy.outbox.decisions import STEP_OF, Decisions
from postroom.policy.outbox.drafts import Drafts
from postroom.policy.outbox.fetcher import MailFetcher
from postroom.policy.outbox.follow_up_work import FollowUpWork
from postroom.policy.outbox.originals import Originals
from postroom.policy.outbox.proposals import Proposer
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.repeats import Repeats
from postroom.policy.outbox.sent_history import SentHistory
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
from postroom.policy.wait_for_mail import MailWaits
from postroom.policy.webhooks.posts import WebhookPosts
from postroom.policy.webhooks.queue import EventQueue
from postroom.policy.webhooks.record import RetrySchedule
from postroom.policy.webhooks.secret import WebhookSecrets
from postroom.policy.webhooks.states import WebhookStates
from postroom.policy.webhooks.store import WebhookRecords
from postroom.policy.workers import Workers
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.events import Events
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares
from postroom.runtime.stores import DAY
from postroom.runtime.turns import TurnRecords

_HOUR = 3600


class ForIngress(NamedTuple):
    """What policy needs to let callers in and to answer them."""

    handlers: dict[str, Handler]
    outcome_of: Callable[[Outgoing, float], Awaitable[Outgoing]]
    turn_view: TurnView
    turn_keys: TurnKeys


async def start_parts(
    bus: Bus,
    registry: Registry,
    keyring: Keyring,
    replicas: Replicas,
    shares: Shares,
    audit: Audit,
    settings: PolicySettings,
) -> ForIngress:
    """Each part is given the parts that it uses, so it is built below them."""
    service, seed, hosts = bus.service, settings.callout_seed.get_secret_value(), settings.host_rules()
    workers = Workers(bus, registry)
    budgets = Budgets(bus, shares)
    storage = StorageWatch(registry, shares)
    mailboxes = MailboxActions(registry, workers, budgets, storage)
    turns = TurnRecords(bus, registry, shares)
    events = Events(bus, shares)
    notices = Notices(registry, events, settings.public_url)

    # Mail on its way out.
    records = Records(bus)
    claims = Claims(bus, registry, records, budgets)
    work = FollowUpWork(bus, registry, records, claims, workers, turns, events, notices, audit)
    history = SentHistory(workers, records, claims)
    clearance = Clearance(registry, records, claims, history, workers)
    limiter = ComposeLimiter()
    uploads = Uploads(bus, registry, budgets, shares, settings)
    fetcher = MailFetcher(workers, uploads, settings.max_mail_mb)
    proposer = Proposer(fetcher, Originals(fetcher, turns), claims, limiter)
    acceptance = Acceptance(registry, records, claims, proposer, history, work, shares, audit, settings)
    repeats = Repeats(bus, registry, shares, acceptance.submit)
    outbox = OutboxActions(service, registry, records, clearance, limiter)
    corrections = Corrections(registry, records, limiter, shares, settings)
    decisions = Decisions(registry, records, outbox, corrections, clearance, workers, limiter, audit)
    sweeper = Sweeper(bus, registry, records, claims, work, history, replicas)

    # Events and turns on their way to agents.
    consumers = Consumers(bus)
    dead_letters = DeadLetters(bus, shares, turns)
    retention = Retention(bus, registry, consumers, workers, settings.events_days * DAY)
    trimming = Trimming(bus, registry, shares, consumers, dead_letters, replicas)
    receipts = ReceiptSigner(seed)
    event_feed = EventFeed(bus, registry, consumers, retention, dead_letters, receipts)
    turn_view, turn_keys = TurnView(bus), TurnKeys(seed)
    offers = Offers(turns, turn_view, workers, clearance, dead_letters)
    turn_feed = TurnFeed(service, turns, turn_view, offers, dead_letters, receipts, turn_keys)
    webhooks = WebhookRecords(bus, registry)
    queue = EventQueue(bus, webhooks, event_feed, shares)
    schedule = RetrySchedule(settings.webhook_wait_factor)
    posts = WebhookPosts(bus, registry, replicas, webhooks, queue, turn_feed, receipts, schedule)
    webhook_states = WebhookStates(webhooks, lambda: posts.is_served)

    # The fleet.
    keys = KeyAdmin(bus, registry, keyring, audit)
    locks = FleetLocks(bus)
    erasure = Erasure(bus, registry, records, turns, locks, keys, consumers, audit)
    writer = TenantWriter(bus, registry, consumers, dead_letters, webhooks, keys, audit)

    await records.mirror.start()
    await turn_view.mirror.start()
    sweeper.start()
    retention.start()
    await posts.start()
    await Bounces(bus, records).start()
    await bus.serve(CLEAR_MAIL, clearance.clear)

    every, kept, gauges = service.every, settings.removal_seconds, Gauges(bus, registry, records)
    every(1, workers.replicas.refresh, "listing the workers")
    every(_HOUR, sweeper.forget_old, "dropping old outbox records")
    every(_HOUR, turns.erase_old, "dropping old turn records")
    every(_HOUR, erasure.erase_leftovers, "dropping leftovers")
    every(min(kept, 60), lambda: erasure.erase_overdue(kept), "erasing removed mailboxes")
    every(1, gauges.of_outbox, "measuring the outbox")
    every(2, lambda: gauges.of_workers(workers.replicas), "counting unowned mailboxes")
    every(5, lambda: gauges.of_feeds(consumers, turn_view, dead_letters), "measuring the feeds")
    every(1, lambda: gauges.of_retention(retention.used), "measuring the feeds' age")
    every(2, lambda: gauges.of_webhooks(webhook_states.of()), "counting the webhooks")
    every(2, trimming.trim_all, "erasing finished events")
    every(2, storage.find_crowded, "finding crowded stores")
    every(15, storage.measure, "measuring the tenants' shares")
    every(15, gauges.of_stores, "measuring the stores")

    handlers: dict[str, Handler] = dict.fromkeys(ACTIONS, mailboxes.by_worker)
    handlers |= {name: repeats.submit for name, action in ACTIONS.items() if issubclass(action.request, Submission)}
    handlers |= {"cancel": outbox.cancel, "outbox": outbox.get, "list_outbox": outbox.listing}
    handlers |= dict.fromkeys(STEP_OF, decisions.decide)
    handlers |= _named_after_actions(
        mailboxes,
        MailWaits(bus, registry, workers),
        ThreadActions(registry, workers, outbox, records),
        Drafts(registry, proposer, records.bodies, shares, workers),
        uploads,
        decisions,
        Feed(service, registry, event_feed, turn_feed, receipts),
        HandOffs(registry, workers, turns, clearance, notices, audit),
        FleetAdmin(bus, registry, locks, writer, consumers, keys, hosts),
        TenantAdmin(registry, locks, writer, keys, hosts),
        WebhookSecrets(registry, webhooks, audit),
        ConnectLinks(bus, registry, audit),
        UsageReport(bus, registry, shares, records),
        keys,
        erasure,
        AuditReader(bus),
        Health(bus, registry, workers.replicas, webhook_states),
        SendingAdmin(bus, registry, records, claims, work, workers, audit),
        FeedAdmin(registry, consumers, turn_view, dead_letters, posts, workers, audit),
        LoginAdmin(bus, registry, workers, audit),
    )
    handlers |= {name: posts.noting_answers(handlers[name]) for name in ("reply", "hand_off")}
    return ForIngress(handlers, outbox.outcome, turn_view, turn_keys)


def _named_after_actions(*parts: object) -> dict[str, Handler]:
    """A part's method that has the name of an action is its handler."""
    return {name: getattr(part, name) for part in parts for name in ACTIONS | OPERATIONS if hasattr(type(part), name)}
