"""`get_thread` and `list_threads`: what the worker finds in the mailbox, with the unsent mail that the outbox has."""

from dataclasses import dataclass
from itertools import islice

from postroom.contract import actions, internal
from postroom.contract import requests as ask
from postroom.contract.errors import Forbidden, NotFound
from postroom.contract.ids import MailboxRef
from postroom.contract.outgoing import State
from postroom.contract.pages import fitting
from postroom.contract.results import Thread
from postroom.contract.scopes import Scope
from postroom.mail.compact import compact_json
from postroom.mail.limits import KIB
from postroom.mail.transcript import transcript, unsent_entry
from postroom.policy.access import authorize, overseen
from postroom.policy.call import Call
from postroom.policy.grants import Grant
from postroom.policy.outbox.actions import OutboxActions, WaitingMail
from postroom.policy.outbox.records import Records
from postroom.policy.workers import Workers
from postroom.runtime.registry import Registry

_UNSENT_BYTES, _UNSENT_CHARACTERS = 60 * KIB, 10 * KIB
"""For the Outgoings and for their text. The worker leaves this much of an answer free."""
_MOST_HELD = 10_000


@dataclass(eq=False)
class ThreadActions:
    _registry: Registry
    _workers: Workers
    _outbox: OutboxActions
    _records: Records

    async def get_thread(self, call: Call, request: ask.GetThread) -> Thread | bytes:
        grant = await authorize(self._registry, call, request)
        try:
            thread = await self._workers.call(grant, actions.GET_THREAD, request)
            unsent = await self._outbox.waiting(grant, thread.thread_id)
        except NotFound:  # A thread that the agent began is in no folder until its first mail has gone out.
            if not (request.thread_id and (unsent := await self._outbox.waiting(grant, request.thread_id))):
                raise
            thread = Thread(thread_id=request.thread_id, messages=[], waiting_on="correspondent")
        if unsent:
            if request.format == "transcript":
                thread = await self._with_unsent_text(grant, request, thread, unsent)
            is_held = thread.waiting_on == "correspondent" and any(mail.state is State.HELD for mail, _ in unsent)
            shown = fitting((mail for mail, _ in reversed(unsent)), _UNSENT_BYTES)[::-1]
            waiting_on = "person" if is_held else thread.waiting_on
            thread = thread.model_copy(update={"unsent": shown, "waiting_on": waiting_on})
        return compact_json(thread) if request.compact else thread

    async def list_threads(self, call: Call, request: ask.ListThreads) -> bytes:
        on = await overseen(self._registry, call, request)
        may_read = isinstance(on, Grant) and Scope.READ in on.scopes
        if not may_read and (request.waiting_on != "person" or request.compact):
            raise Forbidden("Without the read scope, `list_threads` takes only `waiting_on: person`, and no `compact`.")
        asked = internal.SummarizeThreads(**request.model_dump(), held=await self._held(on))
        return await self._workers.raw(on, internal.SUMMARIZE_THREADS, asked)

    async def _held(self, on: Grant | MailboxRef) -> frozenset[str]:
        mailbox, owner = (on.ref, on.turn_owner) if isinstance(on, Grant) else (on, None)
        await self._records.mirror.sync()
        records = (row.value for row in self._records.unfinished_in(mailbox))
        mails = (each.outgoing for each in records if owner in (None, each.turn_owner))
        held = (mail.thread_id for mail in mails if mail.state is State.HELD and mail.thread_id)
        return frozenset(islice(held, _MOST_HELD))

    async def _with_unsent_text(
        self, grant: Grant, request: ask.GetThread, thread: Thread, unsent: list[WaitingMail]
    ) -> Thread:
        """If not all fits, the unsent mail gets up to a third, and the worker cuts the rest anew."""
        room = max(request.max_chars - len(thread.transcript or "") - 2, request.max_chars // 3)
        tail = transcript([*map(_entry, unsent)], min(room, _UNSENT_CHARACTERS))
        if thread.transcript and len(thread.transcript) > (left := request.max_chars - len(tail.text) - 2):
            if left < ask.LEAST_TRANSCRIPT:
                return thread.model_copy(update={"truncated": True})
            thread = await self._workers.call(grant, actions.GET_THREAD, request.model_copy(update={"max_chars": left}))
        text = "\n\n".join(filter(None, [thread.transcript, tail.text]))
        return thread.model_copy(update={"transcript": text, "truncated": thread.truncated or tail.is_cut})


def _entry(waiting: WaitingMail) -> str:
    mail = waiting.outgoing
    state = "held" if mail.state is State.HELD else "scheduled" if mail.send_at else "queued"
    due = mail.send_at if state == "scheduled" else None
    return unsent_entry(state, [each.address for each in mail.recipients], waiting.text[:_UNSENT_CHARACTERS], due)
