"""Connections that outlast the faults: to NATS, and to the gateway."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress

import httpx
import nats.errors

from postroom.dev.stack import Stack
from tests.support.agents import Agent, Json, Refused, parse

REQUEST_TIMEOUT = 8
TRANSIENT = ("unavailable", "rate_limited")


class Caller(ABC):
    @abstractmethod
    async def _ask(self, action: str, request: dict) -> Json | None:
        """The whole answer, if one comes."""

    async def once(self, action: str, /, **request):
        """The result, or None if there is no answer or the answer is to try again. Raises Refused."""
        answer = await self._ask(action, request)
        if asyncio.current_task().cancelling():  # nats-py's waits can swallow a cancellation, and so a time-out.
            raise asyncio.CancelledError
        if answer:
            if answer.ok:
                return answer.result
            if answer.error.code not in TRANSIENT:
                raise Refused(answer.error)
        await asyncio.sleep(0.3)
        return None

    async def until_answered(self, action: str, /, **request):
        while (result := await self.once(action, **request)) is None:
            pass
        return result

    async def outbox(self, **selection: str) -> list:
        found, before = [], None
        while True:
            page = await self.until_answered("list_outbox", **selection, limit=200, before=before)
            found += page.outgoing
            if (before := page.next) is None:
                return found

    async def aclose(self) -> None:  # noqa: B027
        pass


class NatsCaller(Caller):
    def __init__(self, stack: Stack, key: str, on_login: Callable[[Agent], Awaitable[None]] | None = None) -> None:
        self._url, self._key, self._on_login = stack.nats_url, key, on_login
        self._agent: Agent | None = None
        self._connecting = asyncio.Lock()

    async def connect(self) -> None:
        """Log in, unless the client is still open. It reconnects by itself, but may give up if policy is silent."""
        async with self._connecting:
            if self._agent is None or self._agent.nats.is_closed:
                is_turn_key = ".turn-" in self._key  # It would go on trying to log in after its turn.
                self._agent = await Agent.connect(
                    self._url, self._key, ping_interval=2, allow_reconnect=not is_turn_key
                )
                if self._on_login:
                    await self._on_login(self._agent)

    async def _ask(self, action: str, request: dict) -> Json | None:
        with suppress(nats.errors.Error, OSError, AssertionError):  # The last is for a login that stays unanswered.
            await self.connect()
            if self._agent.nats.is_connected:
                return await self._agent.request(action, request, REQUEST_TIMEOUT)
        return None

    async def aclose(self) -> None:
        if self._agent:
            with suppress(nats.errors.Error, OSError):
                await self._agent.close()


class Gateways:
    """Each request goes to the next replica, as from a load balancer that does not know which are down."""

    def __init__(self, stack: Stack) -> None:
        self.urls = itertools.cycle([stack.url(each.name) for each in stack.processes("gateway")])
        self.http = httpx.AsyncClient(trust_env=False, verify=False, timeout=None)  # Plain HTTP: loading CAs is slow.


class HttpCaller(Caller):
    def __init__(self, gateways: Gateways, key: str, timeout: float = REQUEST_TIMEOUT) -> None:
        self._gateways, self._headers, self._timeout = gateways, {"Authorization": f"Bearer {key}"}, timeout

    async def _ask(self, action: str, request: dict) -> Json | None:
        url = f"{next(self._gateways.urls)}/v1/{action}"
        with suppress(httpx.TransportError):
            answer = await self._gateways.http.post(url, json=request, headers=self._headers, timeout=self._timeout)
            return parse(answer.content)
        return None
