"""Classify a mail server's refusal, IMAP or SMTP, for the watcher, the actions and the sender alike. No I/O."""

import re
from typing import Literal, NamedTuple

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
    (r"\[(?:UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]", Refusal("passing")),  # RFC 5530
    (r"\[(?:AUTHENTICATIONFAILED|AUTHORIZATIONFAILED|EXPIRED)\]", Refusal("bad_login")),
    (r"\[(?:OVERQUOTA|NOPERM|CANNOT|TOOBIG|NONEXISTENT|TRYCREATE)\]", Refusal("final")),
    (r"server unavailable|authenticated but not connected", Refusal("passing")),  # Exchange
    (r"generic failure|system i/o error|mailbox is locked", Refusal("passing")),  # Cyrus: its password store or disk.
    (r"too many|try again|temporar|system error|internal error", Refusal("passing")),
)
"""The first pattern that occurs in the server's words decides."""


def classify(text: str, *, login: bool = False, smtp_code: int | None = None) -> Refusal:
    """`login` says that the refused command was the login."""
    if named := _NAMED_WAIT.search(text):
        return Refusal("throttled", min(int(named[1]) / 1000, LONGEST_WAIT))
    ruled = next((refusal for pattern, refusal in _RULES if re.search(pattern, text, re.IGNORECASE)), None)
    if ruled and ruled.kind == "throttled":
        return ruled
    # RFC 5321 §4.2.1: an SMTP code says whether a failure passes, whatever the words beside it.
    if (smtp_code < 500) if smtp_code else (ruled and ruled.kind == "passing"):
        return Refusal("passing")
    return Refusal("bad_login" if login else "final")
