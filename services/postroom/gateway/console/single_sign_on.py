"""Get a browser's ID token from the identity provider: the authorization code flow, with PKCE, state and nonce.

What must last until the browser is back is in its own cookie, so any replica can finish what another began. Policy
verifies the token, as it does any other.
"""

import hmac
import secrets
from typing import Any
from urllib.parse import parse_qsl, quote_plus, urlencode

import httpx
import jwt
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from postroom.contract.errors import Unauthenticated
from postroom.contract.wire import Model
from postroom.gateway.settings import GatewaySettings
from postroom.runtime.oidc import IdentityProvider, code_challenge

START = "/console/sso"
CALLBACK = f"{START}/callback"
_COOKIE = "postroom_sign_on"
_ATTEMPT_SECONDS = 900
_SECRETS = ("state", "nonce", "verifier")


class _Tokens(Model):
    id_token: str | None = None
    error: str = "no ID token; the scopes must include openid"


class SingleSignOn:
    def __init__(self, issuer: str, client_id: str, settings: GatewaySettings) -> None:
        self._provider = IdentityProvider(issuer, settings)
        self._client_id = client_id
        self._secret = settings.oidc_client_secret
        self._scopes = settings.oidc_scopes
        self._redirect_uri = settings.origin + CALLBACK
        self.is_https = settings.origin.startswith("https:")

    async def begin(self, wanted: str) -> Response:
        """Send the browser to the provider. `wanted` is the page to open afterwards."""
        attempt = {name: secrets.token_urlsafe(32) for name in _SECRETS}
        query = {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": self._redirect_uri,
            "scope": self._scopes,
            "state": attempt["state"],
            "nonce": attempt["nonce"],
            **code_challenge(attempt["verifier"]),
        }
        url = httpx.URL((await self._provider.endpoints()).authorization_endpoint).copy_merge_params(query)
        response = RedirectResponse(str(url), 303)
        cookie = urlencode(attempt | {"next": wanted[:1000]})
        response.set_cookie(_COOKIE, cookie, _ATTEMPT_SECONDS, path=START, secure=self.is_https, httponly=True)
        return response

    @staticmethod
    def wanted(request: Request) -> str | None:
        return _attempt(request).get("next")

    async def finish(self, request: Request) -> str:
        """The ID token for the provider's answer, if this browser asked for it."""
        attempt, answer = _attempt(request), request.query_params
        if not (attempt.keys() >= {*_SECRETS} and _is_same(answer.get("state"), attempt["state"])):
            raise Unauthenticated("This sign-in took too long, or did not begin in this browser. Try again.")
        if answer.get("iss", self._provider.issuer) != self._provider.issuer:  # RFC 9207 §2.4
            raise Unauthenticated("The answer came from another identity provider.")
        if "code" not in answer:
            raise Unauthenticated(f"The identity provider did not sign you in ({answer.get('error', '')[:100]}).")
        token = await self._redeem(answer["code"], attempt["verifier"])
        try:
            claims = jwt.decode(
                token, options={"verify_signature": False, "verify_aud": True}, audience=self._client_id
            )
        except jwt.PyJWTError:
            claims = {}
        if not _is_same(claims.get("nonce"), attempt["nonce"]):
            raise Unauthenticated("The identity provider's token is not for this sign-in. Try again.")
        return token

    @staticmethod
    def end(response: Response) -> None:
        response.delete_cookie(_COOKIE, path=START, httponly=True)

    async def _redeem(self, code: str, verifier: str) -> str:
        endpoints = await self._provider.endpoints()
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form |= {"redirect_uri": self._redirect_uri, "client_id": self._client_id}
        login = None
        if self._secret and "client_secret_basic" in endpoints.token_endpoint_auth_methods_supported:
            login = (quote_plus(self._client_id), quote_plus(self._secret.get_secret_value()))  # RFC 6749 §2.3.1
        elif self._secret:
            form["client_secret"] = self._secret.get_secret_value()
        tokens = await self._provider.ask(_Tokens, "POST", endpoints.token_endpoint, data=form, auth=login)
        if not tokens.id_token:
            raise Unauthenticated(f"The identity provider did not complete the sign-in ({tokens.error[:100]}).")
        return tokens.id_token


def _attempt(request: Request) -> dict[str, str]:
    return dict(parse_qsl(request.cookies.get(_COOKIE, "")))


def _is_same(given: Any, expected: str) -> bool:
    return isinstance(given, str) and hmac.compare_digest(ascii(given), ascii(expected))
