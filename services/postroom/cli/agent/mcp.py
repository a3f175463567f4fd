"""`postroom mcp`: an MCP server on standard input and output."""

import asyncio
from functools import partial
from typing import Annotated

import typer

from postroom.cli import output
from postroom.client.connection import Connection
from postroom.client.handling import Handling
from postroom.client.settings import ClientSettings
from postroom.contract.results import ClaimedTurn
from postroom.gateway.mcp_server import Host, Tools, serve_stdio
from postroom.runtime.logs import configure_logs


def mcp(
    tools: Annotated[
        Tools, typer.Option(help="`core` is at most eight tools that work by thread, in short text.")
    ] = "all",
) -> None:
    """Serve the mailboxes to an MCP host, on standard input and output. It lists the tools that the key's scopes allow.

    Give the host the command `postroom mcp`, with POSTROOM_URL and POSTROOM_API_KEY in its environment.

    Examples:
      POSTROOM_API_KEY=pr_acme.helper.… postroom mcp --tools core
    """
    output.JSON.set(False)  # Standard output belongs to the protocol, so a refusal goes only to standard error.
    configure_logs("mcp", "warning")
    asyncio.run(_serve(ClientSettings.load(), tools))


async def _serve(settings: ClientSettings, tools: Tools) -> None:
    log_in, turn = partial(Connection.open, settings.url, ca_file=settings.ca_file), None
    if (handling := Handling.inherited(settings)) and handling.thread_id:
        turn = ClaimedTurn(id=handling.identity, key=None, **handling.model_dump(exclude={"identity"}))
    async with await log_in(settings.api_key()) as connection:
        await serve_stdio(Host(connection, log_in, turn), tools)
