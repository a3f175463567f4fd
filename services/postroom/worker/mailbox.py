"""A mailbox that this worker owns: its watchers, its connection for actions, and its state.

Its state is that of its worst watcher. With no live lease it has no connection.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from postroom.contract.errors import Unavailable
from postroom.contract.events import StatusChanged
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef
from postroom.contract.message import Message
from postroom.contract.operations import MailboxHealth
from postroom.runtime.events import Events
from postroom.runtime.lease import Lease, LeaseKeeper
from postroom.runtime.logs import log
from postroom.runtime.secret import NoSecret
from postroom.runtime.service import Service
from postroom.worker import metrics
from postroom.worker.account import Account
from postroom.worker.actions.connection import ActionConnection
from postroom.worker.reader import Watched
from postroom.worker.watching.announcer import Prepare
from postroom.worker.watching.watcher import State, Watcher

WORST_FIRST: tuple[State, ...] = ("no_secret", "auth_failed", "unreachable", "starting", "polling", "watching")
FAILING = frozenset(WORST_FIRST[:3])
_RETRY_SECONDS = 2


class OwnedMailbox:
    def __init__(
        self,
        ref: MailboxRef,
        settings: Mailbox,
        *,
        service: Service,
        leases: LeaseKeeper,
        events: Events,
        new_account: Callable[[MailboxRef, Mailbox, Lease], Account],
        new_watcher: Callable[[Account, str, Callable[[], None], Prepare], Watcher],
        prepare_arrivals: Callable[["OwnedMailbox", Watched, list[Message]], Awaitable[list[Message]]],
        warm_seconds: float,
    ) -> None:
        self._service, self._events, self._new_watcher = service, events, new_watcher
        self._prepare = partial(prepare_arrivals, self)
        lease = leases.hold(ref, on_lapse=self._reconnect, on_restored=self._retry, on_new_version=self._renew)
        self.account = new_account(ref, settings, lease)
        self.action_connection = ActionConnection(self.account, warm_seconds)
        self.state: State = "starting"
        self.reason: str | None = None
        self._watchers: dict[str, Watcher] = {}
        self._settings: Mailbox | None = None
        self._announcing: asyncio.Task[None] | None = None
        metrics.MAILBOXES.labels(self.state).inc()
        self.follow_settings()

    def follow_settings(self) -> None:
        if (settings := self.account.settings) is self._settings:
            return
        self._settings = settings
        for folder in self._watchers.keys() - settings.watch:
            self._service.spawn(self._watchers.pop(folder).stop(), "stopping a watcher")
        for folder in settings.watch:
            if watcher := self._watchers.get(folder):
                watcher.on_settings_changed()
            else:
                self._watchers[folder] = self._new_watcher(self.account, folder, self._on_state, self._prepare)
        self._on_state()

    def is_reused(self, folder: str, uid: int) -> bool:
        """Whether another mail may have been announced under this UID, before a restore or a new login."""
        position = self._watchers[folder].cursor.position if folder in self._watchers else None
        return bool(position and position.is_reused(uid))

    def on_secret_changed(self) -> None:
        self.account.unpark()
        self._renew()

    async def stop(self) -> None:
        """Watchers stop at once. A call that is under way is finished."""
        watchers, self._watchers = self._watchers, {}
        metrics.MAILBOXES.labels(self.state).dec()
        if self._announcing:
            self._announcing.cancel()
        self._service.spawn(self._release(), "releasing a mailbox")
        await asyncio.gather(*(watcher.stop() for watcher in watchers.values()))

    def full_reason(self) -> str | None:
        """The reason of its state, and why its mail is held back or cut, if it is."""
        held_back = self._held_back()
        storage = f"New mail waits on the server. {held_back}" if held_back else None
        return " ".join(filter(None, (self.reason, storage or self._events.shortage(self.account.ref.tenant)))) or None

    def health(self) -> MailboxHealth:
        watchers = self._watchers.values()
        followers = [watcher.follower for watcher in watchers]
        counted = [each.opened.index for each in followers if each and each.count is not None]
        is_counted = len(counted) == len(followers)
        failed, held_back = next((watcher for watcher in watchers if watcher.last_error), None), self._held_back()
        return MailboxHealth(
            **self.account.ref._asdict(),
            address=self.account.settings.address,
            state=self.state,
            reason=self.full_reason(),
            owner=self._service.id,
            last_sync=min(filter(None, (watcher.last_sync for watcher in watchers)), default=None),
            lease_expires=self.account.lease.expires,
            last_error=held_back or (failed.last_error if failed else None),
            last_error_time=failed.last_error_time if failed and not held_back else None,
            fix=next(filter(None, (watcher.fix for watcher in watchers)), None),
            advice=self.account.relay_advice,
            unread=sum(each.working for each in counted) if is_counted else None,
            hidden_own=sum(each.hidden_own for each in counted) if is_counted else None,
            hidden_intake=sum(each.hidden_intake for each in counted) if is_counted else None,
        )

    def _held_back(self) -> str | None:
        return next(filter(None, (watcher.announcer.held_back for watcher in self._watchers.values())), None)

    async def _release(self) -> None:
        try:
            await self.action_connection.retire()
        finally:
            self.account.lease.release()

    def _retry(self) -> None:
        for watcher in self._watchers.values():
            watcher.retry()

    def _reconnect(self) -> None:
        self.action_connection.close()
        for watcher in self._watchers.values():
            watcher.reconnect()

    def _renew(self) -> None:
        async def read_secret() -> None:
            with contextlib.suppress(NoSecret, Unavailable):  # A watcher that is affected reports it.
                await self.account.secret()

        self._retry()
        self._service.spawn(read_secret(), "reading a changed secret")

    def _on_state(self) -> None:
        if not self._watchers:
            return
        worst = min(self._watchers.values(), key=lambda watcher: WORST_FIRST.index(watcher.state))
        if worst.state == "starting" and self.state != "starting":  # A folder was added to `watch`.
            return
        before, self.state, self.reason = self.state, worst.state, worst.reason
        if self.state == before:
            return
        metrics.MAILBOXES.labels(before).dec()
        metrics.MAILBOXES.labels(self.state).inc()
        if self.state in FAILING or before != "starting":
            say = log.warning if self.state in FAILING else log.info
            say("mailbox state", mailbox=str(self.account.ref), state=self.state, reason=self.reason)
        if not self._announcing:
            self._announcing = self._service.spawn(self._announce_state(), "announcing a state")

    async def _announce_state(self) -> None:
        announced = None
        while (state := self.state) != announced and state != "starting":
            try:
                await self._events.store(self.account.ref, StatusChanged(state=state, reason=self.reason))
                announced = state
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)
        self._announcing = None
