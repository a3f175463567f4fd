"""List and search, newest first and without bodies. Filters apply before the limit, and a call does bounded work."""

from collections.abc import Callable

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Invalid
from postroom.contract.message import Message
from postroom.contract.wire import MAX_PAYLOAD
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.scan import Scan
from postroom.worker.imap.faults import Refused
from postroom.worker.imap.fetched import ANSWERED, FLAGGED, SEEN, SYSTEM_FLAGS
from postroom.worker.imap.query import EVERYTHING, Query, unread_query
from postroom.worker.visibility import is_work

ANSWER_BYTES = MAX_PAYLOAD - 4096


def size_of(message: Message) -> int:
    return len(message.__pydantic_serializer__.to_json(message)) + 1


def normal_flag(name: str, field: str) -> str:
    known = next((each for each in SYSTEM_FLAGS if each.lower() == name.lower()), None)
    if name.startswith("\\") and not known:
        raise Invalid(f"{field}: {name} is not a flag. Use {', '.join(SYSTEM_FLAGS)}, or a keyword with no backslash.")
    return known or name


def query_of(request: ask.Search) -> Query:
    named = {SEEN: None if request.unread is None else not request.unread}
    named |= {FLAGGED: request.flagged, ANSWERED: request.answered}
    flags = [*request.flags, *(name for name, is_set in named.items() if is_set)]
    without_flags = [*request.without_flags, *(name for name, is_set in named.items() if is_set is False)]
    message_id = (request.message_id or "").strip()
    return Query(
        **request.model_dump(include={"from_", "to", "subject", "text", "since", "before"}, by_alias=False),
        headers=request.header | ({"message-id": message_id} if message_id else {}),
        flags=[normal_flag(name, "flags") for name in flags],
        without_flags=[normal_flag(name, "without_flags") for name in without_flags],
    )


async def list_unread(context: ActionContext, request: ask.ListMail) -> get.Listing:
    return await _page(context, request, unread_query(context.settings.since), is_work)


async def list_messages(context: ActionContext, request: ask.ListMail) -> get.Listing:
    return await _page(context, request, EVERYTHING)


async def search(context: ActionContext, request: ask.Search) -> get.Listing:
    try:
        return await _page(context, request, query_of(request))
    except Refused as refused:
        if refused.may_pass:
            raise
        raise Invalid(f"{refused} Search with fewer or plainer terms.") from None


async def _page(
    context: ActionContext,
    request: ask.ListMail,
    query: Query,
    is_wanted: Callable[[int], bool] | None = None,
) -> get.Listing:
    opened = await context.open(await context.folder(request.folder), request.uidvalidity)
    scan = Scan(context, opened, query, is_wanted or opened.shows)
    page: list[Message] = []
    room = ANSWER_BYTES
    # One more than is given shows whether there is a next page, without betraying that hidden mail matched.
    async for mail in scan.mails(request.limit + 1, request.before_uid):
        if len(page) == request.limit or (room := room - size_of(mail.message)) < 0:
            return get.Listing(messages=page, next=page[-1].uid)
        page.append(mail.message)
    return get.Listing(messages=page, next=scan.stopped_at)
