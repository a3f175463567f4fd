"""An HTTP client for URLs that a tenant named. It dials only within the operator's rules for hosts."""

import ssl
from typing import Any

import httpcore
import httpx

from postroom.runtime.hosts import HostRules


def tenant_http(rules: HostRules, tls: ssl.SSLContext, *, connections: int = 100, **options: Any) -> httpx.AsyncClient:
    """It uses no proxy and follows no redirect. A refused host is an `httpx.ConnectError`."""
    mounts = {f"{scheme}://": _Transport(rules, tls, scheme == "https", connections) for scheme in ("http", "https")}
    return httpx.AsyncClient(transport=mounts["https://"], mounts=mounts, trust_env=False, **options)


class _Backend(httpcore.AnyIOBackend):
    def __init__(self, rules: HostRules, is_tls: bool) -> None:
        self._rules, self._is_tls = rules, is_tls

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore.AsyncNetworkStream:
        async def attempt(address: str) -> httpcore.AsyncNetworkStream:
            try:
                return await httpcore.AnyIOBackend.connect_tcp(self, address, port)
            except httpcore.ConnectError as error:
                raise OSError(str(error)) from error

        try:
            return await self._rules.try_addresses(host, port, timeout or 60, attempt, tls=self._is_tls)
        except TimeoutError:
            raise httpcore.ConnectTimeout from None
        except OSError as error:
            raise httpcore.ConnectError(str(error)) from error


class _Transport(httpx.AsyncHTTPTransport):
    """httpx has no other way to take a network backend. TLS and the pool go by the URL's name, as usual."""

    def __init__(self, rules: HostRules, tls: ssl.SSLContext, is_tls: bool, connections: int) -> None:
        backend = _Backend(rules, is_tls)
        self._pool = httpcore.AsyncConnectionPool(
            tls, max_connections=connections, keepalive_expiry=5, network_backend=backend
        )
