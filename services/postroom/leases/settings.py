"""The settings of the leases service."""

from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, model_validator

from postroom.leases.provision import MAX_LEASE_SECONDS
from postroom.runtime.settings import MailSettings


class LeasesSettings(MailSettings):
    lease_ttl: int = Field(900, ge=1, le=MAX_LEASE_SECONDS)
    """How many seconds a lease lasts."""
    public_url: str | None = Field(None, pattern=r"^https?://[^/@?#\s]+/?$")
    """Where browsers reach the gateway, as in `https://mail.example.com`. Connect links start with it."""
    connect_link_seconds: int = Field(86400, ge=1, le=86400)
    """How long a connect link lasts."""
    vault_kubernetes_role: str | None = None
    """Log in to Vault by Kubernetes auth, in this role. `postroom vault init` names it `postroom-leases`."""
    vault_kubernetes_mount: str = "kubernetes"
    """Where the Kubernetes auth method is mounted."""
    vault_kubernetes_jwt_file: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
    """The service account's token. It is read again at each login."""
    vault_role_id: SecretStr | None = None
    """Log in to Vault by AppRole, with this role id."""
    vault_secret_id: SecretStr | None = None
    """The AppRole's secret id."""
    vault_approle_mount: str = "approle"
    """Where the AppRole auth method is mounted."""
    vault_token: SecretStr | None = None
    """Use this Vault token, and renew it. If it comes from a file, that is read again once Vault refuses it."""

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if bool(self.vault_role_id) != bool(self.vault_secret_id):
            raise ValueError("POSTROOM_VAULT_ROLE_ID and POSTROOM_VAULT_SECRET_ID go together; set both")
        if sum(map(bool, (self.vault_kubernetes_role, self.vault_role_id, self.vault_token))) != 1:
            raise ValueError(
                "set exactly one of POSTROOM_VAULT_KUBERNETES_ROLE, POSTROOM_VAULT_ROLE_ID and POSTROOM_VAULT_TOKEN"
            )
        return self
