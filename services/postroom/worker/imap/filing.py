"""Flag, label, move, copy, append and erase mail in the open folder. Refused means that nothing was changed.

A bare EXPUNGE or CLOSE is never sent: it would also erase whatever another client has marked.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from imapclient import imap_utf7

from postroom.worker.imap.client import Client
from postroom.worker.imap.faults import PartlyDone, Refused, RefusedForGood
from postroom.worker.imap.fetched import DELETED
from postroom.worker.imap.folders import Folder, list_folders
from postroom.worker.imap.session import Session
from postroom.worker.imap.syntax import decode_name, fetch_items, string, uid_set, uids_in

GMAIL = "X-GM-EXT-1"
_UIDS_AT_ONCE = 500
"""RFC 7162 §4: a command line should stay under 8,192 bytes."""
_IDENTITY = fetch_items(2048, ("message-id", "date", "subject"))


class Filed(NamedTuple):
    uidvalidity: int | None
    """That of the folder in which the mail was filed."""
    new_uids: dict[int, int]
    """By old UID, as far as they are known."""
    warnings: list[str]


async def set_flags(session: Session, uids: Sequence[int], add: Sequence[str], remove: Sequence[str]) -> None:
    """A flag that the folder cannot keep is refused here: some servers would say OK and drop it."""
    assert session.selected
    if (storable := session.selected.permanent_flags) is not None:
        for name in [*add, *remove]:
            if name.startswith("\\") and name.lower() not in storable:
                raise RefusedForGood(
                    f"to change {name}", "[NOPERM] This login has no right to change it in this folder."
                )
        if "\\*" not in storable:
            if keyword := next((name for name in add if name.lower() not in storable), None):
                raise RefusedForGood(f"to set {keyword}", "[CANNOT] It keeps no keywords. Use \\Flagged, or a folder.")
            remove = [name for name in remove if name.lower() in storable]

    def work(some: bytes, client: Client) -> None:
        if add:
            client.add_flags(some, add, silent=True)
        if remove:
            client.remove_flags(some, remove, silent=True)

    await _in_batches(session, "to change the flags", uids, work)


async def set_labels(session: Session, uids: Sequence[int], add: Sequence[str], remove: Sequence[str]) -> None:
    for sign, labels in ((b"+", add), (b"-", remove)):
        listed = b"(%b)" % b" ".join(string(imap_utf7.encode(label)) for label in labels)
        for some in _batches(session, uids) if labels else ():
            with _changing():
                (await session.run((b"UID STORE", uid_set(some), sign + b"X-GM-LABELS", listed))).checked()


async def append(session: Session, folder: Folder, raw: bytes, flags: Sequence[str]) -> tuple[int, int] | None:
    def work(client: Client) -> str:
        client.append(folder.on_wire, raw, flags)
        return client.code("APPENDUID")

    with _changing():
        told = re.fullmatch(r"(\d+) (\d+)", await session.call("to save the mail", work))
    return (int(told[1]), int(told[2])) if told else None


async def refile(session: Session, uids: Sequence[int], target: Folder, *, keep: bool) -> Filed:
    """Yahoo pairs the old and new UIDs of several mails wrongly, so on any server the pairs are checked."""
    before = await _identities(session, uids) if len(uids) > 1 else {}
    filed = await _transfer(session, uids, target, keep=keep)
    if len(filed.new_uids) < 2:
        return filed
    after: dict[int, bytes] = {}
    with contextlib.suppress(Refused):  # The mail is filed, even if its new UIDs stay unknown.
        await session.select(target.on_wire)
        after = await _identities(session, list(filed.new_uids.values()))
    paired = {old: new for old, new in filed.new_uids.items() if old in before and before[old] == after.get(new)}
    taken = set(paired.values())
    unpaired: dict[bytes | None, list[int]] = {}
    for new in sorted(after.keys() - taken, reverse=True):
        unpaired.setdefault(after[new], []).append(new)
    for old in sorted(filed.new_uids.keys() - paired.keys()):
        if alike := unpaired.get(before.get(old)):
            paired[old] = alike.pop()
    return filed._replace(new_uids=paired if len(paired) == len(filed.new_uids) else {})


async def erase(session: Session, uids: Sequence[int]) -> list[str]:
    """Outside Trash, Spam and Drafts, Gmail's EXPUNGE only takes a label off, so there the mail goes through Trash."""
    assert session.selected
    if not session.offers(GMAIL):
        return await _expunge(session, uids)
    name, folders = session.selected.name, (await list_folders(session)).folders.values()
    if any(folder.on_wire == name and folder.marks & {"trash", "junk", "drafts"} for folder in folders):
        return await _expunge(session, uids)
    if not (trash := next((folder for folder in folders if "trash" in folder.marks), None)):
        raise RefusedForGood("to erase the mail", "[CANNOT] Gmail erases only in Trash. Turn on 'Show in IMAP' for it.")
    if not (moved := await _transfer(session, uids, trash, keep=False)).new_uids:
        return [f"Gmail did not say where the mail went, so it may still be in {trash.name}."]
    with _after_a_change():
        await session.select(trash.on_wire)
        return await _expunge(session, list(moved.new_uids.values()))


async def _transfer(session: Session, uids: Sequence[int], target: Folder, *, keep: bool) -> Filed:
    is_move, told = not keep and session.offers("MOVE"), []

    def work(some: bytes, client: Client) -> None:
        (client.move if is_move else client.copy)(some, target.on_wire)
        told.append(client.code("COPYUID"))

    await _in_batches(session, "to file the mail", uids, work)
    with _after_a_change():
        warnings = [] if keep or is_move else await _expunge(session, uids)
    uidvalidity, new = None, dict[int, int]()
    for found in re.finditer(r"(\d{1,19}) ([\d,:]+) ([\d,:]+)", "\n".join(told)):  # RFC 4315 §3
        uidvalidity = int(found[1])
        new.update(zip(uids_in(found[2], len(uids)), uids_in(found[3], len(uids)), strict=False))
    return Filed(uidvalidity, new, warnings)


async def _expunge(session: Session, uids: Sequence[int]) -> list[str]:
    assert session.selected
    await set_flags(session, uids, [DELETED], [])
    if not session.offers("UIDPLUS"):
        folder = decode_name(session.selected.name)
        return [f"The mail server cannot erase single mails, so the mail stays in {folder}, marked \\Deleted."]
    with _after_a_change():
        await _in_batches(session, "to erase the mail", uids, lambda some, client: client.uid_expunge(some))
    return []


async def _identities(session: Session, uids: Sequence[int]) -> dict[int, bytes]:
    found: dict[int, bytes] = {}
    for some in _batches(session, uids):
        found |= {uid: row.data or b"" for uid, row in (await session.fetch(some, _IDENTITY)).rows().items()}
    return found


async def _in_batches(
    session: Session, doing: str, uids: Sequence[int], work: Callable[[bytes, Client], object]
) -> None:
    for place, some in enumerate(_batches(session, uids)):
        with _after_a_change() if place else _changing():
            await session.call(doing, partial(work, uid_set(some)))


def _batches(session: Session, uids: Sequence[int]) -> list[Sequence[int]]:
    size = min(session.message_limit or _UIDS_AT_ONCE, _UIDS_AT_ONCE)
    return [uids[start : start + size] for start in range(0, len(uids), size)]


@contextlib.contextmanager
def _changing() -> Iterator[None]:
    """A lasting refusal of a change counts as CANNOT if the server gave no code that says more."""
    try:
        yield
    except RefusedForGood as refused:
        if refused.code in ("", "CLIENTBUG", "PARSE"):
            refused.code = "CANNOT"
        raise


@contextlib.contextmanager
def _after_a_change() -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise PartlyDone(str(refused)) from None
