"""Look once for the mail that `wait_for_mail` awaits. The waiting is policy's, so it outlasts a hand-over."""

import contextlib
from datetime import UTC, datetime, timedelta

from postroom.contract.addresses import comparable
from postroom.contract.errors import NotFound, StaleUid
from postroom.contract.intake import is_own
from postroom.contract.internal import LookedForMail, LookForMail
from postroom.contract.message import Message
from postroom.contract.requests import WaitForMail
from postroom.mail.reading import ReadOptions
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.reading import read
from postroom.worker.imap.connection import HEADERS_AT_ONCE
from postroom.worker.imap.folders import Folder
from postroom.worker.imap.query import arrived_query
from postroom.worker.reader import Mail
from postroom.worker.threads.members import read_thread
from postroom.worker.threads.naming import with_thread_ids
from postroom.worker.visibility import is_unread, is_work

_LOOK_BACK = timedelta(minutes=5)
_NEVER = datetime.min.replace(tzinfo=UTC)
_ENVELOPE_HEADERS = ("delivered-to", "x-original-to")


async def look_for_mail(context: ActionContext, request: LookForMail) -> LookedForMail:
    looked = await (_in_thread if request.wanted.thread_id else _in_folders)(context, request)
    if not (found := looked.message):
        return looked
    with contextlib.suppress(NotFound, StaleUid):
        folder = await context.folder(found.folder or "")
        _, mail = await read(context, folder, found.uidvalidity, found.uid or 0, ReadOptions())
        return LookedForMail(message=(await with_thread_ids(context, [mail.message]))[0])
    return LookedForMail(is_finished=False)  # It has just been moved, and the next look finds it there.


def matches(wanted: WaitForMail, mail: Message) -> bool:
    envelope = [mail.headers[name].strip("<> ") for name in _ENVELOPE_HEADERS if name in mail.headers]
    return (
        _names_one(wanted.to, [*mail.to, *mail.cc, *envelope])
        and _names_one(wanted.from_, [*mail.from_, mail.correspondent or ""])
        and (wanted.subject or "").strip().casefold() in mail.subject.casefold()
    )


def _names_one(term: str | None, addresses: list[str]) -> bool:
    """A whole address or local part, or a domain and those below it. Anyone can have one that contains the term."""
    if not (term := (term or "").strip().rpartition("<")[2].strip("@>").lower()):
        return True
    if "@" in term:
        return not {term, comparable(term)}.isdisjoint(map(str.lower, addresses))
    if "+" in term or "." not in term:
        return any(each.lower().startswith(f"{term}@") for each in addresses)
    return any(each.lower().endswith((f"@{term}", f".{term}")) for each in addresses)


async def _in_thread(context: ActionContext, request: LookForMail) -> LookedForMail:
    """An unknown thread is no error: the agent's mail that begins it may still be on its way."""
    wanted = request.wanted
    folder = wanted.folder and (await context.folder(wanted.folder)).name
    for mail, message in (await read_thread(context, wanted.thread_id or "")).members:
        is_new = _arrived_after(context, message, mail.arrived, wanted.after or request.began)
        is_awaited = is_new or (wanted.after is None and is_unread(message.flags))
        came_in = folder in (None, mail.folder) and not is_own(context.settings, message)
        if is_awaited and came_in and matches(wanted, message):
            return LookedForMail(message=message)
    return LookedForMail()


async def _in_folders(context: ActionContext, request: LookForMail) -> LookedForMail:
    checked, found = dict(request.checked), list[Mail]()
    for folder in await _folders(context, request.wanted):
        if mail := await _first_in(context, folder, request, checked):
            found.append(mail)
        elif context.is_late:
            return LookedForMail(checked=checked, is_finished=False)
    first = min(found, key=lambda mail: mail.arrived or _NEVER, default=None)
    return LookedForMail(message=first and first.message, checked=checked)


async def _folders(context: ActionContext, wanted: WaitForMail) -> list[Folder]:
    """Archive too, because another agent may have filed the mail before this one asks."""
    if wanted.folder:
        return [await context.folder(wanted.folder)]
    listed, settings = await context.folders(), context.settings
    found = [*map(listed.find, ("INBOX", *settings.watch)), listed.special("archive", settings.folders)]
    return list(dict.fromkeys(folder for folder in found if folder and folder.is_selectable))


async def _first_in(
    context: ActionContext, folder: Folder, request: LookForMail, checked: dict[str, tuple[int, int]]
) -> Mail | None:
    """It moves `checked` past the mail that does not match, so that no later look reads that again."""
    after = request.wanted.after or request.began - _LOOK_BACK
    opened, connection = await context.open(folder), await context.connection()
    uidvalidity, last = checked.get(folder.name, (None, 0))
    windows = connection.search(arrived_query(after), after_uid=last if uidvalidity == opened.uidvalidity else 0)
    uids = sorted([uid async for window in windows for uid in window.uids])
    for start in range(0, len(uids), HEADERS_AT_ONCE):
        some = uids[start : start + HEADERS_AT_ONCE]
        arrivals = await connection.arrivals(some)
        recent = sorted((time, uid) for uid, time in arrivals.items() if time >= after.replace(microsecond=0))
        async for mail in context.headers(opened, [uid for _, uid in recent]):
            is_new = _arrived_after(context, mail.message, mail.arrived, after)
            if is_new and mail.is_visible and is_work(mail.visibility) and matches(request.wanted, mail.message):
                return mail
        checked[folder.name] = opened.uidvalidity, some[-1]
        if context.is_late:
            break
    return None


def _arrived_after(context: ActionContext, mail: Message, arrived: datetime | None, after: datetime) -> bool:
    """A server tells only the second. A mail of the same second counts, unless this worker had seen it by then."""
    if not arrived or arrived < after.replace(microsecond=0):
        return False
    index = context.reader.open_folder(context.account, mail.folder or "", mail.uidvalidity or 0, None).index
    return not index.had_seen(mail.uid or 0, after.timestamp())
