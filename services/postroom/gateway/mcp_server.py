"""The MCP server, on standard input and output or at /mcp. It keeps no session, so any replica can answer."""

import asyncio
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import ASGIApp, Message

from postroom.client.connection import Connection
from postroom.contract.actions import ACTIONS, MAILBOXES, NEXT
from postroom.contract.errors import Forbidden, PostroomError, TooLarge
from postroom.contract.wire import MAX_PAYLOAD, Empty
from postroom.gateway import tools
from postroom.gateway.http import BearerEndpoint, is_cross_origin
from postroom.gateway.pool import ConnectionPool
from postroom.gateway.relay import MAX_VALUES, has_few_values, relay

Context = ServerRequestContext[Any, Request]


def mcp_server(
    connection_of: Callable[[Any], Connection], stopping: asyncio.Event, pool: ConnectionPool | None = None
) -> Server[Any]:
    """`connection_of` is given the HTTP request, or None on stdio."""

    async def list_tools(context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            grant = await connection_of(context.request).call(MAILBOXES, Empty())
        except PostroomError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message) from None
        return types.ListToolsResult(tools=tools.tools_for(grant))

    async def call_tool(context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        async def gone() -> bool:
            return context.request is not None and await context.request.is_disconnected()

        if (action := ACTIONS.get(call.name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool {call.name[:80]!r}.")
        body = tools.request_body(action, call.arguments or {})
        try:
            result = await relay(connection := connection_of(context.request), action, body, gone, stopping)
            if pool and action is not NEXT:
                await pool.wait_in_line(connection)
            return tools.answered(action, result)
        except PostroomError as error:
            return tools.refused(error)

    return Server(
        "postroom",
        version=version("postroom"),
        instructions=tools.INSTRUCTIONS,
        get_tool_input_schema=lambda name: tools.tool(name).input_schema if name in ACTIONS else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(connection: Connection) -> None:
    server = mcp_server(lambda _: connection, asyncio.Event())
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def mcp_over_http(pool: ConnectionPool, stopping: asyncio.Event) -> tuple[Route, StreamableHTTPSessionManager]:
    """The route works while the transport's `run()` is entered."""
    server = mcp_server(lambda request: request.state.connection, stopping, pool)
    transport = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_PAYLOAD
    )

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

    return Route("/mcp", BearerEndpoint(pool, answer)), transport
