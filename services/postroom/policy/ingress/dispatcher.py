"""Every request that the prefilter admits comes through here, and its answer goes back through here."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from nats.aio.msg import Msg

from postroom.contract import subjects
from postroom.contract.actions import ACTIONS, Action
from postroom.contract.answers import parse_request
from postroom.contract.errors import Forbidden, Invalid, PostroomError, Unauthenticated, Unavailable
from postroom.contract.ids import Caller
from postroom.contract.operations import OPERATIONS, OVERSIGHT
from postroom.contract.outgoing import Outgoing
from postroom.contract.trace import HEADER, TRACEPARENT, traced
from postroom.contract.turns import LiveTurn
from postroom.contract.wire import FIRST_TRY_HEADER, Model
from postroom.policy import metrics
from postroom.policy.admin import own_tenant
from postroom.policy.call import FEED_ACTIONS, Call, Handler, refusal_entry
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.ingress.prefilter import asked_in, is_own_inbox
from postroom.policy.ingress.throttle import Throttle, Throttles
from postroom.policy.ingress.turn_logins import TurnLogins
from postroom.policy.people.token_logins import TokenLogins
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus, answer_with
from postroom.runtime.logs import log
from postroom.runtime.registry import Registry

T = TypeVar("T")
SUBJECT = f"{subjects.API}.*.*.*"
_LONG_POLLS = frozenset({"next", "wait_for_mail", "audit"})
_SMALL_REQUEST = 1024
_FOR_OPERATORS = OPERATIONS | OVERSIGHT
_FOR_CONFINED_AGENTS = FEED_ACTIONS | {"mailboxes"}


class Dispatcher:
    def __init__(
        self,
        bus: Bus,
        registry: Registry,
        keyring: Keyring,
        turns: TurnLogins,
        tokens: TokenLogins,
        throttles: Throttles,
        audit: Audit,
        *,
        handlers: Mapping[str, Handler],
        outcome_of: Callable[[Outgoing, float], Awaitable[Outgoing]],
    ) -> None:
        self._bus = bus
        self._registry = registry
        self._keyring = keyring
        self._turns = turns
        self._tokens = tokens
        self._throttles = throttles
        self._audit = audit
        self._handlers = {name: handlers[name] for name in ACTIONS | OPERATIONS}
        self._outcome_of = outcome_of

    async def respond(self, message: Msg) -> None:
        login, name = asked_in(message.subject)
        if not is_own_inbox(login, message.reply):  # The prefilter's check rests on nats-py's private parts.
            return
        calls: list[Call] = []
        with traced((message.headers or {}).get(HEADER)):
            answer = await answer_with(self._serve(login, name, message, calls), "answering a request")
        if calls and calls[0].if_unheard:
            # NATS answers at once, with an empty message, if nobody listens on the subject. Nobody else can answer.
            with contextlib.suppress(Unavailable):
                await self._bus.request(message.reply, answer, timeout=1)
                await calls[0].if_unheard()
        else:
            await self._bus.publish(message.reply, answer)

    async def _serve(self, login: Caller, name: str, message: Msg, calls: list[Call]) -> Model | bytes:
        caller, body = self._turns.agent_of(login), message.data
        throttle = self._throttles[caller]
        try:
            with throttle.holding(len(body)):
                if name in FEED_ACTIONS and throttle.feed_delay:
                    await asyncio.sleep(throttle.feed_delay)
                calls.append(call := await self._identify(login, name))
                caller = call.caller  # This replica may only now have learnt whose token it is.
                call.is_first_try = (message.headers or {}).get(FIRST_TRY_HEADER) == "true"
                self._confine(call)
                parse = partial(parse_request, call.action.request, body)
                is_cheap = len(body) < _SMALL_REQUEST or caller.is_operator
                request = parse() if is_cheap else throttle.parsing.run(parse)
                request = own_tenant.within(caller.tenant, name, request) if call.is_admin else request
                result = await self._run(call, request, throttle)
                if call.turn and call.action.effect == "looks":  # It may have waited past the end of its turn.
                    await self._turn_of(login)
        except PostroomError as error:
            metrics.REQUESTS.labels(caller.tenant, error.code).inc()
            if not calls:
                turn, person = self._turns.known(login), self._tokens.person_of(login)
                self._audit.note(refusal_entry(caller, name, error.code, turn, person))
            elif not calls[0].audited:
                self._audit.note(calls[0].entry("refusal", verdict="refused", rule=error.code))
            if calls:
                _log_if_traced(calls[0], error.code)
            raise
        metrics.REQUESTS.labels(caller.tenant, "ok").inc()
        _log_if_traced(call, "ok", **({"outgoing": result.id} if isinstance(result, Outgoing) else {}))
        if call.mailbox and not call.audited:
            self._audit.note(call.entry("access"))
        return result

    async def _identify(self, caller: Caller, name: str) -> Call:
        await self._registry.fresh()
        if caller.is_turn:
            turn = await self._turn_of(caller)
            return Call(turn.ref.caller, _action(caller, name), list(turn.keys), turn)
        if caller.is_token:
            token = await self._tokens.current(caller)
            return self._call(token.caller, name, [self._tokens.key_id(caller, token)], token.person.name)
        if not self._keyring.working(caller):
            await self._registry.sync()  # Another replica may have let a new key in.
        if not (keys := self._keyring.in_use(caller)):
            raise Unauthenticated("Invalid API key. It has expired or been revoked.")
        return self._call(caller, name, keys)

    def _call(self, caller: Caller, name: str, keys: list[str], person: str | None = None) -> Call:
        if (agent := self._registry.agent(caller)) and agent.admin:
            return Call(caller, _admins_action(name), keys, is_admin=True, person=person)
        return Call(caller, _action(caller, name), keys, person=person)

    async def _turn_of(self, login: Caller) -> LiveTurn:
        if turn := await self._turns.current(login):
            return turn
        raise Unauthenticated("Invalid API key. Its turn has ended, so nothing more can be done with it.")

    def _confine(self, call: Call) -> None:
        name, agent = call.action.name, self._registry.agent(call.caller)
        if call.turn and not call.action.for_turns:
            raise Forbidden(f"`{name}` is closed to a turn key, which works only on its correspondent's mail.")
        if not call.turn and agent and agent.confine and name not in _FOR_CONFINED_AGENTS:
            raise Forbidden(
                f"This agent is confined, so its own key only works the feed. For `{name}`, "
                "use the `key` that `next` gives with each turn."
            )

    async def _run(self, call: Call, request: Model, throttle: Throttle) -> Model | bytes:
        handler, wait = self._handlers[call.action.name], getattr(request, "wait", 0)
        turn = call.turn.name if call.turn else None
        if call.action.name in _LONG_POLLS:
            with throttle.polling(turn):
                return await self._within_turn(turn, handler(call, request))
        with throttle.polling(turn) if wait else contextlib.nullcontext():
            started = time.monotonic()
            async with throttle.running():
                result = await handler(call, request)
            metrics.REQUEST_SECONDS.observe(time.monotonic() - started)
            if wait and isinstance(result, Outgoing):
                with contextlib.suppress(Unauthenticated):  # The turn is over, and its mail stays accepted.
                    outcome = await self._within_turn(turn, self._outcome_of(result, wait))
                    return outcome.model_copy(update={"repeated": result.repeated})
            return result

    async def _within_turn(self, turn: Caller | None, waiting: Awaitable[T]) -> T:
        """A turn key's wait ends with its turn, or it would keep its place and go on asking the mail server."""
        if turn is None:
            return await waiting
        task = asyncio.ensure_future(waiting)
        try:
            while not (await asyncio.wait([task], timeout=1))[0]:
                await self._turn_of(turn)
            return task.result()
        finally:
            task.cancel()


def _log_if_traced(call: Call, outcome: str, **fields: str) -> None:
    if TRACEPARENT.get() and call.action.name not in FEED_ACTIONS:
        log.info("request", caller=str(call.caller), action=call.action.name, outcome=outcome, **fields)


def _admins_action(name: str) -> Action[Any, Any]:
    if name in own_tenant.FOR_ADMINS:
        return _FOR_OPERATORS[name]
    if name in OPERATIONS:
        raise Forbidden(f"`{name}` is for the fleet's operators, and this is the key of a tenant's admin.")
    if name in ACTIONS:
        raise Forbidden(f"`{name}` needs an agent's key. An admin's key cannot read or send mail.")
    raise Invalid(f"There is no such action. An admin's are: {', '.join(sorted(own_tenant.FOR_ADMINS))}.")


def _action(caller: Caller, name: str) -> Action[Any, Any]:
    if action := (_FOR_OPERATORS if caller.is_operator else ACTIONS).get(name):
        return action
    if name in OPERATIONS:
        raise Forbidden(f"`{name}` is for operators, and this is an agent's key.")
    if name in ACTIONS:
        raise Forbidden(f"`{name}` needs an agent's key. An operator's key cannot read or send mail.")
    raise Invalid(f"There is no such action. The actions are: {', '.join(ACTIONS)}.")
