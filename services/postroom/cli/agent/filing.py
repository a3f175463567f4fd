"""The commands that flag and file mail. Each takes a UID set, and says which of its mails it changed."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import typer

from postroom.cli import output, session
from postroom.cli.arguments import AtUid, InMailbox, Uids, flag_names, uid_ranges, uid_set
from postroom.client import Mailbox
from postroom.contract.errors import NotFound, PostroomError
from postroom.contract.requests import MAX_UIDS
from postroom.contract.results import Changed, Refiled

Method = Callable[..., Awaitable[Changed]]
Destination = Annotated[str, typer.Argument(metavar="FOLDER", show_default=False, help="The folder to put it in.")]


def _command(method: Method, did: str, summary: str, example: str) -> Callable[..., Awaitable[None]]:
    """A command that takes a UID set, and a folder too if its method does."""

    async def in_place(uids: Uids, where: AtUid) -> None:
        await _change(method, did, uids, where)

    async def refile(uids: Uids, to_folder: Destination, where: AtUid) -> None:
        await _change(method, did, uids, where, to_folder=to_folder)

    command = refile if method in (Mailbox.move, Mailbox.copy) else in_place
    command.__doc__ = f"{summary}\n\nExamples:\n  postroom {example}"
    return command


# fmt: off
seen = _command(Mailbox.mark_seen, "Marked as read",
    "Mark mail as read. That ticks it off: it leaves `postroom list`.", "seen 1,2-3")
unseen = _command(Mailbox.mark_unseen, "Marked as unread",
    "Mark mail as unread, which puts it back in `postroom list`.", "unseen 1")
move = _command(Mailbox.move, "Moved", "Move mail to another folder, where it has new UIDs.", "move 1,3 Archive")
copy = _command(Mailbox.copy, "Copied", "Copy mail to another folder.", "copy 1-3 Archive")
archive = _command(Mailbox.archive, "Moved",
    "Move mail to the Archive folder, whatever the server calls it.", "archive 1-3")
junk = _command(Mailbox.junk, "Moved", "Move mail to the Junk folder, whatever the server calls it.", "junk 2")
trash = _command(Mailbox.trash, "Moved", "Move mail to the Trash folder. It needs the delete scope.", "trash 2")
expunge = _command(Mailbox.expunge, "Erased",
    "Erase the named mails for good, and no others. It needs the delete scope.", "expunge 1 --folder Trash")
# fmt: on


async def flag(
    uids: Uids,
    where: AtUid,
    add: Annotated[list[str] | None, typer.Option(help="seen, answered, flagged, deleted, draft or a keyword.")] = None,
    remove: Annotated[list[str] | None, typer.Option(help="Flags to take away.")] = None,
    unflag: Annotated[bool, typer.Option("--unflag", help="The same as --remove flagged.")] = False,
    add_label: Annotated[list[str] | None, typer.Option(help="One of Gmail's labels.")] = None,
    remove_label: Annotated[list[str] | None, typer.Option(help="A label to take away.")] = None,
) -> None:
    """Add or remove flags and keywords. With no option, star the mail.

    Examples:
      postroom flag 1
      postroom flag 1-3 --add invoice,seen --remove flagged
    """
    removed = flag_names(remove) + ["\\Flagged"] * unflag
    labels = {"add_labels": add_label, "remove_labels": remove_label}
    await _change(Mailbox.flag, "Changed the flags of", uids, where, add=flag_names(add), remove=removed, **labels)


async def create(name: Annotated[str, typer.Argument(metavar="FOLDER", show_default=False)], where: InMailbox) -> None:
    """Create a folder. It is no error if it exists.

    Examples:
      postroom create Invoices
    """
    async with session.agent(where.name) as client:
        made = await client.create_folder(name)
    output.show(made, f"Created {made.folder}." if made.created else f"{made.folder} exists already.")


async def _change(method: Method, did: str, uids: list[str], where: AtUid, **fields: Any) -> None:
    wanted, place = uid_set(uids), where.place
    done: list[Changed] = []
    async with session.agent(where.name) as client:
        with output.progress("Working") as advance:
            for start in range(0, len(wanted), MAX_UIDS):
                try:
                    done.append(await method(client, wanted[start : start + MAX_UIDS], **fields, **place))
                    place["uidvalidity"] = done[0].uidvalidity
                except NotFound:
                    if not done and start + MAX_UIDS >= len(wanted):
                        raise
                except PostroomError:
                    if done:
                        output.note(f"Before the error: {_summary(did, _joined(done))}")
                    raise
                advance(start + MAX_UIDS, len(wanted))
    result = _joined(done)
    output.show(result, _summary(did, result))
    for warning in result.warnings:
        output.note(f"Warning: {warning}")


def _joined(batches: list[Changed]) -> Changed:
    whole: dict[str, object] = {
        "uids": [uid for batch in batches for uid in batch.uids],
        "warnings": list(dict.fromkeys(warning for batch in batches for warning in batch.warnings)),
    }
    if len(refiled := [batch for batch in batches if isinstance(batch, Refiled)]) > 1:
        told = all(batch.new_uids for batch in refiled)
        whole |= {
            "new_uid": None,
            "new_uids": [uid for each in refiled for uid in each.new_uids or ()] if told else None,
        }
    return batches[0].model_copy(update=whole)


def _summary(did: str, result: Changed) -> str:
    text = f"{did} {uid_ranges(result.uids)}"
    if isinstance(result, Refiled):
        text += f" to {result.to_folder}" + (f", as {uid_ranges(result.new_uids)}" if result.new_uids else "")
    return f"{text}."
