"""Ask an OAuth2 token endpoint (RFC 6749 §3.2). No redirect is followed, and no error holds a credential."""

import asyncio
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote_plus, urlsplit

import httpx

from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.pages import json_object, read_at_most
from postroom.leases.oauth_grant import OAuthGrant, is_loopback
from postroom.runtime.hosts import HostRules
from postroom.runtime.tenant_http import tenant_http

SECONDS = 20
_MAX_ANSWER = 256 * 1024
_TOKEN = re.compile(r"[!-~]{1,16000}")
_UNSTATED_LIFE = 600
_LONGEST_LIFE = 86400


class GrantRefused(Invalid):
    """The provider will not honour the grant. Asking again will not help."""


@dataclass(frozen=True)
class Tokens:
    access: str | None = field(repr=False)
    """None if it is missing or unusable. The refresh token beside it may still be the only one that works."""
    refresh: str | None = field(repr=False)
    issued: datetime
    expires: datetime

    def usable(self) -> str:
        if self.access is None:
            raise Unavailable("The token endpoint's answer holds no usable access token.")
        return self.access


async def first_tokens(
    grant: OAuthGrant, form: Mapping[str, str], tls: ssl.SSLContext, hosts: HostRules, *, for_graph: bool
) -> tuple[OAuthGrant, str, dict[str, str]]:
    """The grant as it is to be stored, its access token, and the further fields of its mailbox's secret."""
    given, fields = await request_tokens(grant, form, tls, hosts), {}
    if "code" in form and given.refresh is None:
        raise Invalid("The provider gave no refresh token, so nothing was stored. Add offline_access to the scope.")
    if given.refresh and ("code" in form or grant.refresh_token):
        grant = replace(grant, refresh_token=given.refresh)
    if for_graph:
        second = await request_tokens(grant, grant.graph_token_request(), tls, hosts)
        grant = replace(grant, refresh_token=grant.refresh_token and (second.refresh or grant.refresh_token))
        fields["email_graph_token"] = second.usable()
    return grant, given.usable(), fields | {"email_expires": given.expires.isoformat()}


async def request_tokens(grant: OAuthGrant, form: Mapping[str, str], tls: ssl.SSLContext, hosts: HostRules) -> Tokens:
    """Raises `GrantRefused` or `Unavailable`."""
    host, asked = urlsplit(grant.endpoint).netloc, datetime.now(UTC)
    try:
        async with asyncio.timeout(SECONDS):
            status, answer = await _post(grant, form, tls, hosts)
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        cause = error if grant.is_from_tenant and isinstance(error, httpx.ConnectError) else type(error).__name__
        raise Unavailable(f"The token endpoint at {host} cannot be reached ({cause}).") from None
    if status == 200 and "error" not in answer:
        access, refresh = (_token(answer.get(name)) for name in ("access_token", "refresh_token"))
        return Tokens(access, refresh, asked, asked + timedelta(seconds=_life(answer.get("expires_in"))))
    said = " ".join(str(answer[name]) for name in ("error", "error_description") if name in answer)
    for secret in filter(None, (grant.client_secret, grant.refresh_token, form.get("code"), form.get("assertion"))):
        said = said.replace(secret, "[hidden]")
    # Microsoft's further lines are a trace id and a time, which would make every failure look new.
    line = re.split(r"[\r\n]| Trace ID:", said)[0]
    said = "".join(filter(str.isprintable, line))[:300].rstrip(".") or f"HTTP {status}"
    if status in (200, 400, 401, 403) and answer.get("error") not in (None, "temporarily_unavailable", "server_error"):
        raise GrantRefused(f"The token endpoint at {host} refused the grant: {said}.")
    raise Unavailable(f"The token endpoint at {host} gave no token: {said}.")


async def _post(
    grant: OAuthGrant, form: Mapping[str, str], tls: ssl.SSLContext, hosts: HostRules
) -> tuple[int, dict[str, Any]]:
    auth = None
    if grant.client_auth == "basic":  # RFC 6749 §2.3.1
        auth = httpx.BasicAuth(quote_plus(grant.client_id), quote_plus(grant.client_secret))
    elif not grant.private_key:  # An assertion names its client itself.
        form = {**form, "client_id": grant.client_id}
        if grant.client_secret:
            form["client_secret"] = grant.client_secret
    if grant.is_from_tenant:
        http = tenant_http(hosts, tls, auth=auth, timeout=SECONDS)
    else:
        http = httpx.AsyncClient(verify=tls, auth=auth, timeout=SECONDS, trust_env=not is_loopback(grant.endpoint))
    # Never decompressed: a small answer could unpack to any size.
    headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
    async with http, http.stream("POST", grant.endpoint, data=form, headers=headers) as response:
        return response.status_code, json_object(await read_at_most(_MAX_ANSWER, response.aiter_raw()))


def _token(value: object) -> str | None:
    return value if isinstance(value, str) and _TOKEN.fullmatch(value) else None


def _life(stated: object) -> int:
    seconds = re.fullmatch(r"([0-9]{1,12})(\.[0-9]*)?", str(stated))  # Some endpoints give the number as text.
    return min(max(int(seconds[1]), 1), _LONGEST_LIFE) if seconds else _UNSTATED_LIFE
