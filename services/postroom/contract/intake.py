"""Which mail exists for agents, and which of it is theirs to work on."""

from postroom.contract.addresses import matching_entry
from postroom.contract.fleet import Mailbox
from postroom.contract.message import Message

_MOST_SENDERS = 10
"""From addresses that are compared. A stranger can write hundreds, and each may take a tenth of a millisecond."""


def is_own(mailbox: Mailbox, mail: Message) -> bool:
    """The Echo lock: mail from the mailbox's own addresses is outside the working set. Relayed mail is its writer's."""
    writers = [mail.correspondent] if mail.relay and mail.correspondent else mail.from_[:_MOST_SENDERS]
    return any(map(mailbox.owns, writers))


def passes_intake(mailbox: Mailbox, mail: Message) -> bool:
    """A bounce of the mailbox's own Outgoing always passes; so does its own mail in Sent and Drafts, by the folder."""
    if mail.bounce and mail.bounce.outgoing_id:
        return True
    if mailbox.require_authentication and not mail.authentication.aligned:
        return False
    if "*" in (entries := frozenset(mailbox.intake)):
        return True
    return len(mail.from_) <= _MOST_SENDERS and all(matching_entry(entries, each) for each in mail.from_ or [""])
