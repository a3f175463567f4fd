"""The commands that change one tenant, mailbox or agent at a time, for an operator or the tenant's admin."""

from pathlib import Path
from typing import Annotated

import typer

from postroom.cli import output, session
from postroom.cli.arguments import AgentName, IfRevision
from postroom.cli.operator.fleet import as_yaml, read_yaml
from postroom.client.admin import Admin
from postroom.contract.errors import NotFound
from postroom.contract.fleet import Agent, Mailbox
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.tenants import Revised

TenantId = Annotated[str, typer.Argument(show_default=False, help="The tenant's id.")]
OwnTenant = Annotated[str | None, typer.Argument(help="The tenant's id. Its admin may leave it out.")]
MailboxName = Annotated[str, typer.Argument(show_default=False, help="<tenant>.<mailbox>.")]
Settings = Annotated[
    Path, typer.Argument(show_default=False, help="Its settings, as YAML or JSON in a file, or - for stdin.")
]
_Limit = int | None


async def put_tenant(
    tenant: TenantId,
    mailboxes: Annotated[_Limit, typer.Option(help="The most mailboxes.")] = None,
    agents: Annotated[_Limit, typer.Option(help="The most agents.")] = None,
    storage_mb: Annotated[_Limit, typer.Option(help="The most that Postroom stores for it.")] = None,
    sends_per_day: Annotated[_Limit, typer.Option(help="The most mails that it may send in 24 hours.")] = None,
    no_quota: Annotated[bool, typer.Option("--no-quota", help="Lift every limit that is not given.")] = False,
    people: Annotated[str | None, typer.Option(help="Who belongs to it, as in group:acme,email:*@acme.com.")] = None,
    if_revision: IfRevision = None,
) -> None:
    """Make a tenant, or change its quota or its people. A limit that is not given stays as it is.

    Examples:
      postroom tenant put globex --mailboxes 50 --sends-per-day 5000
    """
    given = {"mailboxes": mailboxes, "agents": agents, "storage_mb": storage_mb, "sends_per_day": sends_per_day}
    quota = {name: limit for name, limit in given.items() if limit is not None}
    async with session.admin() as admin:
        if quota and not no_quota:
            quota = await _quota_of(admin, tenant) | quota
        entries = None if people is None else [entry for entry in people.split(",") if entry.strip()]
        limits = quota if quota or no_quota else None
        _show(await admin.put_tenant(tenant, limits, people=entries, if_revision=if_revision))


async def _quota_of(admin: Admin, tenant: str) -> dict[str, int]:
    try:
        return (await admin.usage(tenant)).quota.model_dump(exclude_none=True)
    except NotFound:
        return {}


async def show_tenant(tenant: OwnTenant = None) -> None:
    """Print a tenant's settings and their revision. Settings at their defaults are left out.

    Examples:
      postroom tenant show acme
    """
    async with session.admin() as admin:
        stored = await admin.get_tenant(tenant)
    output.show(stored, f"# {stored.tenant}, at revision {stored.revision}\n{as_yaml(stored.settings)}".rstrip())


async def remove_tenant(tenant: TenantId, if_revision: IfRevision = None) -> None:
    """Remove a tenant, and revoke its keys. Its secrets stay until `postroom purge`.

    Examples:
      postroom tenant remove globex
    """
    async with session.admin() as admin:
        _show(await admin.remove_tenant(tenant, if_revision=if_revision))


async def usage(tenant: OwnTenant = None) -> None:
    """Show what a tenant uses, beside its quota.

    Examples:
      postroom tenant usage acme
    """
    async with session.admin() as admin:
        used = await admin.usage(tenant)
    rows = (
        ("mailboxes", used.mailboxes, used.quota.mailboxes),
        ("agents", used.agents, used.quota.agents),
        ("storage, MB", used.storage_mb, used.quota.storage_mb),
        ("mails in, 24 hours", used.mails_in, None),
        ("mails out, 24 hours", used.mails_out, used.quota.sends_per_day),
    )
    output.show(used, output.table((used.tenant, "used", "quota"), rows, ""))


async def put_mailbox(mailbox: MailboxName, file: Settings, if_revision: IfRevision = None) -> None:
    """Add a mailbox, or replace all of its settings. The rest of the tenant stays as it is.

    Examples:
      echo "{address: sales@acme.test, reply_to_sender: true}" | postroom mailbox put acme.sales -
    """
    ref, settings = MailboxRef.parse(mailbox.lower()), read_yaml(Mailbox, file)
    async with session.admin() as admin:
        _show(await admin.put_mailbox(*ref, settings, if_revision=if_revision))


async def connect_link(
    mailbox: MailboxName,
    return_url: Annotated[str | None, typer.Option(help="Where the page offers to go afterwards.")] = None,
) -> None:
    """Make a single-use link at which a mailbox's owner signs in or gives an app password.

    Examples:
      postroom mailbox link acme.support --return-url https://app.acme.test/settings
    """
    async with session.admin() as admin:
        link = await admin.connect_link(*MailboxRef.parse(mailbox.lower()), return_url=return_url)
    output.note(f"It works once, until {link.expires:%Y-%m-%d %H:%M} UTC. Give it only to the mailbox's owner.")
    output.show(link, link.url)


async def remove_mailbox(mailbox: MailboxName, if_revision: IfRevision = None) -> None:
    """Remove a mailbox, and every grant on it. Its mail stays on its server, and its secret until `postroom purge`.

    Examples:
      postroom mailbox remove acme.sales
    """
    async with session.admin() as admin:
        _show(await admin.remove_mailbox(*MailboxRef.parse(mailbox.lower()), if_revision=if_revision))


async def put_agent(agent: AgentName, file: Settings, if_revision: IfRevision = None) -> None:
    """Add an agent, or replace all of its settings. The rest of the tenant stays as it is.

    Examples:
      echo "{mailboxes: {support: [read, write]}, feed: [turn]}" | postroom agent put acme.helper -
      echo "admin: true" | postroom agent put acme.owner -
    """
    caller, settings = Caller.parse(agent.lower()), read_yaml(Agent, file)
    async with session.admin() as admin:
        _show(await admin.put_agent(*caller, settings, if_revision=if_revision))


async def remove_agent(agent: AgentName, if_revision: IfRevision = None) -> None:
    """Remove an agent with its feed, and revoke its keys.

    Examples:
      postroom agent remove acme.helper
    """
    async with session.admin() as admin:
        _show(await admin.remove_agent(*Caller.parse(agent.lower()), if_revision=if_revision))


def _show(revised: Revised) -> None:
    outcome = "Stored." if revised.changed else "No changes."
    state = f"is at revision {revised.revision}" if revised.revision else "is removed"
    output.show(
        revised, "\n".join([f"{outcome} {revised.tenant} {state}.", *(f"Warning: {each}" for each in revised.warnings)])
    )
