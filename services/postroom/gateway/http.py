"""How errors, keys and bodies look in HTTP."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from postroom.client.connection import Connection
from postroom.contract.answers import failure
from postroom.contract.errors import ErrorCode, Invalid, PostroomError, TooLarge, Unauthenticated
from postroom.contract.pages import read_at_most
from postroom.contract.wire import MAX_PAYLOAD
from postroom.gateway.pool import ConnectionPool

JSON = "application/json"
BODY_SECONDS = 30

STATUS: dict[ErrorCode, int] = {
    ErrorCode.INVALID: 400,
    ErrorCode.UNAUTHENTICATED: 401,
    ErrorCode.FORBIDDEN: 403,
    ErrorCode.RECIPIENT_NOT_ALLOWED: 403,
    ErrorCode.OWN_ADDRESS: 403,
    ErrorCode.MACHINE_MAIL: 403,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.STALE_UID: 409,
    ErrorCode.ALREADY_REPLIED: 409,
    ErrorCode.SUPERSEDED: 409,
    ErrorCode.TAKEN_OVER: 409,
    ErrorCode.CONFLICT: 409,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.RATE_LIMITED: 429,
    ErrorCode.UNAVAILABLE: 503,
}


def refusal(error: PostroomError, status: int | None = None) -> Response:
    response = Response(failure(error), status or STATUS[error.code], media_type=JSON)
    if isinstance(error, Unauthenticated):
        response.headers["www-authenticate"] = 'Bearer realm="postroom"'  # RFC 6750 §3
    if error.retryable:
        response.headers["retry-after"] = "1"
    return response


async def read_body(request: Request, limit: int = MAX_PAYLOAD) -> bytes:
    too_large = TooLarge(f"The request is over {limit // 1024} KiB. Send large content in chunks, with `upload`.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            if (body := await read_at_most(limit, request.stream())) is None:
                raise too_large
    except TimeoutError:
        raise Invalid(f"The request's body did not arrive within {BODY_SECONDS} seconds.") from None
    return body


def is_cross_origin(request: Request) -> bool:
    """Whether a browser says that another site's page made this request. Other clients send neither header."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers.get("host", "").lower()


class BearerEndpoint:
    """An endpoint that has the body, and the bearer key's connection until it has answered. It ignores cookies."""

    def __init__(
        self, pool: ConnectionPool, answer: Callable[[Request, bytes, Connection], Awaitable[ASGIApp]]
    ) -> None:
        self._pool = pool
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not key.strip():
            raise Unauthenticated("No API key. Send it in the header `Authorization: Bearer <key>`.")
        async with self._pool.use(key.strip()) as connection:
            body = (await read_body(request)).removeprefix(codecs.BOM_UTF8)
            await self._pool.wait_in_line(connection)
            await (await self._answer(request, body, connection))(scope, receive, send)
