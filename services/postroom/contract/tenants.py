"""The requests and results by which tenants, mailboxes and agents are changed one at a time."""

from typing import Annotated

from pydantic import Field

from postroom.contract.fleet import Agent, Mailbox, TenantQuota
from postroom.contract.ids import Id
from postroom.contract.wire import Input, Model

IfRevision = Annotated[int | None, Field(ge=0)]


class InTenant(Input):
    tenant: Id | None = None
    """An operator must name it. A tenant's admin may leave it out."""


class ChangeTenant(InTenant):
    if_revision: IfRevision = None
    """If given, the request fails with `conflict` unless the tenant is at this `revision`. A new tenant is at 0."""


class PutTenant(ChangeTenant):
    quota: TenantQuota | None = None
    """It replaces the whole quota. If it is left out, the tenant keeps the one that it has."""


class ChangeMember(ChangeTenant):
    id: Id


class PutMailbox(ChangeMember):
    settings: Mailbox
    """As in the fleet file. They replace all of the mailbox's settings."""


class PutAgent(ChangeMember):
    settings: Agent
    """As in the fleet file. They replace all of the agent's settings."""


class GetTenant(InTenant):
    after: str | None = Field(None, max_length=100)
    """The `next` of the page before."""


class TenantSettings(Model):
    quota: TenantQuota
    mailboxes: dict[str, Mailbox]
    agents: dict[str, Agent]


class StoredTenant(Model):
    tenant: str
    revision: int
    """It rises with every change of the tenant, though not always by one."""
    settings: TenantSettings
    next: str | None = None
    """Set if the tenant has more mailboxes and agents than fit one answer."""


class Revised(Model):
    tenant: str
    revision: int
    """The tenant's revision after the change. It is 0 once the tenant is removed."""
    changed: bool
    """False if all was as asked already."""
    warnings: list[str] = Field(default_factory=list)


class TenantUsage(Model):
    tenant: str
    quota: TenantQuota
    mailboxes: int
    agents: int
    storage_mb: float
    """What Postroom stores for the tenant. Mail on its mail servers is not counted."""
    mails_in: int
    """The mails that were announced in the last 24 hours."""
    mails_out: int
    """The mails that were accepted for sending in the last 24 hours. `sends_per_day` bounds this."""
