"""What holds for every request: a bound on how many are in flight, safe headers, one shape of error, and the drain."""

import asyncio

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from postroom.contract.errors import Invalid, NotFound, PostroomError, Unavailable
from postroom.contract.trace import HEADER, traced
from postroom.gateway.http import refusal
from postroom.gateway.metrics import IN_FLIGHT, REQUESTS
from postroom.runtime.logs import log
from postroom.runtime.service import report_fault

_UNLESS_SET = {
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class RequestMiddleware:
    def __init__(self, app: ASGIApp, stopping: asyncio.Event, max_requests: int) -> None:
        self._app = app
        self._stopping = stopping
        self._max_requests = max_requests
        self._in_flight = 0
        self.idle = asyncio.Event()
        self.idle.set()
        IN_FLIGHT.set_function(lambda: self._in_flight)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = {**scope, "path": scope["path"].rstrip("/") or "/"}  # Many clients drop the key on a redirect.
        first = scope["path"].lstrip("/").partition("/")[0]
        door = first if first in ("mcp", "console") else "http"
        begun = False

        async def send_safely(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun = True
                REQUESTS.labels(door, f"{message['status'] // 100}xx").inc()
                headers = MutableHeaders(scope=message)
                for name, value in _UNLESS_SET.items():
                    headers.setdefault(name, value)
                if self._stopping.is_set():
                    headers["connection"] = "close"
            await send(message)

        self._in_flight += 1
        self.idle.clear()
        try:
            if response := await self._refusal_from(scope, receive, send_safely):
                if begun:  # Short of its Content-Length, the client knows that it has only a part.
                    log.warning("an answer was cut short", door=door, status=response.status_code)
                else:
                    await response(scope, receive, send_safely)
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self.idle.set()

    async def _refusal_from(self, scope: Scope, receive: Receive, send: Send) -> Response | None:
        if self._stopping.is_set() or self._in_flight > self._max_requests:
            why = "stopping" if self._stopping.is_set() else "busy"
            return refusal(Unavailable(f"This gateway is {why}, and did nothing. Try again."))
        try:
            with traced(Headers(scope=scope).get(HEADER)):
                await self._app(scope, receive, send)
        except ClientDisconnect:
            pass
        except PostroomError as error:
            return refusal(error)
        except HTTPException as error:
            return _unrouted(error)
        except Exception:
            report_fault("answering a request")
            return refusal(Unavailable("The gateway failed. Check before you try again.", retryable=False), 500)
        return None


def _unrouted(error: HTTPException) -> Response:
    if error.status_code != 405:
        return refusal(NotFound("No such action or page. Actions are `POST /v1/<action>`; /openapi.json lists them."))
    allowed = (error.headers or {}).get("Allow", "GET")
    response = refusal(Invalid(f"This path takes only {allowed}."), 405)
    response.headers["allow"] = allowed
    return response
