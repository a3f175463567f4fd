"""Pass one request to policy as it came, and bring back its result. HTTP and MCP both go through here.

Only `next` and `wait_for_mail` are treated apart, so that they end soon after their caller leaves, or SIGTERM.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from postroom.client import feed
from postroom.client.connection import TIMEOUT, Connection
from postroom.contract import actions, operations
from postroom.contract.actions import Action
from postroom.contract.answers import parse_request
from postroom.contract.errors import Invalid, Unavailable
from postroom.contract.requests import Next, Wait
from postroom.contract.results import Batch
from postroom.contract.wire import Model

SLICE_SECONDS = 2.0
MAX_VALUES = 5000
"""In a request that the gateway parses. The largest valid one, with 1,000 UIDs or receipts, has a fifth of these."""
EVERY_ACTION = actions.ACTIONS | operations.OPERATIONS
_APPLY_TIMEOUT = 600

Gone = Callable[[], Awaitable[bool]]
"""Says whether the caller has hung up."""


class _TimingFields(Model):
    """All that the gateway needs of a request. Checking the rest, such as addresses, is policy's work."""

    wait: Wait | None = 0
    idempotency_key: str | None = None
    repeat_window: float | None = None


async def relay(
    connection: Connection, action: Action[Any, Any], body: bytes, gone: Gone, stopping: asyncio.Event
) -> bytes:
    """The result's JSON. Raises the answer's error. `stopping` ends a long poll early."""
    known: Model = _TimingFields()
    # A request that cannot be read goes to policy too, and is refused in the same words as over NATS.
    with contextlib.suppress(Invalid):
        if has_few_values(body):
            known = parse_request(Next if action is actions.NEXT else _TimingFields, body)
    if isinstance(known, Next):
        return await _long_poll(connection, known, gone, stopping)
    timeout = _APPLY_TIMEOUT if action is operations.APPLY else TIMEOUT
    answer = connection.call_raw(action, body, known, timeout)
    return await (_while_wanted(answer, gone, stopping) if action is actions.WAIT_FOR_MAIL else answer)


def has_few_values(body: bytes) -> bool:
    """Whether JSON is cheap to parse. A megabyte of text takes a millisecond, and one of `[],` a third of a second."""
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
    outside_strings = b"".join(pieces[::2])
    return len(pieces) <= 4 * MAX_VALUES and sum(map(outside_strings.count, (b",", b"[", b"{"))) <= MAX_VALUES


async def _while_wanted(answer: Coroutine[Any, Any, bytes], gone: Gone, stopping: asyncio.Event) -> bytes:
    task = asyncio.create_task(answer)
    try:
        while not (await asyncio.wait([task], timeout=SLICE_SECONDS))[0]:
            if stopping.is_set() or await gone():
                raise Unavailable("This gateway is stopping. Ask again.")
        return task.result()
    finally:
        task.cancel()


async def _long_poll(connection: Connection, request: Next, gone: Gone, stopping: asyncio.Event) -> bytes:
    deadline = time.monotonic() + request.wait
    while True:
        events = await feed.poll(connection, request.max, min(deadline - time.monotonic(), SLICE_SECONDS))
        if await gone():
            return b'{"events":[]}'
        if events or stopping.is_set() or time.monotonic() >= deadline:
            await feed.extend(connection, events, request.claim)
            return Batch(events=events).model_dump_json().encode()
