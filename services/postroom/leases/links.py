"""Make connect links, and let each replace its mailbox's secret once. Only a link's hash is stored."""

import asyncio
import contextlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pydantic import Field

from postroom.contract.connect import ATTEMPT_SECONDS, PATH, NewLink
from postroom.contract.errors import Invalid, NotFound, RateLimited, Unavailable
from postroom.contract.fleet import Mailbox
from postroom.contract.ids import MailboxRef
from postroom.contract.keys import hash_key
from postroom.contract.tenants import ConnectLink
from postroom.contract.wire import Model
from postroom.runtime import stores
from postroom.runtime.bus import Bus
from postroom.runtime.registry import Registry
from postroom.runtime.table import Table

_LINKS_KEPT = 3
_ATTEMPTS_PER_HOUR = 20
"""For one mailbox. Else a link would let anyone guess passwords from the fleet's addresses."""
_AT_ONCE_PER_TENANT = 32
_HOUR = timedelta(hours=1)
_NEVER = datetime.min.replace(tzinfo=UTC)
_DEAD = "This link does not work: it is incomplete, or it has expired. Ask for a new one."
_USED = "This link has been used, and the mailbox was connected. To connect it again, ask for a new link."


class StoredLink(Model):
    hash: str
    address: str
    return_url: str | None
    expires: datetime
    keys: list[str]
    is_used: bool = False


class MailboxLinks(Model):
    """Stored at `<tenant>.<mailbox>.connect.links`, where a purge finds it."""

    links: list[StoredLink] = Field(default_factory=list)
    attempts: list[datetime] = Field(default_factory=list)
    holder: str = ""
    """The attempt that is under way, on whichever replica."""
    held_until: datetime = _NEVER


class LiveLink(NamedTuple):
    """A link that works."""

    ref: MailboxRef
    mailbox: Mailbox
    stored: StoredLink


class LinkStore:
    def __init__(self, bus: Bus, registry: Registry, public_url: str | None, seconds: int) -> None:
        self._registry = registry
        self._records = Table(bus, stores.LEASES, MailboxLinks)
        self._life = timedelta(seconds=seconds)
        self._under_way: Counter[str] = Counter()
        self.public_url = (public_url or "").rstrip("/")

    async def create(self, request: NewLink) -> ConnectLink:
        if not self.public_url:
            raise Unavailable("Connect links are off. An operator gives leases POSTROOM_PUBLIC_URL.", retryable=False)
        await self._registry.sync()
        if (mailbox := self._registry.mailbox(request.ref)) is None:
            raise NotFound(f"id: {request.tenant} has no mailbox {request.mailbox}. Add it with `put_mailbox`.")
        token = f"pl_{request.ref}.{secrets.token_hex(24)}"
        link = StoredLink(
            hash=hash_key(token),
            address=mailbox.address,
            return_url=request.return_url,
            expires=datetime.now(UTC) + self._life,
            keys=request.keys,
        )

        def add(record: MailboxLinks | None) -> MailboxLinks:
            record = record or MailboxLinks()
            return record.model_copy(update={"links": [*record.links, link][-_LINKS_KEPT:]})

        await self._records.change(_key(request.ref), add)
        return ConnectLink(url=f"{self.public_url}{PATH}/{token}", expires=link.expires)

    async def find(self, token: str) -> LiveLink:
        """Raises `NotFound`, in the same words whether or not the mailbox exists."""
        try:
            ref = MailboxRef.parse(token.removeprefix("pl_").rpartition(".")[0])
        except Invalid:
            raise NotFound(_DEAD) from None
        record = await self._records.get(_key(ref)) or MailboxLinks()
        wanted = hash_key(token)
        if (link := next((each for each in record.links if each.hash == wanted), None)) is None:
            raise NotFound(_DEAD)
        if link.is_used:
            raise NotFound(_USED)
        await self._registry.sync()
        mailbox, now = self._registry.mailbox(ref), datetime.now(UTC)
        keys = [self._registry.key(ref.tenant, key_id) for key_id in link.keys]
        is_revoked = any(key and key.revoked for key in keys)
        is_revoked |= any(self._registry.is_unmapped(ref.tenant, key_id) for key_id in link.keys)
        if mailbox is None or mailbox.address != link.address or link.expires <= now or is_revoked:
            raise NotFound(_DEAD)
        return LiveLink(ref, mailbox, link)

    @contextlib.asynccontextmanager
    async def attempt(self, ref: MailboxRef) -> AsyncIterator[None]:
        """Wait until no other attempt on the mailbox is under way, and count this one."""
        if self._under_way[ref.tenant] >= _AT_ONCE_PER_TENANT:
            raise RateLimited("Too many mailboxes are being connected at once. Try again in a minute.")
        mine = secrets.token_hex(8)

        def take(record: MailboxLinks | None) -> MailboxLinks:
            record, now = record or MailboxLinks(), datetime.now(UTC)
            if len(recent := [time for time in record.attempts if time > now - _HOUR]) >= _ATTEMPTS_PER_HOUR:
                raise RateLimited("There have been too many attempts to connect this mailbox. Try again in an hour.")
            if record.held_until > now:
                return record
            until = now + timedelta(seconds=ATTEMPT_SECONDS)
            return record.model_copy(update={"holder": mine, "held_until": until, "attempts": [*recent, now]})

        def release(record: MailboxLinks | None) -> MailboxLinks | None:
            return record.model_copy(update={"held_until": _NEVER}) if record and record.holder == mine else record

        self._under_way[ref.tenant] += 1
        try:
            while (await self._records.change(_key(ref), take) or MailboxLinks()).holder != mine:  # noqa: ASYNC110
                await asyncio.sleep(0.25)
            yield
        finally:
            self._under_way -= Counter([ref.tenant])
            with contextlib.suppress(Unavailable):  # The hold then ends by itself.
                await self._records.change(_key(ref), release)

    async def use_up(self, link: LiveLink) -> None:
        used = link.stored.model_copy(update={"is_used": True})

        def mark(record: MailboxLinks | None) -> MailboxLinks | None:
            if record is None:
                return None
            links = [used if each.hash == used.hash else each for each in record.links]
            return record.model_copy(update={"links": links})

        await self._records.change(_key(link.ref), mark)


def _key(mailbox: MailboxRef) -> str:
    return f"{mailbox}.connect.links"
