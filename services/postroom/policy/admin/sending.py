"""An operator's hand on sending: pause it, resume it, and ask what would become of a mail."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from postroom.contract import actions
from postroom.contract.errors import Forbidden, Invalid
from postroom.contract.ids import Caller, digest
from postroom.contract.message import Message
from postroom.contract.operations import CheckPolicy, Pause, Pauses, PolicyVerdict, Target
from postroom.contract.outgoing import State
from postroom.contract.pages import fitting, is_under
from postroom.contract.scopes import Scope
from postroom.policy.access import agent_of, tenant_of
from postroom.policy.admin.targets import known_agent, known_target, parse_target, target_name
from postroom.policy.admin.turn_reach import imagined_turn, turn_reach
from postroom.policy.call import Call
from postroom.policy.grants import grant_on
from postroom.policy.outbox.acceptance import verdict_on
from postroom.policy.outbox.claims import Claims
from postroom.policy.outbox.envelope import envelope, require_somebody, typed
from postroom.policy.outbox.follow_up_work import FollowUpWork
from postroom.policy.outbox.records import Records
from postroom.policy.outbox.verdict import Proposal
from postroom.policy.workers import Workers
from postroom.runtime import stores
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.table import Table


@dataclass(eq=False)
class SendingAdmin:
    _bus: Bus
    _registry: Registry
    _records: Records
    _claims: Claims
    _work: FollowUpWork
    _workers: Workers
    _audit: Audit

    def __post_init__(self) -> None:
        self._pauses = Table(self._bus, stores.REGISTRY, Pause)

    async def pause(self, call: Call, request: Target) -> Pauses:
        tenant, mailbox = await known_target(self._registry, request.target)
        target = target_name(tenant, mailbox)
        self._check_may_change(call, target)
        pause = Pause(target=target, by=call.actor, time=datetime.now(UTC), reason=request.reason)
        await self._pauses.put(f"pause.{target}", pause)
        self._audit.note(call.entry("fleet", tenant=tenant, mailbox=mailbox, detail=request.reason))
        return await self._paused(call)

    async def resume(self, call: Call, request: Target) -> Pauses:
        await self._registry.sync()
        tenant, mailbox = parse_target(request.target)
        target = target_name(tenant, mailbox)
        self._check_may_change(call, target)
        if target in self._registry.pauses:
            await self._audit.record(call.entry("fleet", tenant=tenant, mailbox=mailbox, detail=request.reason))
            await self._pauses.delete(f"pause.{target}")
            for row in self._records.unfinished_of(tenant):
                if row.value.outgoing.state is State.QUEUED and is_under(target, str(row.value.mailbox)):
                    await self._work.wake(row.value)
        else:
            await known_target(self._registry, target)
        return await self._paused(call)

    async def policy_check(self, _: Call, request: CheckPolicy) -> PolicyVerdict:
        caller, is_reply = await known_agent(self._registry, request.agent), request.action == "reply"
        named = _addresses("correspondent", request.correspondent)
        senders = _addresses("sender", request.sender) or (named if is_reply else [])
        recipients = envelope(typed(request.to or (senders if is_reply else [])), [], []).addresses
        require_somebody(recipients, is_answer=False)
        original = Message(
            thread_id="",
            fingerprint=request.fingerprint or "",
            from_=senders or recipients[:1],
            machine=request.machine,
            headers={"list-id": request.list_id or ""},
        )
        try:
            grant = grant_on(caller, tenant_of(self._registry, caller), request.mailbox)
            grant.permit(actions.REPLY if is_reply else actions.SEND, request)
        except Forbidden as error:
            return PolicyVerdict(verdict="refused", rule="scope", code=error.code, reason=error.message)
        agent, correspondent = agent_of(self._registry, caller), (named or senders or recipients)[0]
        if agent.confine:
            grant = replace(grant, turn=imagined_turn(grant, correspondent))
        proposal = Proposal(
            recipients=recipients,
            subject=request.subject,
            scopes=frozenset({Scope(request.action)}),
            answers=original if is_reply else None,
            sender=original.correspondent if is_reply else None,
            confined_to=grant.correspondent,
            once=f"{grant.ref}.{digest(request.fingerprint)}" if is_reply and request.fingerprint else None,
        )
        verdict = await verdict_on(proposal, grant, self._claims)
        return PolicyVerdict(
            verdict=verdict.outcome,
            rule=verdict.rule,
            code=verdict.refusal.code if verdict.refusal else None,
            reason=verdict.reason,
            recipients=verdict.deliveries,
            paused=self._registry.pause(grant.ref) is not None,
            turn=await turn_reach(self._workers, agent, grant, correspondent) if agent.confine or named else None,
        )

    def _check_may_change(self, call: Call, target: str) -> None:
        pause = self._registry.pauses.get(target)
        if call.is_admin and pause and Caller.parse(pause.by).is_operator:
            raise Forbidden(f"An operator has paused {target}, and only an operator can change that.")

    async def _paused(self, call: Call) -> Pauses:
        await self._registry.sync()
        pauses = sorted(self._registry.pauses.items())
        return Pauses(paused=fitting(pause for target, pause in pauses if call.oversees(target.partition(".")[0])))


def _addresses(field: str, text: str | None) -> list[str]:
    try:
        return [each.address for each in typed([text] if text else [])]
    except ValueError as error:
        raise Invalid(f"{field}: {error}.") from None
