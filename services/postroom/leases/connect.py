"""Answer the gateway for a connect link: say how its mailbox can be connected, and turn each way into a secret.

The link is the only credential that these calls take, so reaching them without the gateway gains nothing.
"""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from postroom.contract import connect as api
from postroom.contract.answers import parse_request
from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.ids import digest
from postroom.contract.internal import Endpoint
from postroom.contract.wire import Model
from postroom.leases import metrics
from postroom.leases.applications import Application, read_application, read_applications
from postroom.leases.installer import Failed, Installer
from postroom.leases.links import LinkStore
from postroom.leases.oauth_grant import OAuthGrant
from postroom.leases.providers import PROVIDERS, provider_of
from postroom.leases.vault_session import VaultSession
from postroom.runtime.bus import answer_with
from postroom.runtime.logs import log
from postroom.runtime.service import Service

_OTHER = api.Choice(id="other", label="Another provider", kind="servers")
_PRESET_OF = {"gmail": "google", "microsoft": "microsoft"}


class ConnectCalls:
    def __init__(self, service: Service, links: LinkStore, vault: VaultSession, installer: Installer) -> None:
        self._service = service
        self._links = links
        self._vault = vault
        self._installer = installer
        self._answering: set[asyncio.Task[Any]] = set()

    def routes(self) -> list[Route]:
        return [
            self._route(api.DESCRIBE_LINK, self._describe),
            self._route(api.BEGIN_SIGN_IN, self._begin_sign_in),
            self._route(api.FINISH_SIGN_IN, lambda request: self._attempt(request, self._finish_sign_in)),
            self._route(api.GIVE_PASSWORD, lambda request: self._attempt(request, self._give_password)),
            self._route(api.POST_SECRET, lambda request: self._attempt(request, self._post_secret)),
        ]

    async def drain(self) -> None:
        if self._answering:
            await asyncio.wait(self._answering)

    def _route(self, endpoint: Endpoint[Any, Any], handler: Callable[[Any], Awaitable[Model]]) -> Route:
        async def work(body: bytes) -> Model:
            try:
                async with asyncio.timeout(api.ATTEMPT_SECONDS):
                    return await handler(parse_request(endpoint.request, body))
            except (Unavailable, TimeoutError) as error:  # The cause names the operator's own servers.
                log.warning("a connect link cannot be served", cause=str(error) or "It took too long.")
                raise Unavailable("Postroom cannot do this just now. Try again in a minute.") from None

        async def respond(request: Request) -> Response:
            length = request.headers.get("content-length", "")
            if not length.isdigit() or int(length) > 8 * api.MAX_BODY or "transfer-encoding" in request.headers:
                return Response(status_code=413)
            if self._service.stopping.is_set():
                return Response(status_code=503)
            task = asyncio.create_task(answer_with(work(await request.body()), "serving a connect link"))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
            return Response(await task, media_type="application/json")

        return Route(endpoint.subject, respond, methods=["POST"])

    async def _describe(self, request: api.AtLink) -> api.LinkDetails:
        link = await self._links.find(request.token)
        own = next((name for name, each in PROVIDERS.items() if each is provider_of(link.stored.address)), "")
        applications = await read_applications(self._vault)
        choices = [
            api.Choice(
                id=each.name, label=each.label, kind="sign_in", is_likely=each.grant.provider == _PRESET_OF.get(own)
            )
            for each in applications
        ]
        for name, provider in PROVIDERS.items():
            if provider.password or not any(each.grant.provider == _PRESET_OF[name] for each in applications):
                choices.append(
                    api.Choice(
                        id=name,
                        label=provider.label,
                        kind="password" if provider.password else "not_set_up",
                        password=provider.password,
                        is_likely=name == own,
                    )
                )
        return api.LinkDetails(**link.ref._asdict(), address=link.stored.address, choices=[*choices, _OTHER])

    async def _attempt(self, request: api.AtLink, work: Callable[[Any], Awaitable[api.Connected]]) -> api.Attempt:
        tenant = (await self._links.find(request.token)).ref.tenant
        try:
            attempt = api.Attempt(connected=await work(request))
        except Failed as failed:
            attempt = api.Attempt(problem=failed.problem)
        metrics.CONNECTS.labels(tenant, "ok" if attempt.connected else "failed").inc()
        return attempt

    async def _post_secret(self, request: api.PostSecret) -> api.Connected:
        posted = parse_request(api.PostedSecret, request.body)
        fields = posted.model_dump(exclude={"grant"}, exclude_none=True)
        if posted.grant is None:
            return await self._installer.install(request.token, fields)
        # Naming one of the operator's applications would send its secret to the tenant's token endpoint.
        grant = replace(OAuthGrant.parse(posted.grant), application="")
        if "graph://" in posted.email_url.lower():
            grant = grant.for_graph(delegated=bool(grant.refresh_token), shared_mailbox=False)
        form = grant.token_request(posted.email_token.partition(":")[0].strip())
        return await self._installer.install(request.token, {"email_auth": "xoauth2"} | fields, grant, form)

    async def _give_password(self, form: api.GivePassword) -> api.Connected:
        if ":" in form.login:
            raise Failed("email_token", "A login cannot hold a colon.")
        if provider := PROVIDERS.get(form.provider):
            email_url, password = provider.email_url, form.password.strip()  # Copying it often brings a space along.
        else:
            email_url, password = f"{_as_url('imap', form.imap)} {_as_url('smtp', form.smtp)}".strip(), form.password
        fields = {"email_url": email_url, "email_token": f"{form.login.strip()}:{password}"}
        return await self._installer.install(form.token, fields)

    async def _begin_sign_in(self, request: api.BeginSignIn) -> api.SignIn:
        link = await self._links.find(request.token)
        application, verifier = await self._application(request.provider), secrets.token_urlsafe(64)
        url = application.grant.consent_url(
            application.authorize_url, self._redirect, _state(request, verifier), verifier, link.stored.address
        )
        return api.SignIn(url=url, verifier=verifier)

    async def _finish_sign_in(self, request: api.FinishSignIn) -> api.Connected:
        if not secrets.compare_digest(request.state.encode(), _state(request, request.verifier).encode()):
            raise Failed("grant", "This is not the sign-in that was last begun in this browser. Sign in again.")
        if not request.code:
            raise Failed("grant", "The sign-in was cancelled, or the provider refused it.", request.error[:300])
        link, application = await self._links.find(request.token), await self._application(request.provider)
        fields = {"email_url": application.email_url, "email_auth": application.email_auth}
        form = application.grant.code_request(request.code, self._redirect, request.verifier)
        return await self._installer.install(
            request.token, fields | {"email_token": link.stored.address}, application.grant, form
        )

    @property
    def _redirect(self) -> str:
        return self._links.public_url + api.CALLBACK_PATH

    async def _application(self, name: str) -> Application:
        if application := await read_application(self._vault, name):
            return application
        raise Invalid("Signing in with this provider is not set up here.")


def _state(request: api.BeginSignIn, verifier: str) -> str:
    """Ties the provider's answer to one browser, link and provider, and tells the provider nothing of the link."""
    return digest(request.token, request.provider, verifier)


def _as_url(protocol: str, typed: str) -> str:
    """A server as people type it: a host, a host with its port, or a URL."""
    typed = re.sub(r"\s+", "", typed)
    if not typed or "://" in typed:
        return typed
    port = typed.rpartition(":")[2]
    starts_with_tls = port != "143" if protocol == "imap" else port == "465"
    return f"{protocol}{'s' * starts_with_tls}://{typed}"
