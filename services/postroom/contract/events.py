"""Events: CloudEvents that say what happened in a mailbox."""

from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import ConfigDict, Field

from postroom.contract.fleet import EventType
from postroom.contract.ids import MailboxRef, digest
from postroom.contract.message import Message
from postroom.contract.outgoing import Outgoing
from postroom.contract.turns import Turn
from postroom.contract.wire import Model

D = TypeVar("D")
MAX_EVENT_BYTES = 256 * 1024
HINTS: frozenset[EventType] = frozenset({"unread", "flags", "expunged", "status"})
"""The types that may be merged or dropped. The others are delivered at least once."""

MailboxState = Literal["watching", "polling", "auth_failed", "no_secret", "unreachable"]


class UnreadChanged(Model):
    folder: str
    count: int
    """The size of the folder's working set."""


class FlagsChanged(Model):
    folder: str
    uidvalidity: int
    uid: int
    flags: list[str]


class Expunged(Model):
    folder: str
    uidvalidity: int
    uid: int


class StatusChanged(Model):
    state: MailboxState
    reason: str | None = None


DATA: dict[EventType, type[Model]] = {
    "message": Message,
    "outbox": Outgoing,
    "unread": UnreadChanged,
    "flags": FlagsChanged,
    "expunged": Expunged,
    "status": StatusChanged,
    "turn": Turn,
}


class Event(Model, Generic[D]):
    # An `Event[...]` has no source, and pydantic's search for its docstrings would slow the start of every command.
    model_config = ConfigDict(use_attribute_docstrings=False)

    specversion: Literal["1.0"] = "1.0"
    id: str = Field(description="A repeat of a `message`, `outbox` or `turn` event has the same id.")
    source: str
    """`postroom/<tenant>/<mailbox>`."""
    type: EventType
    time: datetime
    tenant: str
    mailbox: str
    data: D
    """Its model follows from `type`."""


def new_event(mailbox: MailboxRef, data: Model) -> Event[Any]:
    """The event that announces `data`, which is one of the models in DATA."""
    now = datetime.now(UTC)
    kind = next(name for name, model in DATA.items() if isinstance(data, model))
    if isinstance(data, Message):
        event_id = digest(mailbox, data.folder, data.uidvalidity, data.uid)
    elif isinstance(data, Outgoing):
        event_id = f"{data.id}-{data.revision}"
    else:
        event_id = digest(mailbox, data, now)
    source = f"postroom/{mailbox.tenant}/{mailbox.mailbox}"
    return Event(id=event_id, source=source, type=kind, time=now, data=data, **mailbox._asdict())
