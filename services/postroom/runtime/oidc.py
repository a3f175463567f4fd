"""The operator's OpenID Connect provider: its settings, its endpoints, and bounded requests to it."""

import asyncio
import base64
import hashlib
import re
import time
from typing import Annotated, Any, Self

import httpx
from pydantic import BeforeValidator, Field, FilePath, ValidationError, field_validator, model_validator
from pydantic_settings import NoDecode

from postroom.contract.addresses import split_list
from postroom.contract.errors import Unavailable
from postroom.contract.pages import read_at_most
from postroom.contract.wire import M, Model
from postroom.runtime.settings import Settings
from postroom.runtime.tls import trusting

MCP_PATHS = ("/mcp", "/mcp/core")
_SAFE_URL = re.compile(r"(https://[^/@?#\s]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)([/?][!-~]*)?")
_SECONDS = 10
_MAX_ANSWER_BYTES = 2**20
_ENDPOINTS_SECONDS = 3600
_Audiences = Annotated[tuple[str, ...], NoDecode, BeforeValidator(split_list)]


def _safe_url(url: str) -> str:
    if not _SAFE_URL.fullmatch(url):
        raise ValueError("must be an https:// URL; http:// is only for loopback")
    return url


def code_challenge(verifier: str) -> dict[str, str]:
    """The parameters of a sign-in whose code only the holder of `verifier` can trade (RFC 7636 §4.2)."""
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    return {"code_challenge": challenge.decode().rstrip("="), "code_challenge_method": "S256"}


class OidcSettings(Settings):
    """What policy and the gateway know of the provider. Give both the same values."""

    public_url: str | None = Field(None, pattern=r"^https?://[^/@?#\s]+/?$")
    """Where browsers and MCP clients reach the gateway, as in `https://mail.example.com`. Events link to it."""
    oidc_issuer: str | None = None
    """The OpenID Connect provider, exactly as its tokens' `iss` gives it. Without it, only keys work."""
    oidc_client_id: str | None = None
    """The console's client at the provider. It turns on single sign-on."""
    oidc_audiences: _Audiences = ()
    """The `aud` of tokens for NATS and HTTP, separated by commas. By default, the public URL."""
    oidc_mcp_audiences: _Audiences = ()
    """The `aud` of tokens for MCP. By default, the public URL with `/mcp` or `/mcp/core`."""
    oidc_ca_file: FilePath | None = None
    """A private CA for the provider's certificate."""

    @field_validator("oidc_issuer")
    @classmethod
    def _is_safe(cls, issuer: str | None) -> str | None:
        return issuer and _safe_url(issuer.strip())

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.oidc_client_id and not (self.oidc_issuer and self.public_url):
            raise ValueError("POSTROOM_OIDC_CLIENT_ID needs POSTROOM_OIDC_ISSUER and POSTROOM_PUBLIC_URL")
        if self.oidc_issuer and not (self.api_audiences or self.mcp_audiences):
            raise ValueError("POSTROOM_OIDC_ISSUER needs POSTROOM_PUBLIC_URL or POSTROOM_OIDC_AUDIENCES")
        if not self.mcp_audiences.isdisjoint([*self.api_audiences, self.oidc_client_id]):
            raise ValueError("POSTROOM_OIDC_MCP_AUDIENCES must differ from the other audiences and from the client id")
        return self

    @property
    def origin(self) -> str:
        return (self.public_url or "").rstrip("/")

    @property
    def api_audiences(self) -> frozenset[str]:
        return frozenset(self.oidc_audiences or ((self.origin, f"{self.origin}/") if self.origin else ()))

    @property
    def mcp_audiences(self) -> frozenset[str]:
        return frozenset(self.oidc_mcp_audiences or (self.origin + path for path in MCP_PATHS if self.origin))


class Endpoints(Model):
    """OpenID Connect Discovery 1.0 §3. An issuer of workload tokens has only keys."""

    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    token_endpoint_auth_methods_supported: list[str] = Field(default_factory=lambda: ["client_secret_basic"])

    _are_safe = field_validator("jwks_uri", "authorization_endpoint", "token_endpoint")(_safe_url)


class IdentityProvider:
    def __init__(self, issuer: str, settings: OidcSettings) -> None:
        self.issuer = issuer
        self._tls = trusting(settings.oidc_ca_file)
        self._endpoints: tuple[float, Endpoints] | None = None

    async def endpoints(self) -> Endpoints:
        if self._endpoints is None or time.monotonic() > self._endpoints[0]:
            found = await self.ask(Endpoints, "GET", f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
            if found.issuer != self.issuer:  # Discovery §4.3
                raise Unavailable(f"The identity provider calls itself {found.issuer!r}. Correct POSTROOM_OIDC_ISSUER.")
            self._endpoints = (time.monotonic() + _ENDPOINTS_SECONDS, found)
        return self._endpoints[1]

    async def ask(self, answer: type[M], method: str, url: str, **request: Any) -> M:
        """Raises `Unavailable` unless the body is an `answer`, whatever the status. No redirect is followed."""
        try:
            async with (
                asyncio.timeout(_SECONDS),
                httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=None) as http,
                http.stream(method, url, **request) as response,
            ):
                if (body := await read_at_most(_MAX_ANSWER_BYTES, response.aiter_bytes())) is None:
                    raise Unavailable(f"The identity provider's answer at {url} is over 1 MiB.")
            return answer.model_validate_json(body)
        except ValidationError:
            raise Unavailable(f"{url} gave no OpenID Connect answer (HTTP {response.status_code}).") from None
        # Under uvloop, httpx raises AttributeError if the peer resets a new connection.
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, AttributeError) as error:
            raise Unavailable(f"The identity provider cannot be reached at {url}: {error!r}.") from None
