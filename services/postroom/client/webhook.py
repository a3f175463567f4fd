"""Post an event to a URL, signed as Standard Webhooks specifies. No message names the URL, which may hold a token."""

import asyncio
import base64
import hmac
import time
from collections.abc import Iterable, Sequence
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from pydantic_core import to_json

from postroom.contract.events import Event
from postroom.contract.webhooks import EndpointAnswer


def signing_keys(secrets: Iterable[str]) -> list[bytes]:
    return [base64.b64decode(each.removeprefix("whsec_"), validate=True) for each in secrets]


def signed_headers(keys: Sequence[bytes], id: str, timestamp: int, body: bytes) -> dict[str, str]:
    macs = (hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256") for key in keys)
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{base64.b64encode(mac).decode()}" for mac in macs),
    }


async def post(
    http: httpx.AsyncClient, url: str, keys: Sequence[bytes], event: Event[Any], timeout: float, **beside: str | None
) -> EndpointAnswer:
    """The body is the event, with the fields in `beside` that are not None."""
    body = to_json(dict(event) | {name: text for name, text in beside.items() if text}, by_alias=True)
    headers = signed_headers(keys, event.id, int(time.time()), body)
    try:
        # Streamed, so that the answer's body is never read. Redirects are not followed.
        async with asyncio.timeout(timeout), http.stream("POST", url, content=body, headers=headers) as answer:
            retry_after = _seconds(answer.headers.get("retry-after", ""))
            return EndpointAnswer(status=answer.status_code, retry_after=retry_after)
    except TimeoutError:
        return EndpointAnswer(cause=f"it took more than {timeout:g} s.")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:  # The text may quote the server.
        return EndpointAnswer(cause="".join(filter(str.isprintable, str(error)[:300])) or type(error).__name__)


def _seconds(retry_after: str) -> float:
    """RFC 9110 §10.2.3: a number of seconds, or a date."""
    try:
        if retry_after.isdecimal():
            return int(retry_after[:9])
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return 0
