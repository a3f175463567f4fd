"""`get_thread` and `list_threads`: what the worker finds in the mailbox, with what only the outbox knows."""

from postroom.contract import internal
from postroom.contract import requests as ask
from postroom.contract.errors import Forbidden
from postroom.contract.ids import MailboxRef
from postroom.contract.scopes import Scope
from postroom.policy.access import overseen
from postroom.policy.call import Call
from postroom.policy.grants import Grant
from postroom.policy.workers import Workers
from postroom.runtime.registry import Registry


class ThreadActions:
    def __init__(self, registry: Registry, workers: Workers) -> None:
        self._registry = registry
        self._workers = workers

    async def list_threads(self, call: Call, request: ask.ListThreads) -> bytes:
        on: Grant | MailboxRef = await overseen(self._registry, call, request)
        may_read = isinstance(on, Grant) and Scope.READ in on.scopes
        if not may_read and (request.waiting_on != "person" or request.compact):
            raise Forbidden("Without the read scope, `list_threads` takes only `waiting_on: person`, and no `compact`.")
        return await self._workers.raw(
            on, internal.SUMMARIZE_THREADS, internal.SummarizeThreads(**request.model_dump())
        )
