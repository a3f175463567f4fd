"""Thread indexes for a turn key. Any header can join a mail to other people's thread, so the mailbox's own would tell
of their mail.

The turn's thread keeps its id and its mails. All others are worked out afresh from the mail that the key can see.
"""

import asyncio
import contextlib

from postroom.contract.errors import NotFound, StaleUid, Unavailable
from postroom.mail.thread_links import links_in
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.scan import Scan
from postroom.worker.confinement import is_opaque
from postroom.worker.imap.connection import HEADERS_AT_ONCE
from postroom.worker.imap.query import EVERYTHING
from postroom.worker.threads.catch_up import MAX_FOLDERS, current_index
from postroom.worker.threads.index import FolderId, FolderIndex, NewMail, ThreadIndex, new_mail


async def turn_index(context: ActionContext) -> ThreadIndex:
    """The turn's thread alone, under the names that the key has for the folders. Its mails are not judged yet."""
    if not (context.confinement and context.confinement.thread_id):
        return ThreadIndex()
    await context.close()
    unconfined = context.detached()
    try:
        whole = await unconfined.once_more_if_broken(lambda: current_index(unconfined))
    finally:
        await unconfined.close()
    return whole.only(context.confinement.thread_id, await context.shown_names())


async def correspondent_index(context: ActionContext) -> ThreadIndex:
    """All the mail that the key can see, up to the newest few thousand of each folder."""
    turn, mails = await turn_index(context), list[NewMail]()
    folders = [each for each in (await context.folders(fresh=True)).folders.values() if each.is_selectable]
    for folder in sorted(folders, key=lambda each: is_opaque(each.name))[:MAX_FOLDERS]:
        with contextlib.suppress(NotFound, StaleUid):
            opened = await context.open(folder)
            place = FolderId(opened.name, opened.uidvalidity)
            scan = Scan(context, opened, EVERYTHING, opened.shows)
            async for mail in scan.mails(HEADERS_AT_ONCE):
                arrived = mail.arrived.timestamp() if mail.arrived else 0
                in_turn = turn.folders.get(place, FolderIndex()).get(mail.uid)
                found = new_mail(place, mail.uid, arrived, links_in(mail.message), mail.message.thread_id)
                mails.append(NewMail(place, in_turn, ()) if in_turn else found)
            if scan.stopped_at and context.is_late:
                raise Unavailable("The mailbox could not be searched in time. The turn's own thread can be read.")
    packed = await asyncio.to_thread(ThreadIndex().place, mails, {})
    return ThreadIndex({place: FolderIndex(bytearray(entries)) for place, entries in packed.items()})
