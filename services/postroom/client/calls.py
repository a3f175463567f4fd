"""Make an action safe to repeat, and repeat it while that may help.

Every mail goes out under an idempotency key: the caller's, else one derived from the mail being handled, else a random
one that covers the repeats made here.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar, cast

from pydantic import Field

from postroom.client.connection import AnyConnection
from postroom.client.handling import Handling
from postroom.contract import actions
from postroom.contract.actions import Action, Q, R
from postroom.contract.answers import parse_request
from postroom.contract.backoff import Backoff
from postroom.contract.errors import Conflict, NotFound, PostroomError, Unavailable
from postroom.contract.ids import digest
from postroom.contract.message import Message
from postroom.contract.outgoing import Outgoing
from postroom.contract.requests import Attach, GetMessage, InMailbox, Preview, SendDraft, Submission
from postroom.contract.results import Chunk

C = TypeVar("C", bound=Chunk)
REPEATED = "This is the earlier mail to the same recipients, for the same event, so nothing new was sent."


class UploadedFile(Attach):
    """An upload whose bytes are known, so that the same file uploaded twice counts as the same attachment."""

    sha256: str = Field(exclude=True)


async def call(
    connection: AnyConnection, action: Action[Q, R], request: Q, handling: Handling | None, patience: float
) -> R:
    if handling and handling.answers_its_turn(request):
        request = request.model_copy(update={"if_latest": getattr(request, "if_latest", None) or handling.latest})
    if not isinstance(request, Submission) or request.idempotency_key or request.repeat_window or request.dry_run:
        return await retrying(connection, action, request, patience)

    async def send_under(key: str) -> R:
        keyed = request.model_copy(update={"idempotency_key": key})
        return await retrying(connection, action, keyed, patience, is_first_try=handling is None)

    if handling is None:
        try:
            return await send_under(key := secrets.token_hex(16))
        except Unavailable as error:
            advice = f"So that it cannot go out twice, repeat it with the idempotency key {key}."
            raise Unavailable(f"{error.message} {advice}", retryable=False) from None
    draft = await _draft(connection, request, patience) if isinstance(request, SendDraft) else None
    with handling.reserve(handling.key(action.name, request, draft), _content(request)) as key:
        try:
            return await send_under(key)
        except Conflict as conflict:
            if not conflict.outgoing:
                raise
            return cast(R, as_repeated(conflict.outgoing))


def as_repeated(first: Outgoing) -> Outgoing:
    return first.model_copy(update={"repeated": True, "warnings": [*first.warnings, REPEATED]})


def _content(request: Submission) -> str:
    files = [getattr(each, "sha256", each) for each in getattr(request, "attachments", ())]
    return digest(request.model_dump(exclude={"wait", "if_latest", "attachments", "uidvalidity"}), *files)


async def _draft(connection: AnyConnection, request: SendDraft, patience: float) -> Message:
    folder = request.folder
    if folder is None:
        found = await retrying(connection, actions.FOLDERS, InMailbox(mailbox=request.mailbox), patience)
        folder = next((each.name for each in found.folders if each.role == "drafts"), "Drafts")
    place = GetMessage(mailbox=request.mailbox, folder=folder, uid=request.uid, uidvalidity=request.uidvalidity)
    return await retrying(connection, actions.GET_MESSAGE, place, patience)


async def retrying(
    connection: AnyConnection,
    action: Action[Q, R],
    request: Q,
    patience: float,
    timeout: float | None = None,
    *,
    is_first_try: bool = False,
) -> R:
    """Call, and for `patience` seconds call again while the error says that a repeat is safe."""
    clock = asyncio.get_running_loop().time
    give_up, backoff = clock() + patience, Backoff(0.2, 2)
    while True:
        try:
            return await connection.call(action, request, timeout=timeout, is_first_try=is_first_try)
        except PostroomError as error:
            if not error.retryable or clock() >= give_up:
                raise
        is_first_try = False
        await backoff.sleep()


async def chunks(chunk_at: Callable[[int], Awaitable[C]], offset: int | None = 0) -> AsyncIterator[C]:
    while offset is not None:
        yield (chunk := await chunk_at(offset))
        offset = chunk.next_offset


def preview_chunks(connection: AnyConnection, patience: float, **mail: str | int | None) -> AsyncIterator[Chunk]:
    """The exact bytes of an outgoing mail, or of one `part`. Only a chunk after the first is retried."""

    async def chunk_at(offset: int) -> Chunk:
        request = parse_request(Preview, {**mail, "raw_offset": offset})
        if chunk := (await retrying(connection, actions.PREVIEW, request, offset and patience)).raw:
            return chunk
        raise NotFound("The mail's bytes are no longer kept.")

    return chunks(chunk_at)
