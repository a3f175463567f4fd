"""Read one mail: as a Message, as raw source, or one attachment. Reading never marks it read.

What is read in chunks is fetched once and cached. Each chunk still asks the server whether the mail is there, and
judges its header again.
"""

import contextlib
import sys
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from postroom.contract import requests as ask
from postroom.contract import results as get
from postroom.contract.errors import Invalid, NotFound, TooLarge, Unavailable
from postroom.contract.message import Attachment, Message
from postroom.mail.child_pool import Data
from postroom.mail.converter import ConversionError
from postroom.mail.limits import KIB, MAIL_BYTES, MIB
from postroom.mail.reading import ReadOptions
from postroom.worker.actions.context import ActionContext, no_mail
from postroom.worker.confinement import shown_header
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.imap.folders import Folder
from postroom.worker.reader import PIECE_BYTES, START_BYTES, Mail, OpenFolder, fetch_piece

_FIRST_BYTES = MIB
"""A mail up to this size is read in one round trip."""
_MARKDOWN_CHARACTERS = 160 * KIB
"""Even if each takes six bytes as JSON, they fit an answer."""
_TOO_LARGE = f"The mail is larger than {MAIL_BYTES // MIB} MiB."
_NOT_WHOLE = "The mail server did not give the whole mail. Try again later."


async def get_message(context: ActionContext, request: ask.GetMessage) -> Message:
    options = ReadOptions(include=frozenset(request.include), offset=request.offset, compact=request.compact)
    _, mail = await read(
        context, await context.folder(request.folder), request.uidvalidity, request.uid, options, is_last=True
    )
    return mail.message


async def read(
    context: ActionContext,
    folder: Folder,
    uidvalidity: int | None,
    uid: int,
    options: ReadOptions,
    *,
    is_last: bool = False,
) -> tuple[OpenFolder, Mail]:
    """A visible mail with its body, or NotFound. With `is_last`, the next call need not wait for its conversion."""
    reader = context.reader
    opened, mails = await context.fetch(folder, uidvalidity, [uid], _FIRST_BYTES)
    if mails and not mails[0].has_data:
        (header,) = await (await context.connection()).headers([uid]) or mails
        mail = await reader.read_without_body(opened, header)
    elif not await reader.without_hidden(opened, mails):
        raise no_mail(folder.name, [uid])
    elif len(mails[0].data or b"") >= _FIRST_BYTES:
        mail = await reader.read_large(await context.connection(), opened, mails[0], options)
    else:
        if is_last:
            context.release()
        mail = await reader.read(opened, mails[0], options)
    if not mail.is_visible:
        raise no_mail(folder.name, [uid])
    return opened, mail


async def get_raw(context: ActionContext, request: ask.GetRaw) -> get.Chunk:
    """A large mail is never held whole: only the pieces that the chunk lies in are fetched."""
    opened, fetched = await _named(context, request)
    if (fetched.size or 0) > MAIL_BYTES:
        raise TooLarge(_TOO_LARGE)
    if fetched.size and fetched.size < min(PIECE_BYTES, context.worker_settings.mail_bytes // 2):
        async with _whole(context, opened, fetched) as raw:
            header, span, size = _shown_span(context, request, bytes(raw[:START_BYTES]), len(raw))
            return get.Chunk(data=header + raw[span], **_place(request, size))
    cache, tenant, connection = context.reader.memory.cache, context.account.ref.tenant, await context.connection()
    key = _key(opened, fetched)
    if not (known := cache.get(tenant, (key, "start"))):
        known = await fetch_piece(connection, fetched.uid, 0, START_BYTES), await _exact_size(connection, fetched)
        cache.put(tenant, (key, "start"), known, START_BYTES)
    start, stored = known
    await _check_visible(context, opened, fetched, start)
    data, span, size = _shown_span(context, request, start, stored)
    for offset in range(span.start - span.start % PIECE_BYTES, min(span.stop, stored), PIECE_BYTES):
        if not (piece := cache.get(tenant, (key, offset))):
            async with context.reader.memory.for_whole_mail(connection.share_key, PIECE_BYTES):
                piece = await fetch_piece(connection, fetched.uid, offset, PIECE_BYTES)
            if len(piece) != min(PIECE_BYTES, stored - offset):
                raise Unavailable(_NOT_WHOLE)
            cache.put(tenant, (key, offset), piece, len(piece))
        data += piece[max(span.start - offset, 0) : span.stop - offset]
    return get.Chunk(data=data, **_place(request, size))


def _shown_span(context: ActionContext, request: ask.GetRaw, start: bytes, stored: int) -> tuple[bytes, slice, int]:
    """A turn key gets another header in place of the stored one. This gives the chunk's part of that header, the
    chunk's part of the stored mail, and the size of the whole."""
    header, replaced = shown_header(start, stored) if context.confinement else (b"", 0)
    span = _span(request, size := stored - replaced + len(header))
    first, last = (max(end - len(header), 0) + replaced for end in (span.start, span.stop))
    return header[span], slice(first, last), size


async def get_attachment(context: ActionContext, request: ask.GetAttachment) -> get.AttachmentChunk:
    opened, fetched = await _named(context, request)
    tenant, share_key = context.account.ref.tenant, (await context.connection()).share_key
    cache, converter = context.reader.memory.cache, context.reader.converter
    which = request.model_dump(include={"index", "filename", "content_id"})
    key = (_key(opened, fetched), *which.values())
    try:
        if not (found := cache.get(tenant, key)):
            async with _whole(context, opened, fetched) as raw:
                context.release()
                found = await converter.attachment(
                    raw, **which, limit=context.worker_settings.attachment_bytes, tenant=tenant
                )
            del raw
            _check_size(context, found[0])
            cache.put(tenant, key, found, found[0].size)
        context.release()
        attachment, data = found
        named: dict[str, Any] = {
            "index": attachment.index,
            "filename": attachment.filename,
            "content_type": attachment.content_type,
        }
        if request.format == "raw":
            return get.AttachmentChunk(
                **named, data=bytes(data[_span(request, len(data))]), **_place(request, len(data))
            )
        form = (key, request.format, request.page if request.format == "image" else 1)
        if (cached := cache.get(tenant, form)) is None:
            async with context.reader.memory.for_whole_mail(share_key, attachment.size):
                converted = await converter.convert(attachment, data, request.format, request.page, tenant=tenant)
            content = converted.data if request.format == "image" else converted.data.decode()
            cached = content, {"pages": converted.pages, "warnings": converted.warnings, "removed": converted.removed}
            cache.put(tenant, form, cached, sys.getsizeof(content))
    except LookupError as error:
        raise NotFound(str(error)) from None
    except ConversionError as error:
        raise Invalid(str(error)) from None
    content, about = cached
    if request.format == "image":
        named |= {"content_type": "image/jpeg", "data": content[_span(request, len(content))]}
    else:
        request = request.model_copy(update={"length": min(request.length, _MARKDOWN_CHARACTERS)})
        named |= {"data": b"", "markdown": content[_span(request, len(content))]}
    return get.AttachmentChunk(**named, **about, **_place(request, len(content)))


async def _named(context: ActionContext, request: ask.OneMail) -> tuple[OpenFolder, FetchedMail]:
    opened, mail = await context.mail(await context.folder(request.folder), request.uidvalidity, request.uid)
    return opened, FetchedMail(mail.uid, size=mail.size, arrived=mail.arrived)


def _key(opened: OpenFolder, fetched: FetchedMail) -> tuple[object, ...]:
    return opened.account.ref, opened.name, opened.uidvalidity, fetched.uid, fetched.size, fetched.arrived


@contextlib.asynccontextmanager
async def _whole(context: ActionContext, opened: OpenFolder, fetched: FetchedMail) -> AsyncIterator[Data]:
    memory, tenant, connection = context.reader.memory, context.account.ref.tenant, await context.connection()
    key = _key(opened, fetched)
    async with contextlib.AsyncExitStack() as reserved:
        if size := len(memory.cache.get(tenant, key) or b""):
            await reserved.enter_async_context(memory.for_whole_mail(connection.share_key, size))
        if not (raw := memory.cache.get(tenant, key)):
            await reserved.aclose()
            try:
                raw = await reserved.enter_async_context(context.reader.whole(connection, fetched))
            except TooLarge as error:
                raise TooLarge(f"{error.message} An operator can raise POSTROOM_MAX_ATTACHMENT_MB.") from None
            memory.cache.put(tenant, key, raw, len(raw))
        await _check_visible(context, opened, fetched, bytes(raw[:START_BYTES]))
        yield raw


async def _check_visible(context: ActionContext, opened: OpenFolder, fetched: FetchedMail, start: bytes) -> None:
    """The server chose the header fields that were judged, and may have read the header otherwise than we do."""
    if not await context.reader.without_hidden(opened, [replace(fetched, data=start)]):
        raise no_mail(opened.name, [fetched.uid])


async def _exact_size(connection: Connection, fetched: FetchedMail) -> int:
    """The size that the server tells is tried first. Exchange only estimates it, and then the end is searched for."""
    low, high, guess = 1, MAIL_BYTES, fetched.size or 1
    while low <= high:
        found = await connection.raw(fetched.uid, 2, guess - 1)
        if (length := len(found.data or b"") if found else 0) == 1:
            return guess
        low, high = (guess + 1, high) if length else (low, guess - 1)
        guess = (low + high) // 2
    if low > MAIL_BYTES:
        raise TooLarge(_TOO_LARGE)
    raise Unavailable(_NOT_WHOLE)


def _check_size(context: ActionContext, attachment: Attachment) -> None:
    settings = context.worker_settings
    if attachment.size > settings.attachment_bytes:
        raise TooLarge(
            f"The attachment has {attachment.size} bytes, and the limit is {settings.max_attachment_mb} MiB. "
            "An operator can raise POSTROOM_MAX_ATTACHMENT_MB."
        )


def _span(request: ask.GetRaw, size: int) -> slice:
    if request.offset > size:
        raise Invalid(f"offset: {request.offset} is past the end, which is at {size}.")
    return slice(request.offset, request.offset + request.length)


def _place(request: ask.GetRaw, size: int) -> dict[str, Any]:
    end = request.offset + request.length
    return {"size": size, "offset": request.offset, "next_offset": end if end < size else None}
