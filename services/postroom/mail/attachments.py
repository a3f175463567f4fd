"""Describe a mail's attachments, and hand out the bytes of one."""

import unicodedata

from postroom.contract.message import Attachment
from postroom.mail import limits
from postroom.mail.body import attachments_of
from postroom.mail.characters import Warnings, one_line
from postroom.mail.containers.opening import open_containers
from postroom.mail.mime import Part, parse_mail


def extract_attachment(
    raw: bytes, *, index: int | None = None, filename: str | None = None, content_id: str | None = None
) -> tuple[Attachment, bytes]:
    """The first attachment that fits all that is given. Raises LookupError, or ValueError if it cannot be unpacked."""
    warnings = Warnings()
    open_containers(root := parse_mail(raw, warnings), warnings)
    found = _with_inner_files(root)
    parts = [part for part, _ in found]
    names = [_filename(part, warnings) or "" for part in parts]
    wanted_id = content_id and content_id.strip().removeprefix("cid:").strip("<>")
    candidates = [
        number
        for number, part in enumerate(parts)
        if index in (None, number) and (content_id is None or _content_id(part, warnings) == wanted_id)
    ]
    if filename is not None:
        exact = [number for number in candidates if names[number] == filename]
        candidates = exact or [number for number in candidates if _loosely(names[number]) == _loosely(filename)]
    if not candidates:
        listed = ", ".join(f"{number} ({name or 'no name'})" for number, name in enumerate(names[:20]))
        raise LookupError(
            f"The mail has no such attachment. It has: {listed}." if parts else "The mail has no attachments."
        )
    part, inside = found[candidates[0]]
    data = part.data()
    return _describe(candidates[0], part, inside, len(data), warnings), data


def describe_attachments(root: Part, warnings: Warnings) -> list[Attachment]:
    found = enumerate(_with_inner_files(root))
    return [_describe(index, part, inside, part.size(), warnings) for index, (part, inside) in found]


def _with_inner_files(root: Part) -> list[tuple[Part, int | None]]:
    """Each with the index of its container. Files in containers come last, so opening one moves no other index."""
    found: list[tuple[Part, int | None]] = [(part, None) for part in attachments_of(root)]
    for index, (part, _) in enumerate(found):
        if part.contents:
            found += [(inner, index) for inner in attachments_of(part.contents)]
    return found


def _describe(index: int, part: Part, inside: int | None, size: int, warnings: Warnings) -> Attachment:
    content_id = _content_id(part, warnings)
    return Attachment(
        index=index,
        filename=_filename(part, warnings),
        content_type=part.content_type,
        size=size,
        inline=not part.is_attached and (bool(content_id) or part.header.keyword("content-disposition") == "inline"),
        content_id=content_id,
        charset=one_line(part.charset, warnings)[:40] or None,
        inside=inside,
    )


def _filename(part: Part, warnings: Warnings) -> str | None:
    """Without folders, so that a program which saves it stays where it meant to."""
    name = one_line(part.filename, warnings)
    steps = name.replace("\\", "/").split("/")
    is_path = not steps[0] or steps[0].endswith(":") or any(step.strip() in (".", "..") for step in steps)
    name = steps[-1].strip() if is_path else "_".join(steps)
    if len(name) > limits.NAME_CHARACTERS:
        name = f"{name[: limits.NAME_CHARACTERS - 21]}…{name[-20:]}"
    return name if name.strip(".") else None


def _content_id(part: Part, warnings: Warnings) -> str | None:
    written = one_line(part.header.characters(part.header.first("content-id")), warnings)
    return written.strip("<> ")[: limits.NAME_CHARACTERS] or None


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()
