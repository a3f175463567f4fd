"""`postroom mcp`: an MCP server on standard input and output."""

import asyncio

from postroom.cli import output
from postroom.client.connection import Connection
from postroom.client.settings import ClientSettings
from postroom.gateway.mcp_server import serve_stdio
from postroom.runtime.logs import configure_logs


def mcp() -> None:
    """Serve the mailboxes to an MCP host, on standard input and output. It lists the tools that the key's scopes allow.

    Give the host the command `postroom mcp`, with POSTROOM_URL and POSTROOM_API_KEY in its environment.

    Examples:
      POSTROOM_API_KEY=pr_acme.helper.… postroom mcp
    """
    output.JSON.set(False)  # Standard output belongs to the protocol, so a refusal goes only to standard error.
    configure_logs("mcp", "warning")
    asyncio.run(_serve(ClientSettings.load()))


async def _serve(settings: ClientSettings) -> None:
    async with await Connection.open(settings.url, settings.api_key(), ca_file=settings.ca_file) as connection:
        await serve_stdio(connection)
