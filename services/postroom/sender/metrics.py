"""The metrics of the sender."""

import functools

from prometheus_client import Counter, Gauge, Histogram

ATTEMPTS = Counter("postroom_smtp_attempts_total", "Attempts to submit a mail.", ["tenant", "outcome"])
LOGINS = Counter("postroom_smtp_logins_total", "Attempts to log in to an SMTP server.", ["tenant", "outcome"])
CONNECTIONS = Gauge("postroom_smtp_connections", "Open SMTP connections.")
PARKED = Gauge("postroom_sender_parked_mailboxes", "Mailboxes whose queued mail waits for a login or a quota.")
ACCEPT_TO_SENT = Histogram(
    "postroom_accept_to_sent_seconds",
    "From a mail's acceptance to the server's 250, for mail that needed no person's decision.",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600),
)


@functools.cache
def start_tenant(tenant: str) -> None:
    for outcome in ("sent", "deferred", "failed", "uncertain"):
        ATTEMPTS.labels(tenant, outcome)
    for outcome in ("ok", "refused", "no_secret", "unreachable"):
        LOGINS.labels(tenant, outcome)
