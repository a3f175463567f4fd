"""The commands that follow outgoing mail, and the words in which every command describes it."""

from typing import Annotated

import typer

from postroom.cli import exits, output, session
from postroom.cli.arguments import InMailbox
from postroom.cli.session import ask_as_operator
from postroom.contract import actions
from postroom.contract.outgoing import UNDELIVERED, Outgoing, State
from postroom.contract.results import Outbox

OutgoingId = Annotated[str, typer.Argument(metavar="ID", show_default=False, help="The outgoing mail's id.")]
Wait = Annotated[float, typer.Option(min=0, max=300, help="Seconds to wait for the mail to leave the queue.")]
MailboxOption = Annotated[
    str | None,
    typer.Option("--mailbox", "--server", "-m", help="The mailbox's id, or for an operator <tenant>.<mailbox>."),
]
Tenant = Annotated[str | None, typer.Option(help="For an operator: only this tenant's.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=200, help="The most mails to list.")]
Before = Annotated[str | None, typer.Option(help="Go on from the `next` of the page before.")]


def show_state(outgoing: Outgoing) -> None:
    if outgoing.dry_run:
        head = f"Dry run: it would be {'held' if outgoing.state is State.HELD else 'sent'}"
    else:
        head = f"{'The earlier mail ' * outgoing.repeated}{outgoing.id} is {outgoing.state}"
    if outgoing.state in (State.UNCERTAIN, State.FAILED):
        head += f" after attempt {outgoing.attempts}"
    lines = [
        head + (f": {outgoing.reason}" if outgoing.reason else "."),
        *(
            f"  {each.address}: {each.rule if outgoing.dry_run else each.state}"
            + (f" ({each.reason})" if each.reason else "")
            for each in outgoing.recipients
        ),
        *(f"Warning: {warning}" for warning in outgoing.warnings),
    ]
    output.show(outgoing, "\n".join(map(output.one_line, lines)))


def report(outgoing: Outgoing) -> None:
    """Say what became of a mail that was meant to go out. Held and queued mail is no failure."""
    show_state(outgoing)
    if outgoing.state in {*UNDELIVERED, State.UNCERTAIN}:
        raise typer.Exit(exits.UNDELIVERED)


def show_page(page: Outbox, empty: str) -> None:
    rows = (
        (
            each.id,
            each.state,
            each.created,
            f"{each.tenant}.{each.mailbox}",
            each.agent,
            [recipient.address for recipient in each.recipients],
            each.subject,
            each.reason,
        )
        for each in page.outgoing
    )
    headings = ("id", "state", "created", "mailbox", "agent", "recipients", "subject", "reason")
    more = f"There may be more: --before {page.next}" if page.next else ""
    output.show(page, "\n".join(filter(None, [output.table(headings, rows, empty), more])))


async def list_outbox(
    state: Annotated[State | None, typer.Option(case_sensitive=False, help="Only mail in this state.")] = None,
    mailbox: MailboxOption = None,
    tenant: Tenant = None,
    limit: Limit = 50,
    before: Before = None,
) -> None:
    """List outgoing mail, newest first.

    Examples:
      postroom outbox list
      postroom outbox list --state uncertain
    """
    chosen = {"state": state, "mailbox": mailbox, "tenant": tenant, "limit": limit, "before": before}
    show_page(await ask_as_operator(actions.LIST_OUTBOX, **chosen), "No outgoing mail.")


async def show_outgoing(id: OutgoingId, mailbox: MailboxOption = None, wait: Wait = 0) -> None:
    """Show what became of one outgoing mail, for each recipient.

    Examples:
      postroom outbox show ID --wait 30
    """
    show_state(await ask_as_operator(actions.OUTBOX, id=id, mailbox=mailbox, wait=wait))


async def cancel(id: OutgoingId, where: InMailbox) -> None:
    """Withdraw this agent's own mail while it is scheduled, queued or held.

    Examples:
      postroom cancel ID
    """
    async with session.agent(where.name) as client:
        outgoing = await client.cancel(id)
    show_state(outgoing)
