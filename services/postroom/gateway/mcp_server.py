"""The MCP server, on standard input and output or at /mcp and /mcp/core.

Over HTTP it keeps no session, so any replica can answer, and a call names its turn by the receipt. On stdio there is
one host, so a call with no receipt is for the turn that `next` gave last.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Message

from postroom.client.connection import Connection
from postroom.contract.actions import ACTIONS, EXTEND, MAILBOXES
from postroom.contract.answers import parse_request
from postroom.contract.errors import Conflict, Forbidden, PostroomError, TooLarge
from postroom.contract.requests import Extend
from postroom.contract.results import ClaimedTurn
from postroom.contract.wire import MAX_PAYLOAD, Empty
from postroom.gateway import core_tools, tools
from postroom.gateway.http import BearerEndpoint, is_cross_origin
from postroom.gateway.pool import ConnectionPool
from postroom.gateway.relay import MAX_VALUES, has_few_values
from postroom.gateway.tool_call import Arguments, ToolCall

Context = ServerRequestContext[Any, Request]
Tools = Literal["all", "core"]


class _ToolSet(NamedTuple):
    path: str
    names: Collection[str]
    instructions: str
    shown: Callable[..., list[types.Tool]]
    run: Callable[[ToolCall, str, Arguments], Awaitable[types.CallToolResult]]
    refused: Callable[[PostroomError], types.CallToolResult]


_TOOL_SETS = {
    "all": _ToolSet("/mcp", ACTIONS, tools.INSTRUCTIONS, tools.tools_for, tools.run, tools.refused),
    "core": _ToolSet(
        "/mcp/core", core_tools.CORE, core_tools.INSTRUCTIONS, core_tools.tools_for, core_tools.run, core_tools.refused
    ),
}


class Host(NamedTuple):
    """The one host on stdio."""

    connection: Connection
    log_in: Callable[[str], Awaitable[Connection]]
    turn: ClaimedTurn | None
    """The turn for which `postroom watch` started it."""


def _mcp_server(tool_set: _ToolSet, source: Host | ConnectionPool, stopping: asyncio.Event) -> Server[Any]:
    host = source if isinstance(source, Host) else None
    hosts_turns: list[str] = []

    def connection_of(context: Any) -> Connection:
        connection: Connection = (host or context.request.state).connection
        return connection

    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            grant = await connection_of(context).call(MAILBOXES, Empty())
        except PostroomError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message) from None
        return types.ListToolsResult(tools=tool_set.shown(grant, with_receipts=not host))

    async def call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in tool_set.names:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool {call.name[:80]!r}.")
        # Some models fill every field.
        arguments = {name: value for name, value in (call.arguments or {}).items() if value is not None}
        try:
            return await run(context, call.name, arguments)
        except PostroomError as error:
            return tool_set.refused(error)

    async def run(context: Context, name: str, arguments: Arguments) -> types.CallToolResult:
        connection, turn, open_turns = connection_of(context), host.turn if host else None, hosts_turns if host else []
        receipt = arguments.pop("receipt", None) or (open_turns[0] if len(open_turns) == 1 else None)
        if name == "ack" and receipt:
            arguments.setdefault("receipts", [receipt])
        if receipt and name not in tools.FEED:
            turn = await _renewed(connection, receipt)
        async with contextlib.AsyncExitStack() as stack:
            if turn and turn.key:
                login = await source.log_in(turn.key) if isinstance(source, Host) else source.use(turn.key)
                connection = await stack.enter_async_context(login)
            call = ToolCall(connection, turn, open_turns, context.request, stopping)
            result = await tool_set.run(call, name, arguments)
            if isinstance(source, ConnectionPool) and name != "next":
                await source.wait_in_line(connection)
            return result

    return Server(
        "postroom",
        version=version("postroom"),
        instructions=tool_set.instructions,
        get_tool_input_schema=lambda name: tools.tool(name).input_schema if name in tool_set.names else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _renewed(connection: Connection, receipt: object) -> ClaimedTurn | None:
    """Every call for a turn keeps its claim alive."""
    extended = await connection.call(EXTEND, parse_request(Extend, {"receipts": [receipt]}))
    if not extended.count:
        raise Conflict("That turn is over, and nothing was done. Call `next` for the next one.")
    return extended.turns[0] if extended.turns else None


async def serve_stdio(host: Host, tool_set: Tools) -> None:
    server = _mcp_server(_TOOL_SETS[tool_set], host, asyncio.Event())
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def mcp_routes(pool: ConnectionPool, stopping: asyncio.Event, stack: contextlib.AsyncExitStack) -> list[Route]:
    """They work until `stack` closes."""
    routes = []
    for tool_set in _TOOL_SETS.values():
        transport = StreamableHTTPSessionManager(
            _mcp_server(tool_set, pool, stopping), json_response=True, stateless=True, max_request_body_size=MAX_PAYLOAD
        )
        await stack.enter_async_context(transport.run())
        routes.append(Route(tool_set.path, _endpoint(pool, transport)))
    return routes


def _endpoint(pool: ConnectionPool, transport: StreamableHTTPSessionManager) -> BearerEndpoint:
    async def answer(request: Request, body: bytes, connection: Connection) -> ASGIApp:
        if is_cross_origin(request):
            raise Forbidden("A page of another site may not call /mcp.")
        if not has_few_values(body):
            raise TooLarge(f"The request holds more than {MAX_VALUES} JSON values.")
        request.state.connection = connection
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        return lambda scope, _, send: transport.handle_request(scope, receive, send)

    return BearerEndpoint(pool, answer)
