"""Run a handler script for a mail or turn. That reaches it on stdin and in variables, never in its command line."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from postroom.cli import output
from postroom.client import Mail, Turn
from postroom.client.settings import ClientSettings
from postroom.contract.errors import Invalid

Format = Literal["postroom", "post"]
SKIPPED = 2
_MAX_VARIABLE = 8000
_TERM_SECONDS = 3
_WITHHELD = ("POSTROOM_ADMIN_KEY", "POSTROOM_WEBHOOK_SECRET", "VAULT_TOKEN")


class HandlerResult(NamedTuple):
    result: Literal["done", "skipped", "failed"]
    reason: str | None = None


def check_script(command: str) -> None:
    """A script that cannot start would use up the tries of all the mail that is waiting."""
    if not (named := re.match(r"\s*([\w.~-]*/[\w./-]+)(?:\s|$)", command)):
        return
    script = Path(os.path.expanduser(named[1]))  # noqa: PTH111 (Path.expanduser raises on an unknown user.)
    if not script.is_file():
        raise Invalid(f"--exec: there is no file {named[1]}.")
    if not os.access(script, os.X_OK):
        raise Invalid(f"--exec: {named[1]} is not executable. Run `chmod +x {named[1]}`.")
    with contextlib.suppress(OSError), script.open("rb") as file:
        if re.match(rb"#!\S+( \S+)?\r\n", file.readline(256)):
            raise Invalid(f"--exec: {named[1]} has Windows line ends, so it cannot start. Save it with LF.")


def handler_input(delivery: Mail | Turn, format: Format) -> tuple[dict[str, Any], dict[str, str]]:
    """What goes on the script's stdin, and its variables."""
    handling, mailbox = delivery.handling, delivery.event.mailbox
    named = handling.model_dump(include={"mailbox", "folder", "uid", "uidvalidity", "thread_id", "latest"})
    named |= {"event_id": delivery.event.id, "attempt": delivery.attempt, "api_key": delivery.key}
    if isinstance(delivery, Turn):
        named |= {"reason": delivery.reason, "correspondent": output.one_line(delivery.correspondent or "")}
    variables = {f"POSTROOM_{name.upper()}": str(value) for name, value in named.items() if value is not None}
    if isinstance(delivery, Turn):
        return delivery.event.data | {"mailbox": mailbox}, variables
    message = delivery.message
    document: dict[str, Any] = message.model_dump(mode="json") | {"mailbox": mailbox}
    for each in document["attachments"] or ():
        each["contentType"] = each["content_type"]
    if format == "postroom":
        return document, variables
    post = _as_post_has_it(document, message.date or delivery.event.time)
    texts = {
        "POST_UID": str(message.uid),
        "POST_FROM": post["from"],
        "POST_TO": ", ".join(message.to),
        "POST_REPLY_TO": post["replyTo"] or "",
        "POST_SUBJECT": message.subject,
        "POST_DATE": post["date"],
        "POST_SERVER": mailbox,
        "POST_MAILBOX": str(message.folder),
    }
    variables |= {name: output.one_line(text)[:_MAX_VARIABLE] for name, text in texts.items()}
    return {"server": mailbox, "mailbox": message.folder, "message": post}, variables


def _as_post_has_it(document: dict[str, Any], date: datetime) -> dict[str, Any]:
    with contextlib.suppress(OverflowError):  # A Date header may name the year 1.
        date = date.astimezone(UTC)
    return document | {
        "mailbox": document["folder"],
        # Bare addresses: scripts look for a domain in this string, and anybody can put one in a display name.
        "from": ", ".join(document["from"]),
        "replyTo": ", ".join(document["reply_to"]) or None,
        "date": date.isoformat(timespec="seconds").replace("+00:00", "Z"),
        "messageId": document["message_id"],
        "references": document["headers"].get("references"),
        "attachments": [
            each | {"contentId": each["content_id"], "disposition": "inline" if each["inline"] else "attachment"}
            for each in document["attachments"] or ()
        ],
    }


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    """With the settings from `.env`, in case the script changes folder, and without the operator's secrets.

    Beside a turn key, no variable has the agent's own key, under whatever name.
    """
    settings = ClientSettings.load()
    inherited = {**os.environ, **settings.variables}
    kept = {name: text for name, text in inherited.items() if name.removesuffix("_FILE") not in _WITHHELD}
    if "POSTROOM_API_KEY" in variables:
        own = settings.api_key()
        kept = {name: text for name, text in kept.items() if own not in text and name != "POSTROOM_API_KEY_FILE"}
    path = os.pathsep.join([kept.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    return {**kept, "PATH": path, **variables}


async def run_script(command: str, stdin: object, variables: Mapping[str, str], timeout: float) -> HandlerResult:
    """On a time-out or when cancelled, it ends the script and all that the script started."""
    process = await asyncio.create_subprocess_shell(
        command, stdin=asyncio.subprocess.PIPE, env=_environment(variables), start_new_session=True
    )
    try:
        async with asyncio.timeout(timeout):
            await process.communicate(f"{output.as_json(stdin)}\n".encode())
    except TimeoutError:
        return HandlerResult("failed", f"The handler was still running after {timeout:g} s.")
    finally:
        if process.returncode is None:
            await _end(process)
    if process.returncode in (0, SKIPPED):
        return HandlerResult("skipped" if process.returncode else "done")
    return HandlerResult("failed", f"The handler exited with {process.returncode}.")


async def _end(process: asyncio.subprocess.Process) -> None:
    try:
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            os.killpg(process.pid, signal.SIGTERM)
            await asyncio.wait_for(process.wait(), _TERM_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
