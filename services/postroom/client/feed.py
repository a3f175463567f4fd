"""Events of the durable feed. Each keeps its claim until it is acknowledged or released."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Unpack

from postroom.client import calls
from postroom.client.connection import AnyConnection, Connection, TurnConnection
from postroom.client.handling import Handling
from postroom.client.mailbox import Mailbox
from postroom.client.options import Addresses, Drafting, Forwarding, Part, Replying
from postroom.contract import actions, results, turns
from postroom.contract.backoff import Backoff
from postroom.contract.errors import PostroomError
from postroom.contract.message import Message
from postroom.contract.outgoing import Outgoing
from postroom.contract.requests import Extend, Next, Receipts, Release

log = logging.getLogger("postroom")

_POLL_SECONDS = 10
_ANSWER_SECONDS = 5
_FIRST_CLAIM_SECONDS = 5


async def poll(connection: Connection, most: int, wait: float) -> list[results.Claimed]:
    """Events that are claimed for a few seconds only. Call `keep` once they are in the hands of whoever asked.

    So an answer that is lost on its way delays its events by those seconds, and not by a whole claim.
    """
    request = Next(max=most, wait=max(wait, 0), claim=_FIRST_CLAIM_SECONDS)
    return (await connection.call(actions.NEXT, request, timeout=_ANSWER_SECONDS)).events


async def keep(connection: Connection, events: Sequence[results.Claimed], claim: float) -> list[results.Claimed]:
    """Extend the claims of polled events. A turn that could not be extended is left out, since another may have it."""
    held = {turn.id for turn in await _extend(connection, events, claim)}
    return [each for each in events if each.event.type != "turn" or each.event.id in held]


async def _extend(connection: Connection, events: Sequence[results.Claimed], claim: float) -> list[results.ClaimedTurn]:
    request = Extend(receipts=[each.receipt for each in events], claim=claim)
    try:
        if events:
            patience = min(claim / 4, 15)
            return (await calls.retrying(connection, actions.EXTEND, request, patience, _ANSWER_SECONDS)).turns
    except PostroomError as error:
        log.warning("A claim could not be renewed, so its event may come twice: %s", error)
    return []


class Delivery:
    """One claimed event. `mailbox` acts on its mailbox, with idempotency keys derived from it, and its turn key."""

    def __init__(self, feed: "Feed", claimed: results.Claimed, claim: float) -> None:
        self.event = claimed.event
        self.attempt = claimed.attempt
        """1 the first time that it comes."""
        self.key = key = claimed.key
        """The turn key, if the agent is confined. It works until `ack` or `release`."""
        self.connection: AnyConnection = TurnConnection(lambda: feed.log_in(key)) if key else feed.connection
        self.handling = self._handling()
        self.mailbox = Mailbox(lambda: self.connection, lambda: self.handling, self.event.mailbox, feed.patience)
        self._feed, self._claimed, self._receipts = feed, claimed, [claimed.receipt]
        self._renewal = asyncio.create_task(self._renew(claim))
        feed.unsettled.add(self)

    def _handling(self) -> Handling:
        return Handling(mailbox=self.event.mailbox, identity=self.event.id)

    async def ack(self) -> None:
        """Finish it, so that it does not come again. Only the first `ack` or `release` counts."""
        if await self._settle():
            try:
                request = Receipts(receipts=self._receipts)
                await calls.retrying(self._feed.connection, actions.ACK, request, self._feed.patience, _ANSWER_SECONDS)
            except PostroomError as error:
                log.warning("Event %s could not be acknowledged, and will come again: %s", self.event.id, error)

    async def release(self, reason: str | None = None, *, delay: float | None = None) -> None:
        """Give it back. By default it comes again after 1, 4, 16 and 64 seconds, and is then set aside."""
        if await self._settle():
            reason = reason and "".join(char if char.isprintable() else " " for char in reason[:500])
            delay = 4 ** min(self.attempt - 1, 4) if delay is None else delay
            request = Release(receipts=self._receipts, delay=delay, reason=reason)
            with contextlib.suppress(PostroomError):  # Its claim then runs out, to the same effect.
                await self._feed.connection.call(actions.RELEASE, request, timeout=_ANSWER_SECONDS)

    async def _settle(self) -> bool:
        was_open = self in self._feed.unsettled
        self._feed.unsettled.discard(self)
        self._renewal.cancel()
        if isinstance(self.connection, TurnConnection):
            await self.connection.close()
        return was_open

    async def _renew(self, claim: float) -> None:
        while True:
            await asyncio.sleep(claim / 4)
            await _extend(self._feed.connection, [self._claimed], claim)


class Mail(Delivery):
    """A `message` event. Its methods act on the mail; `mailbox` has all the others."""

    def __init__(self, feed: "Feed", claimed: results.Claimed, claim: float) -> None:
        self.message = Message.model_validate(claimed.event.data)
        super().__init__(feed, claimed, claim)

    def _handling(self) -> Handling:
        return Handling.of(self.event.mailbox, self.message)

    async def reply(self, body: str, **options: Unpack[Replying]) -> Outgoing:
        return await self.mailbox.reply(self.message, body, **options)

    async def forward(self, to: Addresses, body: str = "", **options: Unpack[Forwarding]) -> Outgoing:
        return await self.mailbox.forward(self.message, to, body, **options)

    async def draft(self, body: str, **options: Unpack[Drafting]) -> results.Saved:
        return await self.mailbox.draft(body, answers=self.message, **options)

    async def get_thread(self) -> results.Thread:
        return await self.mailbox.get_thread(self.message)

    async def get_attachment(self, **part: Unpack[Part]) -> bytes:
        return await self.mailbox.get_attachment(self.message, **part)

    async def attachment_markdown(self, **part: Unpack[Part]) -> str:
        return await self.mailbox.attachment_markdown(self.message, **part)

    async def mark_seen(self) -> results.Changed:
        return await self.mailbox.mark_seen(self.message)

    async def flag(self, *, add: Sequence[str] = (), remove: Sequence[str] = ()) -> results.Changed:
        return await self.mailbox.flag(self.message, add=add, remove=remove)

    async def move(self, to_folder: str) -> results.Refiled:
        return await self.mailbox.move(self.message, to_folder)

    async def archive(self) -> results.Refiled:
        return await self.mailbox.archive(self.message)


class Turn(Delivery):
    """A `turn` event: a thread needs the agent. Its methods act on the thread; `mailbox` has all the others."""

    def __init__(self, feed: "Feed", claimed: results.Claimed, claim: float) -> None:
        self.data = data = turns.Turn.model_validate(claimed.event.data)
        self.thread_id, self.correspondent, self.subject = data.thread_id, data.correspondent, data.subject
        self.reason, self.detail, self.messages, self.latest = data.reason, data.detail, data.messages, data.latest
        super().__init__(feed, claimed, claim)

    def _handling(self) -> Handling:
        return Handling.of_turn(self.event.mailbox, self.event.id, self.data)

    async def reply(self, body: str, **options: Unpack[Replying]) -> Outgoing:
        """Raises `Superseded` if a person has written since the turn was made. The next turn has all their mail."""
        return await self.mailbox.reply(self.thread_id, body, **options)

    async def draft(self, body: str, **options: Unpack[Drafting]) -> results.Saved:
        return await self.mailbox.draft(body, answers=self.thread_id, **options)

    async def transcript(self, max_chars: int | None = None) -> str:
        """The whole thread as one text for a prompt."""
        return await self.mailbox.transcript(self.thread_id, max_chars)

    async def hand_off(self, note: str | None = None) -> results.Handed:
        return await self.mailbox.hand_off(self.thread_id, note)

    async def mark_seen(self) -> None:
        """Tick off the turn's mail with no answer."""
        for folder in {mail.folder for mail in self.messages}:
            await self.mailbox.mark_seen([mail for mail in self.messages if mail.folder == folder])


_DELIVERIES: dict[str, type[Delivery]] = {"message": Mail, "turn": Turn}


class Feed:
    def __init__(self, connection: Connection, log_in: Callable[[str], Awaitable[Connection]], patience: float) -> None:
        self.connection, self.log_in, self.patience = connection, log_in, patience
        self.unsettled: set[Delivery] = set()

    async def claim(self, most: int, wait: float | None, claim: float) -> list[Delivery]:
        """Up to `most` events. With `wait` None it waits for ever, through any outage, for the first."""
        clock = asyncio.get_running_loop().time
        end, backoff = clock() + (math.inf if wait is None else wait), Backoff(0.2, 2)
        while True:
            try:
                events = await poll(self.connection, most, min(end - clock(), _POLL_SECONDS))
            except PostroomError as error:
                if not error.retryable or self.connection.nats.is_closed or clock() >= end + self.patience:
                    raise
                if not backoff.failures:
                    log.warning("Waiting for the feed: %s", error)
                await backoff.sleep()
                continue
            backoff.reset()
            events = await keep(self.connection, events, claim)
            if events or clock() >= end:
                return [_DELIVERIES.get(each.event.type, Delivery)(self, each, claim) for each in events]

    async def release_all(self) -> None:
        await asyncio.gather(*(each.release("The agent stopped.", delay=0) for each in list(self.unsettled)))
