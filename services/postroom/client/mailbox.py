"""Everything that can be done in one mailbox, as typed methods.

A thread is named by its id, and a mail by a Message or its UID. Its folder's UIDVALIDITY goes with the request whenever
it is known, so a renumbered folder gives `StaleUid` and never another mail.
"""

import contextlib
import hashlib
import io
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, Unpack

from postroom.client import calls
from postroom.client.connection import AnyConnection
from postroom.client.handling import Handling
from postroom.client.options import (
    THREAD_ID_LENGTH,
    Addresses,
    Awaiting,
    Conditions,
    Drafting,
    File,
    Flagging,
    Forwarding,
    Include,
    One,
    OneOrThread,
    Part,
    Place,
    Progress,
    Replying,
    Sending,
    SendingDraft,
    Some,
)
from postroom.contract import actions, results
from postroom.contract.actions import Action, Q, R
from postroom.contract.answers import parse_request
from postroom.contract.errors import Invalid
from postroom.contract.message import Message
from postroom.contract.outgoing import Outgoing, State
from postroom.contract.requests import Attach
from postroom.contract.threads import WaitingOn
from postroom.contract.wire import CHUNK_SIZE

_WAIT_SLICE = 120
"""Each request looks back five minutes by default, so requests of this length leave no gap."""


class Mailbox:
    def __init__(
        self,
        connection: Callable[[], AnyConnection],
        handling: Callable[[], Handling | None],
        name: str | None,
        patience: float,
    ) -> None:
        self._connection, self._handling, self._name, self._patience = connection, handling, name, patience
        self._listed: dict[tuple[str | None, str | None], int | None] = {}
        """The UIDVALIDITY of each mailbox's folder when mail from it was last seen."""

    async def call(self, action: Action[Q, R], request: Q) -> R:
        """Any action of `postroom.contract.actions`, with the same repeats and idempotency keys as the methods."""
        return await calls.call(self._connection(), action, request, self._handling(), self._patience)

    async def folders(self) -> list[results.FolderInfo]:
        return (await self._do(actions.FOLDERS)).folders

    async def create_folder(self, folder: str) -> results.FolderCreated:
        return await self._do(actions.CREATE_FOLDER, folder=folder)

    async def status(self, folder: str | None = None) -> results.FolderStatus:
        return await self._do(actions.STATUS, folder=self._folder(folder))

    async def quota(self) -> results.Quota:
        return await self._do(actions.QUOTA)

    async def has_unread(self, folder: str | None = None) -> results.Unread:
        return await self._do(actions.HAS_UNREAD, folder=self._folder(folder))

    async def list_unread(
        self, folder: str | None = None, *, limit: int = 20, before_uid: int | None = None, compact: bool = False
    ) -> results.Listing:
        """The working set, newest first. Like the other listings, it goes on until it has `limit` mails or all."""
        return await self._list(actions.LIST_UNREAD, folder, limit, before_uid, compact=compact)

    async def list_messages(
        self, folder: str | None = None, *, limit: int = 20, before_uid: int | None = None, compact: bool = False
    ) -> results.Listing:
        return await self._list(actions.LIST_MESSAGES, folder, limit, before_uid, compact=compact)

    async def search(
        self,
        folder: str | None = None,
        *,
        limit: int = 20,
        before_uid: int | None = None,
        compact: bool = False,
        **wanted: Unpack[Conditions],
    ) -> results.Listing:
        return await self._list(actions.SEARCH, folder, limit, before_uid, compact=compact, **wanted)

    async def list_threads(
        self, waiting_on: WaitingOn | None = None, *, limit: int = 20, before: str | None = None, compact: bool = False
    ) -> results.Threads:
        return await self._do(actions.LIST_THREADS, waiting_on=waiting_on, limit=limit, before=before, compact=compact)

    async def get_message(
        self,
        mail: One,
        *,
        include: Sequence[Include] = (),
        offset: int = 0,
        compact: bool = False,
        **place: Unpack[Place],
    ) -> Message:
        how = {"include": include, "offset": offset, "compact": compact}
        message = await self._do(actions.GET_MESSAGE, **self._one(mail, place), **how)
        self._remember(message)
        return message

    async def get_thread(
        self,
        mail: OneOrThread,
        *,
        limit: int = 50,
        bodies: bool = True,
        format: Literal["messages", "transcript"] = "messages",
        max_chars: int | None = None,
        include: Sequence[Include] = (),
        compact: bool = False,
        **place: Unpack[Place],
    ) -> results.Thread:
        how = {"bodies": bodies, "format": format, "max_chars": max_chars, "include": include, "compact": compact}
        return await self._do(actions.GET_THREAD, **self._one(mail, place), limit=limit, **how)

    async def transcript(self, mail: OneOrThread, max_chars: int | None = None) -> str:
        """The thread as one text for a prompt, with short links."""
        return (await self.get_thread(mail, format="transcript", max_chars=max_chars, compact=True)).transcript or ""

    async def wait_for_mail(
        self, thread_id: str | None = None, *, wait: float = 30, **wanted: Unpack[Awaiting]
    ) -> Message | None:
        """The first mail that matches, which may have come already, or None after `wait` seconds, however many."""
        end = time.monotonic() + wait
        while True:
            found = await self._do(actions.WAIT_FOR_MAIL, thread_id=thread_id, wait=min(wait, _WAIT_SLICE), **wanted)
            if found.message or (wait := end - time.monotonic()) <= 0:
                return found.message

    async def hand_off(self, thread_id: str, note: str | None = None) -> results.Handed:
        return await self._do(actions.HAND_OFF, thread_id=thread_id, note=note)

    async def hand_back(self, thread_id: str, note: str | None = None) -> results.Handed:
        return await self._do(actions.HAND_BACK, thread_id=thread_id, note=note)

    def raw_chunks(self, mail: One, **place: Unpack[Place]) -> AsyncIterator[results.Chunk]:
        return self._chunks(actions.GET_RAW, self._one(mail, place))

    def attachment_chunks(self, mail: One, **part: Unpack[Part]) -> AsyncIterator[results.AttachmentChunk]:
        return self._chunks(actions.GET_ATTACHMENT, self._one(mail, part))

    async def get_raw(self, mail: One, **place: Unpack[Place]) -> bytes:
        return b"".join([chunk.data async for chunk in self.raw_chunks(mail, **place)])

    async def get_attachment(self, mail: One, **part: Unpack[Part]) -> bytes:
        return b"".join([chunk.data async for chunk in self.attachment_chunks(mail, **part)])

    async def attachment_markdown(self, mail: One, **part: Unpack[Part]) -> str:
        """A document, workbook or text as Markdown."""
        chunks = self._chunks(actions.GET_ATTACHMENT, self._one(mail, part) | {"format": "markdown"})
        return "".join([chunk.markdown or "" async for chunk in chunks])

    async def attachment_image(self, mail: One, *, page: int = 1, **part: Unpack[Part]) -> results.AttachmentChunk:
        """A picture, or a page of a PDF, at a size that suits a model."""
        return await self._do(actions.GET_ATTACHMENT, **self._one(mail, part), format="image", page=page)

    async def mark_seen(self, mail: Some, **place: Unpack[Place]) -> results.Changed:
        return await self._do(actions.MARK_SEEN, **self._some(mail, place))

    async def mark_unseen(self, mail: Some, **place: Unpack[Place]) -> results.Changed:
        return await self._do(actions.MARK_UNSEEN, **self._some(mail, place))

    async def flag(
        self, mail: Some, *, add: Sequence[str] = (), remove: Sequence[str] = (), **options: Unpack[Flagging]
    ) -> results.Changed:
        return await self._do(actions.FLAG, **self._some(mail, options), add=add, remove=remove)

    async def move(self, mail: Some, to_folder: str, **place: Unpack[Place]) -> results.Refiled:
        return await self._do(actions.MOVE, **self._some(mail, place), to_folder=to_folder)

    async def copy(self, mail: Some, to_folder: str, **place: Unpack[Place]) -> results.Refiled:
        return await self._do(actions.COPY, **self._some(mail, place), to_folder=to_folder)

    async def archive(self, mail: Some, **place: Unpack[Place]) -> results.Refiled:
        return await self._do(actions.ARCHIVE, **self._some(mail, place))

    async def junk(self, mail: Some, **place: Unpack[Place]) -> results.Refiled:
        return await self._do(actions.JUNK, **self._some(mail, place))

    async def trash(self, mail: Some, **place: Unpack[Place]) -> results.Refiled:
        return await self._do(actions.TRASH, **self._some(mail, place))

    async def expunge(self, mail: Some, **place: Unpack[Place]) -> results.Changed:
        return await self._do(actions.EXPUNGE, **self._some(mail, place))

    async def send(self, to: Addresses, subject: str, body: str, **options: Unpack[Sending]) -> Outgoing:
        return await self._write(actions.SEND, **options, to=to, subject=subject, body=body)

    async def reply(self, mail: OneOrThread, body: str, **options: Unpack[Replying]) -> Outgoing:
        return await self._write(actions.REPLY, **self._one(mail, options), body=body)

    async def forward(self, mail: One, to: Addresses, body: str = "", **options: Unpack[Forwarding]) -> Outgoing:
        return await self._write(actions.FORWARD, **self._one(mail, options), to=to, body=body)

    async def draft(
        self, body: str, *, answers: OneOrThread | None = None, **options: Unpack[Drafting]
    ) -> results.Saved:
        return await self._write(actions.DRAFT, **(self._one(answers, options) if answers else options), body=body)

    async def send_draft(self, draft: results.Saved | One, **options: Unpack[SendingDraft]) -> Outgoing:
        place = {"uid": draft} if isinstance(draft, int) else draft.model_dump(include={"folder", "uid", "uidvalidity"})
        return await self._do(actions.SEND_DRAFT, **(options | place))

    async def delete_draft(self, draft: results.Saved | One) -> results.Counted:
        place = {"uid": draft} if isinstance(draft, int) else draft.model_dump(include={"uid", "uidvalidity"})
        return await self._do(actions.DELETE_DRAFT, **place)

    async def upload(self, file: File | Path, progress: Progress | None = None) -> Attach:
        """Upload in chunks. What it returns can be among the `attachments` of any mail within the hour."""
        with contextlib.ExitStack() as stack:
            source: BinaryIO
            if isinstance(file, File):
                source, size = io.BytesIO(file.data), len(file.data)
                about = {"filename": file.filename, "content_type": file.content_type}
            else:
                source = stack.enter_context(Path(file).open("rb"))  # noqa: ASYNC230
                size, about = os.fstat(source.fileno()).st_size, {"filename": Path(file).name}
            content = hashlib.sha256(ascii(about).encode() + (data := source.read(CHUNK_SIZE)))
            done = await self._do(actions.UPLOAD, data=data, **about)
            while data := source.read(CHUNK_SIZE):
                content.update(data)
                if progress:
                    progress(done.size, size)
                done = await self._do(actions.UPLOAD, data=data, id=done.id, offset=done.size, **about)
        return calls.UploadedFile(upload=done.id, sha256=content.hexdigest())

    async def outbox(self, id: str, *, wait: float = 0) -> Outgoing:
        return await self._do(actions.OUTBOX, id=id, wait=wait)

    async def list_outbox(
        self, state: State | None = None, *, limit: int = 50, before: str | None = None
    ) -> results.Outbox:
        return await self._do(actions.LIST_OUTBOX, state=state, limit=limit, before=before)

    async def cancel(self, id: str) -> Outgoing:
        return await self._do(actions.CANCEL, id=id)

    async def preview(self, id: str, *, conversation: bool = False) -> results.Previewed:
        return await self._do(actions.PREVIEW, id=id, **{"conversation": True} if conversation else {})

    async def approve(
        self, id: str, *, digest: str | None = None, reason: str | None = None, body: str | None = None, wait: float = 0
    ) -> Outgoing:
        """With `body`, that text goes out in place of the agent's."""
        return await self._do(actions.APPROVE, id=id, digest=digest, reason=reason, wait=wait, body=body)

    async def reject(self, id: str, reason: str | None = None) -> Outgoing:
        return await self._do(actions.REJECT, id=id, reason=reason)

    def _mailbox(self) -> str | None:
        handling = self._handling()
        return self._name or (handling.mailbox if handling else None)

    def _here(self) -> Handling | None:
        handling = self._handling()
        return handling if handling and handling.mailbox == self._mailbox() else None

    def _folder(self, folder: str | None) -> str:
        here = self._here()
        folder = folder or (here and here.folder) or "INBOX"
        return "INBOX" if folder.lower() == "inbox" else folder

    def _remember(self, message: Message) -> None:
        self._listed[self._mailbox(), message.folder] = message.uidvalidity

    def _some(self, mail: Some, given: Mapping[str, Any]) -> dict[str, Any]:
        named = [self._one(each, given) for each in ([mail] if isinstance(mail, Message | int | str) else mail)]
        if len({(each.get("folder"), each.get("uidvalidity")) for each in named}) != 1 or "uid" not in named[0]:
            raise Invalid("Name at least one mail, and only mails of one folder.")
        return named[0] | {"uid": None, "uids": [each["uid"] for each in named]}

    def _one(self, mail: OneOrThread, given: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(mail, str) and len(mail) == THREAD_ID_LENGTH:
            return {**given, "thread_id": mail}
        if isinstance(mail, Message):
            return {**given, "folder": mail.folder, "uid": mail.uid, "uidvalidity": mail.uidvalidity}
        folder, here = self._folder(given.get("folder")), self._here()
        known = here.uidvalidity if here and here.folder == folder else self._listed.get((self._mailbox(), folder))
        stated = given.get("uidvalidity")
        return {**given, "folder": folder, "uid": mail, "uidvalidity": known if stated is None else stated}

    async def _do(self, action: Action[Q, R], /, **fields: Any) -> R:
        return await self.call(action, parse_request(action.request, {"mailbox": self._mailbox(), **fields}))

    async def _write(
        self, action: Action[Q, R], /, attachments: Sequence[Attach | File | Path] = (), **fields: Any
    ) -> R:
        uploaded = [each if isinstance(each, Attach) else await self.upload(each) for each in attachments]
        return await self._do(action, **fields, attachments=uploaded)

    async def _list(
        self,
        action: Action[Q, results.Listing],
        folder: str | None,
        limit: int,
        before_uid: int | None,
        **conditions: Any,
    ) -> results.Listing:
        found: list[Message] = []
        while True:
            page = await self._do(
                action,
                **conditions,
                folder=self._folder(folder),
                limit=min(limit - len(found), 1000),
                before_uid=before_uid,
                uidvalidity=found[0].uidvalidity if found and not conditions.get("all_folders") else None,
            )
            found += page.messages
            if found:
                self._remember(found[0])
            if (before_uid := page.next) is None or len(found) >= limit:
                return results.Listing(messages=found, next=before_uid)

    def _chunks(self, action: Action[Q, calls.C], fields: dict[str, Any]) -> AsyncIterator[calls.C]:
        return calls.chunks(lambda offset: self._do(action, **fields, offset=offset))
