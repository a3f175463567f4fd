"""A logged-in connection. Whatever the server says, asked or not, is handled once and in the order it was said.

IDLE and the commands that read mail or list folders run on the event loop, where they can be pipelined and cost no
thread. The rest is imapclient's, in the pool. A command that is cancelled or overruns its deadline closes the
connection.
"""

import asyncio
import contextlib
import imaplib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Protocol, TypeVar

from postroom.mail.limits import MAIL_BYTES, MIB
from postroom.worker import metrics
from postroom.worker.fair_semaphore import ShareKey
from postroom.worker.imap.buffered_socket import BufferedSocket
from postroom.worker.imap.client import Client
from postroom.worker.imap.faults import Broken, Refused, Throttled, TooLong, refusal
from postroom.worker.imap.pool import Pool
from postroom.worker.imap.syntax import Command, Literal, PartialFetch, Response, string, take_response, uid_set

T = TypeVar("T")

_LONGEST_ANSWER = MAIL_BYTES + MIB
_NO_PLACE = -1
_RENUMBERED = "The mail server has renumbered the folder."
_NUMBERED = re.compile(rb"\* (\d{1,10}) (EXISTS|EXPUNGE|FETCH)\b", re.IGNORECASE)
_NUMBER_CODE = re.compile(rb"\* OK \[(UIDVALIDITY|UIDNEXT) (\d{1,19})\]", re.IGNORECASE)
_FLAG_LIST = re.compile(rb"\* (?:OK \[)?((?:PERMANENT)?FLAGS) \(([^)]*)\)", re.IGNORECASE)
_PARTIAL = re.compile(rb"(?:\S+ OK|\* NO) \[MESSAGELIMIT \d+(?: (\d{1,10}))?\]", re.IGNORECASE)
_LIBRARY_WORDS = re.compile(r"^(?:\w+ failed: |\w+ command error: BAD )?(?:\[?b(['\"])(.*)\1\]?$)?", re.DOTALL)


class Listener(Protocol):
    """Hears of changes in the selected folder."""

    def on_new_count(self) -> None: ...
    def on_expunge(self, number: int) -> None: ...
    def on_flags(self, number: int, flags: list[str], *, asked: bool) -> None: ...


@dataclass(frozen=True, slots=True)
class Selected:
    name: bytes
    uidvalidity: int
    """0 where the server gives none."""
    uidnext: int | None
    exists: int
    flags: frozenset[str] | None = None
    """The flags and keywords that its mails may have, in lower case, if the server says."""
    permanent_flags: frozenset[str] | None = None
    """Likewise, those that can be stored. `\\*` stands for any keyword."""


@dataclass(slots=True)
class Responses:
    refusals: dict[int, Refused] = field(default_factory=dict)
    """By the command's place among those that were sent together."""
    found: list[int] = field(default_factory=list)
    numbers: dict[bytes, int] = field(default_factory=dict)
    flag_lists: dict[bytes, frozenset[str]] = field(default_factory=dict)
    about_folders: list[Response] = field(default_factory=list)
    """The answers to LIST, NAMESPACE and STATUS."""
    stopped_at: int | None = None
    """RFC 9738: the server says OK, but has left out the mails below this UID. 0 if it does not say which."""
    fetched: list[PartialFetch] = field(default_factory=list)
    by_number: dict[int, PartialFetch] = field(default_factory=dict)
    saw_expunge: bool = False

    def checked(self) -> "Responses":
        for refused in self.refusals.values():
            raise refused
        return self

    def rows(self) -> dict[int, PartialFetch]:
        """By UID and in its order, in which Yahoo does not send them."""
        in_order = sorted(self.fetched, key=lambda row: (row.uid, row.data is not None))
        return {row.uid: row for row in in_order if row.uid}


class Session:
    def __init__(self, client: Client, stream: BufferedSocket, pool: Pool, share_key: ShareKey, login: str) -> None:
        self.share_key, self.login = share_key, login
        self.selected: Selected | None = None
        self.exists = 0
        """How many mails the selected folder has now, by the server's notices."""
        self.listener: Listener | None = None
        self.is_open = True
        self._client, self._stream, self._pool = client, stream, pool
        self._sent = 0
        self._owed: dict[bytes, tuple[int, bytes]] = {}
        """The tags that have no answer yet, each with its command's place and name."""
        self.is_idling = self._may_go_on = False
        self._idle_began = 0.0
        self._in_thread: asyncio.Future[object] | None = None
        metrics.CONNECTIONS.inc()

    def offers(self, capability: str) -> bool:
        return bool(self._client.has_capability(capability))

    @property
    def message_limit(self) -> int | None:
        """RFC 9738: the most mails that the server handles in one command."""
        named = (re.fullmatch(rb"(?:MESSAGE|SAVE)LIMIT=(\d{1,10})", each) for each in self._client.capabilities())
        return min((max(int(found[1]), 1) for found in named if found), default=None)

    async def select(self, name: bytes, *then: Command) -> tuple[Selected, Responses]:
        """Open a folder afresh, and run `then` in the same round trip.

        Never with EXAMINE, even to read: Courier does not store the UIDs that it gives out in a read-only session.
        """
        self.selected, self.listener, self.exists = None, None, 0
        answer = await self.run((b"SELECT", string(name)), *then)
        if 0 in answer.refusals:
            raise answer.refusals[0]
        told, lists = answer.numbers, answer.flag_lists
        self.selected = Selected(
            name,
            told.get(b"UIDVALIDITY", 0),
            told.get(b"UIDNEXT"),
            told.get(b"EXISTS", 0),
            lists.get(b"FLAGS"),
            lists.get(b"PERMANENTFLAGS"),
        )
        self._client.assume_selected()
        return self.selected, answer

    async def reopen(self) -> None:
        """Ask for the notices that are owed, and make sure that the name still means the open folder.

        A session stays in a folder that has been replaced or restored, and the server need never say so.
        """
        assert self.selected
        answer = await self.run((b"NOOP",), (b"SELECT", string(self.selected.name)))
        if 1 in answer.refusals:
            raise answer.refusals[1]
        if (uidnext := answer.numbers.get(b"UIDNEXT")) and uidnext < (self.selected.uidnext or 0):
            raise Broken(_RENUMBERED)
        self.selected = replace(self.selected, uidnext=uidnext)

    async def fetch(self, uids: Iterable[int], items: bytes, *, keep_idling: bool = False) -> Responses:
        wanted = list(uids)
        answer = part = await self.run(fetching(wanted, items), keep_idling=keep_idling)
        while part.stopped_at is not None:
            below = _below(part.stopped_at, max(wanted) + 1)
            if not (wanted := [uid for uid in wanted if uid < below]):
                break
            part = await self.run(fetching(wanted, items))
            answer.fetched += part.fetched
            answer.refusals |= part.refusals
            answer.saw_expunge |= part.saw_expunge
        return answer

    async def search(self, *criteria: bytes) -> list[int]:
        """The matching UIDs, ascending. The caller keeps the answer small by naming a window."""
        is_ascii = all(word.isascii() for word in criteria)  # Exchange refuses CHARSET, even where it is not needed.
        command = (b"UID SEARCH" if is_ascii else b"UID SEARCH CHARSET UTF-8", *criteria)
        answer = (await self.run(command)).checked()
        found, below = set(answer.found), 2**32
        while answer.stopped_at is not None and (below := _below(answer.stopped_at, below)) > 1:
            answer = (await self.run((*command, b"UID 1:%d" % (below - 1)))).checked()
            found.update(answer.found)
        return sorted(found)

    async def run(self, *commands: Command, keep_idling: bool = False) -> Responses:
        """Send the commands together, ending IDLE first if need be, and read until each has its answer.

        With `keep_idling`, an IDLE that they end begins again in the same round trip.
        """
        answer, was_idling = Responses(), self.is_idling
        try:
            self._stream.start_deadline()
            unsent = b"DONE\r\n" if was_idling else b""
            self.is_idling = False
            for place, command in enumerate(commands):
                unsent = await self._send(unsent, place, command, answer)
            if was_idling and keep_idling:
                await self._begin_idle(unsent, answer)
            else:
                await self._stream.write(unsent)
                await self._read(answer, lambda: not self._owed)
        except BaseException:
            self.close()
            raise
        return answer

    async def idle(self, until: float, is_needed: Callable[[], bool]) -> bool:
        """Stay in IDLE until the time, or until `is_needed`. False if the server refuses IDLE.

        `is_needed` is asked after everything that has come is handled, and before each wait, so no notice is missed:
        not one that came during an earlier command, before the `+`, or in one packet with it.
        """
        if not self.is_idling:
            self._stream.start_deadline()
            await self._begin_idle(b"", Responses())
            if not self.is_idling:
                return False
        await self.wait_for_notices(until, lambda: not self._owed or is_needed())
        self.is_idling = bool(self._owed)  # A server may end it unasked, but one that does so at once has no IDLE.
        return self.is_idling or time.monotonic() > self._idle_began + 1

    async def wait_for_notices(self, until: float, is_needed: Callable[[], bool]) -> None:
        """Park the socket, and handle what comes. A keep-alive costs one read."""
        self._handle_buffered(Responses())
        while not is_needed() and time.monotonic() < until:
            if await self._stream.readable(until) and self._stream.drain():
                self._handle_buffered(Responses())

    def interrupt(self) -> None:
        """Make `idle` or `wait_for_notices` ask `is_needed` again."""
        self._stream.interrupt()

    def is_alive(self) -> bool:
        """Whether a connection that has lain unused is still worth a try."""
        try:
            while self.is_open and self._stream.drain():
                self._handle_buffered(Responses())
        except (Broken, Throttled):
            self.close()
        return self.is_open

    async def call(self, doing: str, work: Callable[[Client], T]) -> T:
        """Let imapclient have the connection, in a thread. A listener does not hear what is said meanwhile."""

        def blocking() -> T:
            self._stream.start_deadline()
            try:
                return work(self._client)
            except imaplib.IMAP4.abort as error:
                raise Broken(f"The mail server hung up: {error}") from None
            except imaplib.IMAP4.error as error:
                raise refusal(doing, server_words(error)) from None
            except (OSError, ValueError, IndexError, TypeError) as error:
                raise Broken(f"The answer to {doing} could not be read ({type(error).__name__}).") from None
            finally:
                self._client.forget()
                with contextlib.suppress(OSError):
                    self._stream.sock.setblocking(False)

        await self.run()  # Ends IDLE.
        running = await self._pool.start(self.share_key, blocking)
        self._in_thread = running  # type: ignore[assignment]
        try:
            return await asyncio.shield(running)
        except (Broken, Throttled, asyncio.CancelledError):
            self.close()
            raise
        finally:
            self._in_thread = None

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        metrics.CONNECTIONS.dec()
        if self._in_thread:
            self._stream.cut()
            self._in_thread.add_done_callback(lambda _: self._stream.close())
            return
        if self.is_idling or not self._owed:  # In the middle of a command, this could become a part of it.
            with contextlib.suppress(OSError):
                self._stream.sock.send(b"DONE\r\n" * self.is_idling + b"p0 LOGOUT\r\n")
        self._stream.close()

    async def _begin_idle(self, unsent: bytes, answer: Responses) -> None:
        """Send IDLE after `unsent`, and read until the server has answered those commands, and taken or refused it."""
        self._idle_began, self._may_go_on = time.monotonic(), False
        tag = self._tag(_NO_PLACE, b"IDLE")
        await self._stream.write(b"%b%b IDLE\r\n" % (unsent, tag))
        await self._read(answer, lambda: not self._owed or (self._may_go_on and self._owed.keys() == {tag}))
        self.is_idling = bool(self._owed)

    def _tag(self, place: int, name: bytes) -> bytes:
        self._sent += 1
        tag = b"p%d" % self._sent
        self._owed[tag] = (place, name)
        return tag

    async def _send(self, unsent: bytes, place: int, command: Command, answer: Responses) -> bytes:
        """Add a command to what is unsent. A literal has to wait for the server's `+` (RFC 9051 §4.3)."""
        tag = self._tag(place, command[0])
        unsent += tag
        for word in command:
            if isinstance(word, Literal):
                self._may_go_on = False
                await self._stream.write(b"%b {%d}\r\n" % (unsent, len(word)))
                await self._read(answer, lambda: self._may_go_on or tag not in self._owed)
                if tag not in self._owed:
                    return b""
                unsent = word
            else:
                unsent += b" " + word
        return unsent + b"\r\n"

    async def _read(self, answer: Responses, is_done: Callable[[], bool]) -> None:
        size = 0
        while not is_done():
            if response := take_response(self._stream.buffer):
                size += len(response.text) + sum(map(len, response.literals))
                self._handle(response, answer)
            elif size + len(self._stream.buffer) > _LONGEST_ANSWER:
                raise TooLong
            else:
                await self._stream.receive()

    def _handle_buffered(self, answer: Responses) -> None:
        while response := take_response(self._stream.buffer):
            self._handle(response, answer)
        if len(self._stream.buffer) > MIB:
            raise Broken("The mail server's notice is too long.")

    def _handle(self, response: Response, answer: Responses) -> None:
        text = response.text
        first, _, rest = text.partition(b" ")
        if partial := _PARTIAL.match(text):
            answer.stopped_at = int(partial[1] or 0)
        if numbered := _NUMBERED.match(text):
            self._handle_numbered(int(numbered[1]), numbered[2].upper(), response, answer)
        elif first in self._owed:
            place, name = self._owed.pop(first)
            if rest[:2].upper() != b"OK":
                fault = refusal(name.decode(), rest.partition(b" ")[2].decode(errors="replace"))
                if not isinstance(fault, Refused):
                    raise fault
                if place != _NO_PLACE:
                    answer.refusals[place] = fault
        elif first.startswith(b"+"):
            self._may_go_on = True
        elif rest[:6].upper() == b"SEARCH":
            answer.found += [int(word) for word in rest.split() if word.isdigit() and len(word) <= 10]
        elif rest[:3].upper() == b"BYE":
            fault = refusal("to go on", words := rest[4:].decode(errors="replace"))
            raise fault if isinstance(fault, Throttled) else Broken(f"The mail server ended the session: {words}")
        elif rest[:10].upper().startswith((b"LIST ", b"NAMESPACE ", b"STATUS ")):
            answer.about_folders.append(response)
        elif listed := _FLAG_LIST.match(text):
            answer.flag_lists[listed[1].upper()] = _flag_set(listed[2])
        elif code := _NUMBER_CODE.match(text):
            answer.numbers[code[1].upper()] = number = int(code[2])
            if self.selected and code[1].upper() == b"UIDVALIDITY" and number != self.selected.uidvalidity:
                raise Broken(_RENUMBERED)

    def _handle_numbered(self, number: int, kind: bytes, response: Response, answer: Responses) -> None:
        if kind == b"EXISTS":
            answer.numbers[kind] = number
            if self.listener and number != self.exists:
                self.listener.on_new_count()
            self.exists = number
        elif kind == b"EXPUNGE":
            answer.saw_expunge = True
            self.exists = max(self.exists - 1, 0)
            answer.by_number.clear()  # The later mails have other numbers now.
            if self.listener:
                self.listener.on_expunge(number)
        else:
            if number not in answer.by_number:
                answer.by_number[number] = PartialFetch(number=number)
                answer.fetched.append(answer.by_number[number])
            row = answer.by_number[number]
            told = row.take(response)
            if self.listener and "flags" in told:
                self.listener.on_flags(number, row.flags, asked="size" in told)


def fetching(uids: Iterable[int], items: bytes) -> Command:
    return b"UID FETCH", uid_set(uids), items


@lru_cache(maxsize=64)
def _flag_set(listed: bytes) -> frozenset[str]:
    """Most folders have the same flags, and share one set."""
    return frozenset(listed.decode(errors="replace").lower().split())


def _below(stopped_at: int, before: int) -> int:
    """Where a partial answer is continued. One that shows no progress must never pass for a whole one."""
    if not 0 < stopped_at < before:
        raise Broken("The mail server gave a part of an answer, and did not say which.")
    return stopped_at


def server_words(error: Exception) -> str:
    """The server's own text, out of the wrapping that imaplib and imapclient give it."""
    return _LIBRARY_WORDS.sub(lambda found: found[2] or "", str(error), count=1)
