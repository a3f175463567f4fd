"""A wake-up: the id of an Outgoing that may be ready. It proves nothing, and may come any number of times."""

import contextlib
from dataclasses import dataclass

from postroom.contract.errors import Unavailable
from postroom.runtime.bus import Bus
from postroom.runtime.streams import ACK, IN_PROGRESS, nak


@dataclass(frozen=True, slots=True)
class WakeUp:
    bus: Bus
    key: str
    """Of the record."""
    sequence: int
    reply: str

    async def ack(self) -> None:
        await self._answer(ACK)

    async def release(self, seconds: float = 0) -> None:
        await self._answer(nak(seconds))

    async def extend(self) -> None:
        await self._answer(IN_PROGRESS)

    async def _answer(self, answer: bytes) -> None:
        with contextlib.suppress(Unavailable):  # It then comes again, which is harmless.
            await self.bus.publish(self.reply, answer)
