"""Pass one request to policy as it came, and bring back its result. HTTP and MCP both go through here.

Only `next` and `wait_for_mail` are treated apart: they are cancelled when their caller leaves, or at SIGTERM.
"""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.requests import Request

from postroom.client import feed
from postroom.client.connection import Connection
from postroom.contract import actions, operations
from postroom.contract.actions import Action
from postroom.contract.answers import parse_request
from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.requests import Next, Wait
from postroom.contract.results import Batch, Claimed
from postroom.contract.wire import Model

T = TypeVar("T")

_POLL_SECONDS = 2
"""A long `next` is asked in parts, so that the loss of policy is noticed."""
MAX_VALUES = 5000
"""In a request that the gateway parses. The largest valid one, with 1,000 UIDs or receipts, has a fifth of these."""
EVERY_ACTION = actions.ACTIONS | operations.OPERATIONS


class _TimingFields(Model):
    """All that the gateway needs of a request. Checking the rest, such as addresses, is policy's work."""

    wait: Wait | None = 0
    idempotency_key: str | None = None
    repeat_window: float | None = None


async def relay(
    connection: Connection, action: Action[Any, Any], body: bytes, caller: Request | None, stopping: asyncio.Event
) -> bytes:
    """The result's JSON. Raises the answer's error. `caller` is None for MCP on standard input."""
    known: Model = _TimingFields()
    # A request that cannot be read goes to policy too, and is refused in the same words as over NATS.
    with contextlib.suppress(Invalid):
        if has_few_values(body):
            known = parse_request(Next if action is actions.NEXT else _TimingFields, body)
    if isinstance(known, Next):
        events = await _while_wanted(_poll(connection, known), caller, stopping) or []
        return Batch(events=await feed.keep(connection, events, known.claim)).model_dump_json().encode()
    answer = connection.call_raw(action, body, known)
    if not (result := await (_while_wanted(answer, caller, stopping) if action is actions.WAIT_FOR_MAIL else answer)):
        raise Unavailable("This gateway is stopping. Ask again.")
    return result


def has_few_values(body: bytes) -> bool:
    """Whether JSON is cheap to parse. A megabyte of text takes a millisecond, and one of `[],` a third of a second."""
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
    outside_strings = b"".join(pieces[::2])
    return len(pieces) <= 4 * MAX_VALUES and sum(map(outside_strings.count, (b",", b"[", b"{"))) <= MAX_VALUES


async def _while_wanted(poll: Coroutine[Any, Any, T], caller: Request | None, stopping: asyncio.Event) -> T | None:
    """None if the caller hangs up, or the gateway stops, before the poll has its result."""
    tasks: list[asyncio.Task[Any]] = [asyncio.create_task(poll), asyncio.create_task(stopping.wait())]
    if caller:  # Its body has been read, so all that it can still receive is the disconnect.
        tasks.append(asyncio.ensure_future(caller.receive()))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return tasks[0].result() if tasks[0].done() else None
    finally:
        for task in tasks:
            task.cancel()


async def _poll(connection: Connection, request: Next) -> list[Claimed]:
    deadline = time.monotonic() + request.wait
    while True:
        events = await feed.poll(connection, request.max, min(deadline - time.monotonic(), _POLL_SECONDS))
        if events or time.monotonic() >= deadline:
            return events
