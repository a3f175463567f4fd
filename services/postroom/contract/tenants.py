"""The requests and results by which tenants, mailboxes and agents are changed one at a time."""

import re
from datetime import datetime
from typing import Annotated

from pydantic import Field, field_validator

from postroom.contract.fleet import Agent, Mailbox, TenantQuota
from postroom.contract.ids import Id
from postroom.contract.people import People
from postroom.contract.wire import Input, Model

IfRevision = Annotated[int | None, Field(ge=0)]
_WEB_URL = re.compile(r"https?://(?:[a-z0-9.-]+|\[::1\])(?::[0-9]{1,5})?(?:[/?#][!-~]*)?", re.IGNORECASE | re.ASCII)


class InTenant(Input):
    tenant: Id | None = None
    """An operator must name it. A tenant's admin may leave it out."""


class ChangeTenant(InTenant):
    if_revision: IfRevision = None
    """If given, the request fails with `conflict` unless the tenant is at this `revision`. A new tenant is at 0."""


class PutTenant(ChangeTenant):
    quota: TenantQuota | None = None
    """It replaces the whole quota. If it is left out, the tenant keeps the one that it has."""
    people: People | None = None
    """Who belongs to it, as in the fleet file. If it is left out, the tenant keeps the list that it has."""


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


class CreateConnectLink(InTenant):
    id: Id
    """The mailbox, which must be in the fleet."""
    return_url: str | None = Field(None, max_length=1000)
    """Where the page offers to go once the mailbox is connected."""

    @field_validator("return_url")
    @classmethod
    def _is_web_url(cls, url: str | None) -> str | None:
        if url is not None and not _WEB_URL.fullmatch(url):
            raise ValueError("must be an https:// or http:// URL in ASCII, with no login and no spaces")
        return url


class ConnectLink(Model):
    url: str
    """Whoever has it can replace the mailbox's secret, once."""
    expires: datetime


class TenantSettings(Model):
    quota: TenantQuota
    people: People = ()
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
