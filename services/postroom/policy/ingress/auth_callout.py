"""Answer NATS's auth callout: let a working key or token in, with just the subjects of its grant.

When the registry cannot be read there is no answer at all. NATS then refuses the login after its time-out, and the
client can tell an outage from a wrong key.
"""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from nats.aio.msg import Msg

from postroom.contract import subjects
from postroom.contract.audit import AuditEntry
from postroom.contract.errors import Unauthenticated
from postroom.contract.ids import SYSTEM, Caller, MailboxRef
from postroom.contract.keys import StoredKey, caller_of
from postroom.contract.people import token_login
from postroom.contract.turns import LiveTurn
from postroom.policy import metrics
from postroom.policy.call import named
from postroom.policy.ingress.disconnector import Disconnector
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.ingress.throttle import Throttles
from postroom.policy.ingress.turn_logins import TurnLogins
from postroom.policy.people.token_logins import LOGIN_SECONDS, PersonRefused, SignedIn, TokenLogins
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.nkeys import jwt_claims, sign_jwt
from postroom.runtime.registry import Registry

SUBJECT = "$SYS.REQ.USER.AUTH"
_STRANGER = Caller(SYSTEM, "unknown")


class _Login(NamedTuple):
    """What a working key stands for."""

    name: Caller
    """It gives the subjects and the inbox."""
    connection: str
    """What NATS calls the connection."""
    key: StoredKey | None = None
    turn: LiveTurn | None = None
    token: SignedIn | None = None


@dataclass(eq=False)
class AuthCallout:
    _bus: Bus
    _registry: Registry
    _keyring: Keyring
    _turns: TurnLogins
    _tokens: TokenLogins
    _disconnector: Disconnector
    _throttles: Throttles
    _audit: Audit
    _seed: str

    async def respond(self, message: Msg) -> None:
        request = jwt_claims(message.data)["nats"]
        token, server, client = (
            request["connect_opts"].get("auth_token", ""),
            request["server_id"]["id"],
            request["client_info"],
        )
        login, refusal = None, None
        try:
            login = await self._match(token)
        except Unauthenticated as error:
            refusal = error
        if login and not self._throttles[self._turns.agent_of(login.name)].is_shut_out:
            if login.key:
                await self._keyring.note_use(login.key.id, precision=5)
            elif login.turn:
                self._disconnector.follow_turn(login.name, server, client["id"])
            outcome = {"jwt": sign_jwt(self._seed, self._user(login, request["user_nkey"]))}
            metrics.LOGINS.labels("ok").inc()
        else:
            outcome = {"error": "Invalid API key"}
            metrics.LOGINS.labels("refused").inc()
        if refusal:
            self._note_refused_token(refusal, client.get("host"))
        else:
            self._note(token, login, "jwt" in outcome, client.get("host"))
        answer = {
            "aud": server,
            "sub": request["user_nkey"],
            "iat": int(time.time()),
            "nats": {"type": "authorization_response", "version": 2, **outcome},
        }
        await self._bus.publish(message.reply, sign_jwt(self._seed, answer).encode())

    async def _match(self, token: str) -> _Login | None:
        await self._registry.sync()  # The key may have been made, or revoked, through another replica just now.
        if turn := await self._turns.match(token):
            return _Login(turn.name, f"{turn.name}//", turn=turn)
        if name := token_login(token):
            signed_in = await self._tokens.log_in(name, token)
            return _Login(name, self._keyring.token_login_name(name, signed_in.caller), token=signed_in)
        key = self._keyring.match(token)
        return _Login(key.caller, self._keyring.login_name(key), key) if key else None

    def _user(self, login: _Login, nkey: str) -> dict[str, Any]:
        caller = login.token.caller if login.token else login.name
        expires = login.key.expires.timestamp() if login.key and login.key.expires else None
        expires = min(login.token.person.expires, time.time() + LOGIN_SECONDS) if login.token else expires
        events = [subjects.events(MailboxRef(caller.tenant, name)) for name in self._keyring.readable(caller)]
        return {
            "aud": "AGENTS",
            "sub": nkey,
            "name": login.connection,
            "iat": int(time.time()),
            **({"exp": int(expires) + 1} if expires else {}),
            "nats": {
                "type": "user",
                "version": 2,
                # Neither list is ever empty, which would allow everything.
                "pub": {"allow": [subjects.api(login.name, "*")]},
                "sub": {"allow": [f"{subjects.inbox_prefix(login.name)}.>", *events]},
                **dict.fromkeys(("subs", "data", "payload"), -1),
            },
        }

    def _note_refused_token(self, refusal: Unauthenticated, host: str | None) -> None:
        """NATS tells the client no reason, so this is where an operator finds it."""
        person = refusal.person.name if isinstance(refusal, PersonRefused) else None
        if self._throttles[_STRANGER].is_worth_noting("person" if person else refusal.message):
            detail = f"a token from {host}: {refusal.message}"
            who = {"who": str(_STRANGER), "person": person, "tenant": SYSTEM}
            self._audit.note(AuditEntry(kind="login", what="login", verdict="refused", detail=detail, **who))

    def _note(self, token: str, login: _Login | None, admitted: bool, host: str | None) -> None:
        claimed = self._turns.agent_of(login.name) if login else caller_of(token)
        signed_in = login and login.token
        known = claimed and (signed_in or self._registry.agent(claimed) or self._keyring.working(claimed))
        caller = claimed if claimed and known else _STRANGER
        used = "no working key," if not login else f"key {login.key.id}" if login.key else "a turn key"
        used = "a token" if signed_in else used
        if admitted or self._throttles[caller].is_worth_noting("login"):
            self._audit.note(
                AuditEntry(
                    kind="login",
                    who=str(caller),
                    person=signed_in.person.name if signed_in else None,
                    what="login",
                    tenant=caller.tenant,
                    verdict="allowed" if admitted else "refused",
                    detail=f"{used} from {host}",
                    **named(login.turn if login else None),
                )
            )
