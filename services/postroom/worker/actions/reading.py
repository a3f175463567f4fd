"""Read one mail: as a Message, as raw source, or one attachment. Reading never marks it read.

What is read in chunks is fetched once and cached. Each chunk still asks the server whether the mail is there, and
judges its header again.
"""

import sys
from dataclasses import replace
from typing import Any

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Invalid, NotFound, TooLarge, Unavailable
from postroom.contract.message import Attachment, Message
from postroom.mail.converter import ConversionError
from postroom.mail.limits import KIB, MIB
from postroom.mail.reading import ReadOptions
from postroom.worker.actions.context import ActionContext, no_mail
from postroom.worker.imap.faults import Refused
from postroom.worker.imap.folders import Folder
from postroom.worker.imap.syntax import Row
from postroom.worker.reader import HEADER, Mail, OpenFolder, body_items
from postroom.worker.watching.fetcher import has_data

_FIRST_BYTES = MIB
"""A mail up to this size is read in one round trip."""
_FIRST = body_items(_FIRST_BYTES)
_MARKDOWN_CHARACTERS = 160 * KIB
"""Even if each takes six bytes as JSON, they fit an answer."""


async def get_message(context: ActionContext, request: ask.GetMessage) -> Message:
    options = ReadOptions(include=frozenset(request.include), offset=request.offset)
    _, mail = await read(context, await context.folder(request.folder), request.uidvalidity, request.uid, options)
    return mail.message


async def read(
    context: ActionContext, folder: Folder, uidvalidity: int | None, uid: int, options: ReadOptions
) -> tuple[OpenFolder, Mail]:
    """A visible mail with its body, or NotFound. The connection is free again while it is converted."""
    reader = context.shared.reader
    opened, rows = await context.rows(folder, uidvalidity, [uid], _FIRST)
    if not rows:
        raise no_mail(folder.name, [uid])
    row, cut = rows[0], None
    if not has_data(row):
        header = (await (await context.session()).fetch([uid], HEADER)).rows().get(uid, row)
        mail = await reader.read_without_body(opened, header)
    elif reader.is_hidden(opened, row):
        raise no_mail(folder.name, [uid])
    else:
        if len(row.data or b"") >= _FIRST_BYTES:
            try:
                row = replace(row, data=await _whole(context, opened, row))
            except (TooLarge, Unavailable, Refused):
                cut = reader.why_not_whole(row)
        context.release()
        mail = await reader.read(opened, row, options, cut=cut)
    if not mail.is_visible:
        raise no_mail(folder.name, [uid])
    return opened, mail


async def get_raw(context: ActionContext, request: ask.GetRaw) -> get.Chunk:
    opened, row = await _named(context, request)
    return get.Chunk(**_chunk(await _whole(context, opened, row), request, request.length))


async def get_attachment(context: ActionContext, request: ask.GetAttachment) -> get.AttachmentChunk:
    opened, row = await _named(context, request)
    cache, converter, lane = context.shared.cache, context.shared.converter, context.account.ref.tenant
    key = (_key(opened, row), request.index, request.filename, request.content_id)
    try:
        if not (found := cache.get(key)):
            raw = await _whole(context, opened, row)
            context.release()
            found = await converter.attachment(
                raw, index=request.index, filename=request.filename, content_id=request.content_id, lane=lane
            )
            _check_size(context, found[0])
            cache.put(key, found, found[0].size)
        context.release()
        attachment, data = found
        named = {"index": attachment.index, "filename": attachment.filename, "content_type": attachment.content_type}
        if request.format == "raw":
            return get.AttachmentChunk(**named, **_chunk(data, request, request.length))
        if (markdown := cache.get((key, "markdown"))) is None:
            markdown = await converter.attachment_markdown(attachment, data, lane=lane)
            cache.put((key, "markdown"), markdown, sys.getsizeof(markdown))
    except LookupError as error:
        raise NotFound(str(error)) from None
    except ConversionError as error:
        raise Invalid(str(error)) from None
    chunk = _chunk(markdown, request, min(request.length, _MARKDOWN_CHARACTERS))
    return get.AttachmentChunk(**named, **chunk | {"data": b"", "markdown": chunk["data"]})


async def _named(context: ActionContext, request: ask.OneMail) -> tuple[OpenFolder, Row]:
    opened, (mail,) = await context.visible(await context.folder(request.folder), request.uidvalidity, [request.uid])
    return opened, Row(mail.uid, size=mail.message.size, arrived=mail.arrived)


def _key(opened: OpenFolder, row: Row) -> tuple[object, ...]:
    return opened.account.ref, opened.name, opened.uidvalidity, row.uid, row.size, row.arrived


async def _whole(context: ActionContext, opened: OpenFolder, row: Row) -> bytes:
    shared = context.shared
    raw: bytes | None = shared.cache.get(_key(opened, row))
    if raw is None:
        session = await context.session()
        async with shared.room_for(row.size, session.lane):
            raw = await shared.reader.fetch_whole(session, row)
        if raw is None and (row.size or 0) > shared.settings.mail_bytes:
            raise TooLarge(f"{shared.reader.why_not_whole(row)} An operator can raise POSTROOM_MAX_ATTACHMENT_MB.")
        if raw is None:
            raise Unavailable(f"{shared.reader.why_not_whole(row)} Try again later.")
        shared.cache.put(_key(opened, row), raw, len(raw))
    if shared.reader.is_hidden(opened, replace(row, data=raw)):  # The server may read the header otherwise than we do.
        raise no_mail(opened.name, [row.uid])
    return raw


def _check_size(context: ActionContext, attachment: Attachment) -> None:
    settings = context.shared.settings
    if attachment.size > settings.attachment_bytes:
        raise TooLarge(
            f"The attachment has {attachment.size} bytes, and the limit is {settings.max_attachment_mb} MiB. "
            "An operator can raise POSTROOM_MAX_ATTACHMENT_MB."
        )


def _chunk(whole: bytes | str, request: ask.GetRaw, length: int) -> dict[str, Any]:
    if request.offset > len(whole):
        raise Invalid(f"offset: {request.offset} is past the end, which is at {len(whole)}.")
    end = request.offset + length
    return {
        "data": whole[request.offset : end],
        "size": len(whole),
        "offset": request.offset,
        "next_offset": end if end < len(whole) else None,
    }
