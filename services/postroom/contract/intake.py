"""Which mail exists for agents, and which of it is theirs to work on."""

from postroom.contract.addresses import matching_entry
from postroom.contract.fleet import Mailbox
from postroom.contract.message import Message


def is_own(mailbox: Mailbox, mail: Message) -> bool:
    """The Echo lock: mail from the mailbox's own addresses is outside the working set. Relayed mail is its writer's."""
    return any(map(mailbox.owns, [mail.correspondent] if mail.relay and mail.correspondent else mail.from_))


def passes_intake(mailbox: Mailbox, mail: Message) -> bool:
    """A bounce of the mailbox's own Outgoing always passes; so does its own mail in Sent and Drafts, by the folder."""
    if mail.bounce and mail.bounce.outgoing_id:
        return True
    if mailbox.require_authentication and not mail.authentication.aligned:
        return False
    return all(matching_entry(mailbox.intake, address) for address in mail.from_ or [""])
