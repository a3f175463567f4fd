"""Webhooks that the fleet runs: their secrets and state, and what policy and the webhooks service tell each other."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from postroom.contract.results import Batch
from postroom.contract.wire import Input, Model

WebhookState = Literal["ok", "untried", "failing", "disabled", "unserved"]


class GetWebhookSecret(Input):
    agent: str
    rotate: bool = False
    """Make a new secret."""
    overlap: float = Field(86400, ge=0, le=7 * 86400)
    """With `rotate`: for how many seconds posts are signed with the earlier secrets too."""


class WebhookSecret(Model):
    secret: str = Field(repr=False)
    """`whsec_` and base64, as the Standard Webhooks libraries take it."""
    overlap_until: datetime | None = None
    """Until when an earlier secret signs too."""


class WebhookHealth(Model):
    agent: str
    host: str
    """The rest of the URL may hold a token."""
    state: WebhookState
    """`disabled`: it answered 410. `unserved`: no webhooks service is running."""
    last_success: datetime | None = None
    failing_since: datetime | None = None
    last_failure: datetime | None = None
    error: str | None = None
    """Why the last post failed, until one succeeds."""


class EndpointAnswer(Model):
    """What came of one post."""

    status: int | None = None
    retry_after: float = Field(0, ge=0)
    cause: str = ""
    """Why there is no status."""

    @property
    def problem(self) -> str | None:
        if self.status is None:
            return f"The webhook gave no answer: {self.cause}"
        return None if 200 <= self.status < 300 else f"The webhook answered {self.status}."


class DueAgents(Model):
    agents: list[str]


class ClaimPosts(Model):
    agent: str
    max: int = Field(ge=1, le=100)
    claim: float = Field(gt=0, le=600)


class Posts(Batch):
    url: str = Field("", repr=False)
    secrets: list[str] = Field(default_factory=list, repr=False)


class SettlePost(Model):
    agent: str
    receipt: str
    attempt: int = Field(ge=1)
    url_digest: str
    """Of the URL that gave the answer."""
    answer: EndpointAnswer
