"""Save, replace and erase drafts. One passes through the bodies bucket, because it may not fit one message.

A draft's Message-ID names its owner, so nothing else is stored about it.
"""

import contextlib
import secrets
from dataclasses import dataclass

from postroom.contract import actions, internal
from postroom.contract import requests as ask
from postroom.contract.errors import Invalid, NotFound, Unavailable
from postroom.contract.ids import digest
from postroom.contract.outbox import MailRef
from postroom.contract.results import Counted, Saved
from postroom.policy.access import authorize
from postroom.policy.call import Call
from postroom.policy.grants import Grant
from postroom.policy.outbox.proposals import Proposer, mail_ref
from postroom.policy.workers import Workers
from postroom.runtime import stores
from postroom.runtime.blobs import Blobs
from postroom.runtime.registry import Registry
from postroom.runtime.shares import Shares

EVERY_DRAFT = "*.*.DRAFT"
"""Matches the bytes of all drafts on their way, of which a crash can leave some behind."""


@dataclass(eq=False)
class Drafts:
    """A turn key sees no Drafts folder, so the worker is asked without confinement, and the owner is checked here."""

    _registry: Registry
    _proposer: Proposer
    _bodies: Blobs
    _shares: Shares
    _workers: Workers

    async def draft(self, call: Call, request: ask.Draft) -> Saved:
        grant = await authorize(self._registry, call, request)
        old = await self._own(grant, request.replaces) if request.replaces else None
        message_id = f"{_id_prefix(grant)}{secrets.token_hex(8)}@{grant.mailbox.address.rpartition('@')[2]}>"
        async with self._proposer.limiter.reserve(call.caller, request):
            raw = await self._proposer.draft(grant, request, message_id)
            saved = await self._save(grant, raw, message_id)
        try:
            await self._check_addresses(grant, saved, raw[: raw.index(b"\r\n\r\n")])
            if old:
                await self._workers.call(grant.ref, internal.REMOVE_DRAFT, old)
        except Unavailable as error:
            advice = f"The draft was saved as uid {saved.uid}, but not checked, and any old one is still there."
            raise Unavailable(f"{error.message} {advice}", retryable=False) from None
        return saved

    async def delete_draft(self, call: Call, request: ask.DeleteDraft) -> Counted:
        grant = await authorize(self._registry, call, request)
        draft = await self._own(grant, request.uid, request.uidvalidity)
        return await self._workers.call(grant.ref, internal.REMOVE_DRAFT, draft)

    async def _save(self, grant: Grant, raw: bytes, message_id: str) -> Saved:
        name = f"{grant.ref}.DRAFT.{secrets.token_hex(16)}"
        await self._shares.take(stores.BODIES, grant.ref.tenant, len(raw))
        save = internal.SaveMail(body=await self._bodies.put(name, raw), role="drafts", message_id=message_id)
        try:
            return await self._workers.call(grant.ref, internal.SAVE_MAIL, save)
        except Unavailable as error:  # A repeat would have another Message-ID, and so be a second draft.
            advice = "The draft may have been saved all the same, so look in Drafts first."
            raise Unavailable(f"{error.message} {advice}", retryable=False) from None
        finally:
            with contextlib.suppress(Unavailable):
                await self._bodies.delete(name)

    async def _check_addresses(self, grant: Grant, saved: Saved, header: bytes) -> None:
        """Cyrus stores each 8-bit byte of a header as X, which would send the draft to another person."""
        if header.isascii() or not saved.uid:
            return
        start = ask.GetRaw(folder=saved.folder, uid=saved.uid, uidvalidity=saved.uidvalidity)
        stored = (await self._workers.call(grant.ref, actions.GET_RAW, start)).data
        if not all(word in stored for word in header.split() if not word.isascii()):
            await self._workers.call(grant.ref, internal.REMOVE_DRAFT, await self._own(grant, saved.uid))
            raise Invalid(
                "This mail server alters addresses that are not ASCII when it stores a draft, so none was kept. "
                "Use `send` or `reply` for this recipient."
            )

    async def _own(self, grant: Grant, uid: int, uidvalidity: int | None = None) -> MailRef:
        """Somebody else's draft gives the same error as none."""
        with contextlib.suppress(NotFound):
            named = internal.Describe(folder=None, uid=uid, uidvalidity=uidvalidity)
            draft = (await self._workers.call(grant.ref, internal.DESCRIBE, named)).message
            if (draft.message_id or "").startswith(_id_prefix(grant)):
                return mail_ref(draft)
        raise NotFound("No draft that this agent saved has that uid. One that a person has edited has a new uid.")


def _id_prefix(grant: Grant) -> str:
    return f"<draft.{digest(grant.caller, grant.turn_owner)}."
