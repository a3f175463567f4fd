"""The handler of `postroom watch --webhook`. Only a 2xx answer counts as delivered."""

import ssl

import httpx

from postroom.cli.agent.handlers import HandlerResult
from postroom.client import Delivery
from postroom.client.settings import ClientSettings
from postroom.client.webhook import post, signing_keys
from postroom.contract.errors import Invalid

_MIN_SECRET_BYTES = 16


def _keys(secrets: str | None) -> list[bytes]:
    """Several secrets, with spaces between them, let a receiver change over without a gap."""
    try:
        keys = signing_keys((secrets or "").split())
    except ValueError:
        keys = []
    if not keys or min(map(len, keys)) < _MIN_SECRET_BYTES:
        raise Invalid(
            f"--webhook signs with POSTROOM_WEBHOOK_SECRET: whsec_ and at least {_MIN_SECRET_BYTES} bytes in base64. "
            "Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return keys


class WebhookHandler:
    def __init__(self, url: str, timeout: float) -> None:
        try:
            parsed = httpx.URL(url.strip())
        except httpx.InvalidURL:
            parsed = httpx.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise Invalid("--webhook takes an http:// or https:// URL.")
        self._url, self._timeout = url.strip(), timeout
        self._keys = _keys(ClientSettings.load().secret("WEBHOOK_SECRET"))
        self.http = httpx.AsyncClient(timeout=None, verify=ssl.create_default_context())

    async def post(self, delivery: Delivery) -> HandlerResult:
        answer = await post(self.http, self._url, self._keys, delivery.event, self._timeout, key=delivery.key)
        return HandlerResult("failed", answer.problem) if answer.problem else HandlerResult("done")
