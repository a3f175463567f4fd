"""Put each bounce that a worker has noted on its Outgoing. Every replica does so, and a repeat changes nothing."""

import asyncio
from datetime import UTC, datetime
from functools import partial

from postroom.contract.addresses import comparable
from postroom.contract.lifecycle import STEPS, Step, advance
from postroom.contract.message import Bounce
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import Delivery, State
from postroom.policy.outbox.records import Records
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.mirror import Mirror
from postroom.runtime.table import Row, Table

_REASON_CHARACTERS = 300


def after_bounce(bounce: Bounce, now: datetime, record: OutboxRecord | None) -> OutboxRecord | None:
    """A mail with one recipient may bounce under another address, to which that one forwards."""
    if record is None or record.phase != "committed":
        return record
    named = {each.address.casefold(): each for each in bounce.recipients}
    sole = bounce.recipients[0] if len(record.outgoing.recipients) == 1 else None

    def after(delivery: Delivery) -> Delivery:
        failure = named.get(delivery.address.casefold()) or named.get(comparable(delivery.address) or "") or sole
        if failure is None or delivery.state != "sent":
            return delivery
        reason = " ".join(filter(None, ["It bounced:", failure.status, failure.reason])).removesuffix(":")
        return delivery.model_copy(update={"state": "failed", "bounced": True, "reason": reason[:_REASON_CHARACTERS]})

    if record.outgoing.state is State.UNCERTAIN:
        record = advance(record, Step.CONFIRM, now, reason="A bounce shows that the server took it.")
    recipients = list(map(after, record.outgoing.recipients))
    if recipients == record.outgoing.recipients or (record.outgoing.state, Step.BOUNCE) not in STEPS:
        return record
    reason = next(each.reason for each in recipients if each.bounced)
    return advance(record, Step.BOUNCE, now, reason=reason, recipients=recipients)


class Bounces:
    def __init__(self, bus: Bus, records: Records) -> None:
        self._service = bus.service
        self._records = records
        self._table = Table(bus, stores.BOUNCES, Bounce)
        self._mirror = Mirror(bus, stores.BOUNCES, self._apply)
        self._noted: dict[str, Row[Bounce]] = {}
        self._has_news = asyncio.Event()

    async def start(self) -> None:
        await self._mirror.start()
        self._service.every(1, self._record_all, "recording bounces", self._has_news)

    async def _apply(self, key: str, data: bytes, revision: int) -> None:
        self._mirror.forget(key)
        if data:
            self._noted[key] = Row(key, Bounce.model_validate_json(data), revision)
            self._has_news.set()

    async def _record_all(self) -> None:
        for note in list(self._noted.values()):
            tenant, _, outgoing_id = note.key.split(".")
            step = partial(after_bounce, note.value, datetime.now(UTC))
            record = await self._records.table.change(f"{tenant}.{outgoing_id}", step)
            if record and record.outgoing.state is State.SENDING:  # The bounce came before the 250 was stored.
                continue
            await self._table.erase(note.key, up_to=note.revision)
            if self._noted[note.key] is note:
                del self._noted[note.key]
