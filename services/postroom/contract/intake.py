"""Which mail exists for agents, and which of it is theirs to work on."""

import re

from postroom.contract.addresses import comparable, matching_entry, untagged
from postroom.contract.fleet import Mailbox
from postroom.contract.message import Message

_MOST_SENDERS = 10
"""From addresses that are compared. A stranger can write hundreds, and each may take a tenth of a millisecond."""


def is_own(mailbox: Mailbox, mail: Message) -> bool:
    """The Echo lock: mail from the mailbox's own addresses is outside the working set. Relayed mail is its writer's."""
    writers = [mail.correspondent] if mail.relay and mail.correspondent else mail.from_[:_MOST_SENDERS]
    return any(map(mailbox.owns, writers))


def may_be_answered(mailbox: Mailbox, mail: Message) -> bool:
    """The Machine lock: a program's mail is answered only if `converse` names it, and a bounce never is."""
    if mail.machine in (None, "bounce"):
        return mail.machine is None
    list_id = re.fullmatch(r"(?:[^<>]*<)?([^<>@\s]+)>?", mail.headers.get("list-id", "").strip())  # RFC 2919 §3
    if list_id and matching_entry(mailbox.converse, f"list@{list_id[1]}"):
        return True
    senders = [mail.correspondent] if mail.correspondent else mail.from_
    return all(is_listed(mailbox.converse, sender) for sender in senders or [""])


def is_listed(entries: tuple[str, ...], address: str) -> bool:
    """For the lists that lift a lock. Like the locks, they ignore `+tags`."""
    return any(matching_entry(entries, form) for form in (address, untagged(address)))


def passes_intake(mailbox: Mailbox, mail: Message) -> bool:
    """A bounce of the mailbox's own Outgoing always passes; so does its own mail in Sent and Drafts, by the folder."""
    if mail.bounce and mail.bounce.outgoing_id:
        return True
    if mailbox.require_authentication and not mail.authentication.aligned:
        return False
    if "*" in (entries := frozenset(mailbox.intake)):
        return True
    return len(mail.from_) <= _MOST_SENDERS and all(matching_entry(entries, each) for each in mail.from_ or [""])


def concerns(mailbox: Mailbox, mail: Message, correspondent: str, *, is_in_sent: bool) -> bool:
    """Whether a turn key may see a mail that passes `intake`: this person wrote it, or the mailbox sent it to them.

    Only in Sent does To or Cc count, because anybody can send a mail that has the mailbox's address in From.
    """
    recipients = [*mail.to, *mail.cc] if is_in_sent else []
    people = recipients if is_own(mailbox, mail) else [mail.correspondent or ""]
    return (person := comparable(correspondent)) is not None and person in map(comparable, people)
