"""Answer NATS's auth callout: let a working key in, with just the subjects of its grant.

When the registry cannot be read there is no answer at all. NATS then refuses the login after its time-out, and the
client can tell an outage from a wrong key.
"""

import time
from typing import Any

from nats.aio.msg import Msg

from postroom.contract import subjects
from postroom.contract.audit import AuditEntry
from postroom.contract.ids import SYSTEM, Caller, MailboxRef
from postroom.contract.keys import StoredKey, caller_of
from postroom.policy import metrics
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.ingress.throttle import Throttles
from postroom.runtime.audit import Audit
from postroom.runtime.bus import Bus
from postroom.runtime.nkeys import jwt_claims, sign_jwt
from postroom.runtime.registry import Registry

SUBJECT = "$SYS.REQ.USER.AUTH"
_STRANGER = Caller(SYSTEM, "unknown")


class AuthCallout:
    def __init__(
        self, bus: Bus, registry: Registry, keyring: Keyring, throttles: Throttles, audit: Audit, seed: str
    ) -> None:
        self._bus = bus
        self._registry = registry
        self._keyring = keyring
        self._throttles = throttles
        self._audit = audit
        self._seed = seed

    async def respond(self, message: Msg) -> None:
        login = jwt_claims(message.data)["nats"]
        token = login["connect_opts"].get("auth_token", "")
        await self._registry.sync()  # The key may have been made, or revoked, through another replica just now.
        key = self._keyring.match(token)
        if key and not self._throttles.of(key.caller).is_shut_out:
            await self._keyring.note_use(key.id, precision=5)
            outcome = {"jwt": sign_jwt(self._seed, self._user(key, login["user_nkey"]))}
            metrics.LOGINS.labels("ok").inc()
        else:
            outcome = {"error": "Invalid API key"}
            metrics.LOGINS.labels("refused").inc()
        self._note(token, key, "jwt" in outcome, login["client_info"].get("host"))
        answer = {
            "aud": login["server_id"]["id"],
            "sub": login["user_nkey"],
            "iat": int(time.time()),
            "nats": {"type": "authorization_response", "version": 2, **outcome},
        }
        await self._bus.publish(message.reply, sign_jwt(self._seed, answer).encode())

    def _user(self, key: StoredKey, nkey: str) -> dict[str, Any]:
        caller = key.caller
        events = [subjects.events(MailboxRef(caller.tenant, name)) for name in self._keyring.readable(caller)]
        return {
            "aud": "AGENTS",
            "sub": nkey,
            "name": self._keyring.login_name(key),
            "iat": int(time.time()),
            **({"exp": int(key.expires.timestamp()) + 1} if key.expires else {}),
            "nats": {
                "type": "user",
                "version": 2,
                # Neither list is ever empty, which would allow everything.
                "pub": {"allow": [subjects.api(caller, "*")]},
                "sub": {"allow": [f"{subjects.inbox_prefix(caller)}.>", *events]},
                **dict.fromkeys(("subs", "data", "payload"), -1),
            },
        }

    def _note(self, token: str, key: StoredKey | None, admitted: bool, host: str | None) -> None:
        claimed = caller_of(token)
        known = claimed and (self._registry.agent(claimed) or self._keyring.working(claimed))
        caller = claimed if claimed and known else _STRANGER
        if admitted or self._throttles.of(caller).is_worth_noting("login"):
            self._audit.note(
                AuditEntry(
                    kind="login",
                    who=str(caller),
                    what="login",
                    tenant=caller.tenant,
                    verdict="allowed" if admitted else "refused",
                    detail=f"key {key.id} from {host}" if key else f"no working key, from {host}",
                )
            )
