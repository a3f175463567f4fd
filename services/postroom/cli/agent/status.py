"""`postroom status`: an agent's own mailbox, or for an operator every mailbox of the fleet."""

from typing import Annotated, Literal

import typer

from postroom.cli import output, session
from postroom.cli.arguments import AnyTarget, InFolder
from postroom.client.settings import ClientSettings
from postroom.contract import operations
from postroom.contract.events import MailboxState

State = Literal[MailboxState, "starting", "unowned", "unhealthy"]


async def status(
    where: InFolder,
    target: AnyTarget = None,
    state: Annotated[State | None, typer.Option(help="For an operator: only mailboxes in this state.")] = None,
    search: Annotated[str | None, typer.Option(help="For an operator: text in the id or address.")] = None,
) -> None:
    """For an agent, show its mailbox's state and counts. For an operator, show every mailbox of the fleet.

    An operator sees each one's state, owner, last sync, lease expiry and last error, and how much unread mail is
    hidden from agents because it is the mailbox's own (Echo) or from outside `intake`. The webhooks follow.

    Examples:
      postroom status
      postroom status acme --state unhealthy
    """
    _, key = session.operator_login(ClientSettings.load())
    names_own = bool(where.folder_name or (where.name and "." not in where.name))
    if target or state or search or (not names_own and await session.is_operator(key)):
        await _fleet_status(target or where.name, state, search)
        return
    async with session.agent(where.name) as client:
        found = await client.status(where.folder_name)
    output.show(found, output.fields({name.capitalize(): value for name, value in found}))


async def _fleet_status(target: str | None, state: str | None, search: str | None) -> None:
    pages = await session.all_pages(operations.HEALTH, target=target, state=state, search=search)
    mailboxes = [each for page in pages for each in page.mailboxes]
    health = pages[-1].model_copy(update={"mailboxes": mailboxes, "webhooks": pages[0].webhooks})
    rows = (
        (
            f"{each.tenant}.{each.mailbox}",
            each.state + (", paused" if each.paused else ""),
            each.owner,
            each.last_sync,
            each.lease_expires,
            each.unread,
            each.hidden_own,
            each.hidden_intake,
            each.reason or each.last_error,
        )
        for each in health.mailboxes
    )
    headings = ("mailbox", "state", "owner", "last sync", "lease expires", "unread", "echo hides", "intake hides")
    counts = [f"{count} {name}" for name, count in health.counts.items() if count]
    summary = ", ".join([*counts, output.counted(len(health.workers), "worker")])
    advice = [f"{each.tenant}.{each.mailbox}: {each.advice}" for each in health.mailboxes if each.advice]
    text = "\n".join([output.table((*headings, "last error"), rows, "No mailboxes."), *advice, summary])
    webhooks = output.table(
        ("webhook", "host", "state", "last success", "failing since", "error"),
        (
            (each.agent, each.host, each.state, each.last_success, each.failing_since, each.error)
            for each in health.webhooks
        ),
    )
    output.show(health, "\n\n".join(filter(None, [text, webhooks])))
