"""Answer a calendar invitation with an iTIP REPLY (RFC 5546 §3.2.3), which the organizer's calendar can apply."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

from postroom.mail.characters import Warnings
from postroom.mail.mime import parse_mail

_PROPERTY = re.compile(r'([A-Za-z0-9-]++)(?:[^":]++|"[^"]*+"|(?!))*+:(.*)')
_ECHOED = frozenset({"UID", "SEQUENCE", "RECURRENCE-ID", "DTSTART", "DTEND", "DURATION", "SUMMARY", "ORGANIZER"})
_STATUS = {"accept": "ACCEPTED", "decline": "DECLINED", "tentative": "TENTATIVE"}
_CALENDAR_BYTES = 512 * 1024
_LINE_BYTES = 75  # RFC 5545 §3.1


class InvitationReply(NamedTuple):
    calendar: str
    organizer: str
    """As the invitation names them, and so a stranger's input."""


class _Line(NamedTuple):
    name: str
    value: str
    text: str


def reply_to_invitation(
    raw: bytes, answer: str, address: str, is_own: Callable[[str], bool], now: datetime
) -> InvitationReply:
    """It answers as the own address that was invited, or else as `address`. Raises ValueError if nobody was invited."""
    parts = parse_mail(raw, Warnings()).walk(into_mail=False)
    calendar = next((part for part in parts if part.content_type in ("text/calendar", "application/ics")), None)
    if calendar is None:
        raise ValueError("that mail holds no calendar invitation")
    top, zones, events = _read(calendar.text(_CALENDAR_BYTES))
    if [line.value.upper() for line in top if line.name == "METHOD"] != ["REQUEST"] or not events:
        raise ValueError("that mail's calendar is no invitation, and asks for no answer")
    organizers = {_address(line) for event in events for line in event if line.name == "ORGANIZER"}
    if len(organizers) != 1 or not all(any(line.name == "UID" for line in event) for event in events):
        raise ValueError("that invitation lacks its UID, or does not name one organizer")
    lines = ["BEGIN:VCALENDAR", "PRODID:-//Postroom//EN", "VERSION:2.0", "METHOD:REPLY", *zones]
    for event in events:
        invited = next(filter(is_own, (_address(line) for line in event if line.name == "ATTENDEE")), address)
        lines += ["BEGIN:VEVENT", *(line.text for line in event if line.name in _ECHOED)]
        lines += [f"ATTENDEE;PARTSTAT={_STATUS[answer]}:mailto:{invited}"]
        lines += [f"DTSTAMP:{now.astimezone(UTC):%Y%m%dT%H%M%SZ}", "END:VEVENT"]
    return InvitationReply("".join(map(_folded, [*lines, "END:VCALENDAR"])), organizers.pop())


def _read(text: str) -> tuple[list[_Line], list[str], list[list[_Line]]]:
    """The calendar's own properties, the lines of its time zones, and each event's own properties."""
    top: list[_Line] = []
    zones: list[str] = []
    events: list[list[_Line]] = []
    inside: list[str] = []
    for written in re.sub(r"\n[ \t]|[\x00-\x08\x0b-\x1f\x7f]", "", text).split("\n"):
        if not (found := _PROPERTY.match(written)):
            continue
        line = _Line(found[1].upper(), found[2].strip(), written)
        if line.name == "BEGIN":
            inside.append(line.value.upper())
            events += [[]] * (inside == ["VCALENDAR", "VEVENT"])
        if inside[1:2] == ["VTIMEZONE"] and inside[2:] in ([], ["STANDARD"], ["DAYLIGHT"]):
            zones.append(written)
        elif inside == ["VCALENDAR", "VEVENT"]:
            events[-1].append(line)
        elif inside == ["VCALENDAR"]:
            top.append(line)
        if line.name == "END":
            del inside[-1:]
    return top, zones, events


def _address(line: _Line) -> str:
    return "".join(unquote(re.sub("(?i)^mailto:", "", line.value)).split())


def _folded(line: str) -> str:
    pieces, size = [], 0
    for character in line:
        width = len(character.encode(errors="replace"))
        if (size := size + width) > _LINE_BYTES:
            pieces.append("\r\n ")
            size = 1 + width
        pieces.append(character)
    return "".join(pieces) + "\r\n"
