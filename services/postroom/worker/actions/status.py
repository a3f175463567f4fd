"""Say what a mailbox has: its folders, counts and quota. Hidden mail is in no count."""

from typing import Any

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import RateLimited, Unavailable
from postroom.contract.pages import fitting
from postroom.contract.wire import MAX_PAYLOAD
from postroom.runtime.secret import NoSecret
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.scan import Scan
from postroom.worker.confinement import is_opaque
from postroom.worker.imap.faults import ServerFault
from postroom.worker.imap.query import EVERYTHING, unread_query
from postroom.worker.visibility import admits_all, is_work


async def folders(context: ActionContext, _: ask.InMailbox) -> get.Folders:
    found = await context.folders(fresh=True)
    roles = found.roles(context.settings.folders)
    listed = [
        get.FolderInfo(name=name, role=roles.get(name), delimiter=folder.delimiter, selectable=folder.is_selectable)
        for name, folder in found.folders.items()
        if name in roles or not (context.confinement and is_opaque(name))
    ]
    listed.sort(key=lambda each: (each.name != "INBOX", each.role is None, each.name))
    shown = fitting(listed, MAX_PAYLOAD - 1024)
    return get.Folders(folders=shown, truncated=len(shown) < len(listed))


async def has_unread(context: ActionContext, request: ask.InFolder) -> get.Unread:
    opened = await context.open(await context.folder(request.folder))
    scan = Scan(context, opened, unread_query(context.settings.since), is_work)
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
    state, reason = context.mailbox.state, context.mailbox.full_reason()
    if state == "starting":
        state, reason = "unreachable", "The mailbox's watcher is still connecting."
    reason = None if context.confinement else reason or cause  # It may name a folder, or quote the server.
    if not context.confinement and admits_all(context.settings):  # It names senders, so all must be visible.
        counts["advice"] = context.account.relay_advice
    return get.FolderStatus(mailbox=context.account.ref.mailbox, state=state, reason=reason, **counts)


async def _counts(context: ActionContext, folder: str) -> dict[str, Any]:
    opened = await context.open(await context.folder(folder))
    selected = (await context.connection()).selected
    scans = {"unread": Scan(context, opened, unread_query(context.settings.since), is_work)}
    if not opened.shows_all:
        scans["messages"] = Scan(context, opened, EVERYTHING, opened.shows)
    counts = {"folder": opened.name, "uidvalidity": opened.uidvalidity, "messages": selected and selected.exists}
    for name, scan in scans.items():
        count = await scan.count()
        counts[name] = None if scan.stopped_at else count
    return counts


async def quota(context: ActionContext, _: ask.InMailbox) -> get.Quota:
    told = await (await context.connection()).quota()
    return told if admits_all(context.settings) else get.Quota(used_bytes=told.used_bytes, limit_bytes=told.limit_bytes)
