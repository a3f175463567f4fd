"""One request of a signed-in person. Policy is asked with their own key, so a page shows only what that key may see."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from postroom.client.connection import Connection
from postroom.contract import actions
from postroom.contract.actions import Action, Q, R
from postroom.contract.answers import parse_request
from postroom.contract.errors import Forbidden, NotFound, PostroomError, Unauthenticated
from postroom.contract.results import Mailboxes
from postroom.gateway.console.rendering import render
from postroom.gateway.console.session import ConsoleSession
from postroom.gateway.console.wording import explained
from postroom.gateway.http import STATUS

T = TypeVar("T")


@dataclass
class Viewer:
    request: Request
    session: ConsoleSession
    connection: Connection
    form: dict[str, str]
    tenant_lock: asyncio.Lock
    grant: Mailboxes | None = None
    """Null for an operator."""
    problem: PostroomError | None = None
    """What the page must say first. It also sets the status."""

    async def read_grant(self) -> None:
        self.grant = None if self.is_operator else await self.ask(actions.MAILBOXES)

    @property
    def is_operator(self) -> bool:
        return self.connection.caller.is_operator

    @property
    def is_overseer(self) -> bool:
        """Whether this is an operator or a tenant's admin."""
        return self.is_operator or bool(self.grant and self.grant.admin)

    def require_overseer(self) -> None:
        if not self.is_overseer:
            raise Forbidden("This page is for operators and for a tenant's admins.")

    def query(self, *names: str) -> dict[str, str]:
        """Those of these parameters that are filled in. All that the console filters by is free of letter case."""
        given = {name: self.request.query_params.get(name, "").strip().lower() for name in names}
        return {name: text for name, text in given.items() if text and (name != "tenant" or self.is_operator)}

    def typed(self, *names: str) -> dict[str, str]:
        """Those of the form's fields that are filled in."""
        return {name: text for name in names if (text := self.form.get(name, "").strip())}

    def mailbox(self, tenant: str, mailbox: str) -> str:
        """The mailbox as this key must name it."""
        if not self.is_operator and tenant != self.connection.caller.tenant:
            raise NotFound("There is no such page, or your key may not see it.")
        return f"{tenant}.{mailbox}" if self.is_overseer else mailbox

    async def ask(self, action: Action[Q, R], /, **fields: Any) -> R:
        return await self.connection.call(action, parse_request(action.request, fields))

    async def attempt(self, work: Awaitable[T]) -> T | None:
        """A refusal becomes the page's problem, so that the page keeps its form and what was typed there."""
        try:
            return await work
        except Unauthenticated:
            raise
        except PostroomError as error:
            self.problem = self.problem or error
            return None

    async def render(self, template: str, /, **context: Any) -> Response:
        """In a thread, and one at a time for a tenant: an agent can write a mail that takes long to show."""
        status, problem = (STATUS[self.problem.code], explained(self.problem)) if self.problem else (200, None)
        async with self.tenant_lock:
            return await asyncio.to_thread(render, template, status, viewer=self, problem=problem, **context)
