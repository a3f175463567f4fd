"""The routes under /console, and the one place where a session is checked and a form is checked.

A form counts only if the browser does not say that another site sent it, and it repeats its session's token.
"""

import re
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from postroom.contract.errors import Forbidden, NotFound, PostroomError, Unauthenticated
from postroom.contract.people import token_login
from postroom.gateway.console import pages
from postroom.gateway.console.pages import Viewer
from postroom.gateway.console.rendering import STATIC, render
from postroom.gateway.console.session import Cookies, Session
from postroom.gateway.console.single_sign_on import CALLBACK, START, SingleSignOn
from postroom.gateway.http import STATUS, is_cross_origin, read_body
from postroom.gateway.pool import ConnectionPool

HOME = "/console"
_MAX_FORM_BYTES = 16 * 1024
_OWN_PAGE = re.compile(r"/console(/[\w-]+)*(\?[\w%&=+.-]*)?", re.ASCII)
_MAIL = "/console/mail/{tenant}/{mailbox}/{id}"
_FORGED = "This form did not come from this console session, so nothing was done. Open the page again."


async def _read_form(request: Request) -> dict[str, str]:
    if is_cross_origin(request):
        raise Forbidden(_FORGED)
    return dict(parse_qsl((await read_body(request, _MAX_FORM_BYTES)).decode(errors="replace")))


def _own_page(wanted: str | None) -> str:
    return wanted if wanted and _OWN_PAGE.fullmatch(wanted) else HOME


def _sign_on_link(wanted: str | None) -> str:
    return f"{START}?{urlencode({'next': _own_page(wanted)})}"


def _sign_in_page(sign_on: SingleSignOn | None, wanted: str | None, error: PostroomError | None = None) -> Response:
    status = STATUS[error.code] if error else 200
    return render(
        "sign_in",
        status,
        wanted=_own_page(wanted),
        single_sign_on=sign_on and _sign_on_link(wanted),
        problem=error and error.message,
    )


class _SessionEndpoint:
    """An endpoint that has the session's connection until its page is sent. It never looks at a bearer key."""

    def __init__(
        self,
        pool: ConnectionPool,
        cookies: Cookies,
        sign_on: SingleSignOn | None,
        page: Callable[[Viewer], Awaitable[Response]],
    ) -> None:
        self._pool = pool
        self._cookies = cookies
        self._sign_on = sign_on
        self._page = page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        viewer, begun = None, False
        if (session := self._cookies.read(request)) is None:
            at_home = request.url.path == HOME
            ask = RedirectResponse(f"{HOME}?{urlencode({'next': here})}", 303)
            return await (_sign_in_page(self._sign_on, request.query_params.get("next")) if at_home else ask)(
                scope, receive, send
            )
        try:
            form = await _read_form(request) if request.method == "POST" else {}
            if request.method == "POST" and not session.made(form):
                raise Forbidden(_FORGED)
            async with self._pool.use(session.key) as connection:
                viewer = Viewer(request, session, connection, form, self._pool.tenant_lock(connection))
                response = await self._page(viewer)
                begun = True
                return await response(scope, receive, send)
        except PostroomError as error:
            if begun:
                raise
            if isinstance(error, Unauthenticated):
                response = _sign_in_page(self._sign_on, here, error)
                if self._sign_on and request.method == "GET" and token_login(session.key):
                    # An ID token may last only minutes. While the provider's own session lasts, it asks nothing.
                    response.headers["refresh"] = f"0; url={_sign_on_link(here)}"
                self._cookies.clear(response)
            else:
                response = render("refused", STATUS[error.code], viewer=viewer, problem=error.message, code=error.code)
        return await response(scope, receive, send)


def _sign_on_routes(pool: ConnectionPool, cookies: Cookies, sign_on: SingleSignOn) -> list[Route]:
    async def begin(request: Request) -> Response:
        wanted = _own_page(request.query_params.get("next"))
        try:
            return await sign_on.begin(wanted)
        except PostroomError as error:
            return _sign_in_page(sign_on, wanted, error)

    async def finish(request: Request) -> Response:
        wanted = _own_page(sign_on.wanted(request))
        try:
            async with pool.use(token := await sign_on.finish(request)):
                response = RedirectResponse(wanted, 303)
        except PostroomError as error:
            return _sign_in_page(sign_on, wanted, error)
        cookies.write(request, response, Session(token), https=sign_on.is_https)
        sign_on.end(response)
        return response

    return [Route(START, begin), Route(CALLBACK, finish)]


def console_routes(pool: ConnectionPool, cookies: Cookies, sign_on: SingleSignOn | None) -> list[Route]:
    async def sign_in(request: Request) -> Response:
        form: dict[str, str] = {}
        try:
            form = await _read_form(request)
            async with pool.use(key := form.get("key", "").strip()):
                response = RedirectResponse(_own_page(form.get("next")), 303)
        except PostroomError as error:
            return _sign_in_page(sign_on, form.get("next"), error)
        cookies.write(request, response, Session(key))
        return response

    async def sign_out(request: Request) -> Response:
        """It needs no connection, so it works while the fleet does not."""
        response, session = RedirectResponse(HOME, 303), cookies.read(request)
        if session and session.made(await _read_form(request)):
            cookies.clear(response)
        return response

    async def go_home(_: Request) -> Response:
        return RedirectResponse(HOME, 303)

    async def static(request: Request) -> Response:
        if request.path_params["name"] not in STATIC:
            raise NotFound("No such file.")
        content, kind = STATIC[request.path_params["name"]]
        return Response(content, headers={"cache-control": "max-age=86400"}, media_type=kind)

    def page(path: str, answer: Callable[[Viewer], Awaitable[Response]], method: str = "GET") -> Route:
        return Route(path, _SessionEndpoint(pool, cookies, sign_on, answer), methods=[method])

    return [
        *(Route(path, go_home) for path in ("/", "/console/sign-in")),
        Route("/console/sign-in", sign_in, methods=["POST"]),
        *(_sign_on_routes(pool, cookies, sign_on) if sign_on else ()),
        Route("/console/sign-out", sign_out, methods=["POST"]),
        Route("/console/static/{name}", static),
        page(HOME, pages.home),
        page("/console/mailboxes", pages.mailboxes),
        page("/console/held", pages.held),
        page("/console/threads", pages.threads),
        page("/console/threads", pages.hand_back, "POST"),
        page("/console/outbox", pages.outbox),
        page("/console/audit", pages.audit),
        page(_MAIL, pages.mail),
        page(_MAIL, pages.decide, "POST"),
        page(f"{_MAIL}/raw", pages.raw),
        page("/console/{rest:path}", pages.missing),
    ]
