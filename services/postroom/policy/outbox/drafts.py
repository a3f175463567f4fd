"""Save a draft in the mailbox. It passes through the bodies bucket, because it may not fit one message."""

import contextlib
import secrets

from postroom.contract import internal
from postroom.contract.errors import Unavailable
from postroom.contract.requests import Draft
from postroom.contract.results import Saved
from postroom.policy.access import authorize
from postroom.policy.call import Call
from postroom.policy.outbox.proposals import Proposer
from postroom.policy.workers import Workers
from postroom.runtime.blobs import Blobs
from postroom.runtime.registry import Registry

EVERY_DRAFT = "*.*.DRAFT"
"""Matches the bytes of all drafts on their way, of which a crash can leave some behind."""


class Drafts:
    def __init__(self, registry: Registry, proposer: Proposer, bodies: Blobs, workers: Workers) -> None:
        self._registry = registry
        self._proposer = proposer
        self._bodies = bodies
        self._workers = workers

    async def save(self, call: Call, request: Draft) -> Saved:
        grant = await authorize(self._registry, call, request)
        token = secrets.token_hex(16)
        name, message_id = f"{grant.ref}.DRAFT.{token}", f"<{token}@{grant.mailbox.address.rpartition('@')[2]}>"
        async with self._proposer.limiter.reserve(call.caller, request):
            body = await self._bodies.put(name, await self._proposer.draft(grant, request, message_id))
            try:
                save = internal.SaveMail(body=body, role="drafts", message_id=message_id)
                return await self._workers.call(grant.ref, internal.SAVE_MAIL, save)
            except Unavailable as error:  # A repeat would have another Message-ID, and so be a second draft.
                advice = "The draft may have been saved all the same, so look in Drafts first."
                raise Unavailable(f"{error.message} {advice}", retryable=False) from None
            finally:
                with contextlib.suppress(Unavailable):
                    await self._bodies.delete(name)
