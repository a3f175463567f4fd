"""Find the person behind a contact form or a group, and tell when a mailbox seems to need such a relay.

Anyone can write a List-Id. So a header that names another person is believed only in mail whose From is the relay's.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from postroom.contract.addresses import comparable
from postroom.contract.fleet import Mailbox
from postroom.contract.message import Message
from postroom.mail.addresses import domain_of, parse_addresses
from postroom.mail.fields import Header
from postroom.mail.machine import LIST_HEADERS

_ORIGINAL_SENDER_HEADERS = ("x-original-from", "x-original-sender", "x-mailfrom")
"""Where Google Groups, Sympa and Mailman name the author when they put their own address in From."""
PERSON_HEADERS = (*_ORIGINAL_SENDER_HEADERS, "reply-to")
RELAY_HEADERS = (*_ORIGINAL_SENDER_HEADERS, "x-google-group-id")

_LIST_ID = re.compile(r"(?:[^<>]*<)?([^<>@\s]+)>?")  # RFC 2919 §3


class Relayed(NamedTuple):
    relay: str
    person: str


def list_id_in(value: str) -> str | None:
    found = _LIST_ID.fullmatch(value.strip())
    return found[1].lower() if found else None


def find_relayed(header: Header, senders: list[str], relays: Collection[str]) -> Relayed | None:
    """None unless the mail came through one of `relays` and names exactly one person."""
    if not relays or len(senders) != 1 or not (sender := comparable(senders[0])):
        return None
    list_id = list_id_in(header.first("list-id"))
    relay = sender if sender in relays else list_id
    if relay is None or relay not in relays:
        return None

    def is_relay(address: str) -> bool:
        folded = comparable(address) or ""
        return folded in relays or folded.replace("@", ".") == list_id or folded in posted_to

    posted_to = [one.lower() for one in re.findall(r"<mailto:([^>?]{1,254})", header.first("list-post"))[:5]]
    if not (relay == sender or (is_relay(sender) and f".{list_id}".endswith(f".{domain_of(sender)}"))):
        return Relayed(relay, senders[0])
    for name in (*(_ORIGINAL_SENDER_HEADERS if _is_from_a_list(header) else ()), "reply-to"):
        written = parse_addresses(header.characters(", ".join(header.fields.get(name, [])[:5])[:4000]))
        people = {comparable(address): address for address in written if not is_relay(address)}
        if people:
            return Relayed(relay, *people.values()) if len(people) == 1 and None not in people else None
    return None


def as_the_person_sent_it(header: Header, person: str) -> Header:
    """The header without the signs of a machine that the relay itself puts on every mail."""
    marks = {*LIST_HEADERS}
    is_form = not _is_from_a_list(header) and "in-reply-to" not in header.fields
    if header.keyword("precedence") in ("list", "bulk") and (is_form or _is_from_a_list(header)):
        marks.add("precedence")
    if is_form and header.first("auto-submitted").lower() == "auto-generated":
        marks.add("auto-submitted")
    kept = {name: values for name, values in header.fields.items() if name not in marks}
    return replace(header, fields=kept | {"from": [person]})


def suggested_relay(mailbox: Mailbox, mail: Message) -> str | None:
    """The entry for `relays` under which this mail, which cannot be answered now, would be a person's."""
    sender = comparable(mail.from_[0]) if len(mail.from_) == 1 else None
    if not sender or mail.relay or mail.machine not in (None, "automated", "list"):
        return None
    if mail.machine == "list":
        is_group = not mail.headers.keys().isdisjoint(RELAY_HEADERS)
        entry = list_id_in(mail.headers.get("list-id", "")) if is_group else None
    else:
        outsiders = [one for one in mail.reply_to if comparable(one) and domain_of(one) != domain_of(sender)]
        is_form = (mail.machine or mailbox.owns(sender)) and len(outsiders) == 1 and not mailbox.owns(outsiders[0])
        entry = sender if is_form else None
    is_plain = entry and len(entry) <= 254 and re.fullmatch(r"[\w.+@-]+", entry, re.ASCII)  # An operator will read it.
    return entry if is_plain and entry not in mailbox.relays else None


def relay_advice(entries: Collection[str]) -> str:
    return (
        f"Mail through {', '.join(entries)} looks like people's mail from a contact form or a group, and cannot be "
        "answered. If the form or group is yours, add it to the mailbox's `relays`."
    )


def _is_from_a_list(header: Header) -> bool:
    return not header.fields.keys().isdisjoint(("list-id", "list-post", "mailing-list"))
