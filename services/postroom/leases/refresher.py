"""Decide when each OAuth2 grant is checked. A slow provider delays only its own tenant's grants."""

import asyncio
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from nats.aio.msg import Msg

from postroom.contract.errors import Unavailable
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import SECRET_CHANGED, SecretChanged
from postroom.leases.token_exchange import TokenExchange
from postroom.leases.vault_session import VaultSession
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry

_LIST_SECONDS = 3
_CHECK_SECONDS = 10
_READS_PER_SECOND = 20
"""Vault has no change feed. This bounds the reads that find a change which nobody announced."""
_AT_ONCE = 32
_AT_ONCE_PER_TENANT = 4


class Refresher:
    def __init__(self, bus: Bus, registry: Registry, vault: VaultSession, exchange: TokenExchange) -> None:
        self._bus = bus
        self._registry = registry
        self._vault = vault
        self._exchange = exchange
        self._users: dict[str, list[MailboxRef]] = {}
        """By the name of a grant: the mailboxes that use it. A mailbox's own grant outranks its tenant's."""
        self._next_check: dict[str, datetime] = {}
        self._retry_asked: dict[str, datetime] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._check_every = float(_CHECK_SECONDS)
        self._relist, self._reschedule = asyncio.Event(), asyncio.Event()

    async def start(self) -> None:
        await self._bus.client.subscribe(SECRET_CHANGED, cb=self._on_notice)
        self._registry.on_change(self._relist.set)
        self._bus.service.every(_LIST_SECONDS, self._list, "listing grants", self._relist)
        self._bus.service.every(0.5, self._start_due, "scheduling grants", self._reschedule)

    async def drain(self) -> None:
        """A refresh that is cut short may lose a rotated token."""
        if self._running:
            await asyncio.wait(self._running.values())

    async def _list(self) -> None:
        names = set(await self._vault.names("grants"))
        users = defaultdict(list)
        for mailbox, _ in self._registry.mailboxes() if names else ():
            if name := next((name for name in (str(mailbox), mailbox.tenant) if name in names), None):
                users[name].append(mailbox)
        self._next_check = {name: due for name, due in self._next_check.items() if users.get(name) == self._users[name]}
        self._retry_asked = {name: time for name, time in self._retry_asked.items() if name in users}
        self._users = dict(users)
        self._check_every = max(_CHECK_SECONDS, sum(map(len, users.values())) / _READS_PER_SECOND)
        self._reschedule.set()

    async def _start_due(self) -> None:
        now, service = datetime.now(UTC), self._bus.service
        busy = Counter(name.partition(".")[0] for name in self._running)
        due = [name for name in self._users if name not in self._running and self._next_check.get(name, now) <= now]
        for name in sorted(due, key=lambda name: self._next_check.get(name, now)):
            tenant = name.partition(".")[0]
            if len(self._running) < _AT_ONCE and busy[tenant] < _AT_ONCE_PER_TENANT and not service.stopping.is_set():
                busy[tenant] += 1
                self._running[name] = service.spawn(self._check(name, self._users[name]), "refreshing a grant")

    async def _check(self, name: str, users: list[MailboxRef]) -> None:
        retry_asked = self._retry_asked.get(name)
        then = datetime.now(UTC) + timedelta(seconds=self._check_every * random.uniform(0.7, 1))
        try:
            then = min(await self._exchange.refresh(name, users, retry_asked) or then, then)
        except Unavailable:  # The loss of Vault or NATS is reported where it is noticed first.
            then = datetime.now(UTC) + timedelta(seconds=_LIST_SECONDS)
        finally:
            del self._running[name]
            if self._users.get(name) == users and self._retry_asked.get(name) == retry_asked:
                self._next_check[name] = then
            self._reschedule.set()

    async def _on_notice(self, message: Msg) -> None:
        notice = SecretChanged.model_validate_json(message.data)
        own = f"{notice.tenant}.{notice.mailbox}"
        if notice.mailbox is None:
            meant = [name for name in self._users if name.partition(".")[0] == notice.tenant]
        else:
            meant = [name for name in (own, notice.tenant) if name in self._users][:1]
        for name in meant:
            self._retry_asked[name] = datetime.now(UTC)
            self._next_check.pop(name, None)
        self._relist.set()
