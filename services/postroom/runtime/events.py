"""Store events within their tenant's share. When a call returns, JetStream has them on disk.

Past the soft limit of its share, a tenant's mail is announced without its body and its hints replace each other. Past
the limit, only `message` events are refused: their mail can wait on its server.
"""

import asyncio
import random
import secrets
from collections.abc import Callable
from typing import Any

from postroom.contract import subjects
from postroom.contract.events import HINTS, Event, new_event, without_body
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.message import Message
from postroom.contract.wire import Model
from postroom.runtime.bus import Bus
from postroom.runtime.shares import OverShare, Shares
from postroom.runtime.stores import EVENTS

_HINTS_KEPT = 500
_SMALL = 2048
"""Bytes of an event that is not worth cutting."""


IsReused = Callable[[int], bool] | None
"""As for `new_event`."""


class Events:
    def __init__(self, bus: Bus, shares: Shares) -> None:
        self._bus, self._shares = bus, shares

    async def is_full(self, tenant: str) -> bool:
        return (await self._shares.usage(EVENTS, tenant)).is_full

    async def store(self, mailbox: MailboxRef, *data: Model, is_reused: IsReused = None) -> None:
        """Announce each of `data`, in order, to everyone who may read the mailbox.

        After `OverShare` none is stored. After `Unavailable` some may be, and a repeat that follows soon is dropped.
        """
        events = [new_event(mailbox, each, is_reused) for each in data]
        is_tight = (await self._shares.usage(EVENTS, mailbox.tenant)).is_tight
        writes = [
            self._bus.store(subjects.stored_event(mailbox, event.type), payload, _headers(event, is_tight))
            for event, payload in zip(events, await self._book(events, is_tight), strict=True)
        ]
        if len(writes) == 1:
            await writes[0]
            return
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def store_direct(
        self, caller: Caller, mailbox: str, data: Model, *, once: bool = False, is_reused: IsReused = None
    ) -> None:
        """Put the event in one agent's feed alone, under its usual id. `once` drops a repeat that follows soon."""
        event = new_event(MailboxRef(caller.tenant, mailbox), data, is_reused)
        (payload,) = await self._book([event], (await self._shares.usage(EVENTS, caller.tenant)).is_tight)
        headers = {"Nats-Msg-Id": f"{caller}.{event.id if once else secrets.token_hex(8)}"}
        await self._bus.store(subjects.direct_event(caller, mailbox), payload, headers)

    async def _book(self, events: list[Event[Any]], is_tight: bool) -> list[bytes]:
        """The bytes to store, once the share has room for them."""
        payloads, has_mail = [_payload(event, is_tight) for event in events], events[0].type == "message"
        try:
            size = sum(map(len, payloads))
            await self._shares.take(EVENTS, events[0].tenant, size, messages=len(events), force=not has_mail)
        except OverShare:
            if is_tight:
                raise
            return await self._book(events, is_tight=True)
        return payloads


def _payload(event: Event[Any], is_tight: bool) -> bytes:
    whole = event.model_dump_json().encode()
    if is_tight and len(whole) > _SMALL and isinstance(event.data, Message):
        return event.model_copy(update={"data": without_body(event.data)}).model_dump_json().encode()
    return whole


def _headers(event: Event[Any], is_tight: bool) -> dict[str, str] | None:
    if event.type in HINTS:
        # Now and then a hint replaces the earlier ones of its kind, so that flipping flags cannot fill the stream.
        return {"Nats-Rollup": "sub"} if is_tight or random.randrange(_HINTS_KEPT) == 0 else None
    # With the fingerprint, JetStream never takes another mail for a repeat, even if the folder's cursor was lost.
    mail = f".{event.data.fingerprint}" if isinstance(event.data, Message) else ""
    return {"Nats-Msg-Id": f"{event.tenant}.{event.id}{mail}"}
