"""Create a Secret from inside a pod. It needs only the right to create: it reads no Secret, and changes none."""

import os
from collections.abc import Mapping
from pathlib import Path

import httpx

from postroom.client.settings import read_text
from postroom.contract.errors import Forbidden, Invalid, Unavailable
from postroom.runtime.tls import trusting_only


def create_secret(name: str, data: Mapping[str, str], account: Path) -> bool:
    """Says whether it was created; if not, it was there already. `account` is the service account's folder."""
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise Invalid("This is not a Kubernetes pod. Write the credentials to a folder, and give that to kubectl.")
    namespace, token = (read_text(account / file).strip() for file in ("namespace", "token"))
    try:
        answer = httpx.post(
            httpx.URL(scheme="https", host=host, port=int(port), path=f"/api/v1/namespaces/{namespace}/secrets"),
            json={"metadata": {"name": name, "labels": {"app.kubernetes.io/name": "postroom"}}, "stringData": data},
            headers={"Authorization": f"Bearer {token}"},
            verify=trusting_only(account / "ca.crt"),
            trust_env=False,
            timeout=30,
        )
    except httpx.HTTPError as error:
        raise Unavailable(f"The Kubernetes API at {host}:{port} cannot be reached: {error}.") from None
    if answer.status_code in (httpx.codes.CREATED, httpx.codes.CONFLICT):
        return answer.is_success
    # The answer's body is left out, since an admission webhook may quote the Secret in it.
    kind = Forbidden if answer.is_client_error else Unavailable
    raise kind(f"Kubernetes did not create the Secret {namespace}/{name}: {answer.status_code} {answer.reason_phrase}.")
