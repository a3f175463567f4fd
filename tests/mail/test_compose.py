"""What is composed is read back with the standard library, which shares no code with our parser."""

import base64
import email
import email.policy
from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from postroom.mail.compose import File, HeaderFields, compose, finish_draft, next_thread_index, threading_of
from tests.support.mail_parts import mail, part, read

NOW = datetime(2025, 7, 1, tzinfo=UTC)
USUAL = {"from_address": "support@acme.test", "to": [("", "ada@a.test")], "message_id": "<1@acme.test>", "date": NOW}
FINISH = {"name": "Acme", "address": "support@acme.test", "message_id": "<2@acme.test>", "date": NOW}
TRICKS = st.sampled_from(
    ["\r\nBcc: eve@evil.test", "\n", "\r", "\u2028", '"', "\\", ", <e@evil.test>", "=?utf-8?q?=0A?="]
)
HOSTILE = st.lists(TRICKS | st.text(max_size=40), max_size=6).map("".join)
WORDS = st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), min_size=1).map(" ".join)


def parsed(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def written(body="", format="markdown", attachments=(), **fields):
    return compose(HeaderFields(**USUAL | fields), body, format=format, attachments=attachments)


def test_markdown_goes_out_as_plain_and_as_html_with_nothing_to_run_or_fetch():
    body = "**Hi** <script>x</script> ![chart](https://t.test/?secret) [a](javascript:x) [b](https://a.test)"
    plain, html = (one.get_content() for one in parsed(written(body=body)).iter_parts())
    assert plain.strip() == body
    assert "<strong>Hi</strong> &lt;script&gt;x&lt;/script&gt; chart [a](javascript:x) <a href=" in html
    assert "t.test" not in html


def test_text_format_has_only_a_plain_part():
    assert parsed(written(body="Hi", format="text")).get_content_type() == "text/plain"


def test_international_names_and_domains_need_no_eight_bit_header():
    raw = written(to=[("Müller, Jörg", "j@bücher.test")])
    (to,) = parsed(raw)["To"].addresses
    assert raw.isascii()
    assert (to.display_name, to.domain) == ("Müller, Jörg", "xn--bcher-kva.test")
    assert read(written(to=[("", "jörg@a.test")])).to == ["jörg@a.test"]


def test_bcc_is_written_only_into_a_draft():
    header = HeaderFields(**USUAL, bcc=[("", "boss@acme.test")])
    assert b"boss" not in compose(header)
    assert parsed(compose(header, keep_bcc=True))["Bcc"] == "boss@acme.test"


@pytest.mark.parametrize("address", ["ada", "a@a.test\r\nBcc: e@evil.test", "a@a.test, e@evil.test", "a@a.test>"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ValueError, match="not a mail address"):
        written(to=[("", address)])


def test_an_answer_joins_its_thread_and_says_that_it_is_automatic():
    parent, references = threading_of(read(mail("Message-ID: <b@a.test>", "References: <a@a.test>")))
    answer = parsed(written(in_reply_to=parent, references=references, is_automatic=True))
    assert (answer["In-Reply-To"], answer["References"]) == ("<b@a.test>", "<a@a.test> <b@a.test>")
    assert (answer["Auto-Submitted"], answer["X-Auto-Response-Suppress"]) == ("auto-replied", "OOF, AutoReply")


def test_an_eight_bit_mail_is_forwarded_whole_in_seven_bits():
    original = mail("Subject: Hi", content=part("text/plain; charset=utf-8", "Grüße"))
    raw = written(attachments=[File("hi.eml", "message/rfc822", original)])
    assert raw.isascii()
    assert next(parsed(raw).iter_attachments()).get_content().get_content() == "Grüße"


def test_a_finished_draft_is_from_the_mailbox_and_names_only_recipients_that_were_reported():
    fields = "To: Ada <a@a.test>", "To: b@a.test", "Bcc: c@a.test", "Resent-To: eve@evil.test", "Subject: Hi"
    draft = finish_draft(mail(*fields, content=b"\r\nOne\n.\ntwo", sender="boss@x.test"), **FINISH, is_automatic=False)
    assert (draft.to, draft.bcc, draft.subject) == (["a@a.test", "b@a.test"], ["c@a.test"], "Hi")
    assert parsed(draft.bytes)["From"] == "Acme <support@acme.test>"
    assert not any(word in draft.bytes for word in (b"evil", b"boss", b"c@a.test"))
    assert draft.bytes.endswith(b"\r\n\r\nOne\r\n.\r\ntwo")


@given(HOSTILE, HOSTILE, HOSTILE, HOSTILE)
@example("=?utf-8?q?=0ABcc:_eve@evil.test?=", "", "=?utf-8?q?=0AX:_y?=", "")  # The standard library fails both.
@example("", f'Bcc: eve@evil.test= ?utf-8?q?=0A?={"a" * 40}"', "", "")  # And this, which holds no encoded word.
def test_no_text_can_add_a_header_or_a_recipient(subject, name, filename, body):
    file = File(filename, f"text/plain{filename}", b"x")
    raw = written(subject=subject, from_name=name, to=[(name, "ada@a.test")], body=body, attachments=[file])
    found = email.message_from_bytes(raw)
    assert found.keys() == ["Date", "From", "To", "Subject", "Message-ID", "MIME-Version", "Content-Type"]
    assert [address for _, address in email.utils.getaddresses([found["To"].replace("\r\n", "")])] == ["ada@a.test"]
    assert len(found.get_payload(1).keys()) == 3
    assert raw.isascii()
    assert all(len(line) <= 998 and b"\n" not in line and b"\r" not in line for line in raw.split(b"\r\n"))


@given(WORDS, st.lists(WORDS, min_size=1).map("\n".join), st.binary())
def test_what_is_written_is_what_is_read(subject, body, data):
    found = parsed(written(subject=subject, body=body, attachments=[File("Résumé.bin", "a/b", data)]))
    (file,) = found.iter_attachments()
    assert found["Subject"] == subject
    assert found.get_body(["plain"]).get_content().replace("\r\n", "\n") == f"{body}\n"
    assert (file.get_filename(), file.get_payload(decode=True)) == ("Résumé.bin", data)


@pytest.mark.parametrize(("line", "is_heading"), [("-- ", False), ("--", False), ("---", True)])
def test_a_signature_line_makes_no_heading(line, is_heading):
    html = parsed(written(body=f"It has shipped.\n{line}\nAda")).get_body(("html",)).get_content()
    assert ("<h2>It has shipped." in html, "--" in html) == (is_heading, not is_heading)


@pytest.mark.parametrize(("given", "size"), [(bytes(range(1, 23)), 27), (bytes(range(1, 29)), 32), (b"1" * 2000, 632)])
def test_an_answer_adds_one_block_to_the_thread_index(given, size):
    original = read(mail(b"Thread-Index: " + base64.b64encode(given)))
    answer = parsed(written(thread_index=next_thread_index(original, datetime.now(UTC))))
    index = base64.b64decode(answer["Thread-Index"])
    assert (len(index), index[:-5]) == (size, given[: size - 5])
    assert next_thread_index(read(mail("Thread-Index: null")), datetime.now(UTC)) is None
