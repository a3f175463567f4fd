"""Settings are `POSTROOM_*` variables. Each secret can also be given as a file, in `POSTROOM_*_FILE`."""

import os
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, FilePath, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from postroom.contract.answers import problems
from postroom.contract.errors import Invalid
from postroom.runtime.hosts import HostRules, parse_patterns

PREFIX = "POSTROOM_"


class Settings(BaseSettings):
    """What every process that listens has."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, use_attribute_docstrings=True, hide_input_in_errors=True, frozen=True
    )

    url: str = "nats://127.0.0.1:4222"
    """The NATS servers, separated by commas. `tls://` requires TLS."""
    nats_ca_file: FilePath | None = None
    """A private CA for NATS's certificate."""
    listen: str = Field("0.0.0.0:8080", pattern=r"^.+:\d{1,5}$")
    """The address of `/healthz`, `/readyz` and `/metrics`."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """Libraries log only warnings and errors at any level."""
    drain_seconds: float = Field(20, gt=0)
    """How long work in hand may go on after SIGTERM."""

    @model_validator(mode="before")
    @classmethod
    def _secrets_from_files(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name, field in cls.model_fields.items():
            variable = f"{PREFIX}{name.upper()}_FILE"
            if SecretStr in (field.annotation, *get_args(field.annotation)) and (path := os.environ.get(variable)):
                if name in values:
                    raise ValueError(f"{variable} and {variable.removesuffix('_FILE')} are both set; keep one")
                try:
                    values[name] = Path(path).read_text("utf-8-sig").strip()
                except OSError as error:
                    raise ValueError(f"{variable}: cannot read {path}: {error.strerror}") from None
        return values

    @classmethod
    def load(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            named = (f"{PREFIX}{str(at[0]).upper()}: {cause}" if at else cause for at, cause in problems(error))
            raise Invalid("; ".join(named)) from None


class CoreSettings(Settings):
    """What the services in the CORE account have."""

    nats_password: SecretStr
    """The service's own NATS password."""


class HostSettings(Settings):
    """What the services that dial a tenant's hosts have."""

    tenant_hosts_allow: str = ""
    """What tenants may name beside public hosts: networks, addresses or names, each with an optional `:port`."""
    tenant_hosts_deny: str = ""
    """What tenants may not name, though it is public or allowed. It is written in the same way."""
    tenant_hosts_insecure: bool = False
    """Let tenants use `+insecure` and `http://` with the hosts in `POSTROOM_TENANT_HOSTS_ALLOW`."""

    @field_validator("tenant_hosts_allow", "tenant_hosts_deny")
    @classmethod
    def _are_patterns(cls, text: str) -> str:
        parse_patterns(text)
        return text

    def host_rules(self) -> HostRules:
        return HostRules.parse(self.tenant_hosts_allow, self.tenant_hosts_deny, self.tenant_hosts_insecure)


class MailSettings(CoreSettings, HostSettings):
    """What the services that log in to mail servers have."""

    ca_file: FilePath | None = None
    """A private CA for mail servers, trusted beside the system's."""
    vault_addr: str = "http://127.0.0.1:8200"
    """Where Vault is."""
    vault_namespace: str | None = None
    """The namespace of the mount and the roles, on Vault Enterprise."""
    vault_ca_file: FilePath | None = None
    """A private CA for Vault's certificate."""
    vault_mount: str = "postroom"
    """The KV v2 mount that holds the secrets."""
