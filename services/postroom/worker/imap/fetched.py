"""A mail as the server gives it, before it is parsed, and the system flags."""

from dataclasses import dataclass, field
from datetime import datetime

SYSTEM_FLAGS = SEEN, ANSWERED, FLAGGED, DELETED, DRAFT = ("\\Seen", "\\Answered", "\\Flagged", "\\Deleted", "\\Draft")


@dataclass(slots=True)
class FetchedMail:
    """A server may leave out anything."""

    uid: int = 0
    flags: list[str] = field(default_factory=list)
    size: int | None = None
    arrived: datetime | None = None
    data: bytes | None = None
    """The header fields, or the first bytes of the mail: whichever was asked for."""
    labels: list[str] | None = None
    """Gmail's labels. None on other servers."""
    provider_thread: int | None = None
    """Gmail's own id of its thread."""

    @property
    def has_data(self) -> bool:
        return bool(self.data) or (self.data is not None and self.size == 0)
