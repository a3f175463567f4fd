"""Flag, move, copy and erase mail that agents can see, and no other.

A bare EXPUNGE or CLOSE is never sent: it would also erase whatever another client has marked.
"""

import re
from collections.abc import Sequence

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Forbidden, Invalid
from postroom.contract.results import Role
from postroom.contract.scopes import Scope
from postroom.worker.actions.context import ActionContext, no_folder
from postroom.worker.actions.listing import normal_flag
from postroom.worker.imap.client import Client
from postroom.worker.imap.faults import Refused
from postroom.worker.imap.folders import Folder
from postroom.worker.imap.session import Session
from postroom.worker.imap.syntax import uid_set, uids_in
from postroom.worker.reader import OpenFolder

DELETED = "\\Deleted"
_UIDS_AT_ONCE = 500
"""RFC 7162 §4: a command line should stay under 8,192 bytes."""
_LEFT = "The mail server cannot erase single mails, so the mail stays in {}, marked \\Deleted."


async def mark_seen(context: ActionContext, request: ask.SomeMail) -> get.Changed:
    return await _change(context, request, ["\\Seen"], [])


async def mark_unseen(context: ActionContext, request: ask.SomeMail) -> get.Changed:
    return await _change(context, request, [], ["\\Seen"])


async def flag(context: ActionContext, request: ask.SetFlags) -> get.Changed:
    add = [normal_flag(name, "add") for name in request.add]
    remove = [normal_flag(name, "remove") for name in request.remove]
    if both := {name.lower() for name in add} & {name.lower() for name in remove}:
        raise Invalid(f"remove: {min(both)} is also in add. Name it in one of them.")
    return await _change(context, request, add if add or remove else ["\\Flagged"], remove)


async def move(context: ActionContext, request: ask.Refile) -> get.Refiled:
    return await _refile(context, request, request.to_folder)


async def copy(context: ActionContext, request: ask.Refile) -> get.Refiled:
    return await _refile(context, request, request.to_folder, keep=True)


async def archive(context: ActionContext, request: ask.SomeMail) -> get.Refiled:
    return await _refile(context, request, role="archive")


async def junk(context: ActionContext, request: ask.SomeMail) -> get.Refiled:
    return await _refile(context, request, role="junk")


async def trash(context: ActionContext, request: ask.SomeMail) -> get.Refiled:
    return await _refile(context, request, role="trash")


async def expunge(context: ActionContext, request: ask.SomeMail) -> get.Changed:
    opened, uids = await _named(context, request)
    context.has_changed = True
    warnings = await erase(await context.session(), opened, uids)
    return get.Changed(folder=opened.name, uidvalidity=opened.uidvalidity, uids=uids, warnings=warnings)


async def create_folder(context: ActionContext, request: ask.CreateFolder) -> get.FolderCreated:
    catalogue = await context.catalogue(fresh=True)
    found = catalogue.find(request.folder) or catalogue.find(catalogue.new(request.folder).name)
    if found and found.is_selectable:
        return get.FolderCreated(folder=found.name, created=False)
    try:
        return get.FolderCreated(folder=(await context.create(request.folder)).name, created=True)
    except Refused as refused:
        if refused.may_pass:
            raise
        raise Invalid(f"folder: {refused}") from None


async def store(session: Session, uids: list[int], add: Sequence[str], remove: Sequence[str]) -> None:
    def work(client: Client) -> None:
        for some in _sets(uids):
            if add:
                client.add_flags(some, add, silent=True)
            if remove:
                client.remove_flags(some, remove, silent=True)

    await session.call("to change the flags", work)


async def erase(session: Session, opened: OpenFolder, uids: list[int]) -> list[str]:
    """Returns a warning if the mail could only be marked."""
    await store(session, uids, [DELETED], [])
    if not session.offers("UIDPLUS"):
        return [_LEFT.format(opened.name)]
    await session.call("to erase the mail", lambda client: [client.uid_expunge(some) for some in _sets(uids)])
    return []


async def _named(context: ActionContext, request: ask.SomeMail) -> tuple[OpenFolder, list[int]]:
    return await context.visible(await context.folder(request.folder), request.uidvalidity, request.all_uids)


async def _change(context: ActionContext, request: ask.SomeMail, add: list[str], remove: list[str]) -> get.Changed:
    opened, uids = await _named(context, request)
    await store(await context.session(), uids, add, remove)
    return get.Changed(folder=opened.name, uidvalidity=opened.uidvalidity, uids=uids)


async def _refile(
    context: ActionContext, request: ask.SomeMail, name: str = "", *, role: Role | None = None, keep: bool = False
) -> get.Refiled:
    opened, uids = await _named(context, request)
    target = await (context.special_or_new(role) if role else context.folder(name))
    await _check_scope(context, target)
    done = get.Refiled(folder=opened.name, uidvalidity=opened.uidvalidity, uids=uids, to_folder=target.name)
    if target.name == opened.name and not keep:  # Moving it would only give it a new UID, and a second event.
        return _renumbered(done, opened.uidvalidity, dict(zip(uids, uids, strict=True)))
    session = await context.session()
    is_move = not keep and session.offers("MOVE")

    def transfer(client: Client) -> str:
        for some in _sets(uids):
            (client.move if is_move else client.copy)(some, target.on_wire)
        return client.code("COPYUID")

    context.has_changed = True
    try:
        told = await session.call("to file the mail", transfer)
    except Refused as refused:
        if refused.code in ("TRYCREATE", "NONEXISTENT"):
            raise no_folder(target.name) from None
        raise
    if not (keep or is_move):
        done = done.model_copy(update={"warnings": await erase(session, opened, uids)})
    return _renumbered(done, *_new_uids(told, len(uids)))


async def _check_scope(context: ActionContext, target: Folder) -> None:
    """Even a copy needs `delete`: on Gmail, a copy in Trash takes the mail out of every other folder."""
    if (await context.catalogue()).is_trash(target, context.settings.folders):
        if Scope.DELETE not in context.scopes:
            raise Forbidden(f"{target.name} is the mailbox's Trash, and filing mail there needs the delete scope.")
    elif Scope.ORGANIZE not in context.scopes:
        raise Forbidden(f"Filing mail in {target.name} needs the organize scope. The delete scope allows only Trash.")


def _new_uids(told: str, count: int) -> tuple[int | None, dict[int, int]]:
    """RFC 4315 §3: each COPYUID names the target's UIDVALIDITY, the old UIDs and the new."""
    uidvalidity, new = None, dict[int, int]()
    for found in re.finditer(r"(\d{1,19}) ([\d,:]+) ([\d,:]+)", told):
        uidvalidity = int(found[1])
        new.update(zip(uids_in(found[2], count), uids_in(found[3], count), strict=False))
    return uidvalidity, new


def _renumbered(done: get.Refiled, uidvalidity: int | None, new: dict[int, int]) -> get.Refiled:
    if not (uids := [uid for uid in done.uids if uid in new]):
        return done
    new_uids = [new[uid] for uid in uids]
    only = new_uids[0] if len(new_uids) == 1 else None
    return done.model_copy(update={"uids": uids, "new_uidvalidity": uidvalidity, "new_uids": new_uids, "new_uid": only})


def _sets(uids: list[int]) -> list[bytes]:
    return [uid_set(uids[start : start + _UIDS_AT_ONCE]) for start in range(0, len(uids), _UIDS_AT_ONCE)]
