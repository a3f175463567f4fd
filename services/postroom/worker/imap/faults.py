"""The ways in which a mail server fails. The text of each is short, printable and free of secrets."""

import re

from postroom.runtime.server_refusals import classify

_CODE = re.compile(r"\[(?!ALERT)([A-Z-]+)[ \]]")
_CODES_BY_WORDS = {"OVERQUOTA": r"over ?quota|exceeded.{0,30}quota", "NOPERM": r"(permission|access) denied|read.only"}
"""For servers older than RFC 5530, such as Courier."""


class ServerFault(Exception):
    def __init__(self, text: str) -> None:
        super().__init__("".join(char if char.isprintable() else " " for char in text[:300]).strip())


class Broken(ServerFault):
    """The connection cannot be used again."""


class Silent(Broken):
    """The server owed an answer, and gave none in time."""


class TooLong(Broken):
    def __init__(self) -> None:
        super().__init__("The mail server's answer is too long.")


class Throttled(ServerFault):
    """The server names a time for which it wants to be left alone."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The mail server is throttling this mailbox, and asks for a pause of {seconds:.3g} s.")
        self.seconds = seconds


class Refused(ServerFault):
    """The server answered NO or BAD. The connection is still good. Unless it is for good, a repeat may succeed."""

    def __init__(self, doing: str, answer: str) -> None:
        super().__init__(f"The mail server refused {doing}: {answer}")
        implied = (code for code, words in _CODES_BY_WORDS.items() if re.search(words, answer, re.IGNORECASE))
        self.code = found[1] if (found := _CODE.search(answer)) else next(implied, "")


class RefusedForGood(Refused):
    """A repeat would be refused too."""


class PartlyDone(ServerFault):
    """The server carried out a part of a change, and refused the rest."""


class LoginRefused(ServerFault):
    """The login or password is wrong, and trying again would only provoke the server."""


def refusal(doing: str, answer: str, *, login: bool = False) -> Throttled | Refused | LoginRefused:
    kind, wait = classify(answer, login=login)
    if kind == "throttled":
        return Throttled(wait)
    if kind == "bad_login":
        return LoginRefused(str(Refused(doing, answer)))
    return Refused(doing, answer) if kind == "passing" else RefusedForGood(doing, answer)
