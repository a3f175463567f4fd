"""Remove from a text the characters that a person could not see.

Joiners and variation selectors stay only where they change what is drawn: in emoji, and in scripts such as Persian
and Devanagari.
"""

import re
import unicodedata
from collections.abc import Iterator

from postroom.contract.message import Removed
from postroom.mail.substitute import substitute

INVISIBLE_REMOVED = "Invisible Unicode characters were removed."
ROUTINE: dict[Removed, str] = {
    "preheader": "A hidden preheader was removed.",
    "repeated_text": "A hidden copy of text that shows was removed.",
    "tracking_pixel": "A tracking pixel was removed.",
    "remote_images": "Remote images were removed.",
    "invisible_characters": INVISIBLE_REMOVED,
}
"""What is removed from harmless mail too, with its warning."""

# Controls, and Unicode's Default_Ignorable_Code_Point.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    "\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\ufffe\uffff\U0001bca0-\U0001bca3"
    "\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
_SPELLS = re.compile("[\U000e0020-\U000e007e\U000e0100-\U000e01ef]{3}")  # Tags and selectors can each carry a letter.
_ASCII_SEEN = bytes(range(0x20, 0x7F)) + b"\t\n"
_LINE_ENDS = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_JOINING_SCRIPT = re.compile("[\u0600-\u0dff\u0f00-\u109f\u1780-\u18af\ua840-\ua8ff\ufb50-\ufdff\ufe70-\ufefc]")
_IDEOGRAPH = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_EMOJI = re.compile("[\xa9\xae\u203c\u2049\u2122\u2139\u2190-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]")
# The only tag sequences that are emoji (UTS #51): the flags of England, Scotland and Wales.
_FLAG_TAGS = ["".join(chr(0xE0000 + ord(c)) for c in f"{region}\x7f") for region in ("gbeng", "gbsct", "gbwls")]


class Warnings:
    """What was removed or could not be read, each said once."""

    def __init__(self) -> None:
        self._said: dict[str, Removed | None] = {}

    def add(self, warning: str) -> None:
        self._said[warning] = None

    def routine(self, kind: Removed) -> None:
        self._said[ROUTINE[kind]] = kind

    def hidden_text(self, reason: str) -> None:
        self._said[f"Hidden text was removed: {reason}."] = "hidden_text"

    @property
    def removed(self) -> list[Removed]:
        return sorted({kind for kind in self._said.values() if kind})

    def __iter__(self) -> Iterator[str]:
        return iter(self._said)


def visible(text: str, warnings: Warnings, *, mark: str = "") -> str:
    """The text with plain line ends, and `mark` in place of each run of characters that draws nothing."""
    text = text.replace("\r\n", "\n")
    unusual = text.encode(errors="surrogatepass").translate(None, _ASCII_SEEN)  # Far quicker than searching it all.
    if not unusual or not _UNSEEN.search(unusual.decode(errors="surrogatepass")):
        return text

    def kept(run: re.Match[str]) -> str:
        start, end = run.span()
        needed = _needed(run.string[max(start - 1, 0) : start], run[0], run.string[end : end + 1])
        if needed == run[0]:
            return needed
        warnings.routine("invisible_characters")
        if _SPELLS.search(run[0], len(needed)):
            warnings.hidden_text("written in invisible characters")
        return needed + mark

    return substitute(_UNSEEN, kept, substitute(_LINE_ENDS, lambda _: "\n", text))


def one_line(text: str, warnings: Warnings) -> str:
    text = text.replace("\t", " ")
    if not (text.isascii() and text.isprintable()):
        text = visible(text, warnings).replace("\n", " ")
    return text.strip()


def _needed(before: str, run: str, after: str) -> str:
    """The start of a run of invisible characters that shapes its neighbours."""
    first = run[0]
    if _EMOJI.match(before):
        shapes = [*_FLAG_TAGS] if before == "\U0001f3f4" else []
        shapes += ["\ufe0f\u200d", "\u200d"] if _EMOJI.match(after) else []
        return next((shape for shape in (*shapes, "\ufe0f", "\ufe0e") if run.startswith(shape)), "")
    if first == "\ufe0f" and after == "\u20e3":  # A keycap.
        return first
    if _JOINING_SCRIPT.match(before) and first in "\u200c\u200d\u180b\u180c\u180d\u180e\u180f":
        return first
    if first == "\u200c" and before.isalnum() and _JOINING_SCRIPT.match(after):  # A Persian suffix on a Latin word.
        return first
    if _IDEOGRAPH.match(before) and len(run) == 1 and unicodedata.name(first, "").startswith("VARIATION SELECTOR"):
        return first
    return ""
