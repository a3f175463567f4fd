"""The metrics of the worker. No series is added by a healthy mailbox."""

import functools
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from postroom.contract.events import MailboxState
from postroom.mail.converter import Failure

MOST_NAMED = 50

MAILBOXES = Gauge("postroom_mailboxes", "Mailboxes that this worker owns, by state.", ["state"])
UNHEALTHY = Gauge(
    "postroom_mailbox_unhealthy",
    f"1 for each mailbox that is failing, up to {MOST_NAMED} a worker.",
    ["tenant", "mailbox", "state"],
)
MEMBER = Gauge("postroom_worker_member", "1 while this worker can renew its membership, and so may own mailboxes.")
ARRIVAL_SECONDS = Histogram(
    "postroom_arrival_to_event_seconds",
    "From the mail server's notice of a new mail until JetStream has stored its event.",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300),
)
ANNOUNCED = Counter("postroom_messages_announced_total", "Message events stored.", ["tenant"])
DEGRADED = Counter("postroom_messages_degraded_total", "Mails that could not be fetched whole.", ["tenant"])
HELD_BACK = Gauge("postroom_folders_held_back", "Folders whose mail waits because JetStream does not store events.")
RECONNECTS = Counter("postroom_imap_reconnects_total", "Times that a watcher lost its connection.", ["tenant"])
LOGINS = Counter("postroom_imap_logins_total", "IMAP logins tried.", ["tenant", "outcome"])
CONNECTIONS = Gauge("postroom_imap_connections", "Open IMAP connections.")
CONVERSION_FAILURES = Counter(
    "postroom_conversion_failures_total", "Conversions that met a parser's bug, a limit or a crash.", ["cause"]
)

for _state in ("starting", *get_args(MailboxState)):
    MAILBOXES.labels(_state)
for _cause in get_args(Failure):
    CONVERSION_FAILURES.labels(_cause)


@functools.cache
def start_tenant(tenant: str) -> None:
    for counter in (ANNOUNCED, DEGRADED, RECONNECTS):
        counter.labels(tenant)
    for outcome in ("ok", "refused", "unreachable"):
        LOGINS.labels(tenant, outcome)
