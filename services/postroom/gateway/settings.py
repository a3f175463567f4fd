"""The gateway's settings. It has no credential for the fleet."""

from pydantic import Field, SecretStr

from postroom.runtime.oidc import OidcSettings

_SCOPES = r"^[ !#-\[\]-~]+$"  # RFC 6749 §3.3


class GatewaySettings(OidcSettings):
    public_listen: str | None = Field(None, pattern=r"^.+:\d{1,5}$")
    """A second address, for an Ingress. It serves all that `POSTROOM_LISTEN` does, except `/metrics`."""
    leases_url: str = Field("", pattern=r"^(https?://[^/@,\s]+/?(,\s*|$))*$")
    """Where the leases service listens, for connect links. Separate several replicas by commas."""
    max_keys: int = Field(1000, ge=1)
    """How many API keys may have a NATS connection at once. The longest unused one makes room for the next."""
    max_requests: int = Field(2000, ge=1)
    """How many requests may be in flight at once, long polls included. One key may have half of them."""
    console_secret: SecretStr | None = None
    """Seals the key inside the console's cookie. Give every replica the same long random value."""
    oidc_client_secret: SecretStr | None = None
    """The secret of the console's client. A public client has none."""
    oidc_scopes: str = Field("openid profile email", pattern=_SCOPES)
    """What the console asks the provider for, separated by spaces. Some providers list groups only for `groups`."""
    oidc_mcp_scopes: str = Field("openid profile email", pattern=_SCOPES)
    """What MCP clients are told to ask for."""
