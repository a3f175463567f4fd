"""Make /mcp an OAuth resource server, as the MCP specification's chapter on authorization asks.

A client that is refused learns where the metadata is (RFC 9728), and from that which provider issues tokens.
"""

import time
from collections.abc import Iterable

import jwt
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from postroom.contract.errors import Unauthenticated
from postroom.contract.people import token_login
from postroom.gateway.http import refusal
from postroom.gateway.settings import GatewaySettings

_METADATA = "/.well-known/oauth-protected-resource"


def protected(routes: Iterable[Route], settings: GatewaySettings) -> list[Route]:
    """The routes, and the metadata of each."""
    if not settings.oidc_issuer:
        return list(routes)
    resources = [_Resource(route.path, route.app, settings) for route in routes]
    described = [Route(_METADATA + each.path, each.metadata) for each in resources if settings.public_url]
    return [*(Route(each.path, each) for each in resources), *described]


class _Resource:
    def __init__(self, path: str, endpoint: ASGIApp, settings: GatewaySettings) -> None:
        self.path = path
        self._endpoint = endpoint
        self._settings = settings

    async def metadata(self, _: Request) -> Response:
        return JSONResponse(
            {
                "resource": self._settings.origin + self.path,
                "resource_name": "Postroom",
                "authorization_servers": [self._settings.oidc_issuer],
                "scopes_supported": self._settings.oidc_mcp_scopes.split(),
                "bearer_methods_supported": ["header"],
            }
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        bearer = Headers(scope=scope).get("authorization", "").partition(" ")[2].strip()
        try:
            if token_login(bearer):
                self._check(bearer)
            await self._endpoint(scope, receive, send)
        except Unauthenticated as error:
            response, settings = refusal(error), self._settings
            if settings.public_url:
                challenge = f', resource_metadata="{settings.origin}{_METADATA}{self.path}"'
                challenge += f', scope="{settings.oidc_mcp_scopes}"'
                response.headers["www-authenticate"] += challenge + (', error="invalid_token"' if bearer else "")
            await response(scope, receive, send)

    def _check(self, token: str) -> None:
        """Check the audience here, since policy does not know that the token came to /mcp.

        The signature is left to policy, which still verifies every token that passes this check.
        """
        options: jwt.types.Options = {"verify_signature": False, "verify_aud": True, "require": ["exp"]}
        try:
            claims = jwt.decode(token, options=options, audience=self._settings.mcp_audiences)
        except jwt.PyJWTError:
            raise Unauthenticated("This token was not issued for this MCP server. Check its audience.") from None
        # Only a 401 makes a client renew its token. Policy's refusal would reach the model as a tool's error.
        if isinstance(claims["exp"], int | float) and claims["exp"] <= time.time():
            raise Unauthenticated("This token has expired.")
