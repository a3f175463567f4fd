"""What the sender needs of a way to submit mail.

A submission has two steps. `prepare` can deliver nothing, so it may be repeated freely. `submit` may deliver, and is
called only by the attempt that has stored `sending`.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from postroom.sender.content import Content
from postroom.sender.outcome import Result, Results


class Unreachable(Exception):
    """The connection could not be made, or broke before the server could have taken a mail."""


class LoginRefused(Exception):
    """The server will not take these credentials."""


class Transport(Protocol):
    """One logged-in connection, which carries one mail at a time."""

    transactions: int
    """How many mails have been offered on it."""

    @property
    def reusable(self) -> bool: ...

    @property
    def size_limit(self) -> int | None: ...

    async def prepare(self, sender: str, recipients: Sequence[str], content: Content) -> Results:
        """Offer the mail, and return the recipients that were not taken. Raises `Unreachable` or `LoginRefused`."""

    async def submit(self, content: Content, deadline: datetime, answer_seconds: float) -> Result:
        """Hand the mail over, and never past `deadline`. The result is that of every recipient that was taken."""

    async def reset(self) -> None:
        """Withdraw a mail that was prepared and not submitted."""

    async def close(self) -> None:
        """Whatever happens here changes nothing about the mail that the server has taken."""
