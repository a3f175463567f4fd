"""`postroom watch`: hand each event of the durable feed to a script, a webhook or stdout.

An event is acknowledged only once that has succeeded. No more is claimed than is being worked on.
"""

import asyncio
import contextlib
import math
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from postroom.cli import exits, output
from postroom.cli.agent.check import check_unread
from postroom.cli.agent.handlers import Format, HandlerResult, check_script, handler_input, run_script
from postroom.cli.arguments import InFolder, duration
from postroom.cli.session import until_signalled
from postroom.client import Client, Delivery, Mail, Turn
from postroom.client.handling import VARIABLE
from postroom.client.settings import ENV_FILE, read_env_file
from postroom.contract import subjects
from postroom.contract.errors import Forbidden, Invalid
from postroom.contract.events import Event
from postroom.contract.ids import MailboxRef
from postroom.contract.scopes import Scope

Handler = Callable[[Delivery], Awaitable[HandlerResult]]
_DRAIN_SECONDS = 10
_IDLE_SECONDS = 1


@dataclass(frozen=True)
class WatchOptions:
    concurrency: Annotated[int, typer.Option(min=1, max=100, help="How many to handle at once.")] = 4
    timeout: Annotated[str, typer.Option(help="How long one may take.")] = "10m"
    claim: Annotated[str, typer.Option(help="How soon an event comes again if this process dies.")] = "60s"
    retry_delay: Annotated[
        str | None, typer.Option(help="The wait before another try. By default 1s, 4s, 16s, then 64s.")
    ] = None
    once: Annotated[bool, typer.Option("--once", help="Exit when nothing is waiting: with 1 if one failed.")] = False
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, help="Exit after this many events.")] = None


async def watch(
    limits: WatchOptions,
    where: InFolder,
    command: Annotated[
        str | None, typer.Option("--exec", metavar="CMD", help="A shell command to run for each turn or mail.")
    ] = None,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", help="Post each event here, signed with POSTROOM_WEBHOOK_SECRET.")
    ] = None,
    every: Annotated[
        str | None, typer.Option(help="Leave the feed alone: run CMD at this interval, if there is unread mail.")
    ] = None,
    format: Annotated[Format, typer.Option(help="`post` gives a script the input that Post gives it.")] = "postroom",
    live: Annotated[bool, typer.Option("--live", help="Only look: print events, and leave the feed alone.")] = False,
) -> None:
    """Work through the agent's durable feed, which keeps what arrives while nothing is watching.

    CMD gets each turn or mail as JSON on stdin, and $POSTROOM_THREAD_ID or $POSTROOM_UID. If the agent is confined, it
    gets the turn key in place of the agent's. Exit code 0 is done and 2 is skipped on purpose. After any other, or a
    time-out, the event comes again, and after five tries it is set aside. What CMD sends with `postroom` is sent once,
    however often it runs. With neither --exec nor --webhook, events are printed.

    Examples:
      postroom watch --exec ./answer-turn.sh
      postroom watch --exec 'postroom forward $POSTROOM_UID --to billing@partner.test'
      postroom watch --webhook https://agent.example.com/mail
      postroom watch --every 5m --exec ./run-agent
      postroom watch --json
    """
    if sum(map(bool, (command, webhook, live))) > 1 or (every and not command):
        raise Invalid("Choose one of --exec, --webhook and --live. --every goes with --exec.")
    if format == "post" and (webhook or every or live):
        raise Invalid("--format post is for mail from the feed: with --exec, or printed.")
    check_script(command or "")
    timeout = duration(limits.timeout, "--timeout")
    client = Client()
    if every and command:
        await until_signalled(_on_a_timer(command, duration(every, "--every"), timeout, where, limits.once))
        return
    async with contextlib.AsyncExitStack() as stack:
        handle: Handler = partial(_exec, command, format, timeout) if command else partial(_print, format)
        if webhook:
            from postroom.cli.agent.webhook import WebhookHandler  # httpx is slow to import.

            hook = WebhookHandler(webhook, timeout)
            await stack.enter_async_context(hook.http)
            handle = hook.post
        await stack.enter_async_context(client)
        grant = await client.mailboxes()
        granted = {each.mailbox: each.scopes for each in grant.mailboxes}
        if grant.confine and live:
            raise Forbidden("A confined agent gets no live events. Leave out --live.")
        if grant.confine and command and any("_KEY" in name for name in read_env_file(ENV_FILE)):
            output.note(f"Warning: a handler that can read files can read the keys in {ENV_FILE.resolve()}.")
        if where.name and where.name not in granted:
            raise Forbidden(f"The mailbox {where.name!r} is not in this key's grant. See `postroom mailboxes`.")
        if live:
            readable = [name for name, scopes in granted.items() if Scope.READ in scopes]
            await until_signalled(_print_live(client, [where.name] if where.name else readable, limits.limit))
        elif where.folder_name or (where.name and len(granted) > 1):
            raise Invalid("A feed is the whole agent's. For one mailbox or folder, give it an agent of its own.")
        else:
            await until_signalled(_Dispatcher(client, handle, limits, quiet=not (command or webhook)).run())


class _Dispatcher:
    def __init__(self, client: Client, handle: Handler, limits: WatchOptions, *, quiet: bool) -> None:
        self._client, self._handle, self._limits, self._quiet = client, handle, limits, quiet
        self._claim = duration(limits.claim, "--claim")
        self._delay = duration(limits.retry_delay, "--retry-delay") if limits.retry_delay else None
        self._running: set[asyncio.Task[None]] = set()
        self._failed = False

    async def run(self) -> None:
        output.note(f"Watching the feed of {self._client.connection.caller}.")
        try:
            await self._dispatch()
        finally:
            try:
                if self._running:
                    await asyncio.wait(self._running, timeout=_DRAIN_SECONDS)
            finally:
                for task in self._running:
                    task.cancel()
                await asyncio.gather(*self._running, return_exceptions=True)
        if self._failed and self._limits.once:
            raise typer.Exit(exits.NO)

    async def _dispatch(self) -> None:
        left = self._limits.limit or math.inf
        while left or self._running:
            if room := int(min(self._limits.concurrency - len(self._running), left)):
                wait = _IDLE_SECONDS if self._limits.once else None
                claimed = await self._client.claim(room, wait=wait, claim=self._claim)
                left -= len(claimed)
                self._running |= {asyncio.create_task(self._settle(each)) for each in claimed}
                if not (claimed or self._running):
                    return
                await asyncio.sleep(0)  # Printing is over at once, and a closed pipe should end the watch now.
            else:
                await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
            for task in [task for task in self._running if task.done()]:
                self._running.remove(task)
                task.result()

    async def _settle(self, delivery: Delivery) -> None:
        outcome = await self._handle(delivery)
        if outcome.result == "failed":
            self._failed = True
            await delivery.release(outcome.reason, delay=self._delay)
        else:
            await delivery.ack()
        if not self._quiet:
            told = {"id": delivery.event.id, "attempt": delivery.attempt, **outcome._asdict()}
            line = f"{outcome.result} (try {delivery.attempt})  {_line(delivery.event)}  {outcome.reason or ''}"
            output.note(output.as_json(told) if output.JSON.get() else output.one_line(line).rstrip())


async def _exec(command: str, format: Format, timeout: float, delivery: Delivery) -> HandlerResult:
    if not isinstance(delivery, Mail | Turn):
        return HandlerResult("skipped", "A handler gets only mail and turns.")
    stdin, variables = handler_input(delivery, format)
    with tempfile.TemporaryDirectory(prefix="postroom-handler-") as scratch:
        handling = delivery.handling.model_copy(update={"scratch": Path(scratch)})
        return await run_script(command, stdin, variables | {VARIABLE: handling.model_dump_json()}, timeout)


async def _print(format: Format, delivery: Delivery) -> HandlerResult:
    if format == "post" and isinstance(delivery, Mail):
        print(output.as_json(handler_input(delivery, format)[0]), flush=True)
    else:
        output.show(delivery.event, _line(delivery.event))
    return HandlerResult("done")


def _line(event: Event[dict[str, Any]]) -> str:
    shown = {"message": ("folder", "uid", "from", "subject"), "outbox": ("id", "state", "reason")}
    shown["turn"] = ("thread_id", "reason", "correspondent", "subject")
    values = (event.data.get(name) for name in shown.get(event.type, event.data))
    return "  ".join(map(output.cell, [event.time, event.mailbox, event.type, *values]))


async def _print_live(client: Client, mailboxes: list[str], limit: int | None) -> None:
    connection = client.connection
    events: asyncio.Queue[bytes] = asyncio.Queue(100)

    async def receive(message: Any) -> None:
        await events.put(message.data)

    for name in mailboxes:
        await connection.nats.subscribe(subjects.events(MailboxRef(connection.caller.tenant, name), ">"), cb=receive)
    await client.mailboxes()  # The server has the subscriptions once this is answered.
    output.note(f"Watching {', '.join(mailboxes)}.")
    count = 0
    while count != limit:
        if connection.refused:
            raise connection.refusal
        with contextlib.suppress(TimeoutError):
            event = Event[dict[str, Any]].model_validate_json(await asyncio.wait_for(events.get(), _IDLE_SECONDS))
            output.show(event, _line(event))
            count += 1


async def _on_a_timer(command: str, interval: float, timeout: float, where: InFolder, once: bool) -> None:
    """Runs never overlap: one that is longer than the interval delays the next."""
    clock = asyncio.get_running_loop().time
    while True:
        due = clock() + interval
        if (checked := await check_unread(where)).unread:
            outcome = await run_script(command, checked, {}, timeout)
            if outcome.reason:
                output.note(outcome.reason)
                if once:
                    raise typer.Exit(exits.NO)
        if once:
            return
        await asyncio.sleep(due - clock())
