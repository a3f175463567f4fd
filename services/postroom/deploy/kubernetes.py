"""What the chart's hooks ask of Kubernetes, from inside a pod. Each has the rights for its own calls and no others."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from postroom.client.settings import read_text
from postroom.contract.errors import Forbidden, Invalid, Unavailable
from postroom.runtime.tls import trusting_only

_UNITS = {"": 1} | {unit: 1000**power for power, unit in enumerate("kMGTP", 1)}
_UNITS |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGTP", 1)}
_DELETION_SECONDS = 120


class _Api:
    def __init__(self, account: Path) -> None:
        """`account` is the service account's folder."""
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        if not host:
            raise Invalid("This is not a Kubernetes pod. Outside one, use `postroom setup credentials` and kubectl.")
        self.namespace, token = (read_text(account / file).strip() for file in ("namespace", "token"))
        self._http = httpx.Client(
            base_url=httpx.URL(scheme="https", host=host, port=int(port)),
            headers={"Authorization": f"Bearer {token}"},
            verify=trusting_only(account / "ca.crt"),
            trust_env=False,
            timeout=30,
        )

    def ask(self, method: str, group: str, path: str, body: object = None) -> httpx.Response:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        try:
            return self._http.request(
                method, f"/{group}/namespaces/{self.namespace}/{path}", json=body, headers=headers
            )
        except httpx.HTTPError as error:
            raise Unavailable(f"The Kubernetes API at {self._http.base_url} cannot be reached: {error}.") from None

    def call(self, method: str, group: str, path: str, body: object = None) -> dict[str, Any] | None:
        """The object, or None if there is none."""
        answer = self.ask(method, group, path, body)
        if answer.is_success or answer.status_code == httpx.codes.NOT_FOUND:
            return answer.json() if answer.is_success else None
        is_status = answer.is_client_error and answer.headers.get("content-type") == "application/json"
        cause = answer.json()["message"] if is_status else answer.reason_phrase
        raise (Forbidden if answer.is_client_error else Unavailable)(f"Kubernetes refused to {method} {path}: {cause}.")


def create_secret(name: str, data: Mapping[str, str], account: Path) -> bool:
    """Says whether it was created; if not, it was there already."""
    api, metadata = _Api(account), {"name": name, "labels": {"app.kubernetes.io/name": "postroom"}}
    answer = api.ask("POST", "api/v1", "secrets", {"metadata": metadata, "stringData": data})
    if answer.status_code in (httpx.codes.CREATED, httpx.codes.CONFLICT):
        return answer.is_success
    # The answer's body is left out, since an admission webhook may quote the Secret in it.
    kind = Forbidden if answer.is_client_error else Unavailable
    raise kind(
        f"Kubernetes did not create the Secret {api.namespace}/{name}: {answer.status_code} {answer.reason_phrase}."
    )


def grow_volumes(name: str, size: str, nodes: int, account: Path) -> list[str]:
    """Returns the claims that were smaller than `size`. None is ever made smaller.

    A StatefulSet's claim template cannot be changed. So one with another size is deleted without its pods, which the
    StatefulSet that the upgrade creates then adopts.
    """
    api, wanted, grown = _Api(account), _bytes(size), []
    for claim in (f"data-{name}-{number}" for number in range(nodes)):
        path = f"persistentvolumeclaims/{claim}"
        if (found := api.call("GET", "api/v1", path)) and _requested(found) < wanted:
            api.call("PATCH", "api/v1", path, {"spec": {"resources": {"requests": {"storage": size}}}})
            grown.append(claim)
    group, path = "apis/apps/v1", f"statefulsets/{name}"
    if (found := api.call("GET", group, path)) and _requested(found["spec"]["volumeClaimTemplates"][0]) != wanted:
        api.call("DELETE", group, path, {"propagationPolicy": "Orphan"})
        give_up = time.monotonic() + _DELETION_SECONDS
        while api.call("GET", group, path):
            if time.monotonic() > give_up:
                raise Unavailable(f"The StatefulSet {name} is still being deleted. Run the upgrade again.")
            time.sleep(0.5)
    return grown


def _requested(claim: dict[str, Any]) -> int:
    return _bytes(claim["spec"]["resources"]["requests"]["storage"])


def _bytes(quantity: str) -> int:
    found = re.fullmatch(r"(\d+)(\D*)", quantity)
    if not found or found[2] not in _UNITS:
        raise Invalid(f"{quantity!r} is not a size such as 20Gi.")
    return int(found[1]) * int(_UNITS[found[2]])
