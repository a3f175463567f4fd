"""`hand_off` and `hand_back`. The mailbox's worker keeps who has a thread, and each of the two can be repeated."""

from dataclasses import dataclass
from datetime import UTC, datetime

from postroom.contract import internal
from postroom.contract import requests as ask
from postroom.contract.ids import MailboxRef, digest
from postroom.contract.results import Handed
from postroom.contract.turns import Cause
from postroom.policy.access import authorize, overseen
from postroom.policy.call import Call
from postroom.policy.notices import Notices
from postroom.policy.outbox.clearance import Clearance
from postroom.policy.workers import Workers
from postroom.runtime.audit import Audit
from postroom.runtime.registry import Registry
from postroom.runtime.turns import TurnRecords

_WITHHELD = "The person's note is left out, because it may be about someone else in this thread."


@dataclass(eq=False)
class HandOffs:
    _registry: Registry
    _workers: Workers
    _turns: TurnRecords
    _clearance: Clearance
    _notices: Notices
    _audit: Audit

    async def hand_off(self, call: Call, request: ask.HandThread) -> Handed:
        grant = await authorize(self._registry, call, request)
        asked = internal.GiveToPerson(thread_id=request.thread_id, by=call.caller.agent, note=request.note)
        thread = await self._workers.call(grant, internal.GIVE_TO_PERSON, asked)
        await self._notices.handed_off(grant.ref, call.caller.agent, thread, request.note)
        await self._clearance.review(grant.ref, thread.thread_id)
        await self._audit.record(call.entry("approval", detail=f"thread {thread.thread_id}"))
        return Handed(thread_id=thread.thread_id, waiting_on=thread.waiting_on)

    async def hand_back(self, call: Call, request: ask.HandThread) -> Handed:
        on = await overseen(self._registry, call, request)
        mailbox = on if isinstance(on, MailboxRef) else on.ref
        given = await self._workers.call(
            mailbox, internal.GIVE_TO_AGENTS, internal.ReadThread(thread_id=request.thread_id)
        )
        if (thread := given.thread).went_to_person:
            colleagues = sum(mail.author == "colleague" for mail in thread.mails)
            cause = Cause(
                id=digest("handed_back", thread.went_to_person, colleagues),
                reason="handed_back",
                due=datetime.now(UTC),
                correspondent=given.correspondent,
                detail=request.note,
            )
            withheld = cause.model_copy(update={"detail": _WITHHELD}) if request.note and given.has_others else cause
            for name, agent in self._turns.agents_of(mailbox).items():
                await self._turns.add_cause(mailbox, name, thread.thread_id, withheld if agent.confine else cause)
        await self._audit.record(call.entry("approval", detail=f"thread {thread.thread_id}"))
        return Handed(thread_id=thread.thread_id, waiting_on=thread.waiting_on)
