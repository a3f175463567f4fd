"""An agent's connection to Postroom."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from postroom.client.calls import retrying
from postroom.client.connection import AnyConnection, Connection
from postroom.client.feed import Delivery, Feed, Mail, Turn, log
from postroom.client.handling import Handling
from postroom.client.mailbox import Mailbox
from postroom.client.settings import ClientSettings
from postroom.contract import actions
from postroom.contract.errors import Invalid
from postroom.contract.outgoing import UNDELIVERED, State
from postroom.contract.results import Mailboxes
from postroom.contract.wire import Empty

D = TypeVar("D", bound=Delivery)
CLAIM = 60.0
"""Seconds after an agent's death until its event comes again. While the agent lives, the claim is renewed."""

# A list, so that a loop that is left can empty it from whichever task closes its generator.
_HANDLING: ContextVar[list[tuple["Client", Delivery]]] = ContextVar("handling")


class Client(Mailbox):
    """Use it with `async with`. `url` and `key` default to POSTROOM_URL and POSTROOM_API_KEY, also from `.env`.

    Its own methods act on `mailbox`, else on the mailbox of the mail or turn being handled, else on the agent's only
    one. In a confined agent's turn they use the turn key.
    An error that is safe to repeat is raised only after `patience` seconds of trying.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        mailbox: str | None = None,
        ca_file: Path | None = None,
        patience: float = 30,
    ) -> None:
        settings = ClientSettings.load()
        self._url, self._key = url or settings.url, key or settings.api_key()
        self._ca_file = ca_file or settings.ca_file
        self._inherited = Handling.inherited(settings)
        self._feed: Feed | None = None
        self._releases: set[asyncio.Task[None]] = set()
        super().__init__(self._current_connection, self._current_handling, mailbox, patience)

    async def connect(self) -> Self:
        """Log in, or raise `Unauthenticated` or `Unavailable` within seconds. Once in, it reconnects by itself."""
        if self._feed is None:
            log_in = partial(Connection.open, self._url, ca_file=self._ca_file)
            self._feed = Feed(await log_in(self._key), log_in, self._patience)
        return self

    async def close(self) -> None:
        """Give back every event that is not acknowledged, and disconnect."""
        if feed := self._feed:
            try:
                await asyncio.gather(feed.release_all(), *self._releases)
            finally:
                self._feed = None
                await feed.connection.close()

    async def __aenter__(self) -> Self:
        return await self.connect()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def connection(self) -> Connection:
        return self._open_feed().connection

    def mailbox(self, name: str) -> Mailbox:
        """One of several mailboxes."""
        return Mailbox(self._connection, self._handling, name, self._patience)

    async def mailboxes(self) -> Mailboxes:
        return await self.call(actions.MAILBOXES, Empty())

    async def claim(self, most: int = 1, *, wait: float | None = None, claim: float = CLAIM) -> list[Delivery]:
        """Up to `most` events, to work on side by side. Each stays claimed until its `ack` or `release`."""
        return await self._open_feed().claim(most, wait, claim)

    def turns(
        self,
        *,
        limit: int | None = None,
        idle: float | None = None,
        claim: float = CLAIM,
        on_event: Callable[[Delivery], Awaitable[None]] | None = None,
    ) -> AsyncGenerator[Turn]:
        """Like `inbox`, with each thread that needs the agent. No other copy of the agent has that thread meanwhile."""
        return self._loop(Turn, limit, idle, claim, on_event or _log_undelivered)

    def inbox(
        self,
        *,
        limit: int | None = None,
        idle: float | None = None,
        claim: float = CLAIM,
        on_event: Callable[[Delivery], Awaitable[None]] | None = None,
    ) -> AsyncGenerator[Mail]:
        """Each new mail, acknowledged when the loop's body completes. An exception or `break` gives it back.

        The loop ends after `limit` mails, or `idle` seconds without one. Other events go to `on_event`; by default,
        the news that an outgoing mail was not delivered is logged.
        """
        return self._loop(Mail, limit, idle, claim, on_event or _log_undelivered)

    def events(
        self, *, limit: int | None = None, idle: float | None = None, claim: float = CLAIM
    ) -> AsyncGenerator[Delivery]:
        """Like `inbox`, with every event of the feed. A `message` event is a `Mail`, and a `turn` event a `Turn`."""
        return self._loop(Delivery, limit, idle, claim, _log_undelivered)

    async def _loop(
        self,
        kind: type[D],
        limit: int | None,
        idle: float | None,
        claim: float,
        on_other: Callable[[Delivery], Awaitable[None]],
    ) -> AsyncGenerator[D]:
        count = 0
        if kind is Turn:
            await self._require("turn", "Add `feed: [turn]` to the agent in the fleet file, or use `client.inbox()`.")
        while count != limit and (claimed := await self.claim(wait=idle, claim=claim)):
            delivery = claimed[0]
            # A generator runs in its caller's context, so the loop's body sees this.
            _HANDLING.set(current := [(self, delivery)])
            try:
                if isinstance(delivery, kind):
                    count += 1
                    yield delivery
                else:
                    # On a feed that has turns but no `message` events, `inbox` would acknowledge every turn unread.
                    if isinstance(delivery, Turn):
                        await self._require("message", "Use `client.turns()`.")
                    await on_other(delivery)
            except BaseException:
                # In a task that `close` waits for: the generator itself may be closed with nobody waiting.
                release = asyncio.create_task(delivery.release("The agent did not finish it."))
                self._releases.add(release)
                release.add_done_callback(self._releases.discard)
                raise
            finally:
                current.clear()
            await delivery.ack()

    async def _require(self, event_type: str, advice: str) -> None:
        grant = await retrying(self.connection, actions.MAILBOXES, Empty(), self._patience)
        if event_type not in grant.feed:
            raise Invalid(f"The feed of {grant.tenant}.{grant.agent} has no `{event_type}` events. {advice}")

    def _current(self) -> Delivery | None:
        return next((delivery for client, delivery in _HANDLING.get([]) if client is self), None)

    def _current_handling(self) -> Handling | None:
        return delivery.handling if (delivery := self._current()) else self._inherited

    def _current_connection(self) -> AnyConnection:
        return (self._current() or self).connection

    def _open_feed(self) -> Feed:
        if self._feed is None:
            raise RuntimeError("The client is not connected. Use `async with Client() as client:`.")
        return self._feed


async def _log_undelivered(delivery: Delivery) -> None:
    data = delivery.event.data
    if delivery.event.type == "outbox" and data["state"] in {*UNDELIVERED, State.UNCERTAIN}:
        log.warning("Outgoing mail %s is %s: %r", data["id"], data["state"], data["reason"])
