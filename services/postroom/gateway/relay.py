"""Pass one request to policy as it came, and bring back its result. HTTP and MCP both go through here.

Only `next` is treated apart. NATS cannot call a request back, so a long wait is asked for a slice at a time, and
events that arrive for a caller who has left are released at once.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.lowlevel import checkpoint

from postroom.client.connection import TIMEOUT, Connection
from postroom.contract import actions, operations
from postroom.contract.actions import Action
from postroom.contract.answers import parse_request
from postroom.contract.errors import Invalid, PostroomError
from postroom.contract.requests import Next, Release, Wait
from postroom.contract.results import Batch
from postroom.contract.wire import Model
from postroom.runtime.logs import log

SLICE_SECONDS = 2.0
MAX_VALUES = 5000
"""In a request that the gateway parses. The largest valid one, with 1,000 UIDs or receipts, has a fifth of these."""
EVERY_ACTION = actions.ACTIONS | operations.OPERATIONS
_APPLY_TIMEOUT = 600
_SLICE_TIMEOUT = 15
"""The feed waits for no mail server, so a policy replica that is silent for this long has died."""
_NO_EVENTS = b'{"events":[]}'

Gone = Callable[[], Awaitable[bool]]
"""Says whether the caller has hung up."""


class _Peeked(Model):
    """All that the gateway needs of a request. Checking the rest, such as addresses, is policy's work."""

    wait: Wait | None = 0
    idempotency_key: str | None = None
    repeat_window: float | None = None


async def relay(
    connection: Connection, action: Action[Any, Any], body: bytes, gone: Gone, stopping: asyncio.Event
) -> bytes:
    """The result's JSON. Raises the answer's error. `stopping` ends a long poll early."""
    peeked: Model = _Peeked()
    # A request that cannot be read goes to policy too, and is refused in the same words as over NATS.
    with contextlib.suppress(Invalid):
        if has_few_values(body):
            peeked = parse_request(Next if action is actions.NEXT else _Peeked, body)
    if isinstance(peeked, Next):
        return await _long_poll(connection, peeked, gone, stopping)
    timeout = _APPLY_TIMEOUT if action is operations.APPLY else TIMEOUT
    return await connection.call_raw(action, body, peeked, timeout)


def has_few_values(body: bytes) -> bool:
    """Whether JSON is cheap to parse. A megabyte of text takes a millisecond, and one of `[],` a third of a second."""
    pieces = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * MAX_VALUES)
    outside_strings = b"".join(pieces[::2])
    return len(pieces) <= 4 * MAX_VALUES and sum(map(outside_strings.count, (b",", b"[", b"{"))) <= MAX_VALUES


async def _long_poll(connection: Connection, request: Next, gone: Gone, stopping: asyncio.Event) -> bytes:
    deadline = time.monotonic() + request.wait
    while True:
        wait = min(max(deadline - time.monotonic(), 0), SLICE_SECONDS)
        with anyio.CancelScope(shield=True):  # Only the answer says what has been claimed.
            batch = await connection.call(
                actions.NEXT, request.model_copy(update={"wait": wait}), timeout=_SLICE_TIMEOUT
            )
        try:
            await checkpoint()
            left = await gone()
        except asyncio.CancelledError:
            await _give_back(connection, batch)
            raise
        if left:
            await _give_back(connection, batch)
            return _NO_EVENTS
        if batch.events or stopping.is_set() or time.monotonic() >= deadline:
            return batch.model_dump_json().encode()


async def _give_back(connection: Connection, batch: Batch) -> None:
    if not batch.events:
        return
    release = Release(receipts=[claimed.receipt for claimed in batch.events], reason="The caller hung up.")
    with anyio.CancelScope(shield=True):
        try:
            await connection.call(actions.RELEASE, release)
        except PostroomError as error:
            log.warning("events stay claimed until the claim ends", agent=str(connection.caller), cause=error.message)
