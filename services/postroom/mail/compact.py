"""Cut an answer down to what a model needs: no headers, no empty fields, and no word of what is usual."""

import re

from postroom.contract.message import Message
from postroom.contract.wire import Model
from postroom.mail.characters import ROUTINE

_SNIPPET_CHARACTERS = 100
_MARKUP = re.compile(r"\[image: [^\]\n]*\]|\]\([^()\n]*\)|\\?\[|^[-#>|\s]+|```|\| |\(\S+ #\d+\)", re.MULTILINE)


def compacted(message: Message) -> Message:
    changes = {name: None for name in ("markdown", "attachments", "links") if not getattr(message, name)}
    return message.model_copy(
        update={
            **changes,
            "headers": {},
            "snippet": message.snippet or None,
            "warnings": [warning for warning in message.warnings if warning not in ROUTINE.values()],
            "removed": [kind for kind in message.removed if kind not in ROUTINE],
        }
    )


def compact_json(result: Model) -> bytes:
    return result.model_dump_json(exclude_defaults=True).encode()


def snippet_of(markdown: str) -> str:
    """The first words of compact Markdown, on one line."""
    words = " ".join(_MARKUP.sub(" ", markdown[:4000].replace("![", "! [")).split())
    if len(words) <= _SNIPPET_CHARACTERS:
        return words
    start = words[:_SNIPPET_CHARACTERS]
    return f"{start.rpartition(' ')[0] if ' ' in start[-30:] else start}…"
