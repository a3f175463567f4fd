"""One line of the audit trail: who did what, and by which rule. It holds no body, subject or secret."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

from pydantic import Field

from postroom.contract.addresses import comparable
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
    approved_by: str | None = None
    """For a step of an outgoing mail, as in its Outgoing."""
    corrected_by: str | None = None
    missed: list[str] = Field(default_factory=list)
    """For a mail that went out, the recipients who did not get it."""
    detail: str | None = None
    trace_id: str | None = None
    """From the request's W3C `traceparent`. The caller chose it."""
    count: int = 1
    """Above 1, it is the last of this many reads, refusals or logins by one actor, and the others were only counted."""


def is_meant(wanted: str, recipient: str) -> bool:
    """Whether a search for an address or a domain finds this recipient. A part of either finds nothing."""
    local, _, domain = wanted.strip().strip("<>").rpartition("@")
    if not local:
        local, recipient = "anyone", f"anyone@{recipient.rpartition('@')[2]}"
    return _folded(f"{local}@{domain}") == _folded(recipient)


@lru_cache(maxsize=1024)
def _folded(address: str) -> str:
    return comparable(address) or address.casefold()
