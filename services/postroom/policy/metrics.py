"""The metrics of the policy service. Every replica reports the same gauges."""

from prometheus_client import Counter, Gauge, Histogram

from postroom.contract.errors import ErrorCode
from postroom.policy.outbox.verdict import LOCK_OF, OUTCOME_OF
from postroom.runtime import stores

REQUESTS = Counter("postroom_requests_total", "Requests, by `ok` or their error code.", ["tenant", "outcome"])
REQUEST_SECONDS = Histogram(
    "postroom_request_seconds",
    "How long a request takes, without the wait that it asked for.",
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 5, 30),
)
DROPPED = Counter("postroom_requests_dropped_total", "Requests whose reply subject was not the caller's own.")
VERDICTS = Counter("postroom_verdicts_total", "Decisions on outgoing mail.", ["tenant", "verdict", "rule"])
LOCKS = Counter("postroom_locks_tripped_total", "Mails that a loop lock refused or held.", ["tenant", "lock"])
LOGINS = Counter("postroom_agent_logins_total", "Logins of agents and operators.", ["outcome"])
PROVIDER_FAILING = Gauge("postroom_oidc_provider_failing", "1 while the identity provider's keys cannot be fetched.")
DISCONNECTS = Counter("postroom_agent_disconnects_total", "Connections cut for a changed key or grant, or a flood.")

OUTBOX = Gauge(
    "postroom_outbox_mails",
    "Unfinished outgoing mail. Queued mail that waits for its `send_at` is `scheduled`.",
    ["tenant", "state"],
)
OUTBOX_OLDEST = Gauge("postroom_outbox_oldest_seconds", "The age of the oldest queued mail, unless paused.", ["tenant"])
FOLLOW_UP_WORK = Gauge("postroom_outbox_chores", "Outgoing mail that is still owed an event, a flag or a copy in Sent.")
BACKLOG = Gauge("postroom_feed_backlog", "Unacknowledged events in the tenant's feeds.", ["tenant"])
SET_ASIDE = Gauge("postroom_feed_set_aside", "Events that an agent failed on at every try.", ["tenant"])
RETENTION_USED = Gauge(
    "postroom_feed_retention_used_ratio",
    "The age of the oldest unfinished event, as a part of the retention.",
    ["tenant"],
)
WEBHOOKS = Gauge("postroom_webhooks", "Webhooks by state, for the tenants that have any.", ["tenant", "state"])
UNOWNED = Gauge("postroom_mailboxes_unowned", "Mailboxes that no live worker owns.")
STORE_USED = Gauge("postroom_store_used_ratio", "How much of its bound a stream or bucket uses.", ["store"])
JETSTREAM_UP = Gauge("postroom_jetstream_up", "1 while every store answers.")
COPIES_MISSING = Gauge("postroom_nats_copies_missing", "The most copies that a store lacks, as NATS nodes are lost.")
CERTIFICATE_EXPIRY = Gauge(
    "postroom_nats_certificate_expiry_timestamp_seconds",
    "When the connected NATS node's certificate ends. 0 without TLS.",
)
SHARE_TIGHT = Gauge(
    "postroom_share_nearly_used", "1 while a tenant has used most of its share of a store.", ["tenant", "store"]
)

LOGINS.labels("ok")
LOGINS.labels("refused")


def start_tenant(tenant: str) -> None:
    for outcome in ("ok", *ErrorCode):
        REQUESTS.labels(tenant, outcome)
    for rule, verdict in OUTCOME_OF.items():
        VERDICTS.labels(tenant, verdict, rule)
    for stream in stores.SHARED:
        SHARE_TIGHT.labels(tenant, stream.name)
    for lock in LOCK_OF.values():
        LOCKS.labels(tenant, lock)
