"""One line of the audit trail: who did what, and by which rule. It holds no body, subject or secret."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from postroom.contract.wire import Model

AuditKind = Literal["access", "refusal", "send", "approval", "login", "key", "lease", "fleet"]


class AuditEntry(Model):
    seq: int = 0
    """Its place in the trail. Set when it is read."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: AuditKind
    who: str
    """`<tenant>.<agent>`, `system.<operator>` or `service.<service>`."""
    person: str | None = None
    """For an OpenID Connect token: its holder's name, and their verified address or their subject."""
    turn: str | None = None
    """For a turn key: the id of the turn's event."""
    correspondent: str | None = None
    """For a turn key: the person to whom it is confined."""
    what: str
    tenant: str
    """The tenant that it concerns."""
    mailbox: str | None = None
    recipients: list[str] = Field(default_factory=list)
    verdict: str = "allowed"
    """`allowed`, `held` or `refused`."""
    rule: str | None = None
    outgoing: str | None = None
    detail: str | None = None
    trace_id: str | None = None
    """From the request's W3C `traceparent`. The caller chose it."""
    count: int = 1
    """Above 1, it is the last of this many reads, refusals or logins by one actor, and the others were only counted."""
