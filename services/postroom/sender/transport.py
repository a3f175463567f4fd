"""What the sender needs of a way to submit mail.

A submission has two steps. `prepare` can deliver nothing, so it may be repeated freely. `submit` may deliver, and is
called only by the attempt that has stored `sending`.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from postroom.runtime.server_refusals import Refusal
from postroom.sender.outcome import Result, Results
from postroom.sender.stored_mail import StoredMail

_MAX_WORDS = 300


class Unreachable(Exception):
    """The connection could not be made, or broke before the server could have taken a mail."""

    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause
        """Seconds for which the server wants to be left alone."""


class LoginRefused(Exception):
    """The server will not take these credentials."""


class Transport(Protocol):
    """One logged-in connection, which carries one mail at a time."""

    transactions: int
    """How many mails have been offered on it."""
    draft_id: str | None
    """The provider's id for the prepared mail, if it can be asked later whether that mail was sent."""

    @property
    def reusable(self) -> bool: ...

    @property
    def size_limit(self) -> int | None: ...

    async def probe(self, sender: str) -> Result | None:
        """Go as far as possible with a mail from `sender` to itself without sending it. The refusal, if one comes."""

    async def prepare(self, sender: str, recipients: Sequence[str], content: StoredMail) -> Results:
        """Offer the mail, and return the recipients that were not taken. Raises `Unreachable` or `LoginRefused`."""

    async def submit(self, content: StoredMail, deadline: datetime, answer_seconds: float) -> Result:
        """Hand the mail over, and never past `deadline`. The result is that of every recipient that was taken."""

    async def was_sent(self, draft_id: str, *, discard: bool = False) -> bool:
        """Whether the provider shows an earlier draft as sent. False proves nothing. `discard` deletes it if not."""

    async def reset(self) -> None:
        """Withdraw a mail that was prepared and not submitted."""

    async def close(self) -> None:
        """Whatever happens here changes nothing about the mail that the server has taken."""


def refused_result(refusal: Refusal, words: str) -> Result:
    return Result("failed" if refusal.kind == "final" else "deferred", words, pause=refusal.wait)


def server_words(text: str, hidden: Sequence[str] = ()) -> str:
    """What a server said, as one short printable line without the `hidden` credentials."""
    for secret in hidden:
        text = text.replace(secret, "[hidden]")
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())[:_MAX_WORDS].strip()
