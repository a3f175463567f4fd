"""The commands that find what is wrong with a mailbox, and try again."""

from typing import Annotated

import typer

from postroom.cli import exits, output, session
from postroom.cli.arguments import Target
from postroom.contract import operations
from postroom.contract.errors import Unavailable
from postroom.contract.operations import Finding


async def retry(target: Target) -> None:
    """Make workers and senders read the secret again, and try a parked login now.

    Examples:
      postroom mailbox retry acme.support
    """
    done = await session.ask_as_operator(operations.MAILBOX_RETRY, target=target)
    output.show(done, f"Trying {output.counted(done.count, 'mailbox')} again. `postroom status` shows the outcome.")


async def doctor(
    mailbox: Annotated[str | None, typer.Argument(help="<tenant>.<mailbox>, to test its IMAP and SMTP login.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Also try the mail server in scratch folders.")] = False,
) -> None:
    """Test NATS, Vault and one mailbox's logins, from where the services run. Exits with 1 if a test fails.

    With --full it also saves, finds, flags, moves and erases mail of its own in two scratch folders, and removes
    them. It sends nothing. That report names no host, login, address or folder, so it can go into a bug report.

    Examples:
      postroom doctor
      postroom doctor acme.support
      postroom doctor --full acme.support
    """
    try:
        with output.progress("Testing"):
            asking = session.ask_as_operator(operations.DOCTOR, mailbox=mailbox, full=full or None)
            findings = (await asking).findings
    except Unavailable as error:
        fix = "Start NATS and the policy service, or correct POSTROOM_URL. Nothing else can be tested without them."
        findings = [Finding(check="nats", ok=False, detail=error.message, fix=fix)]
    lines = []
    for each in findings:
        outcome = "WARN" if each.warning else "ok" if each.ok else "FAILED"
        lines.append(f"{outcome:6}  {each.check}: {each.detail}")
        if each.fix:
            lines.append(f"        Fix: {each.fix}")
    output.show({"findings": findings}, "\n".join(map(output.one_line, lines)))
    if not all(each.ok for each in findings):
        raise typer.Exit(exits.NO)
