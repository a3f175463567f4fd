"""Whatever a stranger repeats, reading it takes memory in proportion, or stops at a limit and says so."""

import tracemalloc

import pytest

from postroom.mail import limits
from tests.support.mail_parts import mail, part, read, read_html

REPEATED = {
    "flowed": ("text/plain; format=flowed", "8bit", "ab \r\n>cd\r\n"),
    "tags": ("text/plain", "8bit", "<ab "),
    "controls": ("text/plain", "8bit", "ab\rcd\x01"),
    "enriched": ("text/enriched", "8bit", "<b>ab"),
    "stray escapes": ("text/plain", "quoted-printable", "=x"),
    "padded pieces": ("text/plain", "base64", "QUI="),
}


@pytest.mark.parametrize("kind", REPEATED)
def test_text_of_many_small_pieces_takes_no_more_memory_than_a_few_copies(kind):
    content_type, encoding, piece = REPEATED[kind]
    raw = mail(content=part(content_type, piece * (300_000 // len(piece)), f"Content-Transfer-Encoding: {encoding}"))
    read(mail())
    tracemalloc.start()
    try:
        message = read(raw, budget=2000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert message.next_offset
    assert peak < 8 * len(raw) + 5 * limits.MIB  # StringIO joins its pieces only at every 100,000th.


SUPERLINEAR = {
    "attributes in a tag": lambda: "<p " + " ".join(f"a{number}='>'" for number in range(20_000)) + ">",
    "options": lambda: "<select>" + "<option>a" * 5000,
    "tags": lambda: "<p>" + "".join(f"<b id={number}>" for number in range(2000)) + "<p>x" * 2000,
    "nested": lambda: "<div></span>" * 20_000,
}


@pytest.mark.parametrize("warning", SUPERLINEAR)
def test_html_that_would_take_the_parser_quadratic_time_is_cut(warning, monkeypatch):
    monkeypatch.setattr(limits, "HTML_TAGS", 5000 if warning == "tags" else limits.HTML_TAGS)
    message = read_html(f"<p>Start</p>{SUPERLINEAR[warning]()}<p>End")
    assert message.markdown.startswith("Start") and "End" not in message.markdown
    assert warning in message.warnings[0]


def test_past_the_limit_on_markup_words_and_columns_stay(monkeypatch):
    monkeypatch.setattr(limits, "MARKUP", 1)
    message = read_html("<b>a</b> <i>b</i><table><tr><th>x<th>y<tr><td><td>1<tr><td>2<td>3</table>")
    assert message.markdown == "**a** b\n\n| x | y |\n| --- | --- |\n| | 1 |\n| 2 | 3 |"
    assert "plain text" in message.warnings[0]
