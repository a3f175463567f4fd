"""What a turn key is shown of the mail that it may see, of the folders, and of a search. No I/O.

Which mail it may see is decided beside `intake`, by `contract.intake.concerns`. This module takes out what the
mailbox's side added to that mail and the correspondent never had: blind copies, keywords and the names of folders.
"""

import hmac
import re
from dataclasses import replace
from typing import NamedTuple

from postroom.contract.addresses import comparable
from postroom.contract.errors import Forbidden, TooLarge
from postroom.contract.fleet import Mailbox
from postroom.contract.message import Message
from postroom.contract.results import Role
from postroom.mail.relays import PERSON_HEADERS
from postroom.worker.imap.fetched import SYSTEM_FLAGS
from postroom.worker.imap.folders import FolderList
from postroom.worker.imap.query import Query

_PRIVATE = r"(?:[\w-]{0,80}-)?[bf]cc|resent-[\w-]{0,80}"
"""The header fields that stay in the sender's copy. Resent-To says where a colleague redirected a mail."""
_PRIVATE_NAME = re.compile(_PRIVATE, re.IGNORECASE)
_PRIVATE_FIELD = re.compile(rf"^(?:{_PRIVATE})[ \t]*+:.*+(?:\n[ \t].*+)*+\n?".encode(), re.IGNORECASE | re.MULTILINE)
_OPAQUE_NAME = re.compile(r"folder-[0-9a-f]{16}")
_SYSTEM_FLAGS = frozenset(flag.lower() for flag in SYSTEM_FLAGS)


class Confinement(NamedTuple):
    correspondent: str
    thread_id: str | None
    """The thread of the turn."""


def shown_mail(message: Message, role: Role | None) -> Message:
    return message.model_copy(
        update={
            "headers": {name: value for name, value in message.headers.items() if not _PRIVATE_NAME.fullmatch(name)},
            "flags": [flag for flag in message.flags if flag.lower() in _SYSTEM_FLAGS],
            "labels": None,
            "size": None if role == "sent" else message.size,  # It would tell the length of the Bcc.
        }
    )


def shown_header(start: bytes, size: int) -> tuple[bytes, int]:
    """From the start of a raw mail: its header without the private fields, and the length of the header as stored."""
    blank = re.search(rb"\n\r?\n", start)
    if not blank and len(start) < size:
        raise TooLarge("The mail's header is too long for a turn key to be given its source.")
    header = start[: blank.start() + 1] if blank else start
    return _PRIVATE_FIELD.sub(b"", header), len(header)


def opaque_name(key: bytes, name: str) -> str:
    """It is keyed, or a guessed name could be checked against it."""
    return f"folder-{hmac.digest(key, name.encode(errors='replace'), 'sha256')[:8].hex()}"


def is_opaque(name: str) -> bool:
    return _OPAQUE_NAME.fullmatch(name) is not None


def shown_names(listed: FolderList, settings: Mailbox, key: bytes) -> dict[str, str]:
    """For each folder but Drafts, what a turn key calls it. Only watched folders and those with a role keep theirs."""
    roles = listed.roles(settings.folders)
    known = roles.keys() | {folder.name for folder in map(listed.find, settings.watch) if folder}
    names = (name for name in listed.folders if roles.get(name) != "drafts")
    return {name: name if name in known else opaque_name(key, name) for name in names}


def candidates(correspondent: str, settings: Mailbox, role: Role | None) -> Query:
    """A search that finds all the correspondent's mail, and some more. A server may not match other spellings."""
    address = comparable(correspondent) or ""
    if not (address and address.isascii()) or "xn--" in address:
        return Query()
    names = ("From", "To", "Cc") if role == "sent" else ("From", *(PERSON_HEADERS if settings.relays else ()))
    return Query(any_of=[(name, address) for name in names])


def allowed_search(query: Query) -> Query:
    """The search, so that whether a mail matches depends on nothing that `shown_mail` takes out."""
    has_keywords = any(flag.lower() not in _SYSTEM_FLAGS for flag in (*query.flags, *query.without_flags))
    if has_keywords or query.labels or any(map(_PRIVATE_NAME.fullmatch, query.headers)):
        raise Forbidden("A turn key cannot search by keywords, labels or blind copies. Search by other terms.")
    return replace(query, text=None, visible_text=query.text)
