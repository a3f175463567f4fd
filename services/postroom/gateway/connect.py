"""The page behind a connect link. All that is given there goes straight to leases, which decides what it is worth."""

import codecs
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import httpx
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from postroom.contract import connect as api
from postroom.contract.actions import Q, R
from postroom.contract.answers import result_of, success
from postroom.contract.errors import Invalid, NotFound, PostroomError, TooLarge, Unavailable
from postroom.contract.internal import Endpoint
from postroom.gateway.console.rendering import render
from postroom.gateway.http import JSON, STATUS, read_body
from postroom.runtime.logs import log
from postroom.runtime.tls import trusting

_COOKIE = "postroom_connect"
_SIGN_IN_SECONDS = 1800
_AT_ONCE = 200
"""Anyone can call these routes, so they get only a part of the gateway's requests."""


class LeasesClient:
    def __init__(self, urls: str) -> None:
        self._urls = [url.strip().rstrip("/") for url in urls.split(",") if url.strip()]
        self._http = httpx.AsyncClient(
            verify=trusting(None),
            trust_env=False,
            timeout=httpx.Timeout(api.ATTEMPT_SECONDS + 10, connect=3, pool=0),
            limits=httpx.Limits(max_connections=_AT_ONCE, max_keepalive_connections=0),
        )

    async def call(self, endpoint: Endpoint[Q, R], request: Q) -> R:
        cause = "POSTROOM_LEASES_URL is not set"
        for url in self._urls:
            try:
                answer = await self._http.post(url + endpoint.subject, content=request.model_dump_json())
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                cause = type(error).__name__
                continue
            except httpx.HTTPError as error:  # It may have been done, so no other replica is asked.
                cause = type(error).__name__
                break
            if answer.is_success:
                return endpoint.result.model_validate_json(result_of(answer.content))
            cause = f"HTTP {answer.status_code}"
        log.warning("leases does not answer for a connect link", cause=cause)
        raise Unavailable("Postroom cannot do this just now. Try again in a minute.")

    async def close(self) -> None:
        await self._http.aclose()


def connect_routes(leases: LeasesClient) -> list[Route]:
    async def offer(token: str, provider: str = "", status: int = 200, **context: Any) -> Response:
        """The list of providers, or the form of the one that was picked."""
        details = await leases.call(api.DESCRIBE_LINK, api.AtLink(token=token))
        picked = next((each for each in details.choices if each.id == provider and each.kind != "sign_in"), None)
        return _page(status, details=details, picked=picked, here=f"{api.PATH}/{token}", **context)

    async def attempt(endpoint: Endpoint[Any, api.Attempt], request: api.AtLink, typed: dict[str, str]) -> Response:
        try:
            result, status = await leases.call(endpoint, request), 400
        except NotFound:
            raise
        except PostroomError as error:
            result, status = api.Attempt(problem=api.Problem(field="", words=error.message)), STATUS[error.code]
        if done := result.connected:
            return _page(200, connected=done, return_host=urlsplit(done.return_url or "").hostname)
        return await offer(request.token, typed.get("provider", ""), status, problem=result.problem, typed=typed)

    async def show(request: Request) -> Response:
        return await offer(request.path_params["token"], request.query_params.get("provider", ""))

    async def submit(request: Request) -> Response:
        token = request.path_params["token"]
        try:
            body = (await read_body(request, api.MAX_BODY)).removeprefix(codecs.BOM_UTF8)
        except TooLarge:
            raise TooLarge(f"The request is over {api.MAX_BODY // 1024} KiB, and no secret is so large.") from None
        # `curl -d` calls its JSON a form.
        if "x-www-form-urlencoded" in request.headers.get("content-type", "") and not body.lstrip().startswith(b"{"):
            form = dict(parse_qsl(body.decode(errors="replace")))
            typed = {name: value for name, value in form.items() if name in ("provider", "login", "imap", "smtp")}
            given = api.GivePassword(token=token, password=form.get("password", ""), **typed)
            return await _or_error_page(attempt(api.GIVE_PASSWORD, given, typed))
        result = await leases.call(api.POST_SECRET, api.PostSecret(token=token, body=body))
        if problem := result.problem:
            raise Invalid(" ".join(filter(None, (f"{problem.field}: {problem.words}", problem.detail))))
        return Response(success(result.connected or result), media_type=JSON)

    async def begin_sign_in(request: Request) -> Response:
        """Reached by a link, since the content policy lets no form lead to another site."""
        asked = api.BeginSignIn(**request.path_params)
        sign_in = await leases.call(api.BEGIN_SIGN_IN, asked)
        response = RedirectResponse(sign_in.url, 303)
        returns_by_tls = dict(parse_qsl(urlsplit(sign_in.url).query))["redirect_uri"].startswith("https:")
        kept = quote(" ".join((asked.token, asked.provider, sign_in.verifier)))
        response.set_cookie(
            _COOKIE, kept, _SIGN_IN_SECONDS, path=api.CALLBACK_PATH, secure=returns_by_tls, httponly=True
        )
        return response

    async def finish_sign_in(request: Request) -> Response:
        try:
            token, provider, verifier = unquote(request.cookies.get(_COOKIE, "")).split(" ")
        except ValueError:
            raise NotFound("The sign-in took too long, or began in another browser. Open your link again.") from None
        query = request.query_params
        said = {"state": query.get("state", ""), "code": query.get("code", "")}
        said["error"] = " ".join(filter(None, (query.get("error"), query.get("error_description"))))
        answer = api.FinishSignIn(token=token, provider=provider, verifier=verifier, **said)
        return await attempt(api.FINISH_SIGN_IN, answer, {})

    def page(path: str, answer: Callable[[Request], Awaitable[Response]]) -> Route:
        async def respond(request: Request) -> Response:
            return await _or_error_page(answer(request))

        return Route(path, respond)

    return [
        page(api.CALLBACK_PATH, finish_sign_in),
        page(f"{api.PATH}/{{token}}", show),
        Route(f"{api.PATH}/{{token}}", submit, methods=["POST"]),
        page(f"{api.PATH}/{{token}}/sign-in/{{provider}}", begin_sign_in),
    ]


async def _or_error_page(answer: Awaitable[Response]) -> Response:
    try:
        response = await answer
    except PostroomError as error:
        response = _page(STATUS[error.code], problem=api.Problem(field="", words=error.message))
    response.headers["referrer-policy"] = "no-referrer"  # The address of the page is the link itself.
    return response


def _page(status: int, **context: Any) -> Response:
    return render("connect", status, **{"details": None, "connected": None, "typed": {}} | context)
