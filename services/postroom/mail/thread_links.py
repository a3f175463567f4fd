"""What a header says of its mail's place in a thread. It is the sender's word, and a subject is no part of it."""

import binascii
import hashlib
import re
from typing import NamedTuple

from postroom.contract.message import Message
from postroom.contract.outbox import outgoing_id_in
from postroom.mail.fields import Header, message_ids

REPLACED_ID_HEADERS = ("x-microsoft-original-message-id", "x-google-original-message-id")
"""Where a provider keeps the Message-ID that it has replaced with its own."""
LINK_HEADERS = ("in-reply-to", "references", "thread-index", *REPLACED_ID_HEADERS)

_MOST_PARENTS = 8
_CONVERSATION_BYTES = 22  # [MS-OXOMSG] §2.2.1.3: a header block, and then five bytes for each answer.
_PLACEHOLDER = re.compile(
    r"<\W*(?:(?:null|nil|none|undefined|unknown|n/?a|nan|false|empty|0)\W*)?(?:@[^>]*)?>|<[^@\d]*>|<[^@]{1,5}>",
    re.IGNORECASE,
)
"""What programs write when they have no id. Unrelated mails share it, so it must join nothing."""


class ThreadLinks(NamedTuple):
    own: str | None
    parents: list[str]
    """The thread's first mail as far as the sender knew, and then the nearest ones."""
    conversation: str | None
    """What all mails of a thread share in Outlook's Thread-Index."""
    continues: bool
    """Whether the mail says that it follows another."""

    @property
    def first(self) -> str | None:
        """The Message-ID of the thread's first mail, as far as this header knows."""
        return self.parents[0] if self.parents else self.own


def links_of(header: Header) -> ThreadLinks:
    references, answered = _ids(header, "references"), _ids(header, "in-reply-to")
    parents = [*(references or answered)[:1], *answered[:1], *references[:-_MOST_PARENTS:-1]]
    own = _ids(header, "message-id")
    parents = list(dict.fromkeys([*parents, *filter(None, [postroom_id(header, REPLACED_ID_HEADERS)])]))
    index = _thread_index(header)
    conversation = index[:_CONVERSATION_BYTES].hex() if len(index) >= _CONVERSATION_BYTES else None
    return ThreadLinks(
        own[0] if own else None, parents, conversation, bool(parents) or len(index) > _CONVERSATION_BYTES
    )


def links_in(message: Message) -> ThreadLinks:
    return links_of(_header_of(message))


def is_by_postroom(message: Message) -> bool:
    """Whether the mail says so, which anyone can make it say."""
    return postroom_id(_header_of(message)) is not None


def postroom_id(header: Header, names: tuple[str, ...] = ("message-id", *REPLACED_ID_HEADERS)) -> str | None:
    """The Message-ID that Postroom gave the mail, if it has one of that form."""
    return next((each for name in names for each in _ids(header, name)[:1] if outgoing_id_in(each)), None)


def thread_id_for(first: str) -> str:
    """The id of a thread, from the Message-ID of its first mail."""
    return hashlib.sha256(first.encode()).hexdigest()[:32]


def _header_of(message: Message) -> Header:
    fields = {name: [message.headers[name]] for name in LINK_HEADERS if name in message.headers}
    return Header(fields | {"message-id": [message.message_id or ""]}, set())


def _ids(header: Header, name: str) -> list[str]:
    value = header.first(name)
    return [each for each in message_ids(value) if not _PLACEHOLDER.fullmatch(each)] if value else []


def _thread_index(header: Header) -> bytes:
    try:
        index = binascii.a2b_base64(header.first("thread-index")[:4000] + "==")
    except ValueError:
        return b""
    return index if any(index[6:_CONVERSATION_BYTES]) else b""
