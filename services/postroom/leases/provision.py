"""What Postroom needs in Vault, described once: to apply, or to print as a script.

Every name starts with the mount's, so two fleets can share one Vault. Applying it again changes nothing.
"""

import json
import re
import shlex
import time
from dataclasses import dataclass
from typing import Any

import hvac
from hvac.exceptions import InvalidRequest

from postroom.contract.errors import Invalid

DEFAULT_MOUNT = "postroom"
MAX_LEASE_SECONDS = 3600
_PATH = re.compile(r"[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*")


@dataclass(frozen=True)
class KubernetesRole:
    """Who may log in as the leases service. The auth method itself is the Vault team's to enable and configure."""

    namespace: str
    service_account: str = "postroom-leases"
    mount: str = "kubernetes"
    audience: str | None = None


@dataclass(frozen=True)
class VaultLayout:
    mount: str = DEFAULT_MOUNT
    approle_mount: str | None = "approle"
    kubernetes: KubernetesRole | None = None

    def __post_init__(self) -> None:
        for path in (self.mount, self.approle_mount, self.kubernetes.mount if self.kubernetes else None):
            if path is not None and not _PATH.fullmatch(path):
                raise Invalid(f"{path!r} is not a mount's path: use letters, digits, '-' and '_', with '/' between.")

    @property
    def lease(self) -> str:
        """The name of the token role that makes leases, and of their policy."""
        return f"{self.mount.replace('/', '-').lower()}-lease"

    @property
    def issuer(self) -> str:
        """The name of the leases service's policy, and of the roles by which it logs in."""
        return f"{self.lease}s"

    @property
    def operator(self) -> str:
        """The name of the policy for people who store secrets. Nobody has it until it is given to them."""
        return f"{self.lease.removesuffix('-lease')}-operator"

    def policies(self, token_accessor: str) -> dict[str, str]:
        """By name. `token_accessor` is that of Vault's token auth method, on which each mailbox has its alias."""
        own = f"{self.mount}/data/mailboxes/{{{{identity.entity.aliases.{token_accessor}.name}}}}"
        mailbox_aliases = f'allowed_parameters = {{ "alias_name" = [], "alias_mount_accessor" = ["{token_accessor}"] }}'
        wrapped = ('required_parameters = ["entity_alias"]', 'min_wrapping_ttl = "1s"', 'max_wrapping_ttl = "60s"')
        lease = ["# A lease reads the present version of one secret.", _rule(own, "read", _NO_OLD_VERSIONS)]
        issuer = [
            "# Issue leases, only wrapped and only for a named mailbox, and revoke them.",
            _rule(f"auth/token/create/{self.lease}", "update", *wrapped),
            _rule("auth/token/revoke-accessor", "update"),
            "# Keep its own token alive.",
            _rule("auth/token/lookup-self", "read"),
            _rule("auth/token/renew-self", "update"),
            "# Trade OAuth2 grants for access tokens, and store what is given at a connect link.",
            _rule(f"{self.mount}/data/grants/*", "create update read patch"),
            _rule(f"{self.mount}/data/mailboxes/*", "create update read patch"),
            _rule(f"{self.mount}/data/applications/*", "read"),
            "# Hand a secret that is not stored yet to the worker and the sender that test it.",
            _rule("sys/wrapping/wrap", "update"),
            "# Find grants, and erase what is purged.",
            _rule(f"{self.mount}/metadata/*", "list delete"),
            "# Erase a removed mailbox's entity. Without these three rules it stays, and all else works.",
            _rule("sys/mounts/auth/token", "read"),
            _rule("identity/lookup/entity", "update", mailbox_aliases),
            _rule("identity/entity/name/entity_*", "delete"),
        ]
        operator = [
            "# Store secrets, grants and OAuth2 applications. Only a secret can be read back.",
            _rule(f"{self.mount}/data/mailboxes/*", "create update read"),
            _rule(f"{self.mount}/data/grants/*", "create update"),
            _rule(f"{self.mount}/data/applications/*", "create update"),
        ]
        named = {self.lease: lease, self.issuer: issuer, self.operator: operator}
        return {name: "\n".join(lines) + "\n" for name, lines in named.items()}

    def roles(self) -> dict[str, dict[str, Any]]:
        """By path."""
        roles: dict[str, dict[str, Any]] = {
            f"auth/token/roles/{self.lease}": {
                "allowed_policies": [self.lease],
                "allowed_entity_aliases": ["*"],
                "orphan": True,
                "renewable": False,
                "token_type": "service",  # A batch token cannot be revoked.
                "token_explicit_max_ttl": MAX_LEASE_SECONDS,
                "token_no_default_policy": True,
            }
        }
        login = {"token_policies": [self.issuer], "token_no_default_policy": True}
        login |= {"token_ttl": 3600, "token_max_ttl": 86400}
        if self.approle_mount:
            roles[f"auth/{self.approle_mount}/role/{self.issuer}"] = login
        if bound := self.kubernetes:
            roles[f"auth/{bound.mount}/role/{self.issuer}"] = {
                **login,
                "bound_service_account_names": [bound.service_account],
                "bound_service_account_namespaces": [bound.namespace],
                "audience": bound.audience or "",  # Left out, Vault would keep an earlier one.
            }
        return roles


_DEFAULT_LAYOUT = VaultLayout()
_NO_LOCKOUT = {"user_lockout_config": {"lockout_disable": True}}
"""A secret id is random, so a lockout stops no guessing. It only lets a replica that restarts with a stale one shut out
the others. An AppRole mount that has other roles too is left as it is."""
_NO_OLD_VERSIONS = 'denied_parameters = { "version" = [] }'


def _rule(path: str, capabilities: str, *limits: str) -> str:
    lines = "".join(f"  {line}\n" for line in (f"capabilities = {json.dumps(capabilities.split())}", *limits))
    return f'path "{path}" {{\n{lines}}}'


def provision(client: hvac.Client, layout: VaultLayout = _DEFAULT_LAYOUT) -> list[str]:
    """Create or update it all with an administrator's client, and return the paths that now stand."""
    mount, approle_mount, kubernetes = layout.mount, layout.approle_mount, layout.kubernetes
    methods = client.sys.list_auth_methods()["data"]
    if kubernetes and methods.get(f"{kubernetes.mount}/", {}).get("type") != "kubernetes":
        raise Invalid(f"Vault has no Kubernetes auth method at auth/{kubernetes.mount}. Enable and configure it first.")
    _mount_secrets(client, mount)
    if approle_mount and f"{approle_mount}/" not in methods:
        client.sys.enable_auth_method("approle", path=approle_mount)
    policies = layout.policies(methods["token/"]["accessor"])
    writes = {f"sys/policies/acl/{name}": {"policy": text} for name, text in policies.items()} | layout.roles()
    for path, body in writes.items():
        client.write_data(path, data=body)
    if approle_mount and client.auth.approle.list_roles(approle_mount)["data"]["keys"] == [layout.issuer]:
        client.write_data(f"sys/auth/{approle_mount}/tune", data=_NO_LOCKOUT)
    return [f"sys/mounts/{mount}", *writes]


def _mount_secrets(client: hvac.Client, mount: str) -> None:
    found = client.sys.list_mounted_secrets_engines()["data"].get(f"{mount}/")
    if found is None:
        client.sys.enable_secrets_engine("kv", path=mount, options={"version": "2"})
    elif found["type"] != "kv" or (found["options"] or {}).get("version") != "2":
        raise Invalid(f"The mount {mount} exists and is not KV version 2. Choose another name, or upgrade it.")
    for _ in range(100):
        try:
            client.secrets.kv.v2.read_configuration(mount)
            return
        except InvalidRequest:  # A new mount refuses every request for a moment.
            time.sleep(0.1)


def approle_credentials(
    client: hvac.Client, mount: str = DEFAULT_MOUNT, *, approle_mount: str = "approle"
) -> tuple[str, str]:
    """The role id and a new secret id for the leases service. Earlier secret ids stay valid."""
    role, approle = VaultLayout(mount).issuer, client.auth.approle
    role_id = approle.read_role_id(role, mount_point=approle_mount)["data"]["role_id"]
    return role_id, approle.generate_secret_id(role, mount_point=approle_mount)["data"]["secret_id"]


def as_script(layout: VaultLayout) -> str:
    """A shell script for the `vault` command that does what `provision` does."""
    lines = [
        "#!/bin/sh",
        "# What Postroom needs in Vault. It is safe to run again.",
        "set -eu",
        f"vault read sys/mounts/{layout.mount} >/dev/null 2>&1 || vault secrets enable -path={layout.mount} kv-v2",
    ]
    if path := layout.approle_mount:
        enable = f"vault auth enable -path={path} approle; vault auth tune -user-lockout-disable=true {path}"
        lines.append(f"vault read sys/auth/{path} >/dev/null 2>&1 || {{ {enable}; }}")
    lines.append("TOKEN_ACCESSOR=$(vault read -field=accessor sys/auth/token)")
    for name, text in layout.policies("${TOKEN_ACCESSOR}").items():
        lines.append(f"\nvault policy write {name} - <<EOF\n{text}EOF")
    for path, body in layout.roles().items():
        lines.append(f"\nvault write {shlex.quote(path)} - <<'EOF'\n{json.dumps(body, indent=2)}\nEOF")
    return "\n".join(lines) + "\n"
