"""Plain text as Markdown. The words are left as they were typed."""

import io
import re

from postroom.mail.substitute import substitute

_LIVE = re.compile(r"(?<!\\)(\\*+)(<(?=/?[a-zA-Z][a-zA-Z0-9-]*+(?:[\s/>]|\Z)|[!?])|(?<=!)\[)")
_LINE = re.compile("^.*", re.MULTILINE)
_ENRICHED = re.compile(r"<(<)|<param>[^<]*+</param>|</?[\w-]{1,60}>", re.IGNORECASE)


def inert(text: str) -> str:
    """Escape what a Markdown viewer would fetch or run: images and HTML tags."""
    if "<" not in text and "![" not in text:
        return text
    return substitute(_LIVE, lambda live: f"{live[1] * 2}\\{live[2]}", text)


def unflow(text: str, *, delete_space: bool) -> str:
    """Join the lines that the sender's program wrapped (RFC 3676)."""
    out = io.StringIO(newline="")
    flowing_at: int | None = None
    for found in _LINE.finditer(text):
        line = found[0]
        content = line.lstrip(">")
        depth = len(line) - len(content)
        content = content.removeprefix(" ")
        is_signature = content == "-- "
        if depth != flowing_at or is_signature or not content:
            out.write(f"\n{'>' * depth}{' ' * bool(depth and content)}")
        flowing_at = depth if content.endswith(" ") and content.strip() and not is_signature else None
        out.write(content[:-1] if delete_space and flowing_at is not None else content)
    return out.getvalue()[1:]


def from_enriched(text: str) -> str:
    """RFC 1896, without its formatting."""
    return substitute(_ENRICHED, lambda found: found[1] or "", text)
