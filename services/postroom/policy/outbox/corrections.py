"""Store an approver's corrected text as the next version of a held mail.

The new bytes are stored first, and the compare-and-set that approves the mail is what puts them in force. They lie
below the name of the first version, so erasing that also erases what a crash or a lost race has left.
"""

from dataclasses import dataclass

from postroom.contract.errors import Conflict, Invalid, TooLarge
from postroom.contract.ids import Caller
from postroom.contract.outbox import OutboxRecord
from postroom.contract.wire import BlobRef
from postroom.mail.correction import with_text
from postroom.policy.outbox.capacity import check_room
from postroom.policy.outbox.compose_limiter import ComposeLimiter
from postroom.policy.outbox.proposals import MAX_BODY
from postroom.policy.outbox.records import Records
from postroom.policy.settings import PolicySettings
from postroom.policy.spending import new_tag
from postroom.runtime import stores
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares

_BELOW = ".CORRECTED."
"""Joins the first version's name to a correction's tag. No id has capitals, so it occurs in no other name."""


def first_name(body: BlobRef) -> str:
    """The name that every version of a mail's bytes starts with."""
    return body.name.partition(_BELOW)[0]


def corrected(record: OutboxRecord, body: BlobRef, by: str) -> OutboxRecord:
    changes = {"size": body.size, "version": record.outgoing.version + 1, "corrected_by": by}
    return record.model_copy(update={"body": body, "outgoing": record.outgoing.model_copy(update=changes)})


@dataclass
class Corrections:
    _registry: Registry
    _records: Records
    _limiter: ComposeLimiter
    _shares: Shares
    _settings: PolicySettings

    async def store(self, caller: Caller, record: OutboxRecord, text: str) -> BlobRef:
        """The new version must meet the limits that the first one met."""
        mailbox = self._registry.mailbox(record.mailbox)
        if not text.strip():
            raise Invalid("body: the corrected text is empty. To send nothing, reject the mail.")
        if len(text) > MAX_BODY:
            raise TooLarge(f"body: at most {MAX_BODY} characters.")
        if record.outgoing.has_reached_anyone or record.body is None or mailbox is None:
            raise Conflict("Some recipients have this mail already, so its text cannot be changed.")
        raw = await self._records.bodies.get(record.body)
        data = await self._limiter.run(caller, lambda: with_text(raw, text))
        check_room(
            record.model_copy(update={"body": record.body.model_copy(update={"size": len(data)})}),
            [row.value for row in self._records.unfinished_in(record.mailbox) if row.key != record.key],
            mailbox,
            held=False,
            bucket=self._settings.room_in(stores.BODIES),
            scheduled=self._records.scheduled.bytes[record.mailbox],
        )
        await self._shares.take(stores.BODIES, record.outgoing.tenant, len(data))
        return await self._records.bodies.put(f"{first_name(record.body)}{_BELOW}{new_tag()}", data)
