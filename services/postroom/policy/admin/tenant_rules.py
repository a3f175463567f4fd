"""What one mailbox or agent must meet to join a tenant, beyond its own model. No I/O.

An admin is a customer, so what it stores is bounded even where the operator has set no quota.
"""

from collections.abc import Mapping

from postroom.contract.errors import Forbidden, Invalid, RateLimited, TooLarge
from postroom.contract.fleet import Agent, Mailbox, Tenant
from postroom.contract.wire import Model

ADMINS_QUOTA = 500
"""How many mailboxes, and how many agents, an admin may make in a tenant that has no quota for them."""
ADMINS_SETTINGS_BYTES = 32 * 1024


def check_mailbox(tenant: Tenant, name: str, mailbox: Mailbox, *, by_admin: bool) -> None:
    _check_room("mailboxes", tenant.quota.mailboxes, tenant.mailboxes, name, mailbox, by_admin)


def check_agent(tenant: Tenant, name: str, agent: Agent, *, by_admin: bool) -> None:
    if problem := tenant.problem_with(agent):
        raise Invalid(f"settings.{problem}.")
    before = tenant.agents.get(name) or Agent()
    if by_admin and agent.requests_per_second not in (None, before.requests_per_second):
        raise Forbidden("settings.requests_per_second: all tenants share policy's time, so only an operator sets it.")
    _check_room("agents", tenant.quota.agents, tenant.agents, name, agent, by_admin)


def without_grant(agent: Agent, mailbox: str) -> Agent:
    kept = {name: scopes for name, scopes in agent.mailboxes.items() if name != mailbox}
    return agent.model_copy(update={"mailboxes": kept})


def _check_room(
    kind: str, quota: int | None, present: Mapping[str, Model], name: str, settings: Model, by_admin: bool
) -> None:
    if by_admin and len(settings.model_dump_json(exclude_defaults=True).encode()) > ADMINS_SETTINGS_BYTES:
        raise TooLarge(f"settings: at most {ADMINS_SETTINGS_BYTES // 1024} KiB as JSON. An operator can store more.")
    limit = ADMINS_QUOTA if quota is None and by_admin else quota
    if limit is not None and name not in present and len(present) >= limit:
        raise RateLimited(
            f"quota.{kind}: the tenant may have {limit}, so nothing was added. Remove one, or ask an operator.",
            retryable=False,
        )
