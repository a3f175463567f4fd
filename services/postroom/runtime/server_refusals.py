"""Classify a mail server's refusal (IMAP, SMTP or Graph), and remember a refused login. No I/O."""

import copy
import re
import time
from typing import Literal, NamedTuple

from postroom.runtime.secret import Login

Kind = Literal["passing", "final", "bad_login", "throttled"]

LONGEST_WAIT = 3600
_NAMED_WAIT = re.compile(r"(?:throttled|backoff time)\D{0,80}(\d{1,10}) ?(?:ms|milliseconds)", re.IGNORECASE)


class Refusal(NamedTuple):
    kind: Kind
    wait: float = 0
    """Seconds for which a throttling server is left alone."""


_RULES = (
    # Gmail sends this under [OVERQUOTA], though the mailbox is not full.
    (r"exceeded command or bandwidth limits", Refusal("throttled", 300)),
    (r"\[THROTTLED\]", Refusal("throttled", 30)),
    (r"\[(?:UNAVAILABLE|INUSE|LIMIT|SERVERBUG|TEMPFAIL)\]", Refusal("passing")),  # RFC 5530
    (r"\[(?:AUTHENTICATIONFAILED|AUTHORIZATIONFAILED|EXPIRED)\]", Refusal("bad_login")),
    (r"\[(?:OVERQUOTA|NOPERM|CANNOT|TOOBIG|NONEXISTENT|TRYCREATE)\]", Refusal("final")),
    (r"server unavailable|authenticated but not connected", Refusal("passing")),  # Exchange
    (r"generic failure|system i/o error|mailbox is locked", Refusal("passing")),  # Cyrus: its password store or disk.
    (r"too many|maximum.{0,30}connections|try again|temporar|system error|internal error", Refusal("passing")),
)
"""The first pattern that occurs in the server's words decides whether the refusal passes. Whether one that does not
is `bad_login` or `final` depends only on the refused command."""


_SENDING_QUOTA = re.compile(r"5\.4\.5 Daily |5\.2\.0 STOREDRV\.Submission\.Exception:SubmissionQuotaExceeded")
"""Gmail's and Exchange's. It must start the answer, whose rest may repeat an address that a stranger chose."""
_OUT_OF_QUOTA = Refusal("throttled", 900)


def classify(text: str, *, login: bool = False, smtp_code: int | None = None) -> Refusal:
    """`login` says that the refused command was the login."""
    if smtp_code:
        if _SENDING_QUOTA.match(text):
            return _OUT_OF_QUOTA
        # RFC 5321 §4.2.1: the code says whether a failure passes, whatever the words beside it.
        return Refusal("passing" if smtp_code < 500 else "bad_login" if login else "final")
    if named := _NAMED_WAIT.search(text):
        return Refusal("throttled", min(int(named[1]) / 1000, LONGEST_WAIT))
    ruled = next((refusal for pattern, refusal in _RULES if re.search(pattern, text, re.IGNORECASE)), None)
    if ruled and ruled.kind in ("throttled", "passing"):
        return ruled
    return Refusal("bad_login" if login else "final")


def classify_graph(status: int, code: str, retry_after: str = "") -> Refusal:
    """By the HTTP status of Microsoft Graph's answer, its error's code, and its Retry-After."""
    if code == "ErrorExceededMessageLimit":
        return _OUT_OF_QUOTA
    if status == 429:
        seconds = int(retry_after) if re.fullmatch("[0-9]{1,9}", retry_after) else 30
        return Refusal("throttled", min(max(seconds, 1), LONGEST_WAIT))
    if status == 401 or (status == 403 and code in ("ErrorAccessDenied", "Authorization_RequestDenied")):
        return Refusal("bad_login")
    return Refusal("final" if status in (400, 403, 413) else "passing")


class LoginParking:
    """One mailbox's last failed login, so that its server sees a wrong password only once. Only a digest is kept."""

    def __init__(self) -> None:
        self._digest, self._error, self._until = b"", Exception(), 0.0

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self._until

    def park(self, digest: bytes, error: Exception, seconds: float) -> None:
        # A copy has no traceback, whose frames would hold the password.
        self._digest, self._error, self._until = digest, copy.copy(error), time.monotonic() + seconds

    def check(self, login: Login) -> None:
        """Raise the same error again if this login is the parked one."""
        if self.is_active and login.digest() == self._digest:
            raise copy.copy(self._error)

    def clear(self) -> None:
        self._until = 0
