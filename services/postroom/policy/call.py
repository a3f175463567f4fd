"""One request on its way through policy."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from postroom.contract.actions import ACTIONS, Action
from postroom.contract.audit import AuditEntry, AuditKind
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.operations import OPERATIONS
from postroom.contract.trace import trace_fields
from postroom.contract.turns import LiveTurn
from postroom.contract.wire import Model

FEED_ACTIONS = frozenset({"next", "ack", "extend", "release"})


@dataclass
class Call:
    caller: Caller
    """For a turn key, the agent that claimed the turn."""
    action: Action[Any, Any]
    keys: list[str]
    """The ids of the keys that it may have come with. NATS does not say which connection a message is from."""
    turn: LiveTurn | None = None
    """Set for a turn key. The call may then see and reach only the turn's correspondent, in the turn's mailbox."""
    mailbox: MailboxRef | None = None
    """Set once the mailbox is known to be one that the caller may name."""
    audited: bool = False
    """Whether the handler has made the audit entry, so that the dispatcher need not."""
    if_unheard: Callable[[], Awaitable[None]] | None = None
    """What to undo if the caller has gone by the time of the answer."""
    is_admin: bool = False
    """Whether the caller is its tenant's admin. Its request has been narrowed to that tenant."""
    person: str | None = None
    """For an OpenID Connect token, its holder. `keys` then holds a `TokenId`."""
    is_first_try: bool = False
    """The caller's word that its `idempotency_key` is new. A false one gains it no more than another key would."""

    @property
    def actor(self) -> str:
        """Who decided, for a person to read."""
        return f"{self.person} as {self.caller}" if self.person else str(self.caller)

    @property
    def is_overseer(self) -> bool:
        """Whether the caller is an operator or an admin, and so names a mailbox as `<tenant>.<mailbox>`."""
        return self.caller.is_operator or self.is_admin

    def oversees(self, tenant: str) -> bool:
        return self.caller.is_operator or (self.is_admin and tenant == self.caller.tenant)

    def entry(self, kind: AuditKind, **details: Any) -> AuditEntry:
        self.audited = True
        details["trace_id"] = trace_fields().get("trace_id")
        place = self.mailbox._asdict() if self.mailbox else {"tenant": self.caller.tenant}
        details = place | named(self.turn) | details
        return AuditEntry(kind=kind, who=str(self.caller), person=self.person, what=self.action.name, **details)


Handler = Callable[[Call, Any], Awaitable[Model | bytes]]


def named(turn: LiveTurn | None) -> dict[str, Any]:
    """The fields by which an audit entry names a turn."""
    return {"turn": turn.id, "correspondent": turn.correspondent} if turn else {}


def refusal_entry(caller: Caller, action: str, rule: str, turn: LiveTurn | None, person: str | None) -> AuditEntry:
    """For a request that never became a Call."""
    what = action if action in ACTIONS or action in OPERATIONS else "unknown"
    return AuditEntry(
        kind="refusal",
        who=str(caller),
        person=person,
        what=what,
        tenant=caller.tenant,
        verdict="refused",
        rule=rule,
        **named(turn),
    )
