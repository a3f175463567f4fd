"""`postroom webhook secret`."""

from typing import Annotated

import typer

from postroom.cli import output, session
from postroom.cli.arguments import AgentName, duration
from postroom.contract.errors import Invalid


async def secret(
    agent: AgentName,
    rotate: Annotated[bool, typer.Option("--rotate", help="Make a new one.")] = False,
    overlap: Annotated[
        str | None, typer.Option(help="How long the old one signs too. By default a day; 0 if it has leaked.")
    ] = None,
) -> None:
    """Print the secret that an agent's webhook is signed with, or make a new one.

    Examples:
      postroom webhook secret acme.helper
      postroom webhook secret acme.helper --rotate --overlap 1h
    """
    if overlap and not rotate:
        raise Invalid("--overlap goes with --rotate.")
    seconds = None if overlap is None else 0 if overlap.strip() in ("0", "0s") else duration(overlap, "--overlap")
    async with session.admin() as admin:
        found = await admin.webhook_secret(agent, rotate=rotate, overlap=seconds)
    if found.overlap_until:
        output.note(f"An earlier secret signs too, until {found.overlap_until:%Y-%m-%d %H:%M} UTC.")
    output.show(found, found.secret)
