"""The commands that decide on held mail, for an operator or an agent with `approve`.

What is shown is all that would go out: every envelope recipient, every header, and the source of every text part.
"""

from typing import Annotated

import typer

from postroom.cli import output, saving, session
from postroom.cli.agent.outbox import (
    Before,
    Limit,
    MailboxOption,
    OutgoingId,
    Tenant,
    Wait,
    report,
    show_page,
    show_state,
)
from postroom.cli.arguments import Reason
from postroom.cli.session import ask_as_operator
from postroom.client.calls import preview_chunks
from postroom.contract import actions
from postroom.contract.outgoing import State
from postroom.contract.results import Previewed


async def list_held(
    mailbox: MailboxOption = None, tenant: Tenant = None, limit: Limit = 50, before: Before = None
) -> None:
    """List the mail that waits for approval, newest first, with why it is held.

    Examples:
      postroom approvals list
      postroom approvals list --tenant acme --json
    """
    chosen = {"state": State.HELD, "mailbox": mailbox, "tenant": tenant, "limit": limit, "before": before}
    show_page(await ask_as_operator(actions.LIST_OUTBOX, **chosen), "No mail is held.")


async def show_held(
    id: OutgoingId,
    mailbox: MailboxOption = None,
    raw: Annotated[bool, typer.Option("--raw", help="Write the exact bytes to a pipe or file.")] = False,
) -> None:
    """Show exactly what a held mail would send, and to whom. Characters that draw nothing are spelled out.

    Examples:
      postroom approvals show ID
      postroom approvals show ID --raw > held.eml
    """
    if raw:
        async with session.operator(or_agent=True) as connection:
            await saving.pipe(preview_chunks(connection, 0, id=id, mailbox=mailbox))
    else:
        preview = await ask_as_operator(actions.PREVIEW, id=id, mailbox=mailbox)
        output.show(preview, spelled_out(preview))


def spelled_out(preview: Previewed) -> str:
    outgoing = preview.outgoing
    about = {
        "Id": outgoing.id,
        "State": outgoing.state,
        "Why": outgoing.reason,
        "Mailbox": f"{outgoing.tenant}.{outgoing.mailbox}",
        "Agent": f"{outgoing.agent} ({outgoing.action})",
        "Expires": outgoing.expires,
    }
    lines = [output.fields(about), "", "Goes to, blind copies included:"]
    lines += [_quoted(f"{each.address}  ({each.rule})") for each in outgoing.recipients]
    lines += ["", "Header:", *(_quoted(f"{name}: {output.one_line(value)}") for name, value in preview.headers)]
    for number, part in enumerate(preview.parts, 1):
        named = [part.content_type, *filter(None, [part.filename]), output.size(part.size), f"SHA-256 {part.sha256}"]
        lines += ["", output.revealed(f"Part {number}: {output.cell(named)}")]
        if part.text is not None:
            lines.append(_quoted(part.text.rstrip("\r\n")))
        if part.truncated:
            lines.append("THERE IS MORE IN THIS PART THAN IS SHOWN. --raw gives all of it.")
    lines += ["", f"To send exactly this: postroom approvals approve {outgoing.id} --digest {preview.digest}"]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """Behind a bar, the agent's text cannot pass for a line of ours."""
    return "\n".join(f"  | {line}" for line in output.revealed(text).split("\n"))


async def approve(
    id: OutgoingId,
    mailbox: MailboxOption = None,
    digest: Annotated[str | None, typer.Option(help="Refuse unless it is the mail that `show` gave this for.")] = None,
    reason: Reason = None,
    body: Annotated[str | None, typer.Option(help="A corrected text to send in place of the agent's.")] = None,
    wait: Wait = 10,
) -> None:
    """Let a held mail go out. It is sent once, however many approve it.

    Examples:
      postroom approvals approve ID
    """
    given = {"mailbox": mailbox, "digest": digest, "reason": reason, "body": body}
    report(await ask_as_operator(actions.APPROVE, id=id, wait=wait, **given))


async def reject(id: OutgoingId, mailbox: MailboxOption = None, reason: Reason = None) -> None:
    """Refuse a held mail for good. Its agent is told, with the reason.

    Examples:
      postroom approvals reject ID --reason "We give no discounts by mail."
    """
    show_state(await ask_as_operator(actions.REJECT, id=id, mailbox=mailbox, reason=reason))
