"""Keep a tenant's admin within its tenant. An action is closed to admins until it has a row here. No I/O.

A request that names a tenant, or something in one, must name the admin's own, which is also the default. An action that
takes a bare id looks it up through `Call.oversees`.
"""

from typing import TypeVar

from postroom.contract.errors import Forbidden
from postroom.contract.wire import Model

Q = TypeVar("Q", bound=Model)

_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("get_tenant", "usage", "connect_link", "fleet", "audit"), ("tenant",)),
    **dict.fromkeys(("put_mailbox", "remove_mailbox", "put_agent", "remove_agent"), ("tenant",)),
    **dict.fromkeys(("key_create", "policy_check", "feed_replay", "feed_backfill"), ("agent",)),
    **dict.fromkeys(("key_list", "health", "feed_list", "pause", "resume", "mailbox_retry", "purge"), ("target",)),
    **dict.fromkeys(("doctor", "hand_back", "outbox", "preview", "approve", "reject"), ("mailbox",)),
    **dict.fromkeys(("outbox_retry", "outbox_cancel", "outbox_confirm"), ("mailbox",)),
    "list_outbox": ("tenant", "mailbox"),
    "list_threads": ("mailbox",),
    "webhook_secret": ("agent",),
    **dict.fromkeys(("mailboxes", "key_revoke"), ()),
}
"""For each action, the fields that start with a tenant."""
FOR_ADMINS = frozenset(_FIELDS)


def within(tenant: str, action: str, request: Q) -> Q:
    """The request with its defaults narrowed to the tenant. The refusal is the same whether or not the other exists."""
    narrowed: dict[str, str] = {}
    for field in _FIELDS[action]:
        if not (named := (getattr(request, field) or "").strip().lower()):
            narrowed |= {field: tenant} if field in ("tenant", "target") else {}
        elif field in ("agent", "mailbox") and "." not in named:
            narrowed[field] = f"{tenant}.{named}"
        elif named.partition(".")[0] == tenant:
            narrowed[field] = named
        else:
            raise Forbidden(f"{field}: this key is an admin of {tenant}, and reaches no other tenant.")
    return request.model_copy(update=narrowed)
