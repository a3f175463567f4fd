"""Own the mailboxes that rendezvous hashing gives this worker, and none once its membership may have expired."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from heapq import nsmallest

from nats.aio.msg import Msg

from postroom.contract.errors import Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef
from postroom.contract.internal import MEMBERS_CHANGED, SECRET_CHANGED, Named, NotOwner, SecretChanged, States
from postroom.contract.operations import FleetHealth, Selection
from postroom.contract.pages import fitting
from postroom.contract.wire import MAX_PAYLOAD
from postroom.runtime.bus import Bus
from postroom.runtime.logs import log
from postroom.runtime.membership import RENEW_SECONDS, Member, Members, owner_of
from postroom.runtime.registry import Registry
from postroom.runtime.stores import MEMBERSHIP_SECONDS
from postroom.worker import metrics
from postroom.worker.mailbox import FAILING, OwnedMailbox

_LOOK_SECONDS = 1
_SAVE_SECONDS = 1
"""How long a leaving worker waits for its cursors before it makes way."""
_INLINE_HASHES = 2000
_AT_ONCE = 50
_UNFINISHED = -1
"""In place of a registry revision, while the mailboxes have yet to be divided in full."""
_STATES_AT_ONCE = 6000
"""With the longest names, these still fit one message."""


class Ownership:
    def __init__(self, bus: Bus, registry: Registry, own: Callable[[MailboxRef, Mailbox], OwnedMailbox]) -> None:
        self._bus, self._registry, self._own = bus, registry, own
        self._members = Members(bus, "worker")
        self._owned: dict[MailboxRef, OwnedMailbox] = {}
        self._workers: list[str] = []
        self._is_mine: dict[MailboxRef, bool] = {}
        """For each mailbox, whether hashing over the present `_workers` gives it to this worker."""
        self._revision = _UNFINISHED
        self._member_until = self._settled_at = self._looked = 0.0
        self._lock = asyncio.Lock()
        self._stale = asyncio.Event()
        self._has_left = self._members_changed = False
        self._lapse: asyncio.TimerHandle | None = None
        self._named: set[tuple[str, str, str]] = set()

    @property
    def is_member(self) -> bool:
        return time.monotonic() < self._member_until and not self._has_left

    async def start(self) -> None:
        service, client = self._bus.service, self._bus.client

        async def on_members(_: Msg) -> None:
            self._members_changed = True
            self._stale.set()

        await client.subscribe(MEMBERS_CHANGED, cb=on_members)
        await client.subscribe(SECRET_CHANGED, cb=self._on_secret_changed)
        self._registry.on_change(self._stale.set)
        service.checks["membership"] = lambda: self.is_member
        metrics.MEMBER.set_function(lambda: self.is_member)
        service.every(RENEW_SECONDS / 2, self._renew, "renewing membership")
        service.every(_LOOK_SECONDS, self._reconcile, "dividing the mailboxes", self._stale)
        service.every(_LOOK_SECONDS, self._name_unhealthy, "naming unhealthy mailboxes")

    async def leave(self) -> None:
        self._has_left = True
        if stopping := self._drop_all():
            await asyncio.wait(stopping, timeout=_SAVE_SECONDS)
        with contextlib.suppress(Unavailable):
            await self._members.leave()
            await self._bus.publish(MEMBERS_CHANGED)
        if stopping:
            await asyncio.wait(stopping)

    async def mailbox(self, ref: MailboxRef) -> OwnedMailbox:
        """Policy may have seen a change first, so the worker looks for itself before it says no."""
        if ref not in self._owned and self.is_member:
            await self._reconcile()
        if not (self.is_member and self._registry.mailbox(ref) and (owned := self._owned.get(ref))):
            raise NotOwner
        return owned

    async def states(self, selection: Selection) -> States:
        chosen = await self._selected(selection)
        names = sorted(chosen)[:_STATES_AT_ONCE]
        states = {name: chosen[name].state for name in names}
        return States(states=states, next=names[-1] if len(names) < len(chosen) else None)

    async def health(self, selection: Named) -> FleetHealth:
        chosen = await self._selected(selection)
        names = chosen.keys() if selection.names is None else selection.names & chosen.keys()
        first = nsmallest(selection.limit, names)
        page = fitting((chosen[name].health() for name in first), MAX_PAYLOAD - 4096)
        return FleetHealth(mailboxes=page, next=first[len(page) - 1] if 0 < len(page) < len(names) else None)

    async def _selected(self, selection: Selection) -> dict[str, OwnedMailbox]:
        await self._registry.fresh()
        if self._revision != self._registry.revision:
            await self._reconcile()
        target, after = selection.target, selection.after or ""
        return {
            name: each
            for ref, each in self._owned.items()
            if (name := str(ref)) > after and target in (None, ref.tenant, name)
        }

    async def _renew(self) -> None:
        if self._has_left:
            return
        asked = time.monotonic()
        await self._members.renew(Member(mailboxes=len(self._owned)))
        is_joining, is_back = not self.is_member, self._member_until > 0
        if is_joining and is_back:
            self._drop_all()
            self._settled_at = time.monotonic() + RENEW_SECONDS  # After an outage, the others have yet to renew.
        self._member_until = asked + MEMBERSHIP_SECONDS
        if self._lapse:
            self._lapse.cancel()
        self._lapse = asyncio.get_running_loop().call_later(self._member_until - time.monotonic(), self._on_lapse)
        if is_joining:
            await self._bus.publish(MEMBERS_CHANGED)

    def _on_lapse(self) -> None:
        if self._owned:
            log.warning("membership could not be renewed; letting go", mailboxes=len(self._owned))
        self._drop_all()

    def _drop_all(self) -> list[asyncio.Task[None]]:
        self._workers, self._is_mine = [], {}
        return [self._drop(ref) for ref in list(self._owned)]

    def _drop(self, ref: MailboxRef) -> asyncio.Task[None]:
        return self._bus.service.spawn(self._owned.pop(ref).stop(), "letting go of a mailbox")

    async def _reconcile(self) -> None:
        asked = time.monotonic()
        async with self._lock:
            if self._looked > asked or not self.is_member or asked < self._settled_at:
                return
            while True:
                self._members_changed, looked = False, time.monotonic()
                workers = await self._members.live()
                changed = self._registry.mailboxes_changed_after(self._revision)
                if workers != self._workers or changed is None:
                    await self._divide(workers)
                else:
                    self._follow(changed)
                if self._revision != _UNFINISHED or not self.is_member:
                    break
            self._looked = looked

    def _follow(self, changed: set[MailboxRef]) -> None:
        """For a few changed mailboxes, while the workers stay the same."""
        for tenant in self._registry.tenants if self._revision != self._registry.revision else ():
            metrics.start_tenant(tenant)
        for ref in changed if self.is_member else ():
            if not (settings := self._registry.mailbox(ref)):
                self._is_mine.pop(ref, None)
                if ref in self._owned:
                    self._drop(ref)
            elif ref in self._owned:
                self._owned[ref].follow_settings()
            elif self._is_mine.setdefault(ref, owner_of(ref, self._workers) == self._bus.service.id):
                self._owned[ref] = self._own(ref, settings)
        self._revision = self._registry.revision

    async def _divide(self, workers: list[str]) -> None:
        registry, me = self._registry, self._bus.service.id
        revision, everyone = registry.revision, dict(registry.mailboxes())
        known = self._is_mine if workers == self._workers else {}

        def divide() -> dict[MailboxRef, bool]:
            return {ref: known[ref] if ref in known else owner_of(ref, workers) == me for ref in everyone}

        is_quick = (len(everyone) - len(known)) * len(workers) < _INLINE_HASHES
        is_mine = divide() if is_quick else await asyncio.to_thread(divide)
        for ref in [ref for ref in self._owned if not is_mine.get(ref)]:
            self._drop(ref)
        for tenant in registry.tenants:
            metrics.start_tenant(tenant)
        started = 0
        for ref in _interleaved([ref for ref, mine in is_mine.items() if mine]):
            if not self.is_member:
                return
            if owned := self._owned.get(ref):
                owned.follow_settings()
                continue
            self._owned[ref] = self._own(ref, everyone[ref])
            if (started := started + 1) % _AT_ONCE == 0:
                await asyncio.sleep(0)
                if self._members_changed:  # The first worker of a fleet need not take on every mailbox.
                    revision = _UNFINISHED
                    break
        self._workers, self._is_mine, self._revision = workers, is_mine, revision

    async def _on_secret_changed(self, message: Msg) -> None:
        notice = SecretChanged.model_validate_json(message.data)
        for ref, owned in self._owned.items():
            if ref.tenant == notice.tenant and notice.mailbox in (None, ref.mailbox):
                owned.on_secret_changed()

    async def _name_unhealthy(self) -> None:
        failing = ((*ref, owned.state) for ref, owned in self._owned.items() if owned.state in FAILING)
        named: set[tuple[str, str, str]] = set(nsmallest(metrics.MOST_NAMED, failing))
        for labels in self._named - named:
            metrics.UNHEALTHY.remove(*labels)
        for labels in named - self._named:
            metrics.UNHEALTHY.labels(*labels).set(1)
        self._named = named


def _interleaved(refs: list[MailboxRef]) -> list[MailboxRef]:
    """Every tenant's first mailbox, then every tenant's second, so that a large tenant does not delay a small one."""
    seen: Counter[str] = Counter()

    def place(ref: MailboxRef) -> int:
        seen[ref.tenant] += 1
        return seen[ref.tenant]

    return sorted(refs, key=place)
