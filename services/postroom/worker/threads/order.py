"""Put a thread's mails in the order in which they came, each once. No I/O."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from postroom.contract.message import Message
from postroom.contract.threads import ThreadMail
from postroom.mail.thread_links import links_in

_NEVER = datetime.min.replace(tzinfo=UTC)


class ThreadMember(NamedTuple):
    mail: ThreadMail
    message: Message
    """Without its body."""


def each_once(members: Sequence[ThreadMember]) -> list[ThreadMember]:
    """Of the copies of one mail, the one that says most: that in Sent, or else that which is still work.

    Between equals the place decides. The order in which folders were indexed would tell a turn key of other mail.
    """

    def rank(member: ThreadMember) -> tuple[bool, bool, bool, bool, str, int]:
        mail, is_deleted = member.mail, "\\Deleted" in member.message.flags
        place = mail.folder != "INBOX", mail.folder, mail.uid
        return mail.author == "correspondent", not mail.is_work, is_deleted, *place

    kept: dict[tuple[object, ...], list[ThreadMember]] = {}
    for member in sorted(members, key=rank):
        mail = member.mail
        copies = kept.setdefault(
            (mail.fingerprint,) if mail.message_id else (mail.fingerprint, member.message.size), []
        )
        # With no Message-ID, two mails in one folder may have the same header and other words.
        if not copies or (not mail.message_id and mail.folder == copies[0].mail.folder):
            copies.append(member)
    return [member for copies in kept.values() for member in copies]


def oldest_first(members: Sequence[ThreadMember]) -> list[ThreadMember]:
    """By arrival, because Date is the sender's word. Servers give that in whole seconds.

    Within one second an answer follows what it answers, and otherwise the mailbox's own mail goes first, so that
    nothing that a person wrote can pass for older than an answer that was written without it.
    Within a folder the UID decides, and never a flag: an answer marks mail read one at a time.
    """
    with_work = {member.mail.folder for member in members if member.mail.is_work}

    def rank(member: ThreadMember) -> tuple[datetime, bool, bool, int, str]:
        mail = member.mail
        return mail.arrived or _NEVER, mail.author == "correspondent", mail.folder in with_work, mail.uid, mail.folder

    seconds = groupby(sorted(members, key=rank), key=lambda member: member.mail.arrived)
    return [member for _, tied in seconds for member in _parents_first(list(tied))]


def _parents_first(members: list[ThreadMember]) -> list[ThreadMember]:
    if len(members) == 1:
        return members
    numbers = {member.mail.message_id: number for number, member in enumerate(members)}
    parents = [[numbers[each] for each in links_in(member.message).parents if each in numbers] for member in members]
    ordered: list[ThreadMember] = []
    begun: set[int] = set()
    for start in range(len(members)):
        path = [] if start in begun else [start]
        while path:
            begun.add(path[-1])
            if (parent := next((each for each in parents[path[-1]] if each not in begun), None)) is None:
                ordered.append(members[path.pop()])
            else:
                path.append(parent)
    return ordered
