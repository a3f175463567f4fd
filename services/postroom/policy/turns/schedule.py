"""When each of one agent's turn records is due. Waiting costs nothing until the first of them is."""

import asyncio
import heapq

from postroom.contract.turns import TurnRef


class Schedule:
    """Times are seconds since the epoch."""

    def __init__(self) -> None:
        self._due: dict[TurnRef, float] = {}
        self._heap: list[tuple[float, TurnRef]] = []
        """It also holds outdated entries, which `_due` tells apart."""
        self.changed = asyncio.Event()
        """Set, and replaced, when a record comes to the front."""

    def put(self, ref: TurnRef, due: float | None) -> None:
        if due is None:
            self._due.pop(ref, None)
        elif self._due.get(ref) != due:
            self._due[ref] = due
            heapq.heappush(self._heap, (due, ref))
            if self.first_due() == due:
                self.changed.set()
                self.changed = asyncio.Event()
        if len(self._heap) > 2 * len(self._due) + 16:
            self._heap = sorted((due, ref) for ref, due in self._due.items())

    def put_back(self, ref: TurnRef, due: float) -> None:
        """For a record that was taken and not stored again. If a `put` has given it a time since, that time is kept."""
        self.put(ref, self._due.get(ref, due))

    def first_due(self) -> float | None:
        while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def take(self, now: float) -> TurnRef | None:
        """Remove and return the record that has been due the longest."""
        if (due := self.first_due()) is None or due > now:
            return None
        _, ref = heapq.heappop(self._heap)
        del self._due[ref]
        return ref

    def due_after(self, now: float) -> list[TurnRef]:
        return [ref for ref, due in self._due.items() if due > now]

    def count_due(self, now: float) -> int:
        """It visits only those that are due."""
        found, places = set(), [0]
        while places:
            if (place := places.pop()) < len(self._heap) and (entry := self._heap[place])[0] <= now:
                places += (2 * place + 1, 2 * place + 2)
                if self._due.get(entry[1]) == entry[0]:
                    found.add(entry[1])
        return len(found)
