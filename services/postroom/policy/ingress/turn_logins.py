"""Which turn keys work. One works while its claim lasts, and while its agent still has the keys and the grant."""

from dataclasses import dataclass

from postroom.contract.ids import Caller
from postroom.contract.keys import caller_of
from postroom.contract.turns import LiveTurn
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.people.token_logins import TokenLogins
from postroom.policy.turns.keys import TurnKeys
from postroom.policy.turns.view import TurnView
from postroom.runtime.registry import Registry

_FRESH_SECONDS = 1.5
"""How old a view of the claims may be, so that no replica honours one that ended two seconds ago."""
_ENDED = "_ended-turn"
"""Stands for every turn key of a tenant that no longer works. No agent can have this name."""


@dataclass(eq=False)
class TurnLogins:
    _registry: Registry
    _keyring: Keyring
    _tokens: TokenLogins
    _view: TurnView
    _keys: TurnKeys

    def known(self, name: Caller) -> LiveTurn | None:
        """The turn whose key has this name, if the key works by what this replica has seen so far."""
        turn = self._view.live(name)
        agent = turn and self._registry.agent(turn.ref.caller)
        if not (turn and turn.correspondent and agent and agent.takes_turns(turn.ref.mailbox)):
            return None
        if agent.webhook and turn.keys == (agent.webhook.key_id,):
            return turn
        # NATS does not say which of the agent's keys claimed the turn, so all that may have must still work.
        others = set(turn.keys).difference(key.id for key in self._keyring.working(turn.ref.caller))
        return turn if all(self._tokens.works_as(key_id, turn.ref.caller) for key_id in others) else None

    async def current(self, name: Caller) -> LiveTurn | None:
        """As `known`, from a recent view. The turn may have been claimed through another replica just now."""
        if self._view.mirror.age > _FRESH_SECONDS or not self.known(name):
            await self.sync()
        return self.known(name)

    async def sync(self) -> None:
        await self._view.mirror.sync()

    async def match(self, token: str) -> LiveTurn | None:
        name = caller_of(token)
        return await self.current(name) if name and name.is_turn and self._keys.is_genuine(token) else None

    def agent_of(self, name: Caller) -> Caller:
        """Whose rate a request counts against, and whom the audit trail names. Nothing is kept for each turn."""
        if not name.is_turn:
            return self._tokens.agent_of(name)
        turn = self._view.live(name)
        return turn.ref.caller if turn else Caller(name.tenant, _ENDED)
