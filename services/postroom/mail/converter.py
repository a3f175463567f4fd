"""Read mail in child processes, where it can be timed out, and can neither stall its caller nor take it down.

A child has a memory limit and none of its parent's environment. One that overruns or dies is replaced. A job that
does not fit the usual limit is run under a larger one, and only one such job runs at a time. Small mails that have to
wait go as one job, because passing a job to a child costs as much as reading such a mail.
"""

import asyncio
import contextlib
import json
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self, cast

from postroom.contract.message import Attachment, Message
from postroom.mail import limits
from postroom.mail.child import LENGTHS, OPTIONS, USUAL_MEMORY
from postroom.mail.child_pool import ChildPool, Data, receive
from postroom.mail.documents.convert import Converted, Format
from postroom.mail.reading import ReadOptions, read_headers, unread_message
from postroom.mail.scheduler import SPARE, Scheduler

Failure = Literal["bug", "memory", "timeout", "crash"]

_USUAL_BYTES = 5 * limits.MIB
"""More input than this would not fit the usual memory."""
_BATCH_MAILS, _BATCH_BYTES = 12, 48 * limits.KIB
"""A full batch is no more work than reading one or two newsletters."""
_OUT_OF_MEMORY = ("MemoryError", "SelectolaxError", "SystemError")
"""The last two are how the HTML parser reports a failed allocation."""
_DEFAULT = ReadOptions()
_log = logging.getLogger(__name__)


class ConversionError(ValueError):
    """The file cannot be converted. The text names the cause, and is safe to show."""


class _Batch(NamedTuple):
    mails: list[Data]
    lines: asyncio.Task[list[bytes] | list[bytearray] | None]

    def has_room(self, raw: Data) -> bool:
        return len(self.mails) < _BATCH_MAILS and sum(map(len, self.mails), len(raw)) <= _BATCH_BYTES


def usual_memory(processes: int) -> int:
    """The most that the children hold together while none has a large job."""
    return (processes + SPARE) * USUAL_MEMORY


class Converter:
    def __init__(
        self,
        processes: int = 2,
        timeout: float = 10,
        large_memory: int = limits.CONVERTER_MEMORY,
        on_failure: Callable[[Failure], None] = lambda _: None,
        is_paused: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """`large_memory` is what the one large job may take beyond the usual memory."""
        self._timeout, self._large_memory, self._on_failure = timeout, large_memory, on_failure
        self._jobs, self._large_jobs = Scheduler(processes, is_paused=is_paused), Scheduler(1, spare=0)
        self._pool = ChildPool(processes)
        self._batches: dict[tuple[str, ReadOptions], _Batch] = {}
        """Those that still wait for a child, by tenant and options."""

    async def __aenter__(self) -> Self:
        """Start one child. The others start when calls overlap."""
        async with self._pool.child():
            return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    @property
    def pids(self) -> list[int]:
        return self._pool.pids

    def resume(self) -> None:
        """Call it when a tenant's pause has ended."""
        self._jobs.start_jobs()

    async def stop_unused(self) -> None:
        await self._pool.stop_unused()

    async def read(self, raw: Data, options: ReadOptions = _DEFAULT, *, tenant: str = "") -> Message:
        """Whatever the mail holds, this gives a Message: if need be without its HTML, or with only its header."""
        may_share_job = len(raw) <= _BATCH_BYTES // 2 and not self._jobs.has_place(tenant)
        if may_share_job and (read := await self._in_batch(raw, options, tenant)):
            return read
        failure = None
        for _ in range(2):
            try:
                _, answer = await self._run(_reading("read", [raw], options, failure), raw, tenant)
                return Message.model_validate_json(answer)
            except ValueError as error:
                failure = str(error) if isinstance(error, ConversionError) else "Conversion failed."
        return await asyncio.to_thread(unread_message, cast(bytes, raw), options, str(failure))

    async def headers(self, blocks: Sequence[bytes], options: ReadOptions, *, tenant: str = "") -> list[Message]:
        """Messages without bodies."""
        try:
            _, lines = await self._run(_reading("headers", blocks, options), b"".join(blocks), tenant)
        except ConversionError:  # Mail is judged by its header, so a lost child must not make it look empty.
            return [await asyncio.to_thread(read_headers, block, options) for block in blocks]
        return [Message.model_validate_json(line) for line in lines.splitlines()]

    async def without_quotes(self, thread: Sequence[Message], *, tenant: str = "") -> list[Message]:
        """Some mails of one thread, oldest first, each with its `new_text`. If that fails, the quotes stay."""
        lines = b"\n".join(mail.model_dump_json(exclude={"headers", "to", "cc"}).encode() for mail in thread)
        try:
            texts = json.loads((await self._run({"do": "quotes"}, lines, tenant))[1])
        except ConversionError:
            texts = [mail.markdown for mail in thread]
        return [mail.model_copy(update={"new_text": text}) for mail, text in zip(thread, texts, strict=True)]

    async def attachment(
        self,
        raw: Data,
        *,
        index: int | None = None,
        filename: str | None = None,
        content_id: str | None = None,
        limit: int = limits.MAIL_BYTES,
        tenant: str = "",
    ) -> tuple[Attachment, Data]:
        """One larger than `limit` comes without its bytes. Raises LookupError if there is none, or ConversionError."""
        which = {"index": index, "filename": filename, "content_id": content_id}
        head, data = await self._run({"do": "extract", "which": which, "limit": limit}, raw, tenant)
        return Attachment(**head["attachment"]), data

    async def convert(
        self, attachment: Attachment, data: Data, format: Format = "markdown", page: int = 1, *, tenant: str = ""
    ) -> Converted:
        """Raises ConversionError for a file of another kind, a damaged one, or one that takes too long."""
        job = {"do": "convert", "attachment": attachment.model_dump(), "format": format, "page": page}
        head, answer = await self._run(job, data, tenant)
        return Converted(bytes(answer), *head["converted"])

    async def _in_batch(self, raw: Data, options: ReadOptions, tenant: str) -> Message | None:
        """None if anything went wrong with any mail of the batch. Each is then read alone."""
        batch = self._batches.get((tenant, options))
        if not (batch and batch.has_room(raw)):
            mails: list[Data] = []
            batch = _Batch(mails, asyncio.create_task(self._read_batch(mails, options, tenant)))
            self._batches[tenant, options] = batch
        place = len(batch.mails)
        batch.mails.append(raw)
        lines = await asyncio.shield(batch.lines)
        with contextlib.suppress(ValueError):
            return Message.model_validate_json(lines[place]) if lines else None
        return None

    async def _read_batch(
        self, mails: list[Data], options: ReadOptions, tenant: str
    ) -> list[bytes] | list[bytearray] | None:
        with contextlib.suppress(TimeoutError, EOFError, RuntimeError):
            async with self._jobs.place(tenant):
                if (open_batch := self._batches.get((tenant, options))) and open_batch.mails is mails:
                    del self._batches[tenant, options]
                head, answer = await self._exchange(_reading("read", mails, options), b"".join(mails), USUAL_MEMORY)
            if not head["faults"] and len(lines := answer.splitlines()) == len(mails):
                return lines
        return None

    async def _run(self, job: dict[str, Any], data: Data, tenant: str) -> tuple[dict[str, Any], Data]:
        try:
            if len(data) <= _USUAL_BYTES:
                # Libraries report a lack of memory in many ways, so any failure but a timeout gets a second try.
                with contextlib.suppress(EOFError):
                    head, answer = await self._ask(job, data, tenant, USUAL_MEMORY)
                    if not (head["faults"] or "refused" in head):
                        return _checked(head), answer
            async with self._large_jobs.place(tenant):
                head, answer = await self._ask(job, data, tenant, USUAL_MEMORY + self._large_memory)
        except TimeoutError:
            self._on_failure("timeout")
            raise ConversionError(f"Conversion took longer than {self._timeout:g} seconds.") from None
        except EOFError:
            self._on_failure("crash")
            raise ConversionError("Conversion failed: its process died.") from None
        for name, frames in head["faults"][:1]:
            self._on_failure("memory" if name in _OUT_OF_MEMORY else "bug")
            _log.warning("a parser raised %s:\n%s", name, frames)
        return _checked(head), answer

    async def _ask(self, job: dict[str, Any], data: Data, tenant: str, memory: int) -> tuple[dict[str, Any], Data]:
        async with self._jobs.place(tenant, is_short=job["do"] == "headers"):
            return await self._exchange(job, data, memory)

    async def _exchange(self, job: dict[str, Any], data: Data, memory: int) -> tuple[dict[str, Any], Data]:
        """Raises TimeoutError, or EOFError if the child dies."""
        request = json.dumps(job | {"seconds": math.ceil(self._timeout) + 1, "memory": memory}).encode()
        try:
            async with self._pool.child() as child, asyncio.timeout(self._timeout):
                assert child.stdin
                child.stdin.write(LENGTHS.pack(len(request), len(data)) + request + data[: limits.MIB])
                for start in range(limits.MIB, len(data), limits.MIB):  # The pipe's buffer would be a second copy.
                    await child.stdin.drain()
                    child.stdin.write(data[start : start + limits.MIB])
                head, answer = await receive(child)
                if head["is_bloated"]:
                    await self._pool.stop(child)
                return head, answer
        except TimeoutError:
            raise
        except OSError:
            raise EOFError from None


def _reading(do: str, mails: Sequence[Data], options: ReadOptions, html_failure: str | None = None) -> dict[str, Any]:
    as_json = OPTIONS.dump_python(options, mode="json")
    return {"do": do, "options": as_json, "lengths": [*map(len, mails)], "html_failure": html_failure}


def _checked(head: dict[str, Any]) -> dict[str, Any]:
    if "missing" in head:
        raise LookupError(head["missing"])
    if "refused" in head:
        raise ConversionError(head["refused"])
    return head
