"""The converter's child process: it reads one job at a time from its parent, and answers it.

A frame is two lengths, then JSON, then bytes. Nothing is pickled, so a child that a mail has taken over cannot run
code in its parent.
"""

import contextlib
import io
import json
import logging
import mmap
import os
import resource
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from postroom.contract.message import Attachment, Message
from postroom.imports import without_module
from postroom.mail.attachments import extract_attachment
from postroom.mail.documents.convert import convert_attachment
from postroom.mail.limits import MIB
from postroom.mail.quotes import ThreadQuotes
from postroom.mail.reading import ReadOptions, read_headers, read_message

LENGTHS = struct.Struct("!II")
OPTIONS = TypeAdapter(ReadOptions)
USUAL_MEMORY = 64 * MIB
"""What a child may hold between jobs and during a usual one, the interpreter included."""

_log = logging.getLogger("postroom.mail")


class _Faults(logging.Handler):
    """Collects the exceptions that the parsers logged. Their texts are left out, because they may quote the mail."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[str, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and (error := record.exc_info[1]) and len(self.found) < 3:
            self.found.append((type(error).__name__, "".join(traceback.format_tb(error.__traceback__, -8))))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent is still draining.
    _limit(resource.RLIMIT_CORE, 0)
    jobs, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not land among the answers.
    _log.addHandler(faults := _Faults())
    with without_module("lxml"):  # Beautiful Soup would load it, which takes 4 MB, and parses nothing here.
        read_message(b"Content-Type: text/html\n\n<p>Warm.")  # Loads the HTML libraries before the first job.
    head: dict[str, Any] = {}
    data = b""
    while True:
        encoded = json.dumps(head | {"faults": faults.found, "is_bloated": _is_bloated(len(data))}).encode()
        answers.writelines((LENGTHS.pack(len(encoded), len(data)), encoded, data))
        answers.flush()
        data, faults.found = b"", []
        signal.alarm(0)
        lengths = jobs.read(LENGTHS.size)
        if len(lengths) < LENGTHS.size:  # The parent is gone.
            return
        head_length, data_length = LENGTHS.unpack(lengths)
        job = json.loads(jobs.read(head_length))
        signal.alarm(job["seconds"])  # Ends a stuck child whose parent is no longer there to do it.
        _limit(resource.RLIMIT_DATA, job["memory"])
        head, data = _answer(job, jobs.read(data_length))


def _answer(job: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
    try:
        if job["do"] == "read":
            read = partial(read_message, html_failure=job["html_failure"])
            return {}, _read_each(read, job, data)
        if job["do"] == "headers":
            return {}, _read_each(read_headers, job, data)
        if job["do"] == "quotes":
            thread = map(Message.model_validate_json, data.splitlines())
            return {}, to_json([*map(ThreadQuotes().new_text, thread)])
        if job["do"] == "extract":
            attachment, content = extract_attachment(data, **job["which"])
            return {"attachment": attachment.model_dump()}, content if len(content) <= job["limit"] else b""
        converted = convert_attachment(Attachment(**job["attachment"]), data, job["format"], job["page"])
        return {"converted": converted[1:]}, converted.data
    except Exception as error:
        if isinstance(error, LookupError) and not isinstance(error, KeyError | IndexError):
            return {"missing": str(error)}, b""
        if isinstance(error, ValueError) and not isinstance(error, UnicodeError):
            return {"refused": str(error)}, b""
        _log.exception("conversion failed")
        return {"refused": f"Conversion failed ({type(error).__name__})."}, b""


def _read_each(read: Callable[[bytes, ReadOptions], Message], job: dict[str, Any], data: bytes) -> bytes:
    """A line of JSON for each mail in `data`."""
    options, mails = OPTIONS.validate_python(job["options"]), io.BytesIO(data)
    return b"\n".join([to_json(read(mails.read(length), options)) for length in job["lengths"]])


def _limit(kind: int, value: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # It is already lower, or the system has no such limit.
        resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def _is_bloated(answer_bytes: int) -> bool:
    """Whether the child will be near USUAL_MEMORY even when idle. The heap does not give back all that a job took."""
    before = resource.getrlimit(resource.RLIMIT_DATA)[0]
    _limit(resource.RLIMIT_DATA, USUAL_MEMORY + answer_bytes)
    try:
        mmap.mmap(-1, 4 * MIB, mmap.MAP_PRIVATE).close()
    except OSError:
        return True
    finally:
        _limit(resource.RLIMIT_DATA, before)
    return False


if __name__ == "__main__":
    main()
