"""A turn key is its name and a signature of that name. Nothing is stored but the claim, so nothing outlasts it."""

import hmac

from postroom.contract.ids import Caller
from postroom.contract.keys import caller_of


class TurnKeys:
    def __init__(self, secret: str) -> None:
        self._key = hmac.digest(secret.encode(), b"turn keys", "sha256")

    def key_of(self, name: Caller) -> str:
        return f"pr_{name}.{hmac.digest(self._key, str(name).encode(), 'sha256').hex()}"

    def is_genuine(self, key: str) -> bool:
        """Whether this fleet made it. It works only while `TurnView.live` has its name."""
        name = caller_of(key)
        return name is not None and hmac.compare_digest(key, self.key_of(name))
