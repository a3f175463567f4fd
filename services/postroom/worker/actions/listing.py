"""List and search, newest first and without bodies. Filters apply before the limit, and a call does bounded work."""

from collections.abc import Callable, Sequence

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Invalid
from postroom.contract.message import Message
from postroom.contract.wire import MAX_PAYLOAD
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.scan import Scan
from postroom.worker.imap.faults import Refused
from postroom.worker.imap.syntax import day, flag, string
from postroom.worker.visibility import is_work
from postroom.worker.watching.follower import unread_criteria

ANSWER_BYTES = MAX_PAYLOAD - 4096
SYSTEM_FLAGS = ("\\Seen", "\\Answered", "\\Flagged", "\\Deleted", "\\Draft")


def size_of(message: Message) -> int:
    return len(message.__pydantic_serializer__.to_json(message)) + 1


def normal_flag(name: str, field: str) -> str:
    known = next((each for each in SYSTEM_FLAGS if each.lower() == name.lower()), None)
    if name.startswith("\\") and not known:
        raise Invalid(f"{field}: {name} is not a flag. Use {', '.join(SYSTEM_FLAGS)}, or a keyword with no backslash.")
    return known or flag(name).decode()


def criteria_of(request: ask.Search) -> list[bytes]:
    words: list[bytes] = []
    texts = {b"FROM": request.from_, b"TO": request.to, b"SUBJECT": request.subject, b"TEXT": request.text}
    for key, text in (texts | {b"HEADER Message-ID": request.message_id}).items():
        if text and text.strip():
            words += [key, string(text.strip())]
    for name, text in request.header.items():
        words += [b"HEADER", string(name), string(text)]
    for key, when in ((b"SINCE", request.since), (b"BEFORE", request.before)):
        if when:
            words += [key, day(when)]
    wanted = [(normal_flag(name, "flags"), True) for name in request.flags]
    wanted += [(normal_flag(name, "without_flags"), False) for name in request.without_flags]
    is_seen = None if request.unread is None else not request.unread
    named = (("\\Seen", is_seen), ("\\Flagged", request.flagged), ("\\Answered", request.answered))
    for name, is_set in [*wanted, *(each for each in named if each[1] is not None)]:
        key = name[1:].upper().encode() if name in SYSTEM_FLAGS else b"KEYWORD " + flag(name)
        words.append(key if is_set else b"UN" + key)
    return words


async def list_unread(context: ActionContext, request: ask.ListMail) -> get.Listing:
    return await _page(context, request, [unread_criteria(context.settings)], is_work)


async def list_messages(context: ActionContext, request: ask.ListMail) -> get.Listing:
    return await _page(context, request, [])


async def search(context: ActionContext, request: ask.Search) -> get.Listing:
    try:
        return await _page(context, request, criteria_of(request))
    except Refused as refused:
        if refused.may_pass:
            raise
        raise Invalid(f"{refused} Search with fewer or plainer terms.") from None


async def _page(
    context: ActionContext,
    request: ask.ListMail,
    criteria: Sequence[bytes],
    is_wanted: Callable[[int], bool] | None = None,
) -> get.Listing:
    opened = await context.open(await context.folder(request.folder), request.uidvalidity)
    scan = Scan(context, opened, criteria, is_wanted or opened.shows)
    page: list[Message] = []
    room = ANSWER_BYTES
    # One more than is given shows whether there is a next page, without betraying that hidden mail matched.
    async for mail in scan.mails(request.limit + 1, request.before_uid):
        if len(page) == request.limit or (room := room - size_of(mail.message)) < 0:
            return get.Listing(messages=page, next=page[-1].uid)
        page.append(mail.message)
    return get.Listing(messages=page, next=scan.stopped_at)
