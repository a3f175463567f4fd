import pytest

from postroom.mail.quotes import new_text
from tests.support.mail_parts import mail, part, read

WROTE = "On Tue, 1 Jul 2025 at 10:52, Ada <ada@a.test> wrote:"


@pytest.mark.parametrize(
    "quote",
    [
        f"{WROTE}\n> Lunch?\n>\n> Ada",
        "Am 01.07.2025 um 10:52 schrieb Ada\n<ada@a.test>:\n\n> Lunch?",
        "-----Original Message-----\nFrom: Ada\n\nLunch?",
        "---\n\n**From:** Ada\n**Sent:** Tuesday\n**To:** Bo\n**Subject:** Lunch\n\nLunch?",
        "Date: Tuesday\nSubject: Lunch\nFrom: Ada\nTo: Bo\n\nLunch?",
    ],
)
def test_a_trailing_quote_is_left_out(quote):
    assert new_text(f"Yes.\n\n{quote}") == "Yes."


@pytest.mark.parametrize(
    "text",
    [
        f"{WROTE}\n> Lunch?\n\nYes.\n\n> Where?\n\nHere.",
        f"Answers inline.\n\n{WROTE}\n> Lunch? YES",
        "See below in red.\n\nFrom: Ada\nSent: Tuesday\nSubject: Lunch\n\nLunch? YES",
        "The trip:\n\nFrom: Bonn\nDate: Tuesday\nTo: Paris",
        "> Only a quote.",
    ],
)
def test_text_that_may_hold_an_answer_is_kept_whole(text):
    assert new_text(text) == text


def test_inline_answers_stay_when_the_last_quote_goes():
    assert new_text("> Lunch?\n\nYes.\n\n> Bye\n> Ada") == "> Lunch?\n\nYes."


def test_what_is_forwarded_is_new_text():
    message = read(mail("Subject: Fwd: Lunch", content=part("text/plain", "Look.\n\n> Lunch?")), "new_text")
    assert message.new_text == "Look.\n\n> Lunch?"
