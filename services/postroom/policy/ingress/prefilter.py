"""Turn a request away as it comes off the wire: for its reply subject, or for its caller's rate.

All agents share one connection to each replica, so a request that gets no service must cost next to nothing.

The subject is the proof of who is calling, because NATS lets a login publish only under its own name. The reply
subject proves nothing: NATS does not check it.
"""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from nats.aio.client import Client
from nats.errors import Error as NatsError

from postroom.contract import subjects
from postroom.contract.answers import failure
from postroom.contract.errors import RateLimited
from postroom.contract.ids import Caller
from postroom.policy import metrics
from postroom.policy.call import FEED_ACTIONS, refusal_entry
from postroom.policy.ingress.disconnector import Disconnector
from postroom.policy.ingress.throttle import Throttles
from postroom.policy.ingress.turn_logins import TurnLogins
from postroom.policy.people.token_logins import TokenLogins
from postroom.runtime.audit import Audit

# A subject that is overlong or malformed would make NATS close the connection that publishes to it.
_INBOX_TOKENS = re.compile(r"(?=.{2,512}\Z)(?:\.[!-)+,\-/-=?-~]+)+")
_PAST_RATE = failure(RateLimited("This agent is past its request rate. Wait a second, and ask less often."))


def is_own_inbox(caller: Caller, reply: str) -> bool:
    prefix = subjects.inbox_prefix(caller)
    return reply.startswith(prefix) and _INBOX_TOKENS.fullmatch(reply[len(prefix) :]) is not None


@lru_cache(maxsize=1024)
def asked_in(subject: str) -> tuple[Caller, str]:
    """Who asks for which action."""
    tenant, agent, action = subject.split(".")[2:]
    return Caller(tenant, agent), action


@dataclass(eq=False)
class Prefilter:
    _throttles: Throttles
    _turns: TurnLogins
    _tokens: TokenLogins
    _disconnector: Disconnector
    _audit: Audit
    _rate_of: Callable[[Caller], float]

    async def admits(self, client: Client, subject: str, reply: str) -> bool:
        if not subject.startswith(subjects.API):  # An answer to policy's own question.
            return True
        name, action = asked_in(subject)
        caller = self._turns.agent_of(name)
        throttle = self._throttles[caller]
        if throttle.is_shut_out:
            return False
        if not is_own_inbox(name, reply):
            rule = "reply_subject"
            metrics.DROPPED.inc()
        elif throttle.admits(self._rate_of(caller), of_feed=action in FEED_ACTIONS and not name.is_turn):
            return True
        else:
            rule = "request_rate"
            metrics.REQUESTS.labels(caller.tenant, RateLimited.code).inc()
            with contextlib.suppress(NatsError):
                await client.publish(reply, _PAST_RATE)
        if is_flood := throttle.floods():
            rule = "flood"
            self._disconnector.look_now()
        if is_flood or throttle.is_worth_noting(rule):
            self._audit.note(refusal_entry(caller, action, rule, self._turns.known(name), self._tokens.person_of(name)))
        return False
