"""Search one folder or all of them. The server proposes mail by its attachments, and reading the mail decides."""

from dataclasses import replace
from functools import partial

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Invalid, NotFound, StaleUid
from postroom.contract.message import Attachment, Message
from postroom.worker.actions.context import ActionContext
from postroom.worker.actions.listing import Page, normal_flag
from postroom.worker.actions.scan import Scan
from postroom.worker.confinement import is_opaque
from postroom.worker.imap.faults import RefusedForGood, TooLong
from postroom.worker.imap.fetched import ANSWERED, FLAGGED, SEEN
from postroom.worker.imap.folders import Folder
from postroom.worker.imap.query import Query
from postroom.worker.reader import START_BYTES, Mail, OpenFolder
from postroom.worker.threads.confined import correspondent_index

_ORDER = ("inbox", "sent", "archive", None, "drafts", "junk", "trash")
_UID_BITS, _PLACE_BITS, _COUNT_BITS = 32, 14, 6
"""Across folders, `next` also holds the folder's place and how many there are. It stays exact as a JSON number."""
_LISTED_APART = frozenset({"\\Inbox", "\\Sent", "\\Draft"})
"""Gmail's labels of the folders that are searched beside All Mail."""


def query_of(request: ask.Search) -> Query:
    named = {SEEN: None if request.unread is None else not request.unread}
    named |= {FLAGGED: request.flagged, ANSWERED: request.answered}
    flags = [*request.flags, *(name for name, is_set in named.items() if is_set)]
    without_flags = [*request.without_flags, *(name for name, is_set in named.items() if is_set is False)]
    message_id = (request.message_id or "").strip()
    return Query(
        **request.model_dump(include={"from_", "to", "subject", "text", "since", "before", "labels"}, by_alias=False),
        headers=request.header | ({"message-id": message_id} if message_id else {}),
        flags=[normal_flag(name, "flags") for name in flags],
        without_flags=[normal_flag(name, "without_flags") for name in without_flags],
        attachment=(request.attachment or "").strip() or ("" if request.has_attachment else None),
    )


async def search(context: ActionContext, request: ask.Search) -> get.Listing:
    try:
        try:
            return await _Search(context, request, asks_server=True).run()
        except TooLong:  # The server's description of a crafted mail's parts can be.
            context.release()
            return await _Search(context, request, asks_server=False).run()
    except RefusedForGood as refused:
        raise Invalid(f"{refused} Search with fewer or plainer terms.") from None


class _Search:
    def __init__(self, context: ActionContext, request: ask.Search, *, asks_server: bool) -> None:
        """`asks_server` is whether the server says first which mails may have attachments."""
        self._context, self._request, self._asks_server = context, request, asks_server
        query = query_of(request)
        self._attachment = query.attachment
        self._query = query if asks_server else replace(query, attachment=None)
        self._page = Page(request.limit)

    async def run(self) -> get.Listing:
        context, request = self._context, self._request
        if request.all_folders:
            following = await self._in_all()
        else:
            opened = await context.open(await context.folder(request.folder), request.uidvalidity)
            following = await self._in(opened, request.before_uid)
        return get.Listing(messages=self._page.messages, next=following)

    async def _in_all(self) -> int | None:
        folders = await _all_folders(self._context)
        start = len(folders) % 2**_COUNT_BITS << _PLACE_BITS
        first, before_uid = divmod(self._request.before_uid or start << _UID_BITS, 2**_UID_BITS)
        if not start <= first < start + len(folders):
            raise StaleUid("The mailbox's folders have changed since the page before. Search again from the start.")
        for place, folder in enumerate(folders[first - start :], first):
            if place > first and self._context.is_late:
                return place << _UID_BITS
            try:
                opened = await self._context.open(folder)
            except (NotFound, RefusedForGood):  # It has just been deleted, or this login may not read it.
                continue
            skipped = _LISTED_APART if "all" in folder.marks else frozenset()
            if stopped_at := await self._in(opened, before_uid if place == first and before_uid else None, skipped):
                return place << _UID_BITS | stopped_at
        return None

    async def _in(
        self, opened: OpenFolder, before_uid: int | None, skipped: frozenset[str] = frozenset()
    ) -> int | None:
        scan = Scan(self._context, opened, self._query, opened.shows)
        return await self._page.fill(scan, before_uid, partial(self._confirmed, opened, skipped))

    async def _confirmed(self, opened: OpenFolder, skipped: frozenset[str], mail: Mail) -> Message | None:
        """The mail as it is listed, if it has none of the `skipped` labels, and the attachments asked for."""
        message, is_wanted = mail.message, self._attachment is not None
        if not skipped.isdisjoint(message.labels or ()):
            return None
        if not is_wanted and self._request.has_attachment is None:
            return message
        connection, reader = await self._context.connection(), self._context.reader
        if not is_wanted and self._asks_server and not await connection.may_have_attachment([mail.uid]):
            return message
        if not (start := await connection.raw(mail.uid, START_BYTES)):
            return None
        is_whole = len(start.data or b"") < START_BYTES
        read = await (reader.read(opened, start) if is_whole else reader.read_large(connection, opened, start))
        if read.cut:  # It may match, and its warning says why that is not known.
            return message.model_copy(update={"warnings": read.message.warnings})
        has_one = any(_fits(each, self._attachment or "") for each in read.message.attachments or ())
        return message.model_copy(update={"attachments": read.message.attachments}) if has_one == is_wanted else None


def _fits(attachment: Attachment, text: str) -> bool:
    """A picture in the text, such as a logo, counts only if it is asked for by its name or type."""
    if text:
        return any(text.casefold() in each.casefold() for each in (attachment.filename or "", attachment.content_type))
    return not (attachment.inline and attachment.content_id and attachment.content_type.startswith("image/"))


async def _all_folders(context: ActionContext) -> list[Folder]:
    """Without the folders that only show other folders' mail again, as Gmail's labels do beside All Mail."""
    listed = await context.folders(fresh=True)
    roles = listed.roles(context.settings.folders)
    folders = [each for each in listed.folders.values() if each.is_selectable]
    if context.confinement and any(is_opaque(each.name) for each in folders):  # `next` would count other people's.
        own = {place.name for place in (await correspondent_index(context)).folders}
        folders = [each for each in folders if each.name in own or not is_opaque(each.name)]
    if (await context.connection()).has_labels and any("all" in each.marks for each in folders):
        folders = [each for each in folders if "all" in each.marks or roles.get(each.name) not in (None, "archive")]
    else:
        folders = [each for each in folders if each.marks.isdisjoint({"all", "flagged", "important"})]
    return sorted(folders, key=lambda each: (_ORDER.index(roles.get(each.name)), each.name))[: 2**_PLACE_BITS]
