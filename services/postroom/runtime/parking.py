"""Remember a login that a server refused, so that it sees a wrong password once and not once a connection."""

import copy
import time

from postroom.runtime.secret import Login


class LoginParking:
    """One mailbox's last failed login. Of the password, only a salted digest is kept."""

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
