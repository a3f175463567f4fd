"""Read what an operator names, and say so when it is not in the fleet."""

from postroom.contract.errors import Invalid, NotFound
from postroom.contract.ids import Caller, MailboxRef, is_id
from postroom.runtime.registry import Registry
from postroom.runtime.tenant_record import TenantRecord


def parse_target(text: str) -> tuple[str, str | None]:
    """A tenant, or a tenant and one of its mailboxes."""
    tenant, dot, mailbox = text.strip().lower().partition(".")
    if not is_id(tenant) or (dot and not is_id(mailbox)):
        raise Invalid(f"{text[:140]!r} is neither a tenant nor <tenant>.<mailbox>.")
    return tenant, mailbox or None


def target_name(tenant: str, mailbox: str | None) -> str:
    return f"{tenant}.{mailbox}" if mailbox else tenant


def is_in_fleet(registry: Registry, tenant: str, mailbox: str | None) -> bool:
    return registry.mailbox(MailboxRef(tenant, mailbox)) is not None if mailbox else tenant in registry.tenants


async def known_tenant(registry: Registry, name: str | None) -> tuple[str, TenantRecord]:
    if name is None:
        raise Invalid("tenant: required of an operator.")
    await registry.sync()
    if name not in registry.tenants:
        raise NotFound(f"tenant: the fleet has no tenant {name}.")
    return name, registry.tenants[name]


async def known_target(registry: Registry, text: str) -> tuple[str, str | None]:
    await registry.sync()
    tenant, mailbox = parse_target(text)
    if not is_in_fleet(registry, tenant, mailbox):
        raise NotFound(f"The fleet has no {'mailbox' if mailbox else 'tenant'} {target_name(tenant, mailbox)}.")
    return tenant, mailbox


async def known_agent(registry: Registry, text: str) -> Caller:
    await registry.sync()
    caller = Caller.parse(text.strip().lower())
    if registry.agent(caller) is None:
        raise NotFound(f"The fleet has no agent {caller}. Add it with `postroom apply`, or with `put_agent`.")
    return caller
