"""The service's own session with Vault: it logs in, keeps its token alive, and logs in again when that fails."""

import asyncio
import contextlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from postroom.contract.errors import Invalid, Unavailable
from postroom.leases import metrics
from postroom.leases.settings import LeasesSettings
from postroom.runtime.logs import log
from postroom.runtime.vault import Denied, Missing, Rejected, Vault

_REFUSED_LOGIN_PAUSE = 5
_REFUSED_SECRET_ID_PAUSE = 3600
"""Vault locks an AppRole for every replica after five refused logins, unless 15 minutes without one lie between."""


@dataclass(frozen=True)
class Version:
    """One version of a secret in the mount."""

    fields: dict[str, Any] = field(repr=False)
    number: int
    created: str
    """Tells versions apart even where the secret was erased, and its numbers began again."""


class VaultSession:
    def __init__(self, settings: LeasesSettings) -> None:
        self._vault = Vault(settings)
        self.mount = self._vault.mount
        self.healthy = False
        self._token: str | None = None
        self._ttl = 0
        self._renew_at = math.inf
        self._refusal, self._refused_until = "", 0.0
        self._refused_login: Mapping[str, str] | None = None
        self._logging_in = asyncio.Lock()

    async def call(
        self, method: str, path: str, body: dict[str, Any] | None = None, *, wrap_seconds: int = 0
    ) -> dict[str, Any]:
        token = self._token or await self._log_in(None)
        try:
            return await self._vault.call(method, path, token, body, wrap_seconds=wrap_seconds)
        except Denied:
            if await self._is_alive(token):
                raise Denied(
                    f"Vault's policy does not let the leases service use {path}. Run `postroom vault init`."
                ) from None
        return await self._vault.call(method, path, await self._log_in(token), body, wrap_seconds=wrap_seconds)

    async def read(self, path: str) -> Version | None:
        try:
            stored = (await self.call("get", f"{self.mount}/data/{path}"))["data"]
        except Missing:
            return None
        return Version(stored["data"], stored["metadata"]["version"], stored["metadata"]["created_time"])

    async def patch(self, path: str, fields: Mapping[str, str | None], number: int) -> Version | None:
        """Change some fields of a secret, unless version `number` is no longer the present one."""
        body = {"data": dict(fields), "options": {"cas": number}}
        try:
            written = (await self.call("patch", f"{self.mount}/data/{path}", body))["data"]
        except Missing:
            return None
        except Rejected as error:
            if "check-and-set" in error.message:
                return None
            raise
        return Version(dict(fields), written["version"], written["created_time"])

    async def names(self, folder: str) -> list[str]:
        try:
            return list((await self.call("list", f"{self.mount}/metadata/{folder}/"))["data"]["keys"])
        except Missing:
            return []

    async def keep_alive(self) -> None:
        """Call this every second or so."""
        try:
            if self._token and time.monotonic() >= self._renew_at:
                await self._renew(self._token)
            else:
                await self.call("get", "auth/token/lookup-self")
            self.healthy = True
        except Unavailable:
            self.healthy = False
            raise
        finally:
            metrics.VAULT_UP.set(self.healthy)

    async def _renew(self, token: str) -> None:
        ttl = 0
        with contextlib.suppress(Denied, Rejected):
            ttl = (await self._vault.call("post", "auth/token/renew-self", token))["auth"]["lease_duration"]
        if ttl >= self._ttl:
            self._renew_at = time.monotonic() + ttl / 3
        else:  # It cannot be renewed, or is near the end of its longest life.
            await self._log_in(token)

    async def _is_alive(self, token: str) -> bool:
        try:
            await self._vault.call("get", "auth/token/lookup-self", token)
        except Denied:
            return False
        return True

    async def _log_in(self, stale_token: str | None) -> str:
        async with self._logging_in:
            if self._token and self._token != stale_token:
                return self._token
            login: dict[str, str] = {}
            try:
                mount, login = _read_login()
                if login == self._refused_login and time.monotonic() < self._refused_until:
                    raise Unavailable(self._refusal)
                token, self._ttl = await self._present(mount, login)
            except (Denied, Rejected, Missing, Invalid) as error:
                is_stale = "secret_id" in login and isinstance(error, Rejected)
                self._refusal = f"The leases service cannot log in to Vault. {error.message}"
                self._refusal += " This secret id is tried again in an hour, and a new one at once." * is_stale
                self._refused_login = login
                pause = _REFUSED_SECRET_ID_PAUSE if is_stale else _REFUSED_LOGIN_PAUSE
                self._refused_until = time.monotonic() + pause
                raise Unavailable(self._refusal) from None
            if token != self._token:
                log.info("logged in to vault", ttl=self._ttl)
            self._token = token
            self._renew_at = time.monotonic() + self._ttl / 3 if self._ttl else math.inf
            return token

    async def _present(self, mount: str | None, login: dict[str, str]) -> tuple[str, int]:
        """A token, and its life in seconds."""
        if mount is None:
            token = login["token"]
            return token, (await self._vault.call("get", "auth/token/lookup-self", token))["data"]["ttl"]
        auth = (await self._vault.call("post", f"auth/{mount}/login", None, login))["auth"]
        return auth["client_token"], auth["lease_duration"]


def _read_login() -> tuple[str | None, dict[str, str]]:
    """The auth method's mount, or None for a token, and the credentials. A file may have changed since the start."""
    settings = LeasesSettings.load()
    if settings.vault_token:
        return None, {"token": settings.vault_token.get_secret_value().strip()}
    if settings.vault_role_id and settings.vault_secret_id:
        given = {"role_id": settings.vault_role_id, "secret_id": settings.vault_secret_id}
        return settings.vault_approle_mount, {name: value.get_secret_value().strip() for name, value in given.items()}
    file = settings.vault_kubernetes_jwt_file
    try:
        jwt = file.read_text().strip()
    except OSError as error:
        raise Invalid(f"The service account's token {file} cannot be read: {error.strerror}.") from None
    return settings.vault_kubernetes_mount, {"role": settings.vault_kubernetes_role or "", "jwt": jwt}
