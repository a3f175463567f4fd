"""Tell a first lease or token from its renewals, which would crowd everything else out of the audit trail."""

import time

_REMEMBERED_SECONDS = 30 * 86400
"""Less than the trail keeps, so that it always shows who has access."""


class Renewals:
    def __init__(self) -> None:
        self._recorded: set[str] = set()
        self._since = time.monotonic()

    def __contains__(self, name: str) -> bool:
        if time.monotonic() - self._since > _REMEMBERED_SECONDS:
            self._recorded, self._since = set(), time.monotonic()
        return name in self._recorded

    def add(self, name: str) -> None:
        self._recorded.add(name)

    def discard(self, name: str) -> None:
        self._recorded.discard(name)
