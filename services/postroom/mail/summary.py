"""Summarise a header as the fields of a Message. The same header always gives the same identity."""

import contextlib
import hashlib
from collections.abc import Collection
from typing import Any

from pydantic_core import to_json

from postroom.contract.message import Bounce, FailedRecipient, sole_sender
from postroom.mail import limits
from postroom.mail.addresses import parse_addresses
from postroom.mail.authentication import authenticate
from postroom.mail.characters import Warnings, one_line, visible
from postroom.mail.charsets import BAD_BYTES, encoding_named
from postroom.mail.fields import Header, decode_words, message_ids, parse_date
from postroom.mail.machine import classify
from postroom.mail.mime import LISTING_HEADERS
from postroom.mail.relays import as_the_person_sent_it, find_relayed
from postroom.mail.thread_links import LINK_HEADERS, links_of, thread_id_for

ESSENTIAL_HEADERS = ("list-id", *LINK_HEADERS)
"""Policy and threading read these, so they outlast any budget."""

_ESSENTIAL_CHARACTERS = 2000
_SINGLE = frozenset({"subject", "date", "message-id", "content-type", "return-path"})


def summarise(header: Header, trust: str, relays: Collection[str], warnings: Warnings) -> dict[str, Any]:
    """The Message's fields, by name."""
    subject = one_line(header.text("subject"), warnings)
    if len(subject) > limits.SUBJECT_CHARACTERS:
        subject = subject[: limits.SUBJECT_CHARACTERS]
        warnings.add(f"The subject is longer than {limits.SUBJECT_CHARACTERS} characters and was cut.")
    identifying = subject
    if "\ufffd" in subject:
        warnings.add(BAD_BYTES)
        identifying = _subject_for_fingerprint(header)
    senders = _senders(header, warnings)
    own_id = message_ids(header.first("message-id"))[:1]
    reply_to = addresses_in(header, "reply-to", limits.SENDER_BYTES, warnings)
    fingerprint = _digest(*own_id, " ".join(header.first("date").split()), *senders, " ".join(identifying.split()))
    if relayed := find_relayed(header, senders, relays):
        machine = classify(as_the_person_sent_it(header, relayed.person), [relayed.person], subject)
    else:
        machine = classify(header, senders, subject)
    return {
        "message_id": own_id[0] if own_id else None,
        "thread_id": thread_id_for(links_of(header).first or " ".join([fingerprint, *reply_to])),
        "fingerprint": fingerprint,
        "date": parse_date(header.first("date")),
        "from_": senders,
        "correspondent": relayed.person if relayed else sole_sender(senders),
        "relay": relayed and relayed.relay,
        "to": addresses_in(header, "to", limits.RECIPIENT_BYTES, warnings),
        "cc": addresses_in(header, "cc", limits.RECIPIENT_BYTES, warnings),
        "reply_to": reply_to,
        "subject": subject,
        "headers": _readable(header, warnings),
        "machine": machine,
        "bounce": bounce_in(header, warnings) if machine == "bounce" else None,
        "authentication": authenticate(header, senders, trust),
    }


def bounce_in(header: Header, warnings: Warnings) -> Bounce:
    """What a bounce's header alone tells."""
    failed = addresses_in(header, "x-failed-recipients", limits.SENDER_BYTES, warnings)
    answered = message_ids(header.first("in-reply-to"))[:1] or message_ids(header.first("references"))[-1:]
    return Bounce(
        recipients=[FailedRecipient(address=address) for address in failed[:50]],
        original_message_id=answered[0] if answered else None,
    )


def addresses_in(header: Header, name: str, room: int, warnings: Warnings) -> list[str]:
    """The addresses of every field of this name, as far as they fit in `room` bytes."""
    addresses: dict[str, None] = {}
    unread = 2 * limits.FIELD_BYTES
    for value in header.fields.get(name, ()):
        unread -= len(value)
        for written in parse_addresses(header.characters(value)):
            # Closing the gap would let a look-alike pass as the address that it imitates.
            address = visible(written, warnings, mark="\ufffd").replace("\n", "\ufffd")
            room -= 0 if address in addresses else len(to_json(address)) + 1
            if room < 0:
                break
            addresses[address] = None
        if room < 0 or unread < 0:
            header.cut.add(name)
            warnings.add(f"The {name} header has too many addresses; some were left out.")
            break
    return list(addresses)


def _senders(header: Header, warnings: Warnings) -> list[str]:
    senders = addresses_in(header, "from", limits.SENDER_BYTES, warnings)
    if "from" in header.cut:  # Every From must pass intake, so a part of them must not stand for all.
        warnings.add("The From header could not be read in full, so the mail has no sender.")
        return []
    if len(header.fields.get("from", ())) > 1:
        warnings.add("The mail has more than one From header.")
    return senders


def _readable(header: Header, warnings: Warnings) -> dict[str, str]:
    """Repeated fields are joined by line breaks, top first."""
    readable = {}
    unread = 2 * limits.FIELD_BYTES
    for name, values in header.fields.items():
        if name in ESSENTIAL_HEADERS:
            readable[name] = _essential(name, one_line(header.decoded(values[0]), warnings), values[0])
            continue
        values = values[:1] if name in _SINGLE else values
        size = sum(map(len, values))
        if size > unread:
            warnings.add("Some header fields were left out to fit; the raw source has them all.")
            continue
        unread -= size
        readable[name] = "\n".join([one_line(header.decoded(value), warnings) for value in values])
    return readable


def _essential(name: str, text: str, raw: str) -> str:
    if len(text) <= _ESSENTIAL_CHARACTERS:
        return text
    if name == "references" and (ids := message_ids(raw)):
        return " ".join(shorten_references(ids))
    return text[-_ESSENTIAL_CHARACTERS:] if name == "list-id" else text[:_ESSENTIAL_CHARACTERS]


def shorten_references(ids: list[str]) -> list[str]:
    """The thread's first mail and its latest ones (RFC 5537 §3.4.4)."""
    room = _ESSENTIAL_CHARACTERS - len(ids[0])
    latest = []
    for one in reversed(ids[1:]):
        if (room := room - len(one) - 1) < 0:
            break
        latest.append(one)
    return [ids[0], *reversed(latest)]


def trim_headers(headers: dict[str, str], room: int) -> dict[str, str]:
    """The headers that fit in `room` bytes of JSON: the essential ones, then those of listings, then short ones."""
    kept = set()
    for name in sorted(headers, key=lambda n: (n not in ESSENTIAL_HEADERS, n not in LISTING_HEADERS, len(headers[n]))):
        size = len(to_json([name, headers[name]]))
        if name in ESSENTIAL_HEADERS or size <= room:
            kept.add(name)
            room -= size
    return {name: value for name, value in headers.items() if name in kept}


def _subject_for_fingerprint(header: Header) -> str:
    """Release 0.1.0 read a subject with a bad byte in the first charset that fit, and fingerprints must not change."""

    def first_fit(data: bytes, *charsets: str) -> str:
        for encoding in filter(None, map(encoding_named, (*charsets, "utf-8", "cp1252"))):
            with contextlib.suppress(UnicodeError):
                return str(encoding.codec_info.decode(data)[0])
        return data.decode("latin-1")

    raw = header.first("subject")
    charsets = ["iso-2022-jp"] if raw.isascii() else ["utf-8", header.type_parameters.get("charset", "")]
    subject = decode_words(first_fit(raw.encode("latin-1"), *charsets), first_fit)
    return one_line(subject, Warnings())[: limits.SUBJECT_CHARACTERS]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32]
