"""What a caller may do: its grant on a mailbox, and the scopes that a request calls for. No I/O."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from postroom.contract import requests as ask
from postroom.contract.actions import Action
from postroom.contract.addresses import comparable
from postroom.contract.errors import Forbidden, Invalid
from postroom.contract.fleet import Agent, Mailbox, Tenant
from postroom.contract.ids import Caller, MailboxRef
from postroom.contract.outbox import turn_owner
from postroom.contract.scopes import Scope
from postroom.contract.turns import LiveTurn
from postroom.contract.wire import Model


@dataclass(frozen=True)
class Grant:
    caller: Caller
    ref: MailboxRef
    mailbox: Mailbox
    scopes: frozenset[Scope]
    turn: LiveTurn | None = None
    """Set for a turn key."""

    @property
    def correspondent(self) -> str | None:
        """The one person whose mail a turn key sees. Null for any other key."""
        return self.turn.correspondent if self.turn else None

    @property
    def turn_owner(self) -> str | None:
        """Marks the outgoing mail, drafts and idempotency keys of a turn key. Null for any other key."""
        return turn_owner(self.caller.agent, self.correspondent)

    def require(self, scope: Scope, doing: str) -> None:
        if scope not in self.scopes:
            raise Forbidden(
                f"{doing} needs the {scope} scope on the mailbox {self.ref.mailbox}, and this agent does not have it. "
                "Only an operator can grant it."
            )

    def permit(self, action: Action[Any, Any], request: Model) -> None:
        """Raise unless the grant covers the action, and every effect that its arguments are known to have."""
        if self.scopes.isdisjoint(action.scope):
            self.require(action.scope[0], f"`{action.name}`")
        if action.needs_read:
            self.require(Scope.READ, f"`{action.name}`")
        for scope, doing in _effects(request):
            self.require(scope, doing)


def grant_on(caller: Caller, tenant: Tenant, named: str | None, turn: LiveTurn | None = None) -> Grant:
    """The grant on the mailbox with this id or address. The error is the same whether or not that mailbox exists."""
    agent = tenant.agents[caller.agent]
    granted = mailboxes_of(agent, turn)
    if named is None:
        if len(granted) > 1:
            raise Invalid(f"mailbox: required, because this agent has several ({_some(sorted(granted))}).")
        name = next(iter(granted), None)
    elif address := comparable(named.strip()):
        name = next((name for name in granted if comparable(tenant.mailboxes[name].address) == address), None)
    else:
        name = named.strip().lower().removeprefix(f"{caller.tenant}.")
    if name is None or name not in granted:
        raise Forbidden(f"That mailbox is outside this agent's grant. It may use: {_some(sorted(granted))}.")
    return Grant(caller, MailboxRef(caller.tenant, name), tenant.mailboxes[name], agent.scopes(name), turn)


def mailboxes_of(agent: Agent, turn: LiveTurn | None) -> Set[str]:
    """A turn key has only the mailbox of its turn."""
    return agent.mailboxes.keys() & {turn.ref.mailbox} if turn else agent.mailboxes.keys()


def attaches_other_mail(request: ask.Reply, folder: str | None, uid: int | None) -> bool:
    return any(part.uid and (part.folder, part.uid) != (folder, uid) for part in request.attachments)


def _effects(request: Model) -> list[tuple[Scope, str]]:
    effects = []
    if isinstance(request, ask.SetFlags):
        if request.add_labels or request.remove_labels:
            effects.append((Scope.ORGANIZE, "Changing labels"))
        for flag in [*request.add, *request.remove] or ["\\Flagged"]:
            effects.append((Scope.DELETE if flag.lower() == "\\deleted" else Scope.ORGANIZE, f"Changing {flag}"))
    if isinstance(request, ask.Content) and any(part.uid for part in request.attachments):
        effects.append((Scope.READ, "Attaching stored mail"))
    if isinstance(request, ask.Reply) and request.uid and attaches_other_mail(request, request.folder, request.uid):
        effects.append((Scope.SEND, "Attaching parts of other mail"))
    if isinstance(request, ask.Draft) and (request.uid or request.thread_id):
        effects.append((Scope.READ, "Drafting an answer"))
    return effects


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (", …" if len(names) > 10 else "") or "none"
