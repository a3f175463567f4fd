"""Keep what is being read in chunks, so that the server is asked for it once. Bounded in bytes and in time."""

import time
from collections import Counter
from collections.abc import Hashable
from typing import Any

_SECONDS = 300
_OVERHEAD = 1000


class Cache:
    """Room is made at the cost of the tenant that holds most."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: Counter[str] = Counter()
        self._entries: dict[str, dict[Hashable, tuple[Any, int, float]]] = {}
        """By tenant: each value, its size and its last use, least recent first."""

    def get(self, tenant: str, key: Hashable) -> Any:
        if key not in (entries := self._entries.get(tenant, {})):
            return None
        value, size, _ = entries.pop(key)
        entries[key] = (value, size, time.monotonic())
        return value

    def put(self, tenant: str, key: Hashable, value: object, size: int) -> None:
        """The newest entry stays even if it alone is too large: its next chunk is about to be asked for."""
        self._drop(tenant, key)
        size += _OVERHEAD
        while self._entries and self._held.total() + size > self._size:
            largest = max(self._entries, key=lambda each: self._held[each] + size * (each == tenant))
            self._drop(largest, next(iter(self._entries[largest])))
        self._entries.setdefault(tenant, {})[key] = (value, size, time.monotonic())
        self._held[tenant] += size

    async def expire(self) -> None:
        oldest = time.monotonic() - _SECONDS
        for tenant, entries in list(self._entries.items()):
            for key in [key for key, (_, _, used) in entries.items() if used < oldest]:
                self._drop(tenant, key)

    def _drop(self, tenant: str, key: Hashable) -> None:
        if entry := self._entries.get(tenant, {}).pop(key, None):
            self._held[tenant] -= entry[1]
            if not self._entries[tenant]:
                del self._entries[tenant], self._held[tenant]
