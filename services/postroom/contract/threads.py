"""A thread as the mailbox shows it at one moment, and what turns, replies and timers ask of it. No I/O."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, WithJsonSchema

from postroom.contract.errors import NotFound
from postroom.contract.ids import digest
from postroom.contract.message import Machine
from postroom.contract.wire import Model

Author = Literal["correspondent", "agent", "colleague"]
WaitingOn = Literal["agent", "correspondent", "person"]

MAX_THREAD_MAILS = 1000
"""A longer thread is read as its first mail and its newest ones."""
_CLOCK_SKEW = timedelta(minutes=2)
"""How far a mail server's clock, which dates each arrival, may be behind ours."""


def _checked(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", text := text.strip().lower()):
        raise ValueError("must be 32 hexadecimal digits, exactly as a turn or a mail gave it")
    return text


Digest = Annotated[str, AfterValidator(_checked), WithJsonSchema({"type": "string"})]
"""A `thread_id` or a `fingerprint` in a request. It is safe as one token of a key."""


class ThreadMail(Model):
    folder: str
    uid: int
    uidvalidity: int
    message_id: str | None
    fingerprint: str
    author: Author
    """Everything that came in is a correspondent's, even if its From is the mailbox's own."""
    correspondent: str | None = None
    machine: Machine | None = None
    is_answerable: bool = False
    """Whether it came in from a person, or from a program that `converse` names."""
    is_work: bool = False
    """Whether it is in the working set of a watched folder."""
    arrived: datetime | None = None

    @property
    def identity(self) -> str:
        """Two mails with no Message-ID can share a fingerprint, so such a mail is known by its place."""
        return self.fingerprint if self.message_id else digest(self.folder, self.uidvalidity, self.uid)


class HandOff(Model):
    """What is stored of a thread that an agent gave to a person, or that a person gave back."""

    time: datetime
    """When the thread last went to a person."""
    by: str | None = None
    """The agent that handed it off. Null if a colleague took it over by writing in it."""
    note: str | None = None
    flagged: str | None = None
    """The fingerprint of the mail that was flagged for the person."""
    is_handed_back: bool = False
    colleague_mails: tuple[str, ...] = ()
    """The fingerprints of the colleagues' mails that were in the thread when it was handed back."""


class ThreadState(Model):
    thread_id: str
    subject: str = ""
    """That of its first mail."""
    mails: list[ThreadMail]
    """Oldest first. Empty if the mailbox has no such thread, or shows none of it."""
    is_with_person: bool = False
    went_to_person: datetime | None = None
    """When a person last got the thread, even if they have given it back."""

    @property
    def latest(self) -> str | None:
        return self.mails[-1].fingerprint if self.mails else None

    @property
    def waiting_on(self) -> WaitingOn:
        if self.is_with_person:
            return "person"
        return "agent" if any(mail.is_work and mail.is_answerable for mail in self.mails) else "correspondent"

    def mails_since(self, fingerprint: str | None, time: datetime | None = None) -> list[ThreadMail]:
        """The mail that came after `time`, and after the mail with this fingerprint if that is there."""
        start = max((place for place, mail in enumerate(self.mails, 1) if mail.fingerprint == fingerprint), default=0)
        return [
            mail for mail in self.mails[start:] if not (time and mail.arrived and mail.arrived < time - _CLOCK_SKEW)
        ]

    def written_since(self, fingerprint: str | None, time: datetime | None = None) -> list[ThreadMail]:
        return [mail for mail in self.mails_since(fingerprint, time) if mail.is_answerable]

    def went_to_person_since(self, time: datetime) -> bool:
        return self.is_with_person or (self.went_to_person is not None and self.went_to_person > time)


def no_thread() -> NotFound:
    """The same words for a thread that is hidden as for one that never was."""
    return NotFound("The mailbox has no thread with this thread_id. Take it from a turn, a mail or `list_threads`.")


def person_in(mails: list[ThreadMail], hand_off: HandOff | None) -> tuple[bool, datetime | None]:
    """Whether a person has the thread, and when one last got it. Whoever writes from the mailbox takes it over."""
    returned = hand_off.colleague_mails if hand_off else ()
    written = [mail for mail in mails if mail.author == "colleague" and mail.fingerprint not in returned]
    times = [mail.arrived for mail in written if mail.arrived] + ([hand_off.time] if hand_off else [])
    return bool(written or (hand_off and not hand_off.is_handed_back)), max(times, default=None)
