"""Whom a mail goes to. The header is written from the same list that is judged. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from postroom.contract.addresses import Recipient, comparable, normal_address, parse_recipients, untagged
from postroom.contract.errors import Invalid, RecipientNotAllowed, TooLarge
from postroom.contract.fleet import Mailbox
from postroom.contract.intake import is_own
from postroom.contract.message import Message
from postroom.contract.requests import MAX_RECIPIENTS


class Envelope(NamedTuple):
    to: list[Recipient]
    cc: list[Recipient]
    bcc: list[Recipient]

    @property
    def addresses(self) -> list[str]:
        return [recipient.address for field in self for recipient in field]


def envelope(to: list[Recipient], cc: list[Recipient], bcc: list[Recipient]) -> Envelope:
    """Each address stays only where it first appears."""
    seen: set[str | None] = set()
    fields: tuple[list[Recipient], ...] = ([], [], [])
    for kept, given in zip(fields, (to, cc, bcc), strict=True):
        for recipient in given:
            if (folded := comparable(recipient.address)) not in seen:
                seen.add(folded)
                kept.append(recipient)
    if len(seen) > MAX_RECIPIENTS:
        raise TooLarge(f"A mail has at most {MAX_RECIPIENTS} recipients, and this has {len(seen)}.")
    return Envelope(*fields)


def typed(texts: Iterable[str]) -> list[Recipient]:
    return [recipient for text in texts for recipient in parse_recipients(text)]


def found(addresses: Iterable[str]) -> list[Recipient]:
    """Recipients from stored mail, which is a stranger's input."""
    try:
        return [Recipient("", normal_address(address)) for address in addresses]
    except ValueError as error:
        raise RecipientNotAllowed(f"The mail names a recipient that cannot be allowed: {error}.") from None


def answering(original: Message, mailbox: Mailbox, *, to_all: bool) -> tuple[list[Recipient], list[Recipient]]:
    """To and Cc of an answer. A Bcc is never inherited."""
    writers = [original.correspondent or ""] if original.relay else original.reply_to or original.from_
    to = [address for address in writers if "@" in address]
    if not to_all:
        return found(to), []
    others = [address for address in [*original.to, *original.cc] if "@" in address and not mailbox.owns(address)]
    senders = [address for address in to if not mailbox.owns(address)]
    return (found(senders), found(others)) if senders else (found(others or to), [])


def following_up(own: Message, mailbox: Mailbox) -> tuple[list[Recipient], list[Recipient]]:
    """To and Cc of a mail that follows the mailbox's own. A Bcc is never inherited."""
    to, cc = ([each for each in field if "@" in each and not mailbox.owns(each)] for field in (own.to, own.cc))
    return found(to), found(cc)


def own_address_in(addresses: Iterable[str], mailbox: Mailbox) -> str:
    """The first of the mailbox's addresses that is among these, as the fleet file spells it, or else its main one."""
    own = {untagged(address): address for address in (*mailbox.aliases, mailbox.address)}
    return next(filter(None, (own.get(untagged(address)) for address in addresses)), mailbox.address)


def goes_beyond(original: Message, mailbox: Mailbox, recipients: Envelope) -> bool:
    """Whether an answer also goes to someone who had no part in the mail, and so is new mail to them."""
    if is_own(mailbox, original):  # The agent may have written it, as a draft, to anyone.
        return True
    known = set(
        map(comparable, [original.correspondent or "", *original.from_, *original.reply_to, *original.to, *original.cc])
    )
    return any(comparable(address) not in known for address in recipients.addresses)


def require_somebody(recipients: list[str], *, is_answer: bool) -> None:
    if not recipients:
        cause = "uid: that mail names no address to answer." if is_answer else "to: at least one recipient is required."
        raise Invalid(cause)
