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
from postroom.runtime.shares import OverShare, Shares, Usage, describe
from postroom.runtime.stores import EVENTS

NEARLY = 0.75
"""The part of its soft limit from which a tenant is short of room, and its finished events are erased early."""
_HINTS_KEPT = 500
_SMALL = 2048
"""Bytes of an event that is not worth cutting."""
_SHORTAGE = "Long mail is announced without its body until every agent has acknowledged its older events."


IsReused = Callable[[int], bool] | None
"""As for `new_event`."""


class Events:
    def __init__(self, bus: Bus, shares: Shares) -> None:
        self._bus, self._shares = bus, shares
        self._short: dict[str, Usage] = {}
        """The tenants that have had mail cut, and are still near their soft limit."""

    def shortage(self, tenant: str) -> str | None:
        return f"{describe(EVENTS, self._short[tenant])} {_SHORTAGE}" if tenant in self._short else None

    async def refresh_shortages(self) -> None:
        for tenant in list(self._short):
            self._short[tenant] = usage = await self._shares.usage(EVENTS, tenant)
            if usage.used <= usage.soft * NEARLY:
                del self._short[tenant]

    async def is_full(self, tenant: str) -> bool:
        return (await self._shares.usage(EVENTS, tenant)).is_full

    async def store(self, mailbox: MailboxRef, *data: Model, is_reused: IsReused = None) -> None:
        """Announce each of `data`, in order, to everyone who may read the mailbox.

        After `OverShare` none is stored. After `Unavailable` some may be, and a repeat that follows soon is dropped.
        """
        events = [new_event(mailbox, each, is_reused) for each in data]
        usage = await self._shares.rough_usage(EVENTS, mailbox.tenant)
        writes = [
            self._bus.store(subjects.stored_event(mailbox, event.type), payload, _headers(event, usage.is_tight))
            for event, payload in zip(events, await self._book(events, usage), strict=True)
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
        usage = await self._shares.rough_usage(EVENTS, caller.tenant)
        (payload,) = await self._book([event], usage)
        headers = {"Nats-Msg-Id": f"{caller}.{event.id if once else secrets.token_hex(8)}"}
        await self._bus.store(subjects.direct_event(caller, mailbox), payload, headers)

    async def _book(self, events: list[Event[Any]], usage: Usage, *, may_be_whole: bool = True) -> list[bytes]:
        """The bytes to store, once the share has them booked. A mail that would pass the soft limit is cut."""
        tenant, payloads, size = events[0].tenant, list[bytes](), 0
        for event in events:
            payload = event.model_dump_json().encode()
            fits = may_be_whole and usage.used + size + len(payload) <= usage.soft
            if not fits and len(payload) > _SMALL and isinstance(event.data, Message):
                payload = event.model_copy(update={"data": without_body(event.data)}).model_dump_json().encode()
                self._short[tenant] = usage._replace(used=usage.used + size)
            payloads.append(payload)
            size += len(payload)
        try:
            await self._shares.take(EVENTS, tenant, size, messages=len(events), force=events[0].type != "message")
        except OverShare:
            if not may_be_whole or usage.is_tight:
                raise
            return await self._book(events, usage, may_be_whole=False)  # `usage` was out of date.
        return payloads


def _headers(event: Event[Any], is_tight: bool) -> dict[str, str] | None:
    if event.type in HINTS:
        # Now and then a hint replaces the earlier ones of its kind, so that flipping flags cannot fill the stream.
        return {"Nats-Rollup": "sub"} if is_tight or random.randrange(_HINTS_KEPT) == 0 else None
    # With the fingerprint, JetStream never takes another mail for a repeat, even if the folder's cursor was lost.
    mail = f".{event.data.fingerprint}" if isinstance(event.data, Message) else ""
    return {"Nats-Msg-Id": f"{event.tenant}.{event.id}{mail}"}
