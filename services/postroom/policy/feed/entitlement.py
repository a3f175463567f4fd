"""Whether a stored event is for an agent, by today's grant and today's `intake`. No I/O."""

from typing import Any

from postroom.contract.events import Event
from postroom.contract.fleet import NOTICES
from postroom.contract.ids import Caller
from postroom.contract.intake import is_own, passes_intake
from postroom.contract.message import Message
from postroom.contract.scopes import Scope
from postroom.runtime.tenant_record import TenantRecord

AnyEvent = Event[dict[str, Any]]


def is_entitled(caller: Caller, record: TenantRecord | None, event: AnyEvent, seq: int, *, direct: bool) -> bool:
    """A `direct` event was stored for this agent alone: a replay, a backfill, or news of its own mail."""
    agent = record and record.tenant.agents.get(caller.agent)
    if not record or not agent or event.tenant != caller.tenant:
        return False
    if event.type in NOTICES:
        return agent.is_told_of(event.type, event.mailbox)
    if agent.takes_only_turns or event.mailbox not in agent.mailboxes:
        return False
    if direct and event.type == "outbox" and event.data["agent"] == caller.agent:
        return True
    if Scope.READ not in agent.scopes(event.mailbox):
        return False
    if not direct and (event.type not in agent.feed or seq <= record.feed_starts[caller.agent][event.mailbox]):
        return False
    if agent.feed_folders and event.data.get("folder") not in (None, *agent.feed_folders):
        return False
    if event.type == "message":
        mailbox, mail = record.tenant.mailboxes[event.mailbox], Message.model_validate(event.data)
        return passes_intake(mailbox, mail) and not is_own(mailbox, mail)
    return True
