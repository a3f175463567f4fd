"""Say what a mailbox has: its folders, counts and quota. Hidden mail is in no count."""

import contextlib
from typing import Any

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.wire import MAX_PAYLOAD
from postroom.runtime.secret import NoSecret
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.scan import Scan
from postroom.worker.imap.faults import Refused, ServerFault
from postroom.worker.visibility import admits_all, is_work
from postroom.worker.watching.follower import unread_criteria


async def folders(context: ActionContext, _: ask.InMailbox) -> get.Folders:
    catalogue = await context.catalogue(fresh=True)
    roles = catalogue.roles(context.settings.folders)
    listed, room = list[get.FolderInfo](), MAX_PAYLOAD - 1024
    for name in sorted(catalogue.folders, key=lambda name: (name != "INBOX", name not in roles, name)):
        folder = catalogue.folders[name]
        info = get.FolderInfo(
            name=name, role=roles.get(name), delimiter=folder.delimiter, selectable=folder.is_selectable
        )
        if (room := room - len(info.model_dump_json().encode()) - 1) < 0:
            return get.Folders(folders=listed, truncated=True)
        listed.append(info)
    return get.Folders(folders=listed)


async def has_unread(context: ActionContext, request: ask.InFolder) -> get.Unread:
    opened = await context.open(await context.folder(request.folder))
    scan = Scan(context, opened, [unread_criteria(context.settings)], is_work)
    count = await scan.count()
    if scan.stopped_at and not count:
        raise Unavailable("The folder is large, and is still being counted. Ask again: the count goes on from here.")
    return get.Unread(unread=count > 0, count=count)


async def status(context: ActionContext, request: ask.InFolder) -> get.FolderStatus:
    counts: dict[str, Any] = {"folder": request.folder}
    cause = None
    try:
        counts = await _counts(context, request.folder)
    except (ServerFault, NoSecret, Unavailable, RateLimited) as fault:
        context.account.note(fault)
        cause = str(fault)
    state, reason = context.mailbox.state, context.mailbox.reason
    if state == "starting":
        state, reason = "unreachable", "The mailbox's watcher is still connecting."
    return get.FolderStatus(mailbox=context.account.ref.mailbox, state=state, reason=reason or cause, **counts)


async def _counts(context: ActionContext, folder: str) -> dict[str, Any]:
    opened = await context.open(await context.folder(folder))
    selected = (await context.session()).selected
    scans = {"unread": Scan(context, opened, [unread_criteria(context.settings)], is_work)}
    if not admits_all(context.settings):
        scans["messages"] = Scan(context, opened, [], opened.shows)
    counts = {"folder": opened.name, "uidvalidity": opened.uidvalidity, "messages": selected and selected.exists}
    for name, scan in scans.items():
        count = await scan.count()
        counts[name] = None if scan.stopped_at else count
    return counts


async def quota(context: ActionContext, _: ask.InMailbox) -> get.Quota:
    session = await context.session()
    found: dict[str, int] = {}
    if session.offers("QUOTA"):
        with contextlib.suppress(Refused):
            quotas = await session.call("to tell the quota", lambda client: client.get_quota("INBOX"))
            for each in sorted(quotas, key=lambda each: each.usage - each.limit):  # The tightest comes last.
                if each.resource.upper() == "STORAGE":  # RFC 9208 §5.1: in units of 1,024 bytes.
                    found |= {"used_bytes": each.usage * 1024, "limit_bytes": each.limit * 1024}
                elif each.resource.upper() == "MESSAGE" and admits_all(context.settings):
                    found |= {"used_messages": each.usage, "limit_messages": each.limit}
    return get.Quota(**found)
