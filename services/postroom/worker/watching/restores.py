"""Notice that a folder's UIDs now name other mails although its UIDVALIDITY is the same, as after a restore.

A landmark is two short digests of an announced mail: of its size and arrival, and of its fingerprint. A restore may
change the first and a crafted header the second, so only a mail that differs in both shows a restore.
"""

from typing import NamedTuple

from postroom.contract.ids import digest
from postroom.worker.imap.connection import Connection
from postroom.worker.imap.fetched import FetchedMail
from postroom.worker.reader import HEADER_START, OpenFolder, Reader

_HALF = 6


class Comparison(NamedTuple):
    is_renumbered: bool
    same_up_to: int = 0
    """The UID up to which a renumbered folder is known to hold the same mails."""


def landmark(mail: FetchedMail, fingerprint: str) -> str:
    return _facts(mail) + fingerprint[:_HALF]


async def compare(
    connection: Connection, reader: Reader, opened: OpenFolder, landmarks: dict[int, str], *, is_renumbered: bool
) -> Comparison:
    """Compare the open folder with the landmarks. `is_renumbered` says that this much is known already."""
    found = [mail for mail in await connection.headers(sorted(landmarks), limit=HEADER_START) if mail.data is not None]
    changed = {mail.uid for mail in found if _facts(mail) != landmarks[mail.uid][:_HALF]}
    if not (changed or is_renumbered):
        return Comparison(False)
    other = {
        mail.uid
        async for mail in reader.read_headers(connection, opened, found)
        if mail.message.fingerprint[:_HALF] != landmarks[mail.uid][_HALF:]
    }
    same = [mail.uid for mail in found if mail.uid < min(other, default=2**32)]
    return Comparison(is_renumbered or bool(changed & other), max(same, default=0))


def _facts(mail: FetchedMail) -> str:
    return digest(mail.size, mail.arrived and mail.arrived.timestamp())[:_HALF]
