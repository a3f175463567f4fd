"""Look into the outbox, and withdraw from it. Agents see their own mailboxes' mail, and operators all."""

import asyncio
import contextlib
import heapq
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from postroom.contract import requests as ask
from postroom.contract.errors import Forbidden, Invalid, NotFound, Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.lifecycle import Step, advance
from postroom.contract.outbox import OutboxRecord, turn_owner
from postroom.contract.outgoing import IN_FLIGHT, Outgoing, State, place_in_listing
from postroom.contract.pages import fitting, is_under
from postroom.contract.results import Outbox
from postroom.contract.scopes import Scope
from postroom.policy.access import agent_of, authorize
from postroom.policy.call import Call
from postroom.policy.grants import Grant
from postroom.policy.outbox.clearance import Clearance
from postroom.policy.outbox.compose_limiter import ComposeLimiter
from postroom.policy.outbox.preview import text_of
from postroom.policy.outbox.records import WAITING, Listed, Records
from postroom.runtime.registry import Registry
from postroom.runtime.service import Service, wait_for_event

NO_SUCH = "No outgoing mail with this id is visible to this key. `list_outbox` gives the ids."
_FOLLOW_UP_SECONDS = 2
_MOST_WAITING = 20


class WaitingMail(NamedTuple):
    outgoing: Outgoing
    text: str
    """As the agent wrote it."""


@dataclass(eq=False)
class OutboxActions:
    _service: Service
    _registry: Registry
    _records: Records
    _clearance: Clearance
    _limiter: ComposeLimiter

    async def get(self, call: Call, request: ask.GetOutgoing) -> Outgoing:
        record = await self.find(call, request)
        if not (record.is_scheduled and record.outgoing.thread_id):
            return record.outgoing
        # No event tells of a colleague's mail in Sent, so the thread is read now.
        await self._clearance.review(record.mailbox, record.outgoing.thread_id)
        return (await self.find(call, request)).outgoing

    async def listing(self, call: Call, request: ask.ListOutbox) -> Outbox:
        await self._records.mirror.sync()
        before = _place(request.before) if request.before else None
        owner = _turn_owner(call)
        visible = await self._visible(call, request)
        found = [
            each
            for mailbox in (self._called(call, visible, request.search) if request.search else visible)
            for each in self._records.listed.get(mailbox, {}).values()
            if request.state in (None, each.state) and owner in (None, each.turn_owner)
        ]
        newest = heapq.nlargest(request.limit + 1, (each for each in found if before is None or each[:2] < before))
        records = await asyncio.gather(*(self._records.read(each.key) for each in newest[: request.limit]))
        current = [record.outgoing for record in records if record and request.state in (None, record.outgoing.state)]
        shown = fitting(current)
        last: Outgoing | Listed | None = newest[request.limit - 1] if len(newest) > request.limit else None
        if len(shown) < len(current):
            last = shown[-1]
        return Outbox(outgoing=shown, next=place_in_listing(last.created, last.id) if last else None, total=len(found))

    async def cancel(self, call: Call, request: ask.OneOutgoing) -> Outgoing:
        """Cancelling and starting to send are both compare-and-sets on one record, so only one of them happens."""
        seen = await self.find(call, request)
        if seen.caller != call.caller:
            raise Forbidden("An agent can cancel only its own mail.")

        def withdraw(record: OutboxRecord | None) -> OutboxRecord:
            if record is None or record.tag != seen.tag:
                raise NotFound(NO_SUCH)
            if record.outgoing.state is State.CANCELLED:
                return record
            reason = "The agent cancelled it."
            return advance(record, Step.WITHDRAW, datetime.now(UTC), reason=reason, decided_by=call.actor)

        return (await self._records.table.change(seen.key, withdraw) or seen).outgoing

    async def waiting(self, grant: Grant, thread_id: str) -> list[WaitingMail]:
        """A thread's newest held, scheduled and queued mail that the caller may see, oldest first."""
        await self._records.mirror.sync()
        await self._clearance.review(grant.ref, thread_id)
        listed = (self._records.listed[grant.ref][key] for key in self._records.waiting[grant.ref].get(thread_id, ()))
        mails = []
        for each in heapq.nlargest(
            _MOST_WAITING, (each for each in listed if grant.turn_owner in (None, each.turn_owner))
        ):
            record = await self._records.read(each.key)
            if record and record.body and record.outgoing.state in WAITING:
                with contextlib.suppress(NotFound):  # It has been sent meanwhile.
                    start = await self._records.bodies.get_chunk(record.body.name, 0)
                    text = await self._limiter.run(grant.caller, partial(text_of, start))
                    mails.append(WaitingMail(record.outgoing, text))
        return mails[::-1]

    async def outcome(self, mail: Outgoing, wait: float) -> Outgoing:
        """Wait until the mail is neither queued nor sending, and then briefly for its flags and its copy in Sent."""
        key, deadline = f"{mail.tenant}.{mail.id}", time.monotonic() + wait
        with self._records.watch(key) as changed, contextlib.suppress(Unavailable):
            while not mail.dry_run and not self._service.stopping.is_set():
                changed.clear()
                row = self._records.table.recent(key)
                is_new_enough = row and row.value.phase == "committed" and row.value.outgoing.revision >= mail.revision
                if (record := row.value if row and is_new_enough else await self._records.table.get(key)) is None:
                    break
                mail = record.outgoing
                if record.is_scheduled and mail.send_at and mail.send_at > datetime.now(UTC) + timedelta(seconds=wait):
                    break
                if mail.state not in IN_FLIGHT:
                    deadline = min(deadline, time.monotonic() + _FOLLOW_UP_SECONDS) if record.owed else 0
                if (left := deadline - time.monotonic()) <= 0:
                    break
                await wait_for_event(changed, min(left, 2))
        return mail

    async def find(self, call: Call, request: ask.OneOutgoing) -> OutboxRecord:
        visible = await self._visible(call, request)
        if not re.fullmatch(r"[0-9a-f]{32}", outgoing_id := request.id.strip().lower()):
            raise NotFound(NO_SUCH)
        key: str | None = f"{call.caller.tenant}.{outgoing_id}"
        if call.caller.is_operator:
            await self._records.mirror.sync()
            key = self._records.key_of(outgoing_id)
        record = await self._records.read(key) if key else None
        if record is None or record.phase != "committed" or not self._may_see(call, request, record, visible):
            raise NotFound(NO_SUCH)
        call.mailbox = record.mailbox
        return record

    def _called(self, call: Call, visible: list[MailboxRef], search: str) -> list[MailboxRef]:
        def is_called(ref: MailboxRef) -> bool:
            mailbox = self._registry.mailbox(ref)
            addresses = (mailbox.address, *mailbox.aliases) if mailbox else ()
            return search.strip().casefold() in (*ref, str(ref), *map(str.casefold, addresses))

        found = list(filter(is_called, visible))
        overseen = (ref for ref, _ in self._registry.mailboxes() if call.oversees(ref.tenant))
        if not found and not (call.is_overseer and any(map(is_called, overseen))):
            raise NotFound("search: no mailbox that this key may see has that name or address.")
        return found

    def _may_see(self, call: Call, request: ask.OneOutgoing, record: OutboxRecord, visible: list[MailboxRef]) -> bool:
        if call.is_overseer:
            return call.oversees(record.mailbox.tenant) and is_under(request.mailbox, str(record.mailbox))
        if _turn_owner(call) not in (None, record.turn_owner):
            return False
        scopes = agent_of(self._registry, call.caller).scopes(record.mailbox.mailbox)
        return record.mailbox in visible and (
            record.caller == call.caller or bool(scopes & {Scope.READ, Scope.APPROVE})
        )

    async def _visible(self, call: Call, request: ask.InMailbox) -> list[MailboxRef]:
        """The mailboxes in which the caller may do this action: the one named, or else all."""
        caller, tenant = call.caller, getattr(request, "tenant", None)
        if call.is_overseer:
            tenant = caller.tenant if call.is_admin else tenant
            named = f"{tenant}.{request.mailbox}" if tenant and "." not in (request.mailbox or ".") else request.mailbox
            return [ref for ref in self._records.listed if is_under(named, str(ref)) and is_under(tenant, str(ref))]
        if tenant not in (None, caller.tenant):
            raise Forbidden("An agent sees only its own tenant. Leave `tenant` out.")
        agent = agent_of(self._registry, caller)
        allowed = [name for name in agent.mailboxes if call.action.allowed_by(agent.scopes(name))]
        if request.mailbox is None and len(agent.mailboxes) > 1 and not call.turn:
            if not allowed:
                raise Forbidden(f"`{call.action.name}` needs the {call.action.scope[0]} scope, which this agent lacks.")
            return [MailboxRef(caller.tenant, name) for name in allowed]
        return [(await authorize(self._registry, call, request)).ref]


def _turn_owner(call: Call) -> str | None:
    return turn_owner(call.caller.agent, call.turn.correspondent) if call.turn else None


def _place(cursor: str) -> tuple[datetime, str]:
    created, _, outgoing_id = cursor.partition(" ")
    try:
        return datetime.fromisoformat(created).astimezone(UTC), outgoing_id
    except (ValueError, OverflowError):
        raise Invalid("before: not the `next` of a page of `list_outbox`.") from None
