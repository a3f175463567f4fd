"""Flag, move, copy and erase mail that agents can see, and no other."""

import re
import unicodedata
from itertools import chain

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Forbidden, Invalid
from postroom.contract.results import Role
from postroom.contract.scopes import Scope
from postroom.worker.actions.context import ActionContext, no_folder
from postroom.worker.actions.listing import normal_flag
from postroom.worker.confinement import is_opaque
from postroom.worker.imap.faults import Refused, RefusedForGood
from postroom.worker.imap.fetched import FLAGGED, SEEN
from postroom.worker.imap.folders import USUAL_NAMES, Folder
from postroom.worker.reader import OpenFolder


async def mark_seen(context: ActionContext, request: ask.SomeMail) -> get.Changed:
    return await _change(context, request, [SEEN], [])


async def mark_unseen(context: ActionContext, request: ask.SomeMail) -> get.Changed:
    return await _change(context, request, [], [SEEN])


async def flag(context: ActionContext, request: ask.SetFlags) -> get.Changed:
    add = [normal_flag(name, "add") for name in request.add]
    remove = [normal_flag(name, "remove") for name in request.remove]
    if both := {name.lower() for name in add} & {name.lower() for name in remove}:
        raise Invalid(f"remove: {min(both)} is also in add. Name it in one of them.")
    if not (labels := [*request.add_labels, *request.remove_labels]):
        return await _change(context, request, add if add or remove else [FLAGGED], remove)
    await _check_labels(context, labels)
    changed = await _change(context, request, add, remove)
    await (await context.connection()).set_labels(changed.uids, request.add_labels, request.remove_labels)
    return changed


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
    warnings = await (await context.connection()).erase(uids)
    return get.Changed(folder=opened.name, uidvalidity=opened.uidvalidity, uids=uids, warnings=warnings)


async def create_folder(context: ActionContext, request: ask.CreateFolder) -> get.FolderCreated:
    folders = await context.folders(fresh=True)
    found = folders.find(request.folder) or folders.find(folders.new(request.folder).name)
    if found and found.is_selectable:
        return get.FolderCreated(folder=found.name, created=False)
    try:
        return get.FolderCreated(folder=(await context.create(request.folder)).name, created=True)
    except RefusedForGood as refused:
        raise Invalid(f"folder: {refused}") from None


async def _named(context: ActionContext, request: ask.SomeMail) -> tuple[OpenFolder, list[int]]:
    return await context.visible(await context.folder(request.folder), request.uidvalidity, request.all_uids)


async def _change(context: ActionContext, request: ask.SomeMail, add: list[str], remove: list[str]) -> get.Changed:
    opened, uids = await _named(context, request)
    await (await context.connection()).set_flags(uids, add, remove)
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
    connection = await context.connection()
    context.has_changed = True
    try:
        filed = await (connection.copy if keep else connection.move)(uids, target)
    except Refused as refused:
        if refused.code in ("TRYCREATE", "NONEXISTENT"):
            raise no_folder(target.name) from None
        raise
    return _renumbered(done.model_copy(update={"warnings": filed.warnings}), filed.uidvalidity, filed.new_uids)


async def _check_labels(context: ActionContext, labels: list[str]) -> None:
    """A label is a folder too, and filing in Trash or a watched one has a scope or limit that `flag` does not check."""
    if context.confinement:
        raise Forbidden("A turn key cannot change labels.")
    if not (await context.connection()).has_labels:
        raise Invalid("Only Gmail has labels. Use a keyword in `add`, or a folder.")
    listed, settings = await context.folders(), context.settings
    names = [*listed.roles(settings.folders), *settings.watch, *chain(*USUAL_NAMES.values())]
    kept = {_label_key(name) for name in names}
    for label in labels:
        is_system = label.strip().startswith(("\\", "[", "^")) and label not in ("\\Important", "\\Starred")
        if is_system or _label_key(label) in kept:
            raise Invalid(f"The label {label!r} is a watched or special folder. Use `move`, `archive` or `trash`.")


def _label_key(name: str) -> str:
    """Gmail may take another case or punctuation for the same label."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


async def _check_scope(context: ActionContext, target: Folder) -> None:
    """Even a copy needs `delete`: on Gmail, a copy in Trash takes the mail out of every other folder."""
    role = (await context.folders()).roles(context.settings.folders).get(target.name)
    if context.confinement and (role == "sent" or is_opaque(target.name)):  # Other turn keys would see mail in Sent.
        raise Forbidden(f"A turn key cannot file mail in {target.name}. `folders` lists the others.")
    if (await context.folders()).is_trash(target, context.settings.folders):
        if Scope.DELETE not in context.scopes:
            raise Forbidden(f"{target.name} is the mailbox's Trash, and filing mail there needs the delete scope.")
    elif Scope.ORGANIZE not in context.scopes:
        raise Forbidden(f"Filing mail in {target.name} needs the organize scope. The delete scope allows only Trash.")


def _renumbered(done: get.Refiled, uidvalidity: int | None, new: dict[int, int]) -> get.Refiled:
    if not (uids := [uid for uid in done.uids if uid in new]):
        return done
    new_uids = [new[uid] for uid in uids]
    only = new_uids[0] if len(new_uids) == 1 else None
    return done.model_copy(update={"uids": uids, "new_uidvalidity": uidvalidity, "new_uids": new_uids, "new_uid": only})
