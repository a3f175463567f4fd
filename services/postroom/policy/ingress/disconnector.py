"""Cut every connection whose key no longer works, or whose permissions no longer match its grant.

NATS fixes a connection's permissions at login. A client that is cut off connects again, and gets today's or none.
"""

import asyncio
import json
from collections import deque
from dataclasses import dataclass
from typing import Any

from nats.aio.msg import Msg

from postroom.contract.ids import Caller
from postroom.policy import metrics
from postroom.policy.ingress.keyring import Keyring
from postroom.policy.ingress.throttle import Throttles
from postroom.policy.ingress.turn_logins import TurnLogins
from postroom.policy.people.token_logins import TokenLogins
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry

_PAGE = 256
_TURN_SECONDS = 0.25
_FOLLOWED = 64


@dataclass(eq=False)
class Disconnector:
    _system: Bus
    _registry: Registry
    _keyring: Keyring
    _turns: TurnLogins
    _tokens: TokenLogins
    _throttles: Throttles

    def __post_init__(self) -> None:
        self._inbox = self._system.client.new_inbox()
        self._due = asyncio.Event()
        self._again: asyncio.TimerHandle | None = None
        self._of_turns: dict[Caller, deque[tuple[str, int]]] = {}
        """The server and id of the latest connections that this replica let in with each turn key."""
        self._registry.on_change(self.look_now)

    async def start(self) -> None:
        async def on_page(message: Msg) -> None:
            if message.data:
                self._system.service.spawn(self._check(json.loads(message.data)), "checking connections")

        await self._system.client.subscribe(f"{self._inbox}.connections", cb=on_page)
        self._system.service.every(5, self._look, "listing connections", self._due)
        self._system.service.every(_TURN_SECONDS, self._cut_ended_turns, "closing the connections of ended turns")

    def follow_turn(self, name: Caller, server: str, cid: int) -> None:
        """Turns end too often to list all connections each time. The listing finds any that this forgets."""
        self._of_turns.setdefault(name, deque(maxlen=_FOLLOWED)).append((server, cid))

    async def _cut_ended_turns(self) -> None:
        if ended := [name for name in self._of_turns if not self._turns.known(name)]:
            await self._turns.sync()  # The claim may have been extended through another replica.
        for name in ended:
            for server, cid in () if self._turns.known(name) else self._of_turns.pop(name):
                await self._cut(server, cid)

    async def _cut(self, server: str, cid: int) -> None:
        order = json.dumps({"cid": cid}).encode()
        await self._system.publish(f"$SYS.REQ.SERVER.{server}.KICK", order, f"{self._inbox}.cut")

    def look_now(self) -> None:
        self._due.set()
        if self._again is None:  # A login that was granted just before the change is not listed yet.
            self._again = asyncio.get_running_loop().call_later(1, self._look_again)

    def _look_again(self) -> None:
        self._again = None
        self._due.set()

    async def _look(self) -> None:
        await self._ask("PING", 0)
        await asyncio.sleep(0.1)  # A large apply is many changes.

    async def _ask(self, server: str, offset: int) -> None:
        query = {"acc": "AGENTS", "auth": True, "offset": offset, "limit": _PAGE}
        await self._system.publish(
            f"$SYS.REQ.SERVER.{server}.CONNZ", json.dumps(query).encode(), f"{self._inbox}.connections"
        )

    async def _check(self, answer: dict[str, Any]) -> None:
        page, server = answer.get("data") or {}, answer["server"]["id"]
        names = {each["cid"]: each.get("authorized_user", "") for each in page.get("connections") or ()}
        if names and page["offset"] + len(names) < page["total"]:
            await self._ask(server, page["offset"] + len(names))
        logins = {cid: name for cid, name in names.items() if name.count("/") == 2}
        if not all(map(self._stands, logins.values())):
            await self._registry.sync()  # Another replica may have admitted it by a newer registry.
            await self._turns.sync()
            await self._tokens.sync()
            self.look_now()  # Cutting connections shifts the pages.
        for cid, name in list(logins.items()):
            if not self._stands(name):
                del logins[cid]
                metrics.DISCONNECTS.inc()
                await self._cut(server, cid)
        for key in {name.split("/")[1] for name in logins.values()} - {""}:
            await self._keyring.note_use(key, precision=300)

    def _stands(self, login: str) -> bool:
        caller = Caller(*login.partition("/")[0].split(".", 1))
        if caller.is_token:
            token = self._tokens.known(caller.agent)
            works = token is not None and login == self._keyring.token_login_name(caller, token.caller)
        elif caller.is_turn:
            works = self._turns.known(caller) is not None
        else:
            works = login in map(self._keyring.login_name, self._keyring.working(caller))
        return works and not self._throttles[self._turns.agent_of(caller)].is_shut_out
