"""Have a mailbox's worker carry out an action, through a hand-over if need be.

A call is made again only if it cannot have been done, or if doing it twice is harmless.
"""

import asyncio
import time
from typing import Any, NamedTuple

from postroom.contract.actions import Action, Q, R
from postroom.contract.answers import result_of
from postroom.contract.backoff import Backoff
from postroom.contract.errors import Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import MAILBOX_CALL, NOT_OWNER, MailboxCall
from postroom.contract.scopes import Scope
from postroom.policy.grants import Grant
from postroom.policy.replicas import Replicas
from postroom.runtime.bus import Bus, NobodyThere
from postroom.runtime.registry import Registry

TIMEOUT = 30.0
_HAND_OVER_SECONDS = 15
_NO_WORKER_SECONDS = 3
_LEAVING_SECONDS = 3
"""A worker that leaves in good order still finishes what it has in hand."""


class Confined(NamedTuple):
    """A mailbox as the key of one turn sees it."""

    ref: MailboxRef
    correspondent: str
    thread_id: str


Target = Grant | Confined | MailboxRef


class Workers:
    def __init__(self, bus: Bus, registry: Registry) -> None:
        self._bus = bus
        self._registry = registry
        self.replicas = Replicas(bus, "worker")

    async def call(self, on: Target, action: Action[Q, R], request: Q, *, timeout: float = TIMEOUT) -> R:
        """With a caller's grant, the worker sees what that caller may. A bare mailbox is for policy's own work."""
        return action.result.model_validate_json(await self.raw(on, action, request, timeout=timeout))

    async def raw(self, on: Target, action: Action[Q, Any], request: Q, *, timeout: float = TIMEOUT) -> bytes:
        """As `call`, with the result as JSON."""
        scopes = on.scopes if isinstance(on, Grant) else frozenset({Scope.READ})
        if isinstance(on, Grant):
            on = Confined(on.ref, on.turn.correspondent, on.turn.ref.thread_id) if on.turn else on.ref
        mailbox, correspondent, turn_thread = on if isinstance(on, Confined) else (on, None, None)
        started = time.monotonic()
        repeatable = action.effect in ("looks", "changes")
        arguments = request.model_dump(mode="json", exclude_unset=True)
        backoff = Backoff(0.02, 0.5)
        while True:
            if owner := self.replicas.owner(mailbox):
                call = MailboxCall(
                    **mailbox._asdict(),
                    action=action.name,
                    request=arguments,
                    scopes=scopes,
                    correspondent=correspondent,
                    turn_thread=turn_thread,
                    timeout=max(started + timeout - time.monotonic(), 0.1),
                    registry_revision=self._registry.revision,
                )
                if (result := await self._ask(owner, call, repeatable)) is not None:
                    return result
            if time.monotonic() - started > min(_HAND_OVER_SECONDS if owner else _NO_WORKER_SECONDS, timeout):
                raise Unavailable("No worker has this mailbox just now. Try again shortly.")
            await backoff.sleep()
            await self.replicas.refresh()

    async def _ask(self, worker: str, call: MailboxCall, repeatable: bool) -> bytes | None:
        """None means that the next owner should be asked."""
        subject, data = MAILBOX_CALL.at(worker).subject, call.model_dump_json().encode()
        asking = asyncio.create_task(self._bus.request(subject, data, timeout=call.timeout))
        try:
            absent = 0
            while absent < _LEAVING_SECONDS and not (await asyncio.wait([asking], timeout=1))[0]:
                absent = 0 if worker in self.replicas.live else absent + 1
            answer = asking.result().data if asking.done() else None
        except NobodyThere:
            return None
        except Unavailable:
            answer = None
        finally:
            asking.cancel()
        if answer is None:
            if repeatable:
                return None
            raise Unavailable("The worker did not answer. It may have been done: check first.", retryable=False)
        return None if (result := result_of(answer)) == NOT_OWNER else result
