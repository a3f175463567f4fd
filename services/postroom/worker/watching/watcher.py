"""Keep one folder watched: connect, follow it, wait in IDLE or between polls, and come back after every failure.

It is healthy only once the folder is open. A lost connection is routine, and changes its state only if the next one
fails too, or if the server keeps dropping it.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from postroom.contract.backoff import backoff_seconds
from postroom.contract.errors import Unavailable
from postroom.contract.events import MailboxState
from postroom.runtime.events import Events
from postroom.runtime.secret import NoSecret
from postroom.runtime.service import Service, report_fault, wait_for_event
from postroom.runtime.table import Table
from postroom.worker import metrics
from postroom.worker.account import Account
from postroom.worker.fixes import fix_for
from postroom.worker.imap.connection import Connection, Selected
from postroom.worker.imap.faults import Broken, LoginRefused, ServerFault, Silent, Throttled
from postroom.worker.imap.folders import INBOX
from postroom.worker.reader import OpenFolder, Reader
from postroom.worker.settings import WorkerSettings
from postroom.worker.watching.announcer import Announcer, Prepare
from postroom.worker.watching.cursor import Cursor, CursorMoved, Position
from postroom.worker.watching.fetcher import Fetcher
from postroom.worker.watching.follower import Follower
from postroom.worker.watching.restores import Comparison, compare

State = MailboxState | Literal["starting"]

STABLE_SECONDS = 30
"""A connection that lasts this long, or announces mail, resets the back-off."""
SECRET_POLL_SECONDS = 10
FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 60
SAVE_SECONDS, LATEST_SAVE = 1, 20
"""A cursor is saved SAVE_SECONDS after it moves. While other mail waits for memory, that is put off for up to
LATEST_SAVE seconds. A crash meanwhile repeats events, and JetStream drops such repeats for two minutes."""
DISTRUST_SECONDS = 3600
"""How long a folder is polled after IDLE has failed twice in a row."""
_DROPS_BEFORE_ALARM = 3
_RETRY_SECONDS = 3
_PARTIAL_VIEW = "The mail server may show only the newest mails of this folder. Move older mail out, to see it all."

FAILURES: dict[type[Exception], MailboxState] = {NoSecret: "no_secret", LoginRefused: "auth_failed"}
"""Any other failure is `unreachable`."""


class Watcher:
    def __init__(
        self,
        account: Account,
        folder: str,
        on_state: Callable[[], None],
        prepare: Prepare,
        *,
        service: Service,
        settings: WorkerSettings,
        cursors: Table[Position],
        reader: Reader,
        events: Events,
    ) -> None:
        self._account, self._on_state = account, on_state
        self._service, self._settings, self._reader = service, settings, reader
        self.folder = folder
        self.state: State = "starting"
        self.reason: str | None = None
        self.last_error: str | None = None
        self.last_error_time: datetime | None = None
        self.fix: str | None = None
        self.last_sync: datetime | None = None
        self.follower: Follower | None = None
        self._opened: OpenFolder | None = None
        """Kept between connections, and with it the visibility index."""
        self.cursor = Cursor(cursors, account.ref, folder)
        self._fetcher = Fetcher()
        self.announcer = Announcer(reader, events, self._fetcher, self.cursor, prepare)
        self._connection: Connection | None = None
        self._pause: asyncio.Event | None = None
        self._is_retry_asked = self._is_reconnecting = False
        self._saving: asyncio.Task[None] | None = None
        self._failures = self._missed_notices = 0
        self._polls_until = 0.0
        self._task = service.spawn(self._run(), "watching a folder")

    def on_settings_changed(self) -> None:
        if self.follower:
            self.follower.changes.interrupt()

    def retry(self) -> None:
        """End the wait after a failure."""
        self._is_retry_asked |= not self.follower  # If it is connecting just now, it skips the next wait.
        if self._pause:
            self._pause.set()

    def reconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._is_reconnecting = True

    async def stop(self) -> None:
        while self._task.cancel():  # A library's own wait can swallow a cancellation.
            await asyncio.wait([self._task], timeout=0.2)
        if self._saving:
            self._saving.cancel()
        with contextlib.suppress(Unavailable, CursorMoved):  # The next owner then repeats a few events.
            await self.cursor.save()

    async def _run(self) -> None:
        while True:
            self._is_retry_asked = self._is_reconnecting = False
            try:
                await self._watch()
            except CursorMoved:
                wait = FIRST_BACKOFF
            except (ServerFault, NoSecret, Unavailable) as fault:
                wait = self._fail(fault)
            except Exception:
                report_fault("watching a folder")
                wait = self._fail(ServerFault("Postroom met an internal error. It is in the worker's log."))
            finally:
                if self._connection:
                    self._connection.close()
                self._connection = self.follower = None
                self.announcer.end_hold_back()
            if not self._is_retry_asked:
                self._pause = asyncio.Event()
                await wait_for_event(self._pause, wait)
                self._pause = None

    def _fail(self, fault: Exception) -> float:
        """Record it, and say how long to wait."""
        self._account.note(fault)
        was_up = self.follower is not None
        if self._connection and isinstance(fault, Broken) and self._is_reconnecting:
            return 0
        self.last_error = cause = str(fault)
        self.last_error_time = datetime.now(UTC)
        if was_up:
            metrics.RECONNECTS.labels(self._account.ref.tenant).inc()
        is_routine = was_up and isinstance(fault, Broken | Unavailable) and self._failures + 1 < _DROPS_BEFORE_ALARM
        if not is_routine:
            self.fix = fix_for(fault, self._account.ref, is_logged_in=self._connection is not None)
            self._enter(FAILURES.get(type(fault), "unreachable"), cause)
        if type(fault) in FAILURES:
            return min(SECRET_POLL_SECONDS, self._settings.login_retry_seconds) * random.uniform(0.7, 1)
        if isinstance(fault, Throttled):
            return fault.seconds + FIRST_BACKOFF
        if isinstance(fault, Unavailable) and not self._connection:  # It has no lease or cursor yet.
            return _RETRY_SECONDS * random.uniform(0.5, 1)
        self._failures += 1
        return backoff_seconds(self._failures - 1, FIRST_BACKOFF, LONGEST_BACKOFF)

    def _enter(self, state: State, reason: str | None = None) -> None:
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            self._on_state()

    async def _watch(self) -> None:
        self._connection = connection = await self._account.open(self.reconnect)
        follower = await self._open(connection)
        self._is_retry_asked = False
        began = time.monotonic()
        check_due, may_reread = self._next_check(connection), True
        try:
            while True:
                if follower.has_new_rules or (follower.changes.has_drifted and may_reread):
                    may_reread &= follower.has_new_rules
                    follower = await self._open(connection)
                if follower.changes.has_drifted:
                    follower.changes.distrust()
                await self._step(follower)
                if time.monotonic() < min(follower.due, check_due) and not follower.changes.has_drifted:
                    await self._wait_for_changes(follower, check_due)
                if time.monotonic() >= check_due:
                    await self._check(follower)
                    check_due, may_reread = self._next_check(connection), True
        finally:
            if time.monotonic() - began > STABLE_SECONDS:
                self._failures = 0

    async def _step(self, follower: Follower) -> None:
        before = self.cursor.position
        try:
            await follower.step()
        finally:
            if self.cursor.position is not before:
                self._failures = 0
            if not (self.cursor.is_saved or self._saving):
                self._saving = self._service.spawn(self._save(), "saving a cursor")
        self.last_sync = datetime.now(UTC)

    async def _open(self, connection: Connection) -> Follower:
        folder, role = INBOX, None
        if self.folder != "INBOX":
            folders = await connection.folders()
            if not (found := folders.find(self.folder)):
                raise ServerFault(folders.why_missing(self.folder))
            folder, role = found, folders.roles(self._account.settings.folders).get(found.name)
        await self.cursor.load()
        selected = await connection.open(folder)
        self._opened = opened = self._reader.open_folder(self._account, folder.name, selected.uidvalidity, role)
        if not await self._resume(connection, opened, selected):
            opened.index.keep(0)
            self._fetcher.reset()
            self.announcer.count = self.announcer.count or 0
        pace = self._settings.backlog_per_second
        self.follower = Follower(connection, opened, self.cursor, self._fetcher, self.announcer, self._reader, pace)
        if self.state in FAILURES.values():  # Somebody has mended the login.
            self.last_error = self.last_error_time = None
        self.fix = None
        self._enter(*self._healthy_state(connection))
        return self.follower

    async def _resume(self, connection: Connection, opened: OpenFolder, selected: Selected) -> bool:
        """Whether the cursor is still this folder's. If not, it is begun anew, as a first watch."""
        position, comparison = self.cursor.position, Comparison(is_renumbered=True)
        if position and position.uidvalidity == selected.uidvalidity:
            is_rewound = bool(selected.uidnext and selected.uidnext <= position.last_uid)
            is_known = is_rewound or not position.is_of(connection.login, selected.uidvalidity)
            async with self._reader.memory.for_batch(connection.share_key, 1):
                comparison = await compare(connection, self._reader, opened, position.landmarks, is_renumbered=is_known)
        if comparison.is_renumbered:
            uidnext = selected.uidnext or (max(await connection.end_uids(), default=0) if selected.exists else 0) + 1
            await self.cursor.begin(connection.login, selected.uidvalidity, uidnext, comparison.same_up_to)
        return not comparison.is_renumbered

    def _healthy_state(self, connection: Connection) -> tuple[MailboxState, str | None]:
        if not connection.can_idle:
            return "polling", "The mail server does not offer IDLE."
        if time.monotonic() < self._polls_until:
            return "polling", "IDLE does not work on this mail server."
        return "watching", _PARTIAL_VIEW if connection.hides_older_mail else None

    def _next_check(self, connection: Connection) -> float:
        self._enter(*self._healthy_state(connection))
        seconds = self._settings.idle_seconds if self.state == "watching" else self._settings.poll_seconds
        return time.monotonic() + seconds * random.uniform(0.75, 1)

    async def _wait_for_changes(self, follower: Follower, check_due: float) -> None:
        wake = min(follower.due, check_due)
        if follower.count != self.announcer.count:  # JetStream did not take the `unread` event.
            wake = min(wake, time.monotonic() + _RETRY_SECONDS)
        count = follower.count

        def is_needed() -> bool:
            return follower.due < wake or follower.has_new_rules or follower.count != count

        if self.state == "polling":
            await follower.changes.wait_for_notices(wake, is_needed)
        elif not await follower.changes.idle(wake, is_needed):
            self._polls_until = time.monotonic() + DISTRUST_SECONDS
            raise Broken("The mail server offers IDLE, but does not keep to it.")
        elif follower.changes.is_behind:
            self._missed_notices = 0

    async def _check(self, follower: Follower) -> None:
        was_idling = self.state == "watching" and not follower.changes.is_behind and follower.changes.is_idling
        try:
            if await follower.check() and was_idling:
                self._count_missed_notice()
        except Silent:
            if was_idling:
                self._count_missed_notice()
            raise

    def _count_missed_notice(self) -> None:
        self._missed_notices += 1
        if self._missed_notices >= 2:
            self._missed_notices, self._polls_until = 0, time.monotonic() + DISTRUST_SECONDS

    async def _save(self) -> None:
        try:
            while not self.cursor.is_saved:
                for _ in range(LATEST_SAVE // SAVE_SECONDS):
                    await asyncio.sleep(SAVE_SECONDS)
                    if not self._reader.memory.has_queue:
                        break
                with contextlib.suppress(Unavailable):
                    await self.cursor.save()
        except CursorMoved:
            self.reconnect()
        finally:
            self._saving = None
