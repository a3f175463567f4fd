"""Turn the bytes of a mail into a Message. Reading never raises: what cannot be read becomes a warning."""

import logging
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from pydantic_core import to_json

from postroom.contract.message import Attachment, Link, Message
from postroom.mail import limits
from postroom.mail.attachments import describe_attachments
from postroom.mail.body import BodyReader
from postroom.mail.bounces import read_bounce, reclassify
from postroom.mail.characters import Warnings
from postroom.mail.compact import snippet_of
from postroom.mail.containers.opening import open_containers
from postroom.mail.fields import Header
from postroom.mail.hyperlinks import Links
from postroom.mail.mime import Part, parse_header, parse_mail
from postroom.mail.quotes import new_text
from postroom.mail.summary import bounce_in, summarise, trim_headers

_BODIES = ("markdown", "text", "html", "new_text")
_LEAST_PAGE = 256
"""Characters. Even a budget that the addresses alone exceed must let paging advance."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadOptions:
    trust: str = "none"
    """Whose Authentication-Results to believe: `none`, `topmost`, or a server's id."""
    include: frozenset[str] = frozenset()
    """Further forms of the body: `text`, `html`, `new_text`, `links`, `snippet`."""
    offset: int = 0
    """Characters to skip, in every form of the body."""
    budget: int = limits.MESSAGE_BYTES
    """The most bytes of the Message as JSON. Addresses, subject and essential headers are never cut to meet it."""
    relays: tuple[str, ...] = ()
    """The mailbox's contact forms and groups."""
    compact: bool = False
    """Whether to write compact Markdown. `compact.compacted` does the rest."""


_DEFAULT = ReadOptions()


def read_headers(header_block: bytes, options: ReadOptions = _DEFAULT) -> Message:
    """A Message with no body."""
    warnings = Warnings()
    return _fitted(_summary(parse_header(header_block, warnings), options, warnings), options, warnings)


def read_message(raw: bytes, options: ReadOptions = _DEFAULT, *, html_failure: str | None = None) -> Message:
    """With `html_failure`, which becomes a warning, only the parts that are not HTML are read."""
    if len(raw) > limits.MAIL_BYTES:
        return unread_message(raw, options, f"The mail is larger than {limits.MAIL_BYTES // limits.MIB} MiB.")
    warnings = Warnings()
    if html_failure:
        warnings.add(f"{html_failure} Its HTML was left out; the raw source has it.")
    try:
        root = parse_mail(raw, warnings)
        open_containers(root, warnings)
        fields = _summary(root.header, options, warnings) | {"size": len(raw), "truncated": bool(html_failure)}
        compact = options.compact or "snippet" in options.include
        reader = BodyReader(warnings, skip_html=bool(html_failure), compact=compact)
        _add_body(fields, root, reader, options, warnings)
        return _fitted(fields, options, warnings)
    except Exception as error:
        _log.exception("a mail could not be converted")
        cause = f"The mail could not be converted ({type(error).__name__})."
        return unread_message(raw, options, cause) if html_failure else read_message(raw, options, html_failure=cause)


def unread_message(raw: bytes, options: ReadOptions, cause: str) -> Message:
    """The Message for a mail whose body cannot be read at all."""
    warnings = Warnings()
    warnings.add(f"{cause} Only its header was read; the raw source has the rest.")
    fields = _summary(parse_header(raw, warnings), options, warnings)
    return _fitted(fields | {"size": len(raw), "markdown": "", "attachments": [], "truncated": True}, options, warnings)


def _summary(header: Header, options: ReadOptions, warnings: Warnings) -> dict[str, Any]:
    try:
        return summarise(header, options.trust, options.relays, warnings)
    except Exception as error:
        _log.exception("a header could not be read")
        warnings.add(f"The header could not be read ({type(error).__name__}).")
        return summarise(Header({}, set()), options.trust, (), warnings)


def _add_body(fields: dict[str, Any], root: Part, reader: BodyReader, options: ReadOptions, warnings: Warnings) -> None:
    passages = reader.read(root)
    compact = reader.is_compact
    links = Links(link for one in passages for link in one.links()) if compact or "links" in options.include else None
    written = [one.as_markdown(links if compact else None) for one in passages]
    markdown = fields["markdown"] = "\n\n".join(filter(None, written))
    fields["truncated"] |= reader.is_cut
    if "text" in options.include:
        fields["text"] = "\n\n".join(passage.as_text() for passage in passages)
    if "html" in options.include:
        fields["html"] = "\n".join(passage.as_html() for passage in passages)
    if links and "links" in options.include:
        fields["links"] = links.listed(unwrap=compact)
    if links and links.is_cut:
        warnings.add(f"The mail has more than {limits.LINKS} links; the rest are neither listed nor shortened.")
    if "new_text" in options.include:
        fields["new_text"] = new_text(markdown, Message(**fields))
    if "snippet" in options.include:
        fields["snippet"] = snippet_of(new_text(markdown, Message(**fields)))
    fields["attachments"] = describe_attachments(root, warnings)
    start = "\n\n".join(text[:2000] for one, text in zip(passages, written, strict=True) if not one.is_enclosed)
    fields["machine"] = reclassify(fields["machine"], root, fields["from_"], start)
    fields["bounce"] = None
    if fields["machine"] == "bounce":
        own_text = "\n\n".join(one.as_text() for one in passages if not one.is_enclosed)
        fields["bounce"] = read_bounce(root, own_text, bounce_in(root.header, warnings), warnings)


def _fitted(fields: dict[str, Any], options: ReadOptions, warnings: Warnings) -> Message:
    """The Message with as much of its body, from the offset on, as the budget holds."""
    offset = max(options.offset, 0)
    bodies = {name: fields.pop(name)[offset:] for name in _BODIES if name in fields}
    # Links are paged like one more form of the body, in which each takes as many characters as its JSON.
    links: list[Link] | None = fields.pop("links", None)
    starts = list(accumulate((_size(link) + 1 for link in links or ()), initial=-offset))

    def links_within(length: int) -> list[Link] | None:
        return links and links[bisect_left(starts, 0) : bisect_left(starts, length)]

    longest = max([starts[-1], 0, *map(len, bodies.values())])
    fields["removed"] = warnings.removed
    if longest <= options.budget:
        whole = Message(**fields, **bodies, links=links_within(longest), warnings=list(warnings))
        if _size(whole) <= options.budget:
            return whole

    # The body is what the reader came for, so headers and attachments get a bounded share first.
    headers, attachments = fields.pop("headers"), fields.pop("attachments", None)
    room = options.budget - _size(Message(**fields, warnings=list(warnings))) - 300
    fields["headers"] = trim_headers(headers, room // 4 if bodies else room)
    if bodies and len(fields["headers"]) < len(headers):
        warnings.add("Some header fields were left out to fit; the raw source has them all.")
    if attachments is not None:
        fields["attachments"] = _first_attachments(attachments, room // 2, warnings)
    message = Message(**fields, warnings=list(warnings))
    room = options.budget - _size(message) - 30
    length = min(longest, max(room, _LEAST_PAGE))
    while True:
        page: dict[str, object] = {name: body[:length] for name, body in bodies.items()}
        page["links"] = links_within(length)
        if length <= _LEAST_PAGE or (size := len(to_json(list(page.values())))) <= room:
            break
        length = max(min(length * room // size, length * 99 // 100), _LEAST_PAGE)
    if length < longest:
        page |= {"truncated": True, "next_offset": offset + length}
    return message.model_copy(update=page)


def _first_attachments(attachments: list[Attachment], room: int, warnings: Warnings) -> list[Attachment]:
    for count, attachment in enumerate(attachments):
        if (room := room - _size(attachment) - 1) < 0:
            warnings.add(f"Only {count} of {len(attachments)} attachments are listed; ask for the others by index.")
            return attachments[:count]
    return attachments


def _size(model: Message | Attachment | Link) -> int:
    return len(model.__pydantic_serializer__.to_json(model))
