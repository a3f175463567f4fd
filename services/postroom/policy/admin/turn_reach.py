"""Explain to an operator what an agent could see and do in one turn."""

import contextlib
from datetime import UTC, datetime

from postroom.contract import actions
from postroom.contract import requests as ask
from postroom.contract.errors import PostroomError
from postroom.contract.fleet import Agent
from postroom.contract.ids import Caller, digest
from postroom.contract.operations import TurnReach
from postroom.contract.scopes import Scope
from postroom.contract.turns import LiveTurn, TurnRef
from postroom.policy.grants import Grant
from postroom.policy.workers import Workers

_TIMEOUT = 5


def imagined_turn(grant: Grant, correspondent: str) -> LiveTurn:
    """A made-up turn with this correspondent, to judge a mail by. It has no claim, and so no key."""
    ref = TurnRef(*grant.ref, thread_id=digest("no thread"), agent=grant.caller.agent)
    return LiveTurn(ref, Caller(ref.tenant, ""), "", correspondent, None, datetime.now(UTC), ())


async def turn_reach(workers: Workers, agent: Agent, grant: Grant, correspondent: str) -> TurnReach:
    allowed = [each for each in actions.ACTIONS.values() if each.allowed_by(grant.scopes)]
    if grant.turn:
        sees = f"In {grant.ref.mailbox}, the mail that {correspondent} wrote, and the mail that was sent to them."
        writes = f"To {correspondent}, if send_to or reply_to_sender admits them. Other allowed mail is held."
    else:
        sees = f"It is not confined, so everyone's mail that passes intake in: {', '.join(agent.readable()[:20])}."
        writes = "To anyone whom send_to or reply_to_sender admits."
    return TurnReach(
        correspondent=correspondent,
        confined=bool(grant.turn),
        sees=sees,
        writes=writes if grant.scopes & {Scope.REPLY, Scope.SEND} else "To nobody.",
        actions=[each.name for each in allowed if each.for_turns or not grant.turn],
        mails=await _count(workers, grant) if grant.turn and Scope.READ in grant.scopes else None,
    )


async def _count(workers: Workers, grant: Grant) -> dict[str, int] | None:
    """How many mails the turn's key would see in each folder. None if the mailbox cannot be read."""
    with contextlib.suppress(PostroomError):
        folders = (await workers.call(grant, actions.FOLDERS, ask.InMailbox(), timeout=_TIMEOUT)).folders
        counts = {}
        for name in (folder.name for folder in folders if folder.selectable):
            status = await workers.call(grant, actions.STATUS, ask.InFolder(folder=name), timeout=_TIMEOUT)
            counts[name] = status.messages or 0
        return counts
    return None
