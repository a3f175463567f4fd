"""The mail that the benchmark delivers. It is seeded, and no generated mail is delivered twice."""

import base64
import itertools
import os
import quopri
import random
import re
from collections.abc import Iterator
from email import message_from_bytes, policy
from functools import cache
from pathlib import Path

from postroom.contract.ids import MailboxRef

MIX = {"plain": 20, "short": 20, "reply": 25, "html": 20, "attachment": 10, "bounce": 5}
"""The percent of each kind in the default workload."""
KINDS = (*MIX, "one-off", "dense")
MAILS_PER_DESIGN = 5
CORPUS = Path(os.environ.get("POSTROOM_MAIL_CORPUS") or Path(__file__).parents[3] / "shared" / "mail")
WORDS = re.findall(
    r"\w+",
    """account agreed april before billing café change confirm customer delivery details early following friday Grüße
    help invoice later meeting monthly number order parcel payment please project question receipt report request
    schedule service should subscription team thanks the their today update we week with would your""",
)
_DATE = "Mon, 02 Mar 2026 09:00:00 +0000"
_STYLE_STARTS = re.compile(r"""style=["']|\{(?=\s*[a-z-]+\s*:[^{}]*\})""")


def from_folder(folder: Path) -> list[bytes]:
    return [re.sub(rb"\r?\n", b"\r\n", file.read_bytes()) for file in sorted(folder.glob("*.eml"))]


@cache
def real_templates() -> list[str]:
    """The HTML of the corpus, if there is one."""
    files = from_folder(CORPUS / "html") + from_folder(CORPUS.with_name("html-mail"))
    bodies = (message_from_bytes(file, policy=policy.default).get_body(["html"]) for file in files)
    return [body.get_content() for body in bodies if body]


class Workload:
    """A stream of mail: the mix, or else the `given` mails over and over."""

    def __init__(self, seed: int = 0, given: list[bytes] | None = None) -> None:
        self._dice, self._given = random.Random(seed), itertools.cycle(given) if given else None
        self._threads: dict[MailboxRef, list[str]] = {}
        """The Message-IDs of each mailbox's newest thread with a person."""
        self._designs = self._each_design()

    def take(self, refs: list[MailboxRef], count: int, kind: str | None = None) -> list[bytes]:
        """For these mailboxes in turn."""
        if self._given and not kind:
            return list(itertools.islice(self._given, count))
        kinds = [kind] * count if kind else self._dice.choices(list(MIX), list(MIX.values()), k=count)
        return [self._mail(each, ref) for each, ref in zip(kinds, itertools.cycle(refs))]

    def _each_design(self) -> Iterator[int]:
        while True:
            designs = [self._dice.getrandbits(30) for _ in range(20)] * MAILS_PER_DESIGN
            yield from self._dice.sample(designs, len(designs))

    def _mail(self, kind: str, ref: MailboxRef) -> bytes:
        dice, to = self._dice, f"{ref.mailbox}@{ref.tenant}.test"
        own_id, sender = _new_id(dice), f"person{dice.randrange(10**6)}@partner.test"
        text, thread, subject, links = _text(dice), [], _words(dice, 5), ""
        match kind:
            case "plain":
                body = _text_part("plain", text)
            case "short":
                body = _both_ways(dice, text, _typed(text))
            case "reply":
                # Of five replies, three go on with a thread of the mailbox, one comes from a thread that began
                # elsewhere, and one names a single mail that Postroom has not seen.
                earlier = self._threads.get(ref, [])
                thread = [*dice.choice([earlier, earlier, earlier, [_new_id(dice)], []]), _new_id(dice)]
                subject, links = f"Re: {subject}", f"In-Reply-To: {thread[-1]}\nReferences: {' '.join(thread[-8:])}\n"
                body = _both_ways(dice, *_quoting(dice, text, min(len(thread), 4)))
            case "attachment":
                data = base64.encodebytes(b"%PDF-1.7\n" + dice.randbytes(int(20_000 * 20 ** dice.random()))).decode()
                file = 'Content-Type: application/pdf\nContent-Disposition: attachment; filename="invoice.pdf"\n'
                parts = [_both_ways(dice, text, _typed(text)), f"{file}Content-Transfer-Encoding: base64\n\n{data}"]
                body = _multipart(dice, "mixed", parts)
            case "bounce":
                sender, subject, body = "MAILER-DAEMON@partner.test", "Undelivered Mail", _report(dice, to, sender)
            case "dense":
                body = _text_part("html", _dense(dice))
            case _:
                body = _text_part("html", _designed(next(self._designs) if kind == "html" else dice.getrandbits(30)))
        if kind in ("plain", "short", "reply", "attachment"):
            self._threads[ref] = [*thread, own_id]
        header = (
            f"{_route(dice, '' if kind == 'bounce' else sender, to)}From: {_encoded(_words(dice, 2))} <{sender}>\n"
            f"To: {to}\nSubject: {_encoded(subject)}\nDate: {_DATE}\nMessage-ID: {own_id}\n{links}MIME-Version: 1.0\n"
        )
        return (header + body).replace("\n", "\r\n").encode()


def _route(dice: random.Random, sender: str, to: str) -> str:
    """The 2.5 KB that servers add to a mail on its way."""

    def signature(size: int) -> str:
        return base64.encodebytes(dice.randbytes(size)).decode().strip().replace("\n", "\n\t")

    hops = "".join(
        f"Received: from mx{hop}.partner.test (mx{hop}.partner.test [192.0.2.{dice.randrange(255)}])\n"
        f"\tby in{hop}.bench.test with ESMTPS id {dice.getrandbits(48):X}\n\tfor <{to}>; {_DATE}\n"
        for hop in range(3)
    )
    signed = "".join(
        f"{name}: v=1; a=rsa-sha256; c=relaxed/relaxed; d=partner.test; s=2026;\n"
        f"\th=from:to:subject:date:message-id;\n\tbh={signature(32)};\n\tb={signature(256)}\n"
        for name in ("ARC-Seal", "ARC-Message-Signature", "DKIM-Signature")
    )
    results = f"in0.bench.test; dkim=pass header.d=partner.test;\n\tspf=pass smtp.mailfrom={sender}; dmarc=pass"
    return f"Return-Path: <{sender}>\nDelivered-To: {to}\n{hops}Authentication-Results: {results}\n{signed}"


def _new_id(dice: random.Random) -> str:
    return f"<{dice.getrandbits(96):x}@mail.partner.test>"


def _encoded(text: str) -> str:
    return text if text.isascii() else f"=?utf-8?b?{base64.b64encode(text.encode()).decode()}?="


def _text_part(subtype: str, text: str) -> str:
    body = quopri.encodestring(text.encode()).decode().replace("\r\n", "\n")
    return f"Content-Type: text/{subtype}; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n{body}\n"


def _multipart(dice: random.Random, subtype: str, parts: list[str]) -> str:
    boundary = f"{dice.getrandbits(96):024x}"
    inside = "".join(f"--{boundary}\n{part}\n" for part in parts)
    return f'Content-Type: multipart/{subtype}; boundary="{boundary}"\n\n{inside}--{boundary}--\n'


def _both_ways(dice: random.Random, text: str, html: str) -> str:
    return _multipart(dice, "alternative", [_text_part("plain", text), _text_part("html", html)])


def _words(dice: random.Random, count: int) -> str:
    return " ".join(dice.choices(WORDS, k=count)).capitalize()


def _text(dice: random.Random) -> str:
    paragraphs = (f"{_words(dice, dice.randint(10, 50))}." for _ in range(dice.randint(1, 3)))
    return "\n\n".join(["Hello,", *paragraphs, _words(dice, 2)])


def _typed(text: str) -> str:
    """As a web mail program writes what a person has typed."""
    lines = "".join(f"<div>{line or '<br>'}</div>" for line in text.splitlines())
    return f'<div dir="ltr">{lines}</div>'


def _quoting(dice: random.Random, text: str, depth: int) -> tuple[str, str]:
    """The text above `depth` earlier mails, as plain text and as HTML."""
    if not depth:
        return text, _typed(text)
    (plain, html), wrote = _quoting(dice, _text(dice), depth - 1), f"On {_DATE}, {_words(dice, 2)} wrote:"
    quote = '<blockquote style="margin:0px 0px 0px 0.8ex;border-left:1px solid rgb(204,204,204);padding-left:1ex">'
    return (
        "\n".join([text, "", wrote, *(f"> {line}" for line in plain.splitlines())]),
        f'{_typed(text)}<br><div class="gmail_quote"><div dir="ltr">{wrote}<br></div>{quote}{html}</blockquote></div>',
    )


def _report(dice: random.Random, to: str, failed: str) -> str:
    cause = "550 5.1.1 The mailbox does not exist"
    status = f"Final-Recipient: rfc822; {failed}\nAction: failed\nStatus: 5.1.1\nDiagnostic-Code: smtp; {cause}\n"
    original = f"From: {to}\nTo: {failed}\nMessage-ID: {_new_id(dice)}\nSubject: Your order\n"
    parts = [
        _text_part("plain", f"Your message could not be delivered.\n\n<{failed}>: {cause}"),
        f"Content-Type: message/delivery-status\n\nReporting-MTA: dns; mx0.partner.test\n\n{status}",
        f"Content-Type: message/rfc822\n\n{original}{_text_part('plain', _text(dice))}",
    ]
    return _multipart(dice, "report; report-type=delivery-status", parts)


def _designed(design: int) -> str:
    """A real template, or else a made one. Each rule and style gets a mark, so that no two designs share one."""
    templates = real_templates()
    html = templates[design % len(templates)] if templates else _template(random.Random(design))
    return _STYLE_STARTS.sub(lambda start: f"{start[0]}z-index:{design};", html)


def _link(dice: random.Random) -> str:
    return f'<a href="https://partner.test/{dice.getrandbits(64):x}">{_words(dice, 3)}</a>'


def _style(dice: random.Random) -> str:
    font = f"font-family: Helvetica, Arial, sans-serif; font-size: {dice.randint(12, 22)}px; line-height: 1.5"
    return f"{font}; color: #{dice.getrandbits(24) & 0x7F7F7F:06x}; padding: {dice.randint(0, 24)}px; margin: 0"


def _template(dice: random.Random) -> str:
    """A style sheet, a hidden preview line, and a little text in layout tables."""
    styles = [_style(dice) for _ in range(6)]

    def boxed(content: str) -> str:
        cell = f'<td class="c{dice.randrange(30)}" style="{dice.choice(styles)}">{content}</td>'
        return f'<table role="presentation" width="100%" cellpadding="0" cellspacing="0"><tr>{cell}</tr></table>\n'

    sheet = "\n".join(f".c{number} {{ {dice.choice(styles)} }}" for number in range(dice.randint(10, 30)))
    blocks = "".join(
        boxed(f"<h2>{_words(dice, 4)}</h2><p>{_words(dice, 30)}, <b>{_words(dice, 2)}</b>.</p>{boxed(_link(dice))}")
        for _ in range(dice.randint(3, 12))
    )
    preview = f'<span style="display: none">{_words(dice, 10)}</span>'
    return f"<html><head><style>{sheet}</style></head><body>{preview}{boxed(boxed(blocks))}</body></html>"


def _dense(dice: random.Random) -> str:
    """Paragraphs, lists and tables of data, with a tag every few words."""

    def line() -> str:
        return f"{_words(dice, 8)} <b>{_words(dice, 2)}</b> {_link(dice)} <em>{_words(dice, 3)}</em>."

    def section() -> str:
        items = "".join(f"<li>{line()}</li>" for _ in range(4))
        rows = "".join(f"<tr><td>{_words(dice, 2)}</td><td>{dice.randrange(1000)}</td></tr>" for _ in range(6))
        table = f"<table><tr><th>Item</th><th>Amount</th></tr>{rows}</table>"
        return f"<h2>{_words(dice, 4)}</h2><p>{line()} {line()}</p><ul>{items}</ul>{table}\n"

    return f"<html><body>{''.join(section() for _ in range(dice.randint(6, 18)))}</body></html>"
