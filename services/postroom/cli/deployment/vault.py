"""`postroom vault init`, and the operator's own access to Vault. The fleet never sees that token."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import hvac
import typer

from postroom.cli import output
from postroom.cli.session import local_stack
from postroom.client.settings import ClientSettings, read_text
from postroom.contract.errors import Forbidden, Invalid, Unauthenticated, Unavailable
from postroom.leases.oauth_grant import is_loopback
from postroom.leases.provision import (
    DEFAULT_MOUNT,
    KubernetesRole,
    VaultLayout,
    approle_credentials,
    as_script,
    provision,
)
from postroom.runtime.vault import Denied, Missing, http_session, vault_errors


@dataclass(frozen=True)
class VaultAccess:
    address: str
    token: str = field(repr=False)
    namespace: str | None = None
    ca_file: str | None = None
    mount: str = DEFAULT_MOUNT

    @classmethod
    def find(cls, settings: ClientSettings) -> Self:
        """By the variables that the `vault` command reads; with none set, the local stack's Vault."""

        def variable(vaults: str, ours: str) -> str | None:
            return os.environ.get(vaults, "").strip() or settings.get(ours)

        address, token = variable("VAULT_ADDR", "VAULT_ADDR"), os.environ.get("VAULT_TOKEN", "").strip()
        stack = local_stack(settings)
        if stack and (address is None or (address.rstrip("/") == stack["vault_addr"] and not token)):
            return cls(stack["vault_addr"], stack["vault_token"])
        if address is None:
            raise Invalid("Set VAULT_ADDR and VAULT_TOKEN, as for the `vault` command.")
        if not address.lower().startswith(("http://", "https://")):
            raise Invalid("VAULT_ADDR must start with https:// or http://.")
        if not token and (saved := Path.home() / ".vault-token").is_file():
            token = read_text(saved).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Unauthenticated("No Vault token. Run `vault login`, or set VAULT_TOKEN.")
        namespace, ca_file = variable("VAULT_NAMESPACE", "VAULT_NAMESPACE"), variable("VAULT_CACERT", "VAULT_CA_FILE")
        return cls(address, token, namespace, ca_file, (settings.get("VAULT_MOUNT") or DEFAULT_MOUNT).strip("/"))

    @contextlib.contextmanager
    def client(self, needs: str) -> Iterator[hvac.Client]:
        """`needs` names the rights for which a refusal asks."""
        session = http_session(Path(self.ca_file) if self.ca_file else None, use_proxy=not is_loopback(self.address))
        client = hvac.Client(self.address, self.token, namespace=self.namespace, session=session)
        try:
            with contextlib.closing(client.session), vault_errors(self.address):
                yield client
        except Denied:
            raise Forbidden(f"Vault at {self.address} refused your token. It must be live, and have {needs}.") from None

    def read(self, path: str) -> dict[str, Any]:
        """A secret's fields; none if it is missing, or if this token may only write."""
        with contextlib.suppress(Missing, Forbidden), self.client("") as client:
            answer = client.adapter.get(f"/v1/{self.mount}/data/{path}")
            return dict(self._data(answer)["data"])
        return {}

    def write(self, path: str, fields: Mapping[str, str]) -> int:
        """Replace a secret, and return its version."""
        try:
            with self.client(f"the policy {VaultLayout(self.mount).operator}") as client:
                answer = client.adapter.post(f"/v1/{self.mount}/data/{path}", json={"data": dict(fields)})
        except Missing:
            raise Invalid(f"Vault at {self.address} has no mount {self.mount}. Run `postroom vault init`.") from None
        return int(self._data(answer)["version"])

    def _data(self, answer: object) -> Any:
        if not isinstance(answer, dict) or "data" not in answer:
            raise Unavailable(f"What answers at {self.address} is not Vault with KV version 2 at {self.mount}.")
        return answer["data"]


def init(
    mount: Annotated[
        str | None, typer.Option(help="The KV v2 mount. Default: POSTROOM_VAULT_MOUNT, or postroom.")
    ] = None,
    print_only: Annotated[bool, typer.Option("--print", help="Print it as a shell script, and call no Vault.")] = False,
    approle: Annotated[bool, typer.Option(help="Let the leases service log in by AppRole.")] = True,
    approle_mount: Annotated[str, typer.Option(help="Where the AppRole auth method is mounted.")] = "approle",
    credentials: Annotated[bool, typer.Option("--credentials", help="Print a role id and a new secret id.")] = False,
    kubernetes_namespace: Annotated[
        str | None, typer.Option(help="Let the leases service log in by Kubernetes auth, from this namespace.")
    ] = None,
    kubernetes_service_account: Annotated[str, typer.Option(help="Its service account.")] = "postroom-leases",
    kubernetes_mount: Annotated[str, typer.Option(help="Where the Kubernetes auth method is mounted.")] = "kubernetes",
    kubernetes_audience: Annotated[str | None, typer.Option(help="The audience of its token.")] = None,
) -> None:
    """Create Postroom's mount, policies and roles in Vault. It is safe to run again.

    It uses VAULT_ADDR, VAULT_TOKEN (an administrator's), VAULT_NAMESPACE and VAULT_CACERT.

    Examples:
      postroom vault init --credentials > leases.env
      postroom vault init --kubernetes-namespace postroom --no-approle
      postroom vault init --print > vault-setup.sh
    """
    if credentials and (print_only or not approle):
        raise Invalid("--credentials makes an AppRole secret id, so it goes with neither --print nor --no-approle.")
    settings = ClientSettings.load()
    kubernetes = None
    if kubernetes_namespace:
        account, audience = kubernetes_service_account, kubernetes_audience
        kubernetes = KubernetesRole(kubernetes_namespace, account, kubernetes_mount.strip("/"), audience)
    mount = (mount or settings.get("VAULT_MOUNT") or DEFAULT_MOUNT).strip("/")
    layout = VaultLayout(mount, approle_mount.strip("/") if approle else None, kubernetes)
    if print_only:
        parts = {"mount": mount, "policies": layout.policies("${TOKEN_ACCESSOR}"), "roles": layout.roles()}
        output.show(parts | {"script": as_script(layout)}, as_script(layout).rstrip())
        return
    vault = VaultAccess.find(settings)
    with vault.client("an administrator's rights over mounts, auth methods, policies and roles") as client:
        paths = provision(client, layout)
        done = "\n  ".join([f"Vault at {vault.address} has:", *paths])
        if not (credentials and layout.approle_mount):
            output.show({"paths": paths}, done)
            return
        role_id, secret_id = approle_credentials(client, mount, approle_mount=layout.approle_mount)
    output.note(done)
    output.show(
        {"paths": paths, "role_id": role_id, "secret_id": secret_id},
        f"POSTROOM_VAULT_ROLE_ID={role_id}\nPOSTROOM_VAULT_SECRET_ID={secret_id}",
    )
