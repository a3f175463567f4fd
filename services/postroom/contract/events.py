"""Events: CloudEvents that say what happened in a mailbox."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import ConfigDict, Field

from postroom.contract.fleet import EventType
from postroom.contract.ids import MailboxRef, digest
from postroom.contract.message import Message
from postroom.contract.notices import HandedOff, Held, Notice
from postroom.contract.outgoing import Outgoing
from postroom.contract.turns import Turn
from postroom.contract.wire import Model

D = TypeVar("D")
MAX_EVENT_BYTES = 256 * 1024
HINTS: frozenset[EventType] = frozenset({"unread", "flags", "expunged", "status"})
"""The types that may be merged or dropped. The others are delivered at least once."""

WITHOUT_BODY = "The tenant's storage for events is nearly full, so this one is cut. `get_message` gives the whole mail."
_KEPT_OF_A_LIST = 5
_KEPT_HEADERS = ("list-id", "in-reply-to", "references")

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
    "held": Held,
    "hand_off": HandedOff,
}


class Event(Model, Generic[D]):
    # An `Event[...]` has no source, and pydantic's search for its docstrings would slow the start of every command.
    model_config = ConfigDict(use_attribute_docstrings=False)

    specversion: Literal["1.0"] = "1.0"
    id: str = Field(description="A repeat has the same id, unless the event is a hint.")
    source: str
    """`postroom/<tenant>/<mailbox>`."""
    type: EventType
    time: datetime
    tenant: str
    mailbox: str
    data: D
    """Its model follows from `type`."""


def new_event(mailbox: MailboxRef, data: Model, is_reused: Callable[[int], bool] | None = None) -> Event[Any]:
    """The event that announces `data`, which is one of the models in DATA.

    `is_reused` tells of a UID whether another mail may have been announced under it, before a restore or a new login.
    """
    now = datetime.now(UTC)
    kind = next(name for name, model in DATA.items() if isinstance(data, model))
    if isinstance(data, Message):
        content = [data.fingerprint] if is_reused and is_reused(data.uid or 0) else []
        event_id = digest(mailbox, data.folder, data.uidvalidity, data.uid, *content)
    elif isinstance(data, Outgoing):
        event_id = f"{data.id}-{data.revision}"
    elif isinstance(data, Notice):
        event_id = digest(mailbox, kind, getattr(data, "id", data.thread_id), data.time)
    else:
        event_id = secrets.token_hex(16)
    source = f"postroom/{mailbox.tenant}/{mailbox.mailbox}"
    return Event(id=event_id, source=source, type=kind, time=now, data=data, **mailbox._asdict())


def without_body(mail: Message) -> Message:
    """As little as tells an agent what the mail is and where. Who sent it stays whole, since `intake` goes by that."""
    lists: dict[str, list[Any]] = {"to": mail.to, "cc": mail.cc, "attachments": mail.attachments or []}
    return mail.model_copy(
        update={name: values[:_KEPT_OF_A_LIST] for name, values in lists.items()}
        | {
            "headers": {name: mail.headers[name] for name in _KEPT_HEADERS if name in mail.headers},
            "markdown": "",
            "truncated": True,
            "next_offset": 0,
            "warnings": [WITHOUT_BODY],
        }
    )
