"""The metrics of the leases service."""

from prometheus_client import Counter, Gauge, Histogram

ISSUED = Counter("postroom_leases_issued_total", "Leases issued.", ["tenant"])
REVOKED = Counter("postroom_leases_revoked_total", "Leases revoked before their end.", ["tenant"])
ISSUE_SECONDS = Histogram(
    "postroom_lease_issue_seconds", "How long it takes to issue a lease.", buckets=(0.025, 0.1, 0.25, 1, 5)
)
VAULT_UP = Gauge("postroom_vault_up", "1 while Vault answers and takes the leases service's own token.")
REFRESHES = Counter("postroom_oauth_refreshes_total", "Requests for an OAuth2 access token.", ["tenant", "outcome"])
CONNECTS = Counter("postroom_connect_attempts_total", "Attempts to connect a mailbox at a link.", ["tenant", "outcome"])


def start_tenant(tenant: str) -> None:
    ISSUED.labels(tenant)
    REVOKED.labels(tenant)
    for outcome in ("ok", "refused", "unavailable"):
        REFRESHES.labels(tenant, outcome)
    for outcome in ("ok", "failed"):
        CONNECTS.labels(tenant, outcome)
