"""Post an event to a URL, signed as Standard Webhooks specifies. Only a 2xx answer counts as delivered."""

import asyncio
import base64
import hmac
import ssl
import time
from collections.abc import Sequence

import httpx

from postroom.cli import output
from postroom.cli.agent.handlers import Outcome
from postroom.client import Delivery
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid

_MIN_SECRET_BYTES = 16


def signing_keys(secrets: str | None) -> list[bytes]:
    """Several secrets, with spaces between them, let a receiver change over without a gap."""
    try:
        keys = [base64.b64decode(each.removeprefix("whsec_"), validate=True) for each in (secrets or "").split()]
    except ValueError:
        keys = []
    if not keys or min(map(len, keys)) < _MIN_SECRET_BYTES:
        raise Invalid(
            f"--webhook signs with POSTROOM_WEBHOOK_SECRET: whsec_ and at least {_MIN_SECRET_BYTES} bytes in base64. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return keys


def signed_headers(keys: Sequence[bytes], id: str, timestamp: int, body: bytes) -> dict[str, str]:
    macs = (hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256") for key in keys)
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{base64.b64encode(mac).decode()}" for mac in macs),
    }


class Webhook:
    """No message names the URL, which may hold a token."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            self._url = httpx.URL(url.strip())
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise Invalid("--webhook takes an http:// or https:// URL.")
        self._keys, self._timeout = signing_keys(ClientSettings.load().secret("WEBHOOK_SECRET")), timeout
        self.http = httpx.AsyncClient(timeout=None, verify=ssl.create_default_context())

    async def post(self, delivery: Delivery) -> Outcome:
        body = output.as_json(dict(delivery.event) | ({"key": delivery.key} if delivery.key else {})).encode()
        headers = signed_headers(self._keys, delivery.event.id, int(time.time()), body)
        try:
            # Streamed, so that the answer's body is never read. Redirects are not followed.
            async with (
                asyncio.timeout(self._timeout),
                self.http.stream("POST", self._url, content=body, headers=headers) as answer,
            ):
                status = answer.status_code
        except (httpx.HTTPError, TimeoutError) as error:
            return Outcome("failed", f"The webhook gave no answer: {str(error) or type(error).__name__}")
        return Outcome("done") if 200 <= status < 300 else Outcome("failed", f"The webhook answered {status}.")
