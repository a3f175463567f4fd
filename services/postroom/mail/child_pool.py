"""Start, lend and stop the converter's child processes. How many are in use at once is the scheduler's to decide."""

import asyncio
import contextlib
import json
import logging
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from postroom.mail import limits
from postroom.mail.child import LENGTHS

Data = bytes | bytearray

_START_TIMEOUT = 60
_LOGGED_BYTES = 64 * limits.KIB
"""Of one child's standard error."""
_CLOSED = "the converter is closed"
_log = logging.getLogger(__name__)


class ChildPool:
    def __init__(self, kept: int) -> None:
        """`kept` is the most children that are kept while they have no job."""
        self._kept = kept
        self._children: dict[Process, asyncio.Task[None]] = {}
        """Each with the task that logs its standard error."""
        self._idle: list[Process] = []
        self._unused = 0
        """How many children have had no job since the last `stop_unused`."""
        self._waiting: deque[asyncio.Future[Process]] = deque()
        self._starting: set[asyncio.Task[None]] = set()
        self._is_closed = False

    @property
    def pids(self) -> list[int]:
        return [child.pid for child in self._children if child.returncode is None]

    @contextlib.asynccontextmanager
    async def child(self) -> AsyncIterator[Process]:
        """A child whose job raises is stopped, since it may be in the middle of an answer."""
        while self._idle and self._idle[-1].returncode is not None:
            await self.stop(self._idle.pop())
        child = self._idle.pop() if self._idle else await self._first_free()
        self._unused = min(self._unused, len(self._idle))
        try:
            yield child
        except BaseException:
            await self.stop(child)
            raise
        await self._offer(child)

    async def stop_unused(self) -> None:
        """Stop the children that have had no job since the last call. One always stays."""
        count = max(min(self._unused, len(self._idle) - 1), 0)
        unused, self._idle = self._idle[:count], self._idle[count:]
        self._unused = len(self._idle)
        await asyncio.gather(*map(self.stop, unused))

    async def stop(self, child: Process) -> None:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        assert child.stdin and child.stdout
        child.stdin.close()
        with contextlib.suppress(RuntimeError):  # Raised if a job is reading. `wait` needs the pipe read to its end.
            await child.stdout.read()
        if logging_errors := self._children.pop(child, None):
            await logging_errors
        await child.wait()

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*map(self.stop, list(self._children)))
        if self._starting:
            await asyncio.wait(self._starting)

    async def _first_free(self) -> Process:
        """A start takes as long as a hundred mails, so the job takes a busy child if that is free sooner."""
        waiter: asyncio.Future[Process] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        if len(self._starting) < len(self._waiting):
            self._starting.add(asyncio.create_task(self._add_child()))
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiting:
                self._waiting.remove(waiter)
            elif not (waiter.cancelled() or waiter.exception()):
                await self._offer(waiter.result())
            raise

    async def _add_child(self) -> None:
        try:
            child = await self._start()
        except Exception as error:
            if waiter := self._next_waiter():
                waiter.set_exception(error)
            return
        finally:
            self._starting.discard(asyncio.current_task())
        await self._offer(child)

    async def _offer(self, child: Process) -> None:
        is_alive = child.returncode is None and not self._is_closed
        if is_alive and (waiter := self._next_waiter()):
            waiter.set_result(child)
        elif is_alive and len(self._idle) < self._kept:
            self._idle.append(child)
        else:
            await self.stop(child)

    def _next_waiter(self) -> asyncio.Future[Process] | None:
        while self._waiting:
            if not (waiter := self._waiting.popleft()).cancelled():
                return waiter
        return None

    async def _start(self) -> Process:
        if self._is_closed:
            raise RuntimeError(_CLOSED)
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "MALLOC_ARENA_MAX": "1"}
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        command = (sys.executable, "-P", "-m", "postroom.mail.child")
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment, limit=limits.MIB
        )
        self._children[child] = asyncio.create_task(_log_errors(child))
        try:
            async with asyncio.timeout(_START_TIMEOUT):
                await receive(child)
            if self._is_closed:
                raise RuntimeError(_CLOSED)
        except BaseException:
            await self.stop(child)
            raise
        return child


async def receive(child: Process) -> tuple[dict[str, Any], Data]:
    assert child.stdout
    head_length, data_length = LENGTHS.unpack(await child.stdout.readexactly(LENGTHS.size))
    if head_length > limits.MIB or data_length > limits.MAIL_BYTES:
        raise EOFError
    head, data = json.loads(await child.stdout.readexactly(head_length)), bytearray()
    while len(data) < data_length:  # In pieces, or the pipe's buffer would be a second copy.
        data += await child.stdout.readexactly(min(data_length - len(data), limits.MIB))
    return head, data


async def _log_errors(child: Process) -> None:
    assert child.stderr
    room = _LOGGED_BYTES
    while text := await child.stderr.read(4096):
        if (room := room - len(text)) >= 0:
            _log.warning("a converter wrote: %s", text.decode(errors="replace").strip())
