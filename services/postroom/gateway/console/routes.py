"""The routes under /console, and the one place where a session is checked and a form is checked.

A form counts only if the browser does not say that another site sent it, and it repeats its session's token.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from postroom.contract.errors import Forbidden, NotFound, PostroomError, Unauthenticated
from postroom.contract.people import token_login
from postroom.gateway.console.pages import audit, keys, mail, mailboxes, outbox, tenant, threads, webhooks
from postroom.gateway.console.rendering import STATIC, render
from postroom.gateway.console.session import ConsoleSession, Cookies
from postroom.gateway.console.single_sign_on import CALLBACK, START, SingleSignOn
from postroom.gateway.console.viewer import Viewer
from postroom.gateway.console.wording import explained
from postroom.gateway.http import STATUS, is_cross_origin, read_body
from postroom.gateway.pool import ConnectionPool

HOME = "/console"
_MAX_FORM_BYTES = 16 * 1024
_MAX_TEXT_FORM_BYTES = 1024 * 1024
_OWN_PAGE = re.compile(r"/console(/[\w-]+)*(\?[\w%&=+.-]*)?", re.ASCII)
_MAIL = "/console/mail/{tenant}/{mailbox}/{id}"
_FORGED = "This form did not come from this console session, so nothing was done. Open the page again."
_ENDED = "Your session had ended, so nothing was done. Sign in, and you will be back at that page to do it again."

Page = Callable[[Viewer], Awaitable[Response]]


async def _read_form(request: Request, limit: int = _MAX_FORM_BYTES) -> dict[str, str]:
    if is_cross_origin(request):
        raise Forbidden(_FORGED)
    return dict(parse_qsl((await read_body(request, limit)).decode(errors="replace")))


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


async def _missing(_: Viewer) -> Response:
    raise NotFound("The console has no such page.")


@dataclass(eq=False)
class _SessionEndpoint:
    """An endpoint that has the session's connection until its page is sent. It never looks at a bearer key."""

    _pool: ConnectionPool
    _cookies: Cookies
    _sign_on: SingleSignOn | None
    _page: Page
    _form_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        viewer, begun = None, False
        if (session := self._cookies.read(request)) is None:
            if request.method == "POST":
                return await _sign_in_page(self._sign_on, here, Unauthenticated(_ENDED))(scope, receive, send)
            if request.url.path == HOME:
                return await _sign_in_page(self._sign_on, request.query_params.get("next"))(scope, receive, send)
            return await RedirectResponse(f"{HOME}?{urlencode({'next': here})}", 303)(scope, receive, send)
        try:
            form = await _read_form(request, self._form_bytes) if request.method == "POST" else {}
            if request.method == "POST" and not session.matches_csrf(form):
                raise Forbidden(_FORGED)
            async with self._pool.use(session.key) as connection:
                viewer = Viewer(request, session, connection, form, self._pool.tenant_lock(connection))
                await viewer.read_grant()
                response = await self._page(viewer)
                begun = True
                return await response(scope, receive, send)
        except PostroomError as error:
            if begun:
                raise
            if isinstance(error, Unauthenticated):
                response = _sign_in_page(
                    self._sign_on, here, Unauthenticated(_ENDED) if request.method == "POST" else error
                )
                if self._sign_on and request.method == "GET" and token_login(session.key):
                    # An ID token may last only minutes. While the provider's own session lasts, it asks nothing.
                    response.headers["refresh"] = f"0; url={_sign_on_link(here)}"
                self._cookies.clear(response)
            else:
                response = render(
                    "refused", STATUS[error.code], viewer=viewer, problem=explained(error), code=error.code
                )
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
        cookies.write(request, response, ConsoleSession(token), https=sign_on.is_https)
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
        cookies.write(request, response, ConsoleSession(key))
        return response

    async def sign_out(request: Request) -> Response:
        """It needs no connection, so it works while the fleet does not."""
        response, session = RedirectResponse(HOME, 303), cookies.read(request)
        # A tab from an earlier session has an old token. Here the browser's word that the page is ours is enough.
        is_vouched_for = any(name in request.headers for name in ("origin", "sec-fetch-site"))
        if session and not (session.matches_csrf(await _read_form(request)) or is_vouched_for):
            return render("sign_out", 403, csrf=session.csrf)
        if session:
            cookies.clear(response)
        return response

    async def go_home(_: Request) -> Response:
        return RedirectResponse(HOME, 303)

    async def static(request: Request) -> Response:
        if request.path_params["name"] not in STATIC:
            raise NotFound("No such file.")
        content, kind = STATIC[request.path_params["name"]]
        return Response(content, headers={"cache-control": "max-age=86400"}, media_type=kind)

    def page(path: str, answer: Page, method: str = "GET", form_bytes: int = _MAX_FORM_BYTES) -> Route:
        return Route(path, _SessionEndpoint(pool, cookies, sign_on, answer, form_bytes), methods=[method])

    def with_form(path: str, show: Page, submit: Page, form_bytes: int = _MAX_FORM_BYTES) -> list[Route]:
        """A form is posted to its own page, so that signing in again leads back there."""
        return [page(path, show), page(path, submit, "POST", form_bytes)]

    return [
        *(Route(path, go_home) for path in ("/", "/console/sign-in")),
        Route("/console/sign-in", sign_in, methods=["POST"]),
        *(_sign_on_routes(pool, cookies, sign_on) if sign_on else ()),
        Route("/console/sign-out", sign_out, methods=["POST"]),
        Route("/console/static/{name}", static),
        page(HOME, outbox.home),
        page("/console/held", outbox.held),
        page("/console/outbox", outbox.outbox),
        *with_form(_MAIL, mail.show, mail.decide),
        *with_form(f"{_MAIL}/correct", mail.show, mail.decide, _MAX_TEXT_FORM_BYTES),
        page(f"{_MAIL}/raw", mail.raw),
        page(f"{_MAIL}/part/{{index:int}}", mail.part),
        *with_form("/console/threads", threads.show, threads.hand_back),
        page("/console/audit", audit.show),
        *with_form("/console/mailboxes", mailboxes.listing, mailboxes.add),
        *with_form("/console/mailboxes/{tenant}/{mailbox}", mailboxes.show, mailboxes.change, _MAX_TEXT_FORM_BYTES),
        *with_form("/console/keys", keys.show, keys.change),
        *with_form("/console/webhooks", webhooks.show, webhooks.change),
        page("/console/usage", tenant.usage),
        page("/console/{rest:path}", _missing),
    ]
