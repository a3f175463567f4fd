"""Whether accepted mail may still go out, by today's registry. Policy's sweeper and the sender both ask."""

from datetime import datetime

from postroom.contract.admission import readmit
from postroom.contract.errors import OwnAddress, RecipientNotAllowed
from postroom.contract.lifecycle import Step, advance
from postroom.contract.outbox import OutboxRecord
from postroom.contract.outgoing import State
from postroom.contract.people import TokenId
from postroom.runtime.registry import Registry


def withdrawn(record: OutboxRecord, registry: Registry, now: datetime) -> OutboxRecord | None:
    """The held or cancelled record to store in place of a queued one that may no longer go out; else None."""
    if record.outgoing.state is not State.QUEUED:
        return None
    if (mailbox := registry.mailbox(record.mailbox)) is None:
        return advance(record, Step.HOLD, now, reason="Its mailbox was removed.")
    if reason := _lost_authority(record, registry):
        return advance(record, Step.HOLD, now, reason=reason)
    for delivery in record.outgoing.recipients:
        try:
            if delivery.state == "pending":
                readmit(mailbox, delivery)
        except (OwnAddress, RecipientNotAllowed):
            return advance(record, Step.CANCEL, now, reason=f"{delivery.address} is no longer an allowed recipient.")
    return None


def _lost_authority(record: OutboxRecord, registry: Registry) -> str | None:
    if not record.keys:  # A person has approved it since.
        return None
    agent = registry.agent(record.caller)
    for key_id in record.keys:
        if registry.is_unmapped(record.outgoing.tenant, key_id):
            return "The person who sent it was taken out of `people`."
        if TokenId.parse(key_id):  # As with a key, its expiry stops nothing that was accepted.
            continue
        if agent and agent.webhook and key_id == agent.webhook.key_id:
            continue
        key = registry.key(record.outgoing.tenant, key_id)
        if key is None or key.revoked:
            return f"The key {key_id}, which may have sent it, was revoked."
    if agent is None or record.scope not in agent.scopes(record.outgoing.mailbox):
        return f"The agent no longer has the {record.scope} scope."
    return None
