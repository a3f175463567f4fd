"""An agent's connection that outlasts the faults."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import nats.errors

from tests.support.agents import Agent, Refused
from tests.support.tenants import Tenant

REQUEST_TIMEOUT = 8
TRANSIENT = ("unavailable", "rate_limited")


class Caller:
    def __init__(self, tenant: Tenant, on_login: Callable[[Agent], Awaitable[None]] | None = None) -> None:
        self._tenant, self._on_login = tenant, on_login
        self._agent: Agent | None = None
        self._connecting = asyncio.Lock()

    async def connect(self) -> None:
        """Log in, unless the client is still open. It reconnects by itself, but may give up if policy is silent."""
        async with self._connecting:
            if self._agent is None or self._agent.nats.is_closed:
                agent = await self._tenant.connect(ping_interval=2)
                if self._on_login:
                    await self._on_login(agent)
                self._agent = agent

    async def once(self, action: str, /, **request):
        """The result, or None if there is no answer or the answer is to try again. Raises Refused."""
        with suppress(nats.errors.Error, OSError):
            await self.connect()
            if self._agent.nats.is_connected:
                answer = await self._agent.request(action, request, REQUEST_TIMEOUT)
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

    async def outbox(self) -> list:
        found, before = [], None
        while True:
            page = await self.until_answered("list_outbox", limit=200, before=before)
            found += page.outgoing
            if (before := page.next) is None:
                return found
