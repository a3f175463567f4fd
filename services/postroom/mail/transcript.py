"""Write a thread as one text for a prompt. No I/O.

Only Postroom's own words stand between ⟦ and ⟧. Those two characters are replaced in all that a mail supplies, so no
mail can forge a label.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from postroom.contract.addresses import comparable
from postroom.contract.message import Message
from postroom.contract.threads import Author

_BRACKETS = str.maketrans("⟦⟬〚⟧⟭〛", "((()))")
_MOST_NAMED = 3
_MOST_FILES = 20
_SUBJECT_CHARACTERS = 200
_CUT = "\n⟦cut⟧"


class Transcript(NamedTuple):
    text: str
    is_cut: bool


def mail_entry(author: Author, mail: Message, arrived: datetime | None, *, with_subject: bool) -> str:
    """A label, the mail's `new_text`, and its attachments. The time is that of arrival, as Date can lie."""
    who = _named([mail.correspondent or ""]) if author == "correspondent" else f"to {_named([*mail.to, *mail.cc])}"
    label = _label(f"{author} {who}", mail.machine if author == "correspondent" else None, _time(arrived))
    subject = " ".join(mail.subject[:_SUBJECT_CHARACTERS].split()) if with_subject else ""
    text = (mail.new_text or "").strip()
    lines = [f"{label} {_inert(subject)}".rstrip(), _inert(text)]
    if mail.markdown is None or (mail.truncated and mail.markdown.rstrip().endswith(text[-100:])):
        lines.append(_label(f"more at uid {mail.uid}") + f" in {_inert(mail.folder or '')}")
    if files := [each for each in mail.attachments or () if not (each.inline and each.content_id)][:_MOST_FILES]:
        names = ", ".join(each.filename or each.content_type for each in files)
        lines.append(_label(f"attached to uid {mail.uid}") + _inert(f" in {mail.folder}: {names}"))
    return "\n".join(filter(None, lines))


def unsent_entry(state: str, recipients: Sequence[str], text: str, due: datetime | None = None) -> str:
    """An agent's mail that has not gone out. `state` is `held`, `scheduled` or `queued`."""
    when = f"{state} for {_time(due)}" if due else state
    return f"{_label(f'agent to {_named(recipients)}', when, 'not sent')}\n{_inert(text.strip())}".rstrip()


def transcript(entries: Sequence[str], max_chars: int, left_out: int = 0) -> Transcript:
    """The first entry and as many of the newest as fit. `left_out` counts the mails missing after the first entry.

    If even the first and the newest do not fit, both are shortened, and the newest gets two thirds of the room.
    """
    if not left_out and len(whole := "\n\n".join(entries)) <= max_chars:
        return Transcript(whole, is_cut=False)
    first, *rest = entries
    room = max_chars - len(_gap(left_out + len(rest))) - 4 if left_out or rest else max_chars
    newest = [_shortened(rest.pop(), max(room - len(first), room * 2 // 3))] if rest else []
    first = _shortened(first, room - sum(map(len, newest)))
    room -= len(first) + sum(map(len, newest))
    while rest and (room := room - len(rest[-1]) - 2) >= 0:
        newest.append(rest.pop())
    gap = [_gap(left_out + len(rest))] if left_out or rest else []
    return Transcript("\n\n".join([first, *gap, *reversed(newest)]), is_cut=True)


def _shortened(entry: str, room: int) -> str:
    if len(entry) <= room:
        return entry
    kept = entry[: room - len(_CUT) - 1].rstrip()
    return kept + "⟧" * (kept.rfind("⟦") > kept.rfind("⟧")) + _CUT


def _gap(count: int) -> str:
    return _label(f"{count} mail{'s' * (count != 1)} left out")


def _label(*words: str | None) -> str:
    return f"⟦{', '.join(filter(None, words))}⟧"


def _named(addresses: Sequence[str]) -> str:
    """An address may hold almost anything, so only a plain one goes into a label."""
    plain = [comparable(address) or "" for address in addresses[:_MOST_NAMED]]
    names = [name if name and name == _inert(name) and " " not in name else "unknown" for name in plain or [""]]
    return " ".join(names) + (f" and {len(addresses) - _MOST_NAMED} more" if len(addresses) > _MOST_NAMED else "")


def _time(time: datetime | None) -> str | None:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%MZ") if time else None


def _inert(text: str) -> str:
    return text if text.isascii() else text.translate(_BRACKETS)
