"""The requests of one MCP tool call, with what a model cannot be relied on to pass.

Inside a turn these are the turn's mailbox and thread, `if_latest`, and an idempotency key that is the same when the
turn comes again.
"""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from postroom.client.calls import as_repeated
from postroom.client.connection import Connection
from postroom.contract import actions
from postroom.contract.actions import Action, Q, R
from postroom.contract.errors import Conflict
from postroom.contract.ids import digest
from postroom.contract.results import ClaimedTurn
from postroom.gateway.relay import relay

Arguments = dict[str, Any]

CHUNK_LENGTH = 32 * 1024
"""The default `length` of a chunk. The usual one would fill a model's context."""
REPEAT_WINDOW = 300
"""Hosts repeat calls, and models give no idempotency key. For this many seconds the same send is the same mail."""

_ON_THE_TURNS_THREAD = (actions.GET_THREAD, actions.REPLY, actions.HAND_OFF)


@dataclass(frozen=True)
class ToolCall:
    connection: Connection
    """The turn key's, if there is one."""
    turn: ClaimedTurn | None
    open_turns: list[str]
    """The receipts of the turns that the last `next` gave, until they end. A call to the feed updates them."""
    caller: Request | None
    stopping: asyncio.Event

    async def ask_raw(self, action: Action[Any, Any], arguments: Arguments) -> bytes:
        fields = with_defaults(action, arguments, self.turn)
        body = json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")
        try:
            result = await relay(self.connection, action, body, self.caller, self.stopping)
        except Conflict as conflict:
            if conflict.outgoing and fields.get("idempotency_key") != arguments.get("idempotency_key"):
                return as_repeated(conflict.outgoing).model_dump_json().encode()
            raise
        if action is actions.NEXT:
            claimed = json.loads(result)["events"]
            self.open_turns[:] = [each["receipt"] for each in claimed if each["event"]["type"] == "turn"]
        elif action in (actions.ACK, actions.RELEASE):
            self.open_turns[:] = [each for each in self.open_turns if each not in fields["receipts"]]
        return result

    async def ask(self, action: Action[Q, R], arguments: Arguments) -> R:
        return action.result.model_validate_json(await self.ask_raw(action, arguments))


def with_defaults(action: Action[Any, Any], arguments: Arguments, turn: ClaimedTurn | None) -> Arguments:
    arguments = {name: value for name, value in arguments.items() if value is not None}
    defaults: Arguments = {"repeat_window": REPEAT_WINDOW}
    if arguments.get("format") != "image":
        defaults["length"] = CHUNK_LENGTH
    if turn and arguments.get("mailbox", turn.mailbox) == turn.mailbox:
        defaults["mailbox"] = turn.mailbox
        if action in _ON_THE_TURNS_THREAD and "uid" not in arguments:
            arguments = {"thread_id": turn.thread_id} | arguments
        if action is actions.REPLY and arguments.get("thread_id") == turn.thread_id:
            defaults["if_latest"] = turn.latest
        defaults["idempotency_key"] = _idempotency_key(turn, action, arguments)
    return {name: value for name, value in defaults.items() if name in action.request.model_fields} | arguments


def _idempotency_key(turn: ClaimedTurn, action: Action[Any, Any], arguments: Arguments) -> str:
    """The wording is no part of it. No state counts a turn's mails here, so each set of recipients gets one."""
    named = [arguments.get(field, []) for field in ("to", "cc", "bcc")]
    recipients = sorted(str(one).lower() for each in named for one in (each if isinstance(each, list) else [each]))
    source = [arguments.get(field) for field in ("thread_id", "uid")]
    kind = [bool(arguments.get(field)) for field in ("again", "send_at")]
    return "turn-" + digest(turn.id, action.name, *source, *kind, *recipients)
