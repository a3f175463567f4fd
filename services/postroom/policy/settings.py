"""The settings of the policy service."""

from typing import Annotated

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import NoDecode

from postroom.contract.ids import SYSTEM, Caller
from postroom.contract.keys import caller_of
from postroom.contract.people import People
from postroom.runtime import nkeys
from postroom.runtime.oidc import OidcSettings
from postroom.runtime.settings import CoreSettings, HostSettings
from postroom.runtime.stores import Bucket

ADMIN = Caller(SYSTEM, "admin")
MIB = 2**20


class PolicySettings(CoreSettings, HostSettings, OidcSettings):
    admin_key: SecretStr
    """The key of the first operator, as `postroom key generate system.admin` makes it."""
    callout_seed: SecretStr
    """The NATS account seed that signs logins. NATS knows its public key."""
    replicas: int = Field(1, ge=1, le=5)
    """How many NATS servers hold each stream and bucket."""
    storage_mb: int = Field(8192, ge=64)
    """The JetStream storage that the streams and buckets share, on each server."""
    events_mb: float | None = Field(None, gt=0)
    """The bound of the EVENTS stream, in place of its usual part of the storage."""
    events_days: float = Field(7, gt=0)
    """How long events are kept."""
    hold_seconds: float = Field(3 * 86400, gt=0)
    """How long held mail waits for a decision."""
    removal_seconds: float = Field(7 * 86400, gt=0)
    """How long a removed mailbox keeps its cursors, locks and outbox."""
    max_mail_mb: int = Field(25, ge=1, le=200)
    """The most that the attachments of one outgoing mail may weigh."""
    requests_per_second: int = Field(200, ge=1)
    """Each agent's request rate. It may burst to twice as many."""
    webhook_wait_factor: float = Field(1, gt=0, le=1)
    """Shortens every wait between a webhook's tries by this factor, to rehearse an outage."""
    oidc_operators: Annotated[People, NoDecode] = ()
    """Who signs in as an operator, written as a tenant's `people` and separated by commas."""
    oidc_groups_claim: str = "groups"
    """The claim that lists a person's groups. A nested one is written as `realm_access.roles`."""

    @field_validator("admin_key")
    @classmethod
    def _is_admins(cls, key: SecretStr) -> SecretStr:
        if caller_of(text := key.get_secret_value().strip()) != ADMIN:
            raise ValueError(f"must be a key of the form pr_{ADMIN}.<secret>, with a secret of 16 characters or more")
        return SecretStr(text)

    @field_validator("callout_seed")
    @classmethod
    def _is_seed(cls, seed: SecretStr) -> SecretStr:
        nkeys.public_key(text := seed.get_secret_value().strip())
        return SecretStr(text)

    def room_in(self, bucket: Bucket) -> int:
        """The bucket's bound, in bytes."""
        return int(self.storage_mb * MIB * bucket.share)
