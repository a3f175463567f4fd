"""The provider's public keys. They are kept while it is down, and fetched again when none of them fits a token."""

import asyncio
import contextlib
import time
from typing import Any

import jwt

from postroom.contract.errors import Unauthenticated, Unavailable
from postroom.contract.wire import Model
from postroom.policy import metrics
from postroom.runtime.oidc import IdentityProvider
from postroom.runtime.service import Service

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""All asymmetric. With HS256, whoever knows a public key could sign with it (RFC 8725 §2.1)."""
_REFRESH_SECONDS = 300
_PAUSE_SECONDS = 1
"""Between two fetches, however many forged tokens ask for one."""
_PATIENCE = 3
"""A client waits four seconds for its login."""


class _KeySet(Model):
    keys: list[dict[str, Any]]


def _ids(keys: list[dict[str, Any]]) -> set[str]:
    return {str(key["kid"]) for key in keys if "kid" in key}


class SigningKeys:
    def __init__(self, service: Service, provider: IdentityProvider) -> None:
        self._provider = provider
        self._keys: list[dict[str, Any]] = []
        self.withdrawn: set[str] = set()
        """The ids of keys that the provider has published, and no longer does."""
        self._is_current = False
        self._not_before = 0.0
        self._wanted = asyncio.Event()
        self._next_fetch = asyncio.Event()
        service.every(_REFRESH_SECONDS, self._fetch, "fetching the identity provider's keys", self._wanted)

    async def verify(self, token: str, header: dict[str, Any]) -> None:
        """Raise `Unauthenticated` unless the provider signed it, or `Unavailable` if that cannot be known now."""
        if header.get("alg") not in ALGORITHMS:
            raise Unauthenticated("it is not signed with an asymmetric algorithm")
        if self._is_signed(token, header):
            return
        is_key_known = any(key.get("kid") == header.get("kid") for key in self._keys)
        has_fetched = await self._fetch_soon()
        if self._is_signed(token, header):
            return
        if has_fetched or is_key_known:
            raise Unauthenticated("its signature is not the provider's")
        raise Unavailable("The identity provider cannot be asked for the key that signed a token.")

    def _is_signed(self, token: str, header: dict[str, Any]) -> bool:
        algorithm = header["alg"]
        for key in self._keys:
            fits = key.get("use", "sig") == "sig" and key.get("alg", algorithm) == algorithm
            if fits and header.get("kid") in (None, key.get("kid")):
                with contextlib.suppress(jwt.PyJWTError, TypeError, ValueError):
                    jwt.api_jws.decode(token, jwt.PyJWK(key, algorithm).key, [algorithm])
                    return True
        return False

    async def _fetch_soon(self) -> bool:
        """Wait for a fetch that begins after this call, and say whether it worked."""
        self._wanted.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._next_fetch.wait(), _PATIENCE)
            return self._is_current
        return False

    async def _fetch(self) -> None:
        await asyncio.sleep(max(self._not_before - time.monotonic(), 0))
        done, self._next_fetch = self._next_fetch, asyncio.Event()
        is_current = False
        try:
            keys = (await self._provider.ask(_KeySet, "GET", (await self._provider.endpoints()).jwks_uri)).keys
            self.withdrawn = (self.withdrawn | _ids(self._keys)) - _ids(keys)
            self._keys = keys
            is_current = True
        finally:
            self._is_current = is_current
            metrics.PROVIDER_FAILING.set(not is_current)
            self._not_before = time.monotonic() + _PAUSE_SECONDS
            done.set()
