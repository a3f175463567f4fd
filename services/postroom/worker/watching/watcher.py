"""Keep one folder watched: connect, follow it, rest in IDLE or between polls, and come back after every failure.

It is healthy only once SELECT has worked. A lost connection is routine, and changes its state only if the next one
fails too, or if the server keeps dropping it.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

from postroom.contract.errors import Unavailable
from postroom.contract.events import MailboxState
from postroom.runtime.secret import NoSecret
from postroom.runtime.service import report_fault, wait_for_event
from postroom.worker import metrics
from postroom.worker.account import Account
from postroom.worker.imap.faults import Broken, LoginRefused, ServerFault, Silent, Throttled
from postroom.worker.imap.folders import INBOX, list_folders
from postroom.worker.imap.session import Selected, Session
from postroom.worker.reader import OpenFolder
from postroom.worker.shared import Shared
from postroom.worker.watching.announcer import Announcer
from postroom.worker.watching.cursor import Cursor, Superseded
from postroom.worker.watching.fetcher import Fetcher
from postroom.worker.watching.follower import Follower

State = MailboxState | Literal["starting"]

STABLE_SECONDS = 30
"""A connection that lasts this long, or announces mail, resets the back-off."""
SECRET_POLL_SECONDS = 10
LONGEST_BACK_OFF = 60
SAVE_SECONDS = 1
DISTRUST_SECONDS = 3600
"""How long a folder is polled after IDLE has failed twice in a row."""
_DROPS_BEFORE_ALARM = 3
_RETRY_SECONDS = 3

FAILURES: dict[type[Exception], MailboxState] = {NoSecret: "no_secret", LoginRefused: "auth_failed"}
"""Any other failure is `unreachable`."""


def back_off(failures: int) -> float:
    return min(0.25 * 2.0 ** min(failures, 10), LONGEST_BACK_OFF) * random.uniform(0.5, 1)


class Watcher:
    def __init__(self, shared: Shared, account: Account, folder: str, changed: Callable[[], None]) -> None:
        """`changed` is called when the state has."""
        self._shared, self._account, self._changed = shared, account, changed
        self.folder = folder
        self.state: State = "starting"
        self.reason: str | None = None
        self.last_error: str | None = None
        self.last_sync: datetime | None = None
        self.follower: Follower | None = None
        self._shelf: OpenFolder | None = None
        """Kept between connections, and with it the visibility index."""
        self._cursor = Cursor(shared.cursors, account.ref, folder)
        self._fetcher = Fetcher()
        self.announcer = Announcer(shared, self._fetcher)
        self._session: Session | None = None
        self._pause: asyncio.Event | None = None
        self._is_retry_asked = self._is_reconnecting = False
        self._saving: asyncio.Task[None] | None = None
        self._failures = self._silences = 0
        self._polls_until = 0.0
        self._task = shared.service.spawn(self._run(), "watching a folder")

    def nudge(self) -> None:
        """Look again at the mailbox's settings."""
        if self._session:
            self._session.interrupt()

    def retry(self) -> None:
        """End the wait after a failure."""
        self._is_retry_asked |= not self.follower  # One that comes during an attempt must not be lost.
        if self._pause:
            self._pause.set()

    def reconnect(self) -> None:
        if self._session:
            self._session.close()
            self._is_reconnecting = True

    async def stop(self) -> None:
        while self._task.cancel():  # A library's own wait can swallow a cancellation.
            await asyncio.wait([self._task], timeout=0.2)
        if self._saving:
            self._saving.cancel()
        with contextlib.suppress(Unavailable, Superseded):  # The next owner then repeats a few events.
            await self._cursor.save()

    async def _run(self) -> None:
        while True:
            self._is_retry_asked = self._is_reconnecting = False
            try:
                await self._watch()
            except Superseded:
                wait = back_off(0)
            except (ServerFault, NoSecret, Unavailable) as fault:
                wait = self._fail(fault)
            except Exception:
                report_fault("watching a folder")
                wait = self._fail(ServerFault("Postroom met an internal error. It is in the worker's log."))
            finally:
                if self._session:
                    self._session.close()
                self._session = self.follower = None
            if not self._is_retry_asked:
                self._pause = asyncio.Event()
                await wait_for_event(self._pause, wait)
                self._pause = None

    def _fail(self, fault: Exception) -> float:
        """Record it, and say how long to wait."""
        self._account.note(fault)
        was_up = self.follower is not None
        if self._session and isinstance(fault, Broken) and self._is_reconnecting:
            return 0
        self.last_error = cause = str(fault)
        if was_up:
            metrics.RECONNECTS.labels(self._account.ref.tenant).inc()
        is_routine = was_up and isinstance(fault, Broken | Unavailable) and self._failures + 1 < _DROPS_BEFORE_ALARM
        if not is_routine:
            self._enter(FAILURES.get(type(fault), "unreachable"), cause)
        if type(fault) in FAILURES:
            return min(SECRET_POLL_SECONDS, self._shared.settings.login_retry_seconds) * random.uniform(0.7, 1)
        if isinstance(fault, Throttled):
            return fault.seconds + back_off(0)
        if isinstance(fault, Unavailable) and not self._session:  # The mail server was not asked.
            return _RETRY_SECONDS * random.uniform(0.5, 1)
        self._failures += 1
        return back_off(self._failures - 1)

    def _enter(self, state: State, reason: str | None = None) -> None:
        if (state, reason) != (self.state, self.reason):
            self.state, self.reason = state, reason
            self._changed()

    async def _watch(self) -> None:
        self._session = session = await self._account.open(self.reconnect)
        follower = await self._select(session)
        self._is_retry_asked = False
        began = time.monotonic()
        check_due, may_reread = self._next_check(session), True
        try:
            while True:
                if follower.has_new_rules or (follower.ledger.has_drifted and may_reread):
                    may_reread &= follower.has_new_rules
                    follower = await self._select(session)
                follower.ledger.is_trusted &= not follower.ledger.has_drifted
                await follower.step()
                self.last_sync = datetime.now(UTC)
                if time.monotonic() < min(follower.due, check_due) and not follower.ledger.has_drifted:
                    await self._rest(session, follower, check_due)
                if time.monotonic() >= check_due:
                    await self._check(session, follower)
                    check_due, may_reread = self._next_check(session), True
                    follower.ledger.is_trusted = True
        finally:
            if time.monotonic() - began > STABLE_SECONDS:
                self._failures = 0

    async def _select(self, session: Session) -> Follower:
        account, cursor = self._account, self._cursor
        folder, role = INBOX, None
        if self.folder != "INBOX":
            catalogue = await list_folders(session)
            if not (found := catalogue.find(self.folder)):
                raise ServerFault(
                    f"The watched folder {self.folder[:100]!r} does not exist. Create it, or mend `watch`."
                )
            folder, role = found, catalogue.roles(account.settings.folders).get(found.name)
        await cursor.load()
        selected, _ = await session.select(folder.on_wire, read_only=True)
        uidnext = selected.uidnext or await self._guess_uidnext(session, selected)
        opened = self._shared.reader.open_folder(account, folder.name, selected.uidvalidity, role)
        is_first = not (cursor.position and cursor.position.is_of(session.login, selected.uidvalidity, uidnext))
        if is_first:
            await cursor.begin(session.login, selected.uidvalidity, uidnext)
            opened.index.keep(0)
            self._fetcher.forget()
            self.announcer.count = self.announcer.count or 0
        self._shelf = opened
        self.follower = Follower(self._shared, session, opened, cursor, self._fetcher, self.announcer, self._on_moved)
        self._enter(*self._healthy_state(session))
        return self.follower

    async def _guess_uidnext(self, session: Session, selected: Selected) -> int:
        """Without UIDNEXT, a lower last UID may only mean that mail was expunged."""
        last = await session.search(b"%d" % selected.exists) if selected.exists else []
        position = self._cursor.position
        if position and position.is_of(session.login, selected.uidvalidity, position.last_uid + 1):
            last.append(position.last_uid)
        return max(last, default=0) + 1

    def _healthy_state(self, session: Session) -> tuple[MailboxState, str | None]:
        if not session.offers("IDLE"):
            return "polling", "The mail server does not offer IDLE."
        if time.monotonic() < self._polls_until:
            return "polling", "IDLE does not work on this mail server."
        return "watching", None

    def _next_check(self, session: Session) -> float:
        self._enter(*self._healthy_state(session))
        settings = self._shared.settings
        seconds = settings.idle_seconds if self.state == "watching" else settings.poll_seconds
        return time.monotonic() + seconds * random.uniform(0.75, 1)

    async def _rest(self, session: Session, follower: Follower, check_due: float) -> None:
        wake = min(follower.due, check_due)
        if follower.count != self.announcer.count:  # JetStream did not take the wake-up call.
            wake = min(wake, time.monotonic() + _RETRY_SECONDS)
        count = follower.count

        def is_needed() -> bool:
            return follower.due < wake or follower.has_new_rules or follower.count != count

        if self.state == "polling":
            await session.linger(wake, is_needed)
        elif not await session.idle(wake, is_needed):
            self._polls_until = time.monotonic() + DISTRUST_SECONDS
            raise Broken("The mail server offers IDLE, but does not keep to it.")
        elif follower.ledger.is_behind:
            self._silences = 0

    async def _check(self, session: Session, follower: Follower) -> None:
        was_idling = self.state == "watching" and not follower.ledger.is_behind and session.is_idling
        try:
            if await follower.check() and was_idling:
                self._count_silence()
        except Silent:
            if was_idling:
                self._count_silence()
            raise

    def _count_silence(self) -> None:
        self._silences += 1
        if self._silences >= 2:
            self._silences, self._polls_until = 0, time.monotonic() + DISTRUST_SECONDS

    def _on_moved(self) -> None:
        self._failures = 0
        if not self._saving:
            self._saving = self._shared.service.spawn(self._save(), "saving a cursor")

    async def _save(self) -> None:
        try:
            while not self._cursor.is_saved:
                await asyncio.sleep(SAVE_SECONDS)
                with contextlib.suppress(Unavailable):
                    await self._cursor.save()
        except Superseded:
            self.reconnect()
        finally:
            self._saving = None
