"""Convert mail in child processes, where it can be timed out and cannot take its caller down.

A child has a memory limit and none of its parent's environment. One that overruns or dies is replaced.
"""

import asyncio
import contextlib
import json
import math
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator
from typing import Any, Self

from postroom.contract.message import Attachment, Message
from postroom.mail import limits
from postroom.mail.child import LENGTHS
from postroom.mail.reading import ReadOptions, read_message, unread_message
from postroom.mail.scheduler import Scheduler

_SLOW = 0.5
_START_TIMEOUT = 60
_DEFAULT = ReadOptions()


class ConversionError(ValueError):
    """The file cannot be converted. The text names the cause, and is safe to show."""


class Converter:
    def __init__(self, processes: int = 2, timeout: float = 10) -> None:
        self._processes = processes
        self._timeout = timeout
        self._scheduler: Scheduler[asyncio.Future[None]] = Scheduler(processes)
        self._idle: list[Process] = []
        self._children: set[Process] = set()
        self._is_closed = False

    async def __aenter__(self) -> Self:
        """Start one child. The others start when calls first overlap."""
        self._idle.append(await self._start())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        await asyncio.gather(*map(self._stop, list(self._children)))

    @property
    def pids(self) -> list[int]:
        return [child.pid for child in self._children if child.returncode is None]

    async def read(self, raw: bytes, options: ReadOptions = _DEFAULT, *, lane: str = "") -> Message:
        """Whatever the mail holds, this gives a Message: if need be without its HTML, or with only its header."""
        if len(raw) > limits.MAIL_BYTES:
            return read_message(raw, options)  # Refused at once, with only the header read.
        job = vars(options) | {"do": "read", "include": list(options.include)}
        failure = None
        for _ in range(2):
            try:
                return Message.model_validate_json((await self._call(job | {"html_failure": failure}, raw, lane))[1])
            except ValueError as error:
                failure = str(error) if isinstance(error, ConversionError) else "Conversion failed."
        return unread_message(raw, options, str(failure))

    async def attachment(
        self,
        raw: bytes,
        *,
        index: int | None = None,
        filename: str | None = None,
        content_id: str | None = None,
        lane: str = "",
    ) -> tuple[Attachment, bytes]:
        """Raises LookupError if there is no such attachment, or ConversionError."""
        which = {"index": index, "filename": filename, "content_id": content_id}
        head, data = await self._call({"do": "extract", "which": which}, raw, lane)
        return Attachment(**head["attachment"]), data

    async def attachment_markdown(self, attachment: Attachment, data: bytes, *, lane: str = "") -> str:
        """Raises ConversionError for a file of another kind, a damaged one, or one that takes too long."""
        return (await self._call({"do": "markdown", "attachment": attachment.model_dump()}, data, lane))[1].decode()

    async def _call(self, job: dict[str, Any], data: bytes, lane: str) -> tuple[dict[str, Any], bytes]:
        request = json.dumps(job | {"seconds": math.ceil(self._timeout) + 1}).encode()
        try:
            async with self._child(lane) as child, asyncio.timeout(self._timeout):
                assert child.stdin
                child.stdin.write(b"".join((LENGTHS.pack(len(request), len(data)), request, data)))
                head, answer = await _receive(child)
        except TimeoutError:
            raise ConversionError(f"Conversion took longer than {self._timeout:g} seconds.") from None
        except (OSError, EOFError):
            raise ConversionError("Conversion failed: its process died.") from None
        if "missing" in head:
            raise LookupError(head["missing"])
        if "refused" in head:
            raise ConversionError(head["refused"])
        return head, answer

    @contextlib.asynccontextmanager
    async def _child(self, lane: str) -> AsyncIterator[Process]:
        """Wait for the lane's turn, and lend it a child."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        child, timer, was_slow = None, None, False

        def drag() -> None:
            nonlocal was_slow
            was_slow = True
            self._scheduler.drag()
            self._give_turns()

        self._scheduler.join(lane, turn)
        self._give_turns()
        try:
            await turn
            child = await self._live_child()
            timer = loop.call_later(_SLOW, drag)
            yield child
            if len(self._idle) < self._processes:
                self._idle.append(child)
                child = None
        finally:
            if timer:
                timer.cancel()
            if not turn.cancelled():
                self._scheduler.end(lane, was_slow=was_slow)
                self._give_turns()
            if child:
                await self._stop(child)

    def _give_turns(self) -> None:
        while started := self._scheduler.start_next():
            lane, turn = started
            if turn.cancelled():
                self._scheduler.end(lane, was_slow=False)
            else:
                turn.set_result(None)

    async def _live_child(self) -> Process:
        while self._idle:
            child = self._idle.pop()
            if child.returncode is None:
                return child
            await self._stop(child)
        return await self._start()

    async def _start(self) -> Process:
        if self._is_closed:
            raise RuntimeError("the converter is closed")
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "MALLOC_ARENA_MAX": "1"}
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        command = (sys.executable, "-P", "-m", "postroom.mail.child")
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment, limit=limits.MIB
        )
        self._children.add(child)
        try:
            async with asyncio.timeout(_START_TIMEOUT):
                await _receive(child)
        except BaseException:
            await self._stop(child)
            raise
        return child

    async def _stop(self, child: Process) -> None:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        if child.stdin:
            child.stdin.close()
        await child.wait()
        self._children.discard(child)


async def _receive(child: Process) -> tuple[dict[str, Any], bytes]:
    assert child.stdout
    head_length, data_length = LENGTHS.unpack(await child.stdout.readexactly(LENGTHS.size))
    if head_length + data_length > 2 * limits.MAIL_BYTES:
        raise EOFError
    return json.loads(await child.stdout.readexactly(head_length)), await child.stdout.readexactly(data_length)
