import textwrap

import pytest

from postroom.mail.quotes import ThreadQuotes
from tests.support.mail_parts import mail, part, read

WROTE = "On Tue, 1 Jul 2025 at 10:52, Ada <ada@a.test> wrote:"
REPLY = ("Subject: RE: Lunch", "In-Reply-To: <1@a.test>", "To: ada@a.test")
LEGAL = "This message is confidential. If you got it in error, delete it."
CZECH = "Od: Ada\nOdesláno: úterý 1. července 2025 10:52\nKomu: Bo\nPředmět: Lunch"
COMPLAINT = "From: Cy <cy@client.test>\nSent: 14.09.2026 10:02\nTo: Bo\nSubject: Pump\n\nThe pump leaks."
QUESTION = "Shall we meet for lunch at the usual place on Friday?\nWhich of the two rooms should I book for us?"


def message(text, *fields):
    return read(mail(*fields, content=part("text/plain; charset=utf-8", text)), "new_text")


def new_text(text, *fields):
    return message(text, *(fields or REPLY)).new_text


@pytest.mark.parametrize(
    "quote",
    [
        f"{WROTE}\n> Lunch?\n>\n> Ada",
        "Am 01.07.2025 um 10:52 schrieb Ada\n<ada@a.test>:\n\n> Lunch?",
        "1 Tem 2025 Sal, 10:52 tarihinde Ada <ada@a.test> şunu yazdı:\n\n> Lunch?",
        "-----Original Message-----\nFrom: Ada\n\nLunch?",
        "---\n\n**From:** Ada\n**Sent:** Tuesday\n**To:** Bo\n**Subject:** Lunch\n\nLunch?",
        "Date: Tuesday\nSubject: Lunch\nFrom: Ada\nTo: Bo\n\nLunch?",
        f"________\n{CZECH}\n\nLunch?\n\n{LEGAL}",
        "Από: Ada <ada@a.test>\nΕστάλη: 1/7/2025\nΠρος: Bo\nΘέμα: An earlier subject\n\nLunch?",
        "ผู้ส่ง: Ada\nส่ง: 1 กรกฎาคม 2568 10:52\nถึง: a@a.test;\n b@a.test\nเรื่อง: RE: [Ticket 5] Lunch\n\nLunch?",
        "보낸 사람: Ada\n\n보낸 날짜: 2025년 7월 1일\n\n받는 사람: Bo\n\n제목: Lunch\n\nLunch?",
    ],
)
def test_a_trailing_quote_is_left_out_in_any_language(quote):
    assert new_text(f"Yes.\n\n{quote}") == "Yes."


@pytest.mark.parametrize("footer", [LEGAL, "____\nAcme s.r.o., Praha", "Tato zpráva je důvěrná. " * 8 + "Děkujeme."])
def test_a_disclaimer_does_not_save_the_quote_above_it(footer):
    assert new_text(f"Yes.\n\n{WROTE}\n> Lunch?\n\n{footer}") == f"Yes.\n\n{footer}"


@pytest.mark.parametrize(
    "text",
    [
        f"{WROTE}\n> Lunch?\n\nYes.\n\n> Where?\n\nHere.",
        f"Hi Ada,\n\n{WROTE}\n> Lunch?\n\n{'Yes, gladly. ' * 20}Bo",
        f"Answers inline.\n\n{WROTE}\n> Lunch? YES",
        "See below in red.\n\nFrom: Ada\nSent: Tuesday\nSubject: Lunch\n\nLunch? YES",
        "The trip:\n\nFrom: Bonn\nDate: Tuesday\nTo: Paris",
        f"This came in.\n\n{COMPLAINT}",
        "My details:\n\nName: Bo\nFor: Lunch\nDate: 1.7.2025\nGuests: 4\n\nPlease confirm.",
        "> Only a quote.",
    ],
)
def test_text_that_may_hold_an_answer_is_kept_whole(text):
    assert new_text(text) == text


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_a_last_line_with_a_colon_is_no_part_of_the_header_below_it(gap):
    assert new_text(f"Answer: yes{gap}{CZECH}\n\nLunch?") == "Answer: yes"
    assert in_thread(QUESTION, f"Answer: yes{gap}{CZECH}\n\n{QUESTION}")[1] == "Answer: yes"


def test_inline_answers_stay_when_the_last_quote_goes():
    assert new_text("> Lunch?\n\nYes.\n\n> Bye\n> Ada") == "> Lunch?\n\nYes."


def test_a_mail_that_was_pasted_into_a_reply_stays_when_the_quote_below_it_goes():
    assert new_text(f"Here.\n\n{COMPLAINT}\n\n{CZECH}\n\nLunch?") == f"Here.\n\n{COMPLAINT}"


@pytest.mark.parametrize(
    "subject", ["Fwd: Pump", "[EXTERNAL] FW: Pump", "*EXT* WG: RE: Pump", "ΠΡ: Pump", "Pump", "Help"]
)
@pytest.mark.parametrize("fields", [[], ["References: <1@client.test>"]])
def test_what_is_passed_on_is_new_text(subject, fields):
    assert new_text(f"Look.\n\n{COMPLAINT}", f"Subject: {subject}", *fields) == f"Look.\n\n{COMPLAINT}"


def test_a_forward_keeps_even_a_marked_quote_and_a_form_keeps_its_message():
    form = "New message\n\nFrom: Cy\nDate: 14 September 2026\nSubject: Pump\n\nThe pump leaks."
    assert new_text("Look.\n\n> Lunch?", "Subject: Fwd: Lunch") == "Look.\n\n> Lunch?"
    assert new_text(form, "Subject: Re: Pump") == form


def in_thread(*texts):
    quotes = ThreadQuotes()
    return [quotes.new_text(message(text, "Subject: Lunch")) for text in texts]


def quoted(text):
    return textwrap.indent(textwrap.fill(text, 30), "> ")


@pytest.mark.parametrize(
    ("reply", "new"),
    [
        (f"Yes, see below.\n\n{WROTE}\n{quoted(QUESTION)}", "Yes, see below."),
        (f"Yes.\n\n---\n{CZECH}\n\n{QUESTION}", "Yes."),
        (f"Yes.\n\n{WROTE}\n\n{QUESTION}\n\nAcme s.r.o.", "Yes.\n\nAcme s.r.o."),
        (f"Hi\n\n{CZECH}\n\n" + QUESTION.replace("\n", "\nYES\n"), f"Hi\n\n> {QUESTION.splitlines()[0]}\nYES"),
        (f"Hi\n\n{COMPLAINT}", f"Hi\n\n{COMPLAINT}"),
        (f"Hi\n\n{COMPLAINT}\n\n{CZECH}\n\n{QUESTION}", f"Hi\n\n{COMPLAINT}"),
        (f"Adding you.\n\n{WROTE}\n> The pump leaks.", f"Adding you.\n\n{WROTE}\n> The pump leaks."),
        (f"Day: 1.7.\nAt: 12:30\nFor: two\n\n{WROTE}\n{quoted(QUESTION)}", "Day: 1.7.\nAt: 12:30\nFor: two"),
        (QUESTION, QUESTION),
    ],
)
def test_in_a_thread_only_what_it_already_holds_is_left_out(reply, new):
    assert in_thread(QUESTION, reply) == [QUESTION, new]


def test_quotes_of_quotes_go_too():
    second = f"Yes.\n\n{WROTE}\n{quoted(QUESTION)}\n\n{LEGAL}"
    third = f"Good.\n\n{WROTE}\n{textwrap.indent(second, '> ')}"
    assert in_thread(QUESTION, second, third)[2] == "Good."
