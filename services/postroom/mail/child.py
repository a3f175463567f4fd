"""The converter's child process: it reads one job at a time from its parent, and answers it.

A frame is two lengths, then JSON, then bytes. Nothing is pickled, so a child that a mail has taken over cannot run
code in its parent.
"""

import contextlib
import json
import os
import resource
import signal
import struct
import sys
from typing import Any

from postroom.contract.message import Attachment
from postroom.mail import limits
from postroom.mail.parts import attachment_markdown, extract_attachment
from postroom.mail.reading import ReadOptions, read_message

LENGTHS = struct.Struct("!II")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent is still draining.
    for limit, value in ((resource.RLIMIT_AS, limits.CONVERTER_MEMORY), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError, OSError):  # It is already lower, or the system has no such limit.
            resource.setrlimit(limit, (value, value))
    jobs, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not land among the answers.
    read_message(b"Content-Type: text/html\n\n<p>Warm.")
    head: dict[str, Any] = {}
    data = b""
    while True:
        encoded = json.dumps(head).encode()
        answers.writelines((LENGTHS.pack(len(encoded), len(data)), encoded, data))
        answers.flush()
        data = b""
        signal.alarm(0)
        lengths = jobs.read(LENGTHS.size)
        if len(lengths) < LENGTHS.size:  # The parent is gone.
            return
        head_length, data_length = LENGTHS.unpack(lengths)
        job = json.loads(jobs.read(head_length))
        signal.alarm(job["seconds"])  # Ends a stuck child whose parent is no longer there to do it.
        head, data = _answer(job, jobs.read(data_length))


def _answer(job: dict[str, Any], data: bytes) -> tuple[dict[str, Any], bytes]:
    try:
        if job["do"] == "read":
            options = ReadOptions(job["trust"], frozenset(job["include"]), job["offset"], job["budget"], job["relays"])
            return {}, read_message(data, options, html_failure=job["html_failure"]).model_dump_json().encode()
        if job["do"] == "extract":
            attachment, content = extract_attachment(data, **job["which"])
            return {"attachment": attachment.model_dump()}, content
        return {}, attachment_markdown(Attachment(**job["attachment"]), data).encode()
    except LookupError as error:
        return {"missing": str(error)}, b""
    except ValueError as error:
        return {"refused": str(error)}, b""


if __name__ == "__main__":
    main()
