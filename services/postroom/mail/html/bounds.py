"""Cut HTML where it would begin to cost the parser more than linear time or memory.

The tags are counted more simply than the parser reads them, so the converter's limits remain the last defence.
"""

import re
from collections import defaultdict

from postroom.mail import limits
from postroom.mail.characters import Warnings

_TAG = re.compile(r"""<(/?)([a-zA-Z][^\s/<>]*+)((?:[^>=]++|=\s*+(?:"[^"]*+"|'[^']*+')?+|(?!))*+)""")
_ATTRIBUTE = re.compile(r"""[^\s/=]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|\S*+))?""")
_CLOSE_THEMSELVES = frozenset(
    {
        *("area", "base", "br", "col", "hr", "img", "input", "link", "meta", "wbr"),
        *("dd", "dt", "li", "option", "p", "td", "th", "tr"),
    }
)
_REOPENED = frozenset({"b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"})
"""Left unclosed, each of these is copied into every later paragraph, unless three like it are open (HTML §13.2.4.3)."""
_HARMLESS_TAGS, _HARMLESS_CHARACTERS = 1200, 64 * limits.KIB


def within_limits(source: str, warnings: Warnings) -> str:
    if len(source) <= _HARMLESS_CHARACTERS and source.count("<") <= _HARMLESS_TAGS:
        return source
    opened: defaultdict[str, list[str]] = defaultdict(list)
    unclosed: dict[str, None] = {}
    depth = steps = copies = options = 0
    for count, tag in enumerate(_TAG.finditer(source)):
        name = tag[2].lower()
        if name in _CLOSE_THEMSELVES:
            options += name == "option"
            copies += len(unclosed) * (name != "br")
        elif not tag[1]:
            depth, copies = depth + 1, copies + len(unclosed) * (name not in _REOPENED)
            opened[name].append(tag[0])
            if name in _REOPENED:
                unclosed[tag[0]] = None
        elif opened[name]:
            depth -= 1
            unclosed.pop(opened[name].pop(), None)
        steps += depth  # For most tags the parser searches all that is open.
        if depth > limits.HTML_DEPTH or steps > limits.HTML_DEPTH**2:
            cause = f"is nested more than {limits.HTML_DEPTH} deep, or nearly so for too long"
        elif count > limits.HTML_TAGS or copies > 4 * limits.HTML_TAGS:
            cause = f"has more than {limits.HTML_TAGS} tags"
        elif options > limits.HTML_CHOICES or (len(tag[3]) > limits.HTML_CHOICES and _has_too_many(tag[3])):
            cause = f"has more than {limits.HTML_CHOICES} options, or attributes in a tag"
        else:
            continue
        warnings.add(f"HTML {cause}; the rest is only in the raw source.")
        return source[: tag.start()]
    return source


def _has_too_many(attributes: str) -> bool:
    return any(count > limits.HTML_CHOICES for count, _ in enumerate(_ATTRIBUTE.finditer(attributes)))
