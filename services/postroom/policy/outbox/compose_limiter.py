"""Write and parse mail off the event loop, within each caller's processor time and each tenant's memory."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable

from postroom.contract import requests as ask
from postroom.contract.ids import Caller
from postroom.policy.cpu_share import CpuShare, T

_BULKY_AT_ONCE = 2
"""Large mails that one tenant may have in this replica's memory and threads."""
_LONG_BODY = 16_000
_BURST_SECONDS = 5


class ComposeLimiter:
    def __init__(self) -> None:
        self._bulky: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_BULKY_AT_ONCE))
        self._cpu: dict[Caller, CpuShare] = defaultdict(lambda: CpuShare(_BURST_SECONDS))

    def reserve(self, caller: Caller, request: ask.InMailbox) -> contextlib.AbstractAsyncContextManager[None]:
        """To be held for as long as the mail is in memory."""
        is_bulky = (
            isinstance(request, ask.Forward | ask.SendDraft | ask.Preview)
            or getattr(request, "rsvp", None)
            or (isinstance(request, ask.Approve) and request.body)
            or (isinstance(request, ask.Content) and (request.attachments or len(request.body) > _LONG_BODY))
        )
        return self._bulky[caller.tenant] if is_bulky else contextlib.nullcontext()

    async def run(self, caller: Caller, work: Callable[[], T]) -> T:
        return await self._cpu[caller].in_thread(work)
