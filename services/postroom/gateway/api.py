"""The routes under /v1: one for each action, with the same bodies and answers as over NATS."""

import asyncio
import functools
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from postroom.client.connection import Connection
from postroom.contract.actions import Action
from postroom.contract.answers import success
from postroom.contract.errors import Invalid
from postroom.gateway.downloads import DOWNLOADS
from postroom.gateway.http import JSON, BearerEndpoint
from postroom.gateway.openapi import document
from postroom.gateway.pool import ConnectionPool
from postroom.gateway.relay import EVERY_ACTION, relay


def api_routes(pool: ConnectionPool, stopping: asyncio.Event) -> list[Route]:
    async def call(action: Action[Any, Any], request: Request, body: bytes, connection: Connection) -> Response:
        if request.url.query:  # Ignored, `?dry_run=true` would send the mail.
            raise Invalid("An action takes no query parameters. Put its fields in the body, as a JSON object.")
        result = await relay(connection, action, body, request, stopping)
        return Response(success(result), media_type=JSON)

    async def describe(_: Request) -> Response:
        return Response(document(), media_type=JSON)

    calls = [
        Route(f"/v1/{name}", BearerEndpoint(pool, functools.partial(call, action)), methods=["POST"])
        for name, action in EVERY_ACTION.items()
    ]
    downloads = [Route(download.path, BearerEndpoint(pool, download.answer), methods=["GET"]) for download in DOWNLOADS]
    return [*calls, *downloads, Route("/openapi.json", describe)]
