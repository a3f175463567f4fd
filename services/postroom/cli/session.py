"""Which key a command uses, its connection, and how a command that runs for ever is stopped."""

import asyncio
import contextlib
import json
import signal
import threading
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any

from postroom.client import Admin, Client
from postroom.client.connection import Connection
from postroom.client.settings import ClientSettings, read_text
from postroom.contract.actions import ACTIONS, MAILBOXES, Action, Q, R
from postroom.contract.answers import parse_request
from postroom.contract.errors import Forbidden, Invalid, Unauthenticated, Unavailable
from postroom.contract.keys import caller_of
from postroom.contract.people import token_login

DEV_DIR = Path(".postroom")
"""Where `postroom dev` keeps the local stack, unless `--dir` or POSTROOM_DEV_DIR says otherwise."""

_PATIENCE = 3


def agent(mailbox: str | None = None) -> Client:
    """The agent's client, which reports a failure within seconds: whoever ran the command can run it again."""
    return Client(mailbox=mailbox, patience=_PATIENCE)


def dev_file(settings: ClientSettings) -> Path:
    return Path(settings.get("DEV_DIR") or DEV_DIR) / "dev.json"


def local_stack(settings: ClientSettings) -> dict[str, Any] | None:
    """The local stack's dev.json, unless POSTROOM_URL names another fleet."""
    if not (path := dev_file(settings)).is_file():
        return None
    try:
        stack: dict[str, Any] = json.loads(read_text(path, 2**26))
        return stack if settings.get("URL") in (None, stack["nats_url"]) else None
    except (ValueError, KeyError, TypeError):
        raise Invalid(f"{path} is not what `postroom dev` wrote. Start the local stack again.") from None


def operator_login(settings: ClientSettings) -> tuple[str, str]:
    """The URL and key for an operator's command: an operator's key if there is one, and else the key that is set.

    The local stack's key is used only when no key at all is set: whoever was handed an agent's key stays an agent.
    """
    key = settings.secret("API_KEY")
    caller = caller_of(key) if key else None
    if key and caller and caller.is_operator:
        return settings.url, key
    if admin_key := settings.secret("ADMIN_KEY"):
        return settings.url, admin_key
    if key:
        return settings.url, key
    if stack := local_stack(settings):
        return stack["nats_url"], stack["admin_key"]
    raise Unauthenticated("No API key. Set POSTROOM_API_KEY or POSTROOM_ADMIN_KEY, in the environment or in .env.")


@contextlib.asynccontextmanager
async def admin(*, or_agent: bool = False) -> AsyncIterator[Admin]:
    """For an operator or a tenant's admin. With `or_agent`, an agent's key will do where there is no other."""
    settings = ClientSettings.load()
    url, key = operator_login(settings)
    caller = caller_of(key)
    # A key does not show whether its agent is an admin, so the fleet is asked below.
    must_be_admin = not or_agent and caller and not caller.is_operator and key == settings.secret("API_KEY")
    hint = " to the admin_key in the local stack's dev.json" if local_stack(settings) else ""
    refusal = f"This is for operators and admins, and POSTROOM_API_KEY is an agent's. Set POSTROOM_ADMIN_KEY{hint}."
    async with contextlib.AsyncExitStack() as closing:
        try:
            client = await closing.enter_async_context(Admin(url, key, ca_file=settings.ca_file))
        except Unavailable as error:
            if must_be_admin:
                raise Forbidden(f"{refusal} If that agent is an admin: {error.message}") from None
            raise
        if must_be_admin and not (await client.call(MAILBOXES)).admin:
            raise Forbidden(refusal)
        yield client


@contextlib.asynccontextmanager
async def operator(*, or_agent: bool = False) -> AsyncIterator[Connection]:
    async with admin(or_agent=or_agent) as client:
        yield client.connection


async def is_operator(key: str) -> bool:
    """A key says so itself. Of a token, the fleet is asked."""
    if token_login(key):
        async with operator(or_agent=True) as connection:
            return connection.caller.is_operator
    return (caller := caller_of(key)) is not None and caller.is_operator


async def ask_as_operator(action: Action[Q, R], /, **fields: object) -> R:
    """One request, without the fields that are None. For an action that agents have too, an agent's key will do."""
    request = parse_request(action.request, {name: value for name, value in fields.items() if value is not None})
    async with operator(or_agent=action.name in ACTIONS) as connection:
        return await connection.call(action, request)


async def all_pages(action: Action[Q, R], /, **fields: object) -> list[R]:
    """Every page of an operator's listing."""
    pages: list[R] = []
    after = None
    async with operator() as connection:
        while not pages or after:
            request = parse_request(action.request, {**fields, "after": after})
            pages.append(await connection.call(action, request))
            after = getattr(pages[-1], "next", None)
    return pages


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """SIGTERM and Ctrl-C cancel the work, and are no failure."""
    task = asyncio.create_task(work)
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
