"""Events that tell a person that something waits for them. They hold no mail's body."""

from datetime import datetime

from postroom.contract.wire import Model


class Notice(Model):
    agent: str
    """The agent that wrote the mail, or gave the thread away."""
    subject: str
    thread_id: str | None
    time: datetime
    url: str | None = None
    """Its page in the console. Null if policy has no POSTROOM_PUBLIC_URL."""


class Held(Notice):
    """A mail waits for approval."""

    id: str
    """The Outgoing's."""
    recipients: list[str]
    reason: str | None
    expires: datetime | None


class HandedOff(Notice):
    """An agent gave a thread to a person."""

    note: str | None
