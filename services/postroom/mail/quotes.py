"""Find the new text of a mail, by the shape of its quotes and by what its thread already holds.

Shapes are the same in every language: a line that ends in a colon above lines marked with `>`, or the quoted mail's
header above its text. Forwards and forms have that second shape too. When in doubt, the text stays.
"""

import re
from collections.abc import Iterator

from postroom.contract.message import Message
from postroom.mail import limits
from postroom.mail.subject_prefixes import bare_subject, is_forward, is_reply

_FIELD = re.compile(r"[*\s]*+[^\W\d][^:：\d]{0,24}[:：](?!//)[*\s]*+(.*)")
_DATE = re.compile(r"(?<!\d)(?:19|2[05]|14)\d\d(?!\d)|\d[:.]\d\d|\d[./-]\d")
_TIME = re.compile(r"\d:\d\d|\d{4},? \d\d?[.h]\d\d")
_RULE = re.compile(r"[-_=*\s]*+$")
_TITLED_RULE = re.compile(r"[*\s]*+[-_]{3,}+[^-_].{0,200}[-_]{3}[*\s]*+$")
_FORWARDED = re.compile(
    r"forwarded message|weitergeleitete nachricht|message transféré|mensaje reenviado|mensagem encaminhada"
    r"|messaggio inoltrato|doorgestuurd bericht|пересылаемое сообщение",
    re.IGNORECASE,
)
_WROTE = re.compile(
    r"\b(?:wrote|writes|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev|kirjoitti|napisał"
    r"|pisze|написал|пишет)|写道|작성",
    re.IGNORECASE,
)
_POINTS_BELOW = re.compile(
    r"\b(?:in-?line|below|in (?:red|blue|green|bold|caps)|unten|im text|ci-dessous|abajo|abaixo|sotto"
    r"|hieronder|ниже)\b",
    re.IGNORECASE,
)
_SIGN_OFF = re.compile(
    r"--\s*$|sent from my |get outlook for |von meinem .{1,30} gesendet|envoyé de mon "
    r"|enviado d(?:esde mi|o meu) ",
    re.IGNORECASE,
)
_LEGAL = re.compile(r"confiden[tcz]|vertraulich|vertrouwelijk|disclaimer|intended (?:recipient|only)", re.I)
_SIGNATURE_LINES = 12
_LONG_FOOTER = 150
_NOT_WORDS = re.compile(
    r"\]\([^()]*+\)|\(\S+ #\d+\)|<?(?:https?://|mailto:)\S++|\[(?:image|cid):[^\]]{0,200}\]|^\W*\d+\. "
)
_PHRASE = 3
"""Words in a row by which a quote is recognised, however its lines were wrapped."""


def new_text(markdown: str, mail: Message) -> str:
    """The Markdown without the quote at its end. Of `mail` only the header is used."""
    if is_forward(mail.subject) or len(markdown) > limits.QUOTE_SEARCH:
        return markdown
    lines = markdown.split("\n")
    return "\n".join(_without_marked_quote(_without_copied_mail(lines, mail))).strip() or markdown


class ThreadQuotes:
    """Give it a thread's mails, oldest first. What is quoted goes if the thread holds it, and otherwise stays."""

    def __init__(self) -> None:
        self._phrases: set[int] = set()

    def new_text(self, mail: Message) -> str:
        markdown = mail.markdown or ""
        if len(markdown) > limits.QUOTE_SEARCH:
            return markdown
        lines = markdown.split("\n")
        words = [re.findall(r"\w+", _NOT_WORDS.sub(" ", line).casefold()) for line in lines]
        kept = "\n".join(_without_repeats(lines, self._learn(words))).strip()
        return kept or markdown

    def _learn(self, lines: list[list[str]]) -> list[bool | None]:
        """For each line, whether an earlier mail had all its words. None if it has no words."""
        stream = [word for line in lines for word in line]
        phrases = [hash(phrase) for phrase in zip(*(stream[n:] for n in range(_PHRASE)), strict=False)]
        is_held = bytearray(len(stream))
        for start, phrase in enumerate(phrases):
            if phrase in self._phrases:
                is_held[start : start + _PHRASE] = b"\1" * _PHRASE
        whole_lines = [hash(" ".join(line)) for line in lines]
        found: list[bool | None] = []
        end = 0
        for line, whole in zip(lines, whole_lines, strict=True):
            end += len(line)
            found.append(whole in self._phrases or all(is_held[end - len(line) : end]) if line else None)
        if len(self._phrases) < limits.THREAD_PHRASES:
            self._phrases.update(phrases, whole_lines)
        return found


def _without_repeats(lines: list[str], held: list[bool | None]) -> Iterator[str]:
    """An answer inside a quote stays, with the quoted line above it."""
    introductions, copied_from = _introductions(lines, held)
    is_repeat = [bool(held[n]) and (n >= copied_from or _is_quoted(line)) for n, line in enumerate(lines)]
    if not any(is_repeat[n] and n not in introductions for n in range(len(lines))):
        yield from lines
        return
    last_repeat = max(n for n, repeat in enumerate(is_repeat) if repeat)
    first = min(is_repeat.index(True), min(introductions, default=len(lines)))
    yield from (above := _without_trailing_rule(lines[:first]))
    pending = lines[len(above) : first]  # Left out, unless new text follows.
    previous = ""
    for number in range(first, len(lines)):
        line = lines[number]
        if is_repeat[number] and number not in introductions:
            pending, previous = [], line
        elif held[number] is None or number in introductions:
            pending += [line] * (bool(line.strip("> ")) or pending[-1:] != [line])
        else:
            if previous and number < last_repeat:
                yield from ("", f"> {previous.lstrip('> ')}")
            elif previous and pending[:1] != [""]:
                yield ""
            yield from (*pending, line)
            pending, previous = [], ""


def _introductions(lines: list[str], held: list[bool | None]) -> tuple[set[int], int]:
    """The lines that say who wrote a quote that the thread holds, and the first below which quotes bear no mark."""
    found: set[int] = set()
    copied_from = len(lines)
    for number, line in enumerate(lines):
        if number in found:
            continue
        if header := _header_at(lines, number):
            end = number + len(header)
        elif line.rstrip("* ").endswith((":", "：", ">")) and (
            count := _attribution(lines[max(number - 2, 0) : number + 1])
        ):
            number, end = number + 1 - count, number + 1
        else:
            continue
        if next((one for one in held[end : end + 8] if one is not None), False):
            found.update(range(number, end))
        if not _is_quoted(next(filter(str.strip, lines[end : end + 4]), "")):
            copied_from = min(copied_from, number)
    return found, copied_from


def _without_copied_mail(lines: list[str], mail: Message) -> list[str]:
    """Outlook marks no lines: it puts the old mail's header above its text."""
    after = 0
    for number, line in enumerate(lines):
        if _FORWARDED.search(line[:100]) and not _is_quoted(line):
            break
        if number < after or not (header := _header_at(lines, number)):
            continue
        after = number + len(header)
        if _is_answered(header, mail):
            if _POINTS_BELOW.search("\n".join(lines[:number])) or _is_interleaved(lines[after:]):
                break
            return _without_trailing_rule(lines[:number])
    return lines


def _header_at(lines: list[str], start: int) -> list[str]:
    """The lines of a copied header: three fields or more with a date, or any below a rule with a title."""
    is_titled = bool(_TITLED_RULE.match(lines[start]))
    if not is_titled and not _FIELD.match(lines[start]):
        return []
    rows: list[int] = []
    for number in range(start + is_titled, min(start + 20, len(lines))):
        if _FIELD.match(lines[number]):
            # Blank lines stand between all of a header's fields, or between none.
            if len(rows) > 1 and bool(lines[number - 1].strip()) != bool(lines[rows[1] - 1].strip()):
                break
            rows.append(number)
        elif (lines[number].strip() and "@" not in lines[number]) or number > max(rows, default=start) + 1:
            break  # A list of addresses may wrap.
    header = lines[start : max(rows, default=start) + 1]
    if is_titled:
        return header if rows or _WROTE.search(header[0]) or "original" in header[0].lower() else []
    if len(rows) < 3:
        return []
    dated = [n for pattern in (_TIME, _DATE) for n, row in enumerate(rows) if pattern.search(lines[row])]
    if dated and dated[0] > 1 and len(rows) - dated[0] > 2:
        return []  # The sender is just above the date, so this first line is the end of the new text.
    return header if dated or _is_in_english(header) else []


def _is_in_english(header: list[str]) -> bool:
    labels = {line.partition(":")[0].strip("* ").lower() for line in header}
    return {"from", "subject"} <= labels and not labels.isdisjoint(("date", "sent"))


def _is_answered(header: list[str], mail: Message) -> bool:
    """Whether a copied header is that of the mail which this one answers, and not of one that is passed on."""
    values = [field[1].strip("* ") for field in map(_FIELD.match, header) if field]
    is_linked = not mail.headers.keys().isdisjoint(("in-reply-to", "references"))
    is_from_a_recipient = any(to.lower() in value.lower() for to in mail.to[:20] for value in values[:1])
    subject = bare_subject(mail.subject)
    # A list of details, such as an order's, seldom has a time of day, begins with an address or ends with the subject.
    is_like_a_header = any(map(_TIME.search, header)) or "@" in header[0] or _is_in_english(header)
    if not (is_like_a_header or _TITLED_RULE.match(header[0]) or bare_subject(values[-1][:300]) == subject):
        return False
    if is_linked and is_from_a_recipient and len(values) > 3:
        return True
    if not is_reply(mail.subject):
        return False
    if _TITLED_RULE.match(header[0]) and len(values) < 3:
        return True
    has_its_subject = any(bare_subject(value[:300]) == subject for value in values[1:])
    if is_linked:  # Under another subject, it was pasted into the reply.
        return has_its_subject
    return len(values) > 3 and (has_its_subject or _is_in_english(header))  # A form has no To.


def _is_interleaved(copied: list[str]) -> bool:
    """Whether the text below a copied header is marked as a quote, and followed by an answer."""
    text = [line for line in copied if line.strip()]
    marks = [*map(_is_quoted, text), False]
    below = text[marks.index(False) :]
    return marks[0] and bool(below) and (any(map(_is_quoted, below)) or not _LEGAL.search(" ".join(below)))


def _without_marked_quote(lines: list[str]) -> list[str]:
    end = next((number + 1 for number in reversed(range(len(lines))) if _is_quoted(lines[number])), 0)
    start = end
    while start and (_is_quoted(lines[start - 1]) or not lines[start - 1].strip()):
        start -= 1
    above = lines[: start - _attribution(lines[max(start - 3, 0) : start])]
    is_only_quote = not any(map(_is_quoted, above))
    below = [line for line in lines[end:] if line.strip()]
    is_signed_off = not below or (_SIGN_OFF.match(below[0]) and len(below) <= _SIGNATURE_LINES)
    if not end or not (is_signed_off or (is_only_quote and _is_disclaimer(below, above, len(above) < start))):
        return lines
    # In HTML mail people type their answers into the quote itself, and say so above it.
    if _FORWARDED.search("\n".join(lines[max(start - 2, 0) : start + 3])) or (
        is_only_quote and _POINTS_BELOW.search("\n".join(above))
    ):
        return lines
    return [*_without_trailing_rule(above), "", "\n".join(lines[end:]).strip("\n")]


def _is_disclaimer(below: list[str], above: list[str], is_attributed: bool) -> bool:
    """Whether the answer is above the quote, and a footer below it. The footer stays, in case this is wrong."""
    footer, answer = " ".join(below), " ".join(above).strip()
    if not answer or answer.endswith((",", ":")):
        return False
    is_set_off = len(footer) > _LONG_FOOTER or _RULE.match(below[0]) is not None
    return _LEGAL.search(footer) is not None or (is_attributed and is_set_off)


def _attribution(last: list[str]) -> int:
    """How many of these lines say who wrote the quote, and when. The sentence is often wrapped."""
    for count in range(1, len(last) + 1):
        first, sentence = last[-count], " ".join(last[-count:])
        if not first.strip() or _is_quoted(first) or len(sentence) > 500:
            break
        ends = sentence.rstrip("* ").endswith((":", "：", ">"))
        if ends and _DATE.search(first) and (_WROTE.search(sentence) or "@" in sentence):
            return count
    return int(bool(last) and last[-1].rstrip().endswith(":") and _WROTE.search(last[-1][-30:]) is not None)


def _without_trailing_rule(lines: list[str]) -> list[str]:
    end = len(lines)
    while end and _RULE.match(lines[end - 1]):
        end -= 1
    return lines[:end]


def _is_quoted(line: str) -> bool:
    return line.lstrip(" ").startswith(">")
