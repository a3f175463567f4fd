import pytest

from postroom.mail import limits
from postroom.mail.characters import INVISIBLE_REMOVED
from postroom.mail.reading import read_headers
from postroom.mail.subject_prefixes import bare_subject, forward_subject, reply_subject
from tests.support.mail_parts import file_part, mail, multipart, part, read


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        ("=?UTF-8?Q?Gr=C3=BC=C3=9Fe_aus?= Bonn", "Grüße aus Bonn"),
        ("=?utf-8?b?R3LD?=\r\n =?utf-8?b?vMOfZQ?=", "Grüße"),
        ("=?iso-8859-1?q?=80_5?=", "€ 5"),
        ("=?utf-8*de?q?zwei Wörter?=", "zwei Wörter"),
        ("=?no-such-set?q?plain?=", "plain"),
        ("=?iso-2022-jp?b?GyRCRnxLXBsoQg==?=", "日本"),
        ("=?utf-8?q?one=0D=0ABcc:_x?=", "one Bcc: x"),
        ("Grüße", "Grüße"),
        ("Grüße".encode("latin-1"), "Grüße"),
        ("two\r\n\tlines", "two lines"),
    ],
)
def test_a_subject_is_decoded_however_it_was_written(written, subject):
    assert read(mail(b"Subject: " + (written if isinstance(written, bytes) else written.encode()))).subject == subject


@pytest.mark.parametrize(
    ("written", "addresses"),
    [
        ('"Lovelace, Ada" <Ada@a.test>', ["Ada@a.test"]),
        ("Lovelace, Ada <ada@a.test>", ["ada@a.test"]),
        ('"boss@acme.test" <eve@evil.test>', ["eve@evil.test"]),
        ("boss@acme.test <eve@evil.test>", ["eve@evil.test"]),
        ("=?utf-8?q?=3Cboss=40acme.test=3E?= <eve@evil.test>", ["eve@evil.test"]),
        ("eve@evil.test (<boss@acme.test>)", ["eve@evil.test"]),
        ("<boss@acme.test> <eve@evil.test>", ["boss@acme.test", "eve@evil.test"]),
        ("Team: a@a.test, b@a.test;", ["a@a.test", "b@a.test"]),
        ("<@relay.test:ada@a.test>", ["ada@a.test"]),
        ("jörg@bücher.test", ["jörg@bücher.test"]),
        ("bo\u200bss@acme.test", ["bo\ufffdss@acme.test"]),
        ("MAILER-DAEMON", ["MAILER-DAEMON"]),
        ("a@a.test\r\nFrom: b@a.test", ["a@a.test", "b@a.test"]),
    ],
)
def test_only_an_address_counts_as_a_sender(written, addresses):
    assert read(mail(sender=written)).from_ == addresses


def test_a_from_header_too_long_to_read_gives_no_sender():
    assert read(mail(sender="boss@acme.test" + " " * limits.FIELD_BYTES + ", eve@evil.test")).from_ == []


def test_a_sender_is_found_behind_more_fields_than_the_limit():
    message = read(b"X-Filler: x\r\n" * (limits.FIELDS + 1) + mail("Subject: Late"))
    assert (message.from_, message.subject, message.markdown) == (["ada@partner.test"], "Late", "Hello")


@pytest.mark.parametrize(
    ("written", "date"),
    [
        ("Tue, 1 Jul 2025 10:52:37 +0200 (CEST)", "2025-07-01T10:52:37+02:00"),
        ("1 Jul 25 10:52 GMT", "2025-07-01T10:52:00+00:00"),
        ("2025-07-01T10:52:37Z", "2025-07-01T10:52:37+00:00"),
        ("31 Feb 2025 10:52:37 +0000", None),
        ("31 Dec 9999 23:59:59 -1200", None),
    ],
)
def test_a_date_is_read_or_null(written, date):
    found = read(mail(f"Date: {written}")).date
    assert (found and found.isoformat()) == date


def test_a_listing_and_a_full_read_agree_on_identity_and_a_reply_shares_the_thread():
    raw = mail("Message-ID: <1@a.test>", "Subject: Hi")
    listed, full = read_headers(b"Received: by another server\r\n" + raw), read(raw)
    reply = read(mail("Message-ID: <3@a.test>", "References: <1@a.test> <2@a.test>"))
    assert (listed.markdown, listed.attachments) == (None, None)
    assert listed.fingerprint == full.fingerprint != reply.fingerprint
    assert listed.thread_id == full.thread_id == reply.thread_id


@pytest.mark.parametrize("unseen", ["\U000e0049\U000e0047", "\u202e", "\u2066", "\u200b\u200c\u200d", "\ufe01", "\x1b"])
def test_invisible_characters_leave_every_field(unseen):
    word = f"pa{unseen}y"
    content = multipart("mixed", part("text/plain; charset=utf-8", word), file_part("a/b", b"x", f"{word}.pdf"))
    message = read(mail(f"Subject: {word}", sender=f"{word} <a@a.test>", content=content))
    assert (message.subject, message.markdown, message.attachments[0].filename) == ("pay", "pay", "pay.pdf")
    assert message.headers["from"] == "pay <a@a.test>"
    assert message.warnings == [INVISIBLE_REMOVED]


@pytest.mark.parametrize(
    "text",
    [
        "👩🏽\u200d💻 ❤\ufe0f\u200d🔥 1\ufe0f\u20e3",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "می\u200cخواهم",
        "क्\u200dष ന്\u200d",
        "葛\U000e0100",
    ],
)
def test_emoji_and_joining_scripts_are_unharmed(text):
    message = read(mail(f"Subject: {text}", content=part("text/html; charset=utf-8", text)))
    assert (message.subject, message.markdown, message.warnings) == (text, text, [])


def test_subject_prefixes_are_added_once_and_stripped_in_any_language():
    assert [reply_subject(one) for one in ("Hi", "AW: Hi", "Ref: 12")] == ["Re: Hi", "AW: Hi", "Re: Ref: 12"]
    assert [forward_subject(one) for one in ("Hi", "FW: Hi")] == ["Fwd: Hi", "FW: Hi"]
    assert bare_subject("RE[2]: [EXT] WG: 回复：Big  Plan") == "big plan"
