"""List mail, newest first and without bodies. Filters apply before the limit, and a call does bounded work."""

from collections.abc import Awaitable, Callable

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Invalid
from postroom.contract.message import Message
from postroom.contract.wire import MAX_PAYLOAD
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.scan import Scan
from postroom.worker.imap.fetched import SYSTEM_FLAGS
from postroom.worker.imap.query import EVERYTHING, Query, unread_query
from postroom.worker.reader import Mail
from postroom.worker.visibility import is_work

ANSWER_BYTES = MAX_PAYLOAD - 4096


def size_of(message: Message) -> int:
    return len(message.__pydantic_serializer__.to_json(message)) + 1


def normal_flag(name: str, field: str) -> str:
    known = next((each for each in SYSTEM_FLAGS if each.lower() == name.lower()), None)
    if name.startswith("\\") and not known:
        raise Invalid(f"{field}: {name} is not a flag. Use {', '.join(SYSTEM_FLAGS)}, or a keyword with no backslash.")
    return known or name


class Page:
    """The mails of one answer, from one folder or from several."""

    def __init__(self, limit: int) -> None:
        self.messages: list[Message] = []
        self._limit, self._room = limit, ANSWER_BYTES

    async def fill(
        self, scan: Scan, before_uid: int | None, shown: Callable[[Mail], Awaitable[Message | None]] | None = None
    ) -> int | None:
        """Add the scan's mails, or what `shown` makes of them. Gives the UID below which the folder has more."""
        last = None
        # One more than is given shows whether there is a next page, without betraying that hidden mail matched.
        async for mail in scan.mails(self._limit + 1 - len(self.messages), before_uid):
            if message := await shown(mail) if shown else mail.message:
                self._room -= size_of(message)
                if len(self.messages) == self._limit or self._room < 0:
                    return last or mail.uid + 1
                self.messages.append(message)
                last = mail.uid
        return scan.stopped_at


async def list_unread(context: ActionContext, request: ask.ListMail) -> get.Listing:
    return await _page(context, request, unread_query(context.settings.since), is_work)


async def list_messages(context: ActionContext, request: ask.ListMail) -> get.Listing:
    return await _page(context, request, EVERYTHING)


async def _page(
    context: ActionContext,
    request: ask.ListMail,
    query: Query,
    is_wanted: Callable[[int], bool] | None = None,
) -> get.Listing:
    opened = await context.open(await context.folder(request.folder), request.uidvalidity)
    page = Page(request.limit)
    following = await page.fill(Scan(context, opened, query, is_wanted or opened.shows), request.before_uid)
    return get.Listing(messages=page.messages, next=following)
