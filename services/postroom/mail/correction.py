"""Put other words into a finished mail. Its header and its attachments stay as they are, byte for byte."""

import re

from postroom.mail.characters import Warnings
from postroom.mail.compose import content_of
from postroom.mail.mime import Part, parse_mail

_FIELD = re.compile(rb"^[^\s].*\n(?:[ \t].*\n)*", re.MULTILINE)


def body_parts(root: Part) -> list[Part]:
    """The parts that a mail program shows as the mail's own words."""
    return [
        part
        for part in root.walk(into_mail=False)
        if part.content_type in ("text/plain", "text/html") and not (part.is_attached or part.filename)
    ]


def with_text(raw: bytes, text: str) -> bytes:
    """The text is Markdown if the mail has an HTML form, and else plain. No form of the old text is left."""
    root = parse_mail(raw, Warnings())
    old = body_parts(root)
    forms, files = list[bytes](), list[bytes]()
    for part in root.walk(into_mail=False):
        if not part.is_multipart and part not in old:
            is_form = part.content_type == "text/calendar" and not part.is_attached  # RFC 6047 §2.4
            whole = _fields(part, of_content=True) + b"\r\n" + part.source[part.body_start : part.end]
            (forms if is_form else files).append(whole)
    is_markdown = any(part.content_type == "text/html" for part in old)
    return _fields(root, of_content=False) + content_of(text, forms, files, is_markdown=is_markdown)


def _fields(part: Part, *, of_content: bool) -> bytes:
    fields = _FIELD.findall(part.source[part.start : part.body_start])
    return b"".join(field for field in fields if field.lower().startswith(b"content-") == of_content)
