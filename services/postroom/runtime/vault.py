"""Calls to Vault, off the event loop. Whatever goes wrong is raised as `Unavailable`, and holds no token.

Every call names its token. hvac's `Client` would fall back on VAULT_TOKEN or ~/.vault-token, so only its adapter is
used: a worker or sender cannot come by a Vault identity through its environment.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import requests
from hvac import exceptions
from hvac.adapters import JSONAdapter
from prometheus_client import Counter
from requests.adapters import HTTPAdapter

from postroom.contract.errors import Unavailable
from postroom.runtime.settings import MailSettings
from postroom.runtime.tls import trusting_only

TIMEOUT = 5
THREADS = 16

ERRORS = Counter("postroom_vault_errors_total", "Calls to Vault that failed.", ["kind"])
for _kind in ("unreachable", "sealed", "denied", "other"):
    ERRORS.labels(_kind)


class Denied(Unavailable):
    """The token is dead, or its policy does not allow the call."""


class Missing(Unavailable):
    """There is nothing at the path."""


class Rejected(Unavailable):
    """Vault understood the request and would not do it."""


@contextlib.contextmanager
def vault_errors(address: str) -> Iterator[None]:
    """Turn what hvac raises into `Unavailable`, in words that name the fix."""
    try:
        yield
    except exceptions.InvalidPath as error:
        raise Missing(f"Vault has nothing there: {_said(error)}.") from None
    except exceptions.Forbidden as error:
        ERRORS.labels("denied").inc()
        raise Denied(f"Vault denied the request: {_said(error)}.") from None
    except (exceptions.VaultDown, exceptions.VaultNotInitialized) as error:
        ERRORS.labels("sealed").inc()
        raise Unavailable(f"Vault at {address} is sealed or not serving: {_said(error)}.") from None
    except exceptions.VaultError as error:
        ERRORS.labels("other").inc()
        kind = Rejected if isinstance(error, exceptions.InvalidRequest) else Unavailable
        raise kind(f"Vault refused: {_said(error)}.") from None
    except requests.exceptions.SSLError:
        ERRORS.labels("unreachable").inc()
        raise Unavailable(f"TLS to Vault at {address} failed. If it has a private CA, name that CA's file.") from None
    except requests.RequestException as error:
        ERRORS.labels("unreachable").inc()
        raise Unavailable(f"Vault at {address} cannot be reached ({type(error).__name__}).") from None


def _said(error: exceptions.VaultError) -> str:
    return " ".join(" ".join(error.errors or ["no reason given"]).split())[:300].rstrip(".")


class _Adapter(HTTPAdapter):
    """requests has no other way to take an SSLContext."""

    def __init__(self, ca_file: Path | None) -> None:
        super().__init__(pool_maxsize=THREADS)
        self._tls = {"ssl_context": trusting_only(ca_file)} if ca_file else {}

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, **self._tls}


def http_session(ca_file: Path | None, *, use_proxy: bool = False) -> requests.Session:
    session = requests.Session()
    session.trust_env = use_proxy
    session.verify = str(ca_file) if ca_file else True
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(ca_file))
    return session


class Vault:
    def __init__(self, settings: MailSettings) -> None:
        self.address = settings.vault_addr
        self.mount = settings.vault_mount.strip("/")
        session = http_session(settings.vault_ca_file)
        self._adapter = JSONAdapter(self.address, timeout=TIMEOUT, session=session, namespace=settings.vault_namespace)
        self._threads = ThreadPoolExecutor(THREADS, "vault")

    async def call(
        self, method: str, path: str, token: str | None, body: dict[str, Any] | None = None, *, wrap_seconds: int = 0
    ) -> dict[str, Any]:
        """Vault's answer, or an empty one where it gives none."""
        headers = {"X-Vault-Token": token} if token else {}
        if method == "patch":
            headers["Content-Type"] = "application/merge-patch+json"

        def request() -> dict[str, Any]:
            with vault_errors(self.address):
                answer = self._adapter.request(method, f"/v1/{path}", headers, json=body, wrap_ttl=wrap_seconds)
            if isinstance(answer, dict):
                return answer
            if answer.status_code != 204:
                raise Unavailable(f"What answers at {self.address} is not Vault.")
            return {}

        try:
            async with asyncio.timeout(2 * TIMEOUT):  # The wait for a thread has a bound too.
                return await asyncio.get_running_loop().run_in_executor(self._threads, request)
        except TimeoutError:
            raise Unavailable(f"Vault at {self.address} did not answer in time.") from None
