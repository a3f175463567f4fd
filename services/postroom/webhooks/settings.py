"""The settings of the webhooks service."""

from pydantic import Field, FilePath

from postroom.runtime.settings import CoreSettings, HostSettings


class WebhooksSettings(CoreSettings, HostSettings):
    ca_file: FilePath | None = None
    """A private CA for webhooks, trusted beside the system's."""
    webhook_timeout_seconds: float = Field(30, gt=0, le=300)
    """How long a webhook may take to answer."""
