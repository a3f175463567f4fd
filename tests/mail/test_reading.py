import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.mail import limits
from postroom.mail.attachments import extract_attachment
from postroom.mail.charsets import BAD_BYTES
from postroom.mail.reading import read_headers
from tests.support.mail_parts import file_part, mail, multipart, part, read

PLAIN, HTML = part("text/plain", "plain"), part("text/html", "<b>rich</b>")
BASE64, QUOTED = "Content-Transfer-Encoding: base64", "Content-Transfer-Encoding: Quoted-Printable"
RUSSIAN = "Добрый день! Наш заказ до сих пор не пришёл. Скажите, пожалуйста, когда его доставят?"
UNLABELLED = [
    ("cp1250", "Dzień dobry, moje zamówienie jeszcze nie dotarło. Proszę o informację, kiedy zostanie wysłane."),
    ("iso8859-2", "Dobrý den, moje objednávka ještě nepřišla. Můžete mi říct, kdy dorazí?"),
    ("cp1252", "Perché è così? Grazie"),
    ("cp1252", "The café says “£3”"),
    ("cp874", "สวัสดีครับ คำสั่งซื้อของฉันยังมาไม่ถึง"),
    ("cp932", "こんにちは。注文がまだ届いていません。"),
    ("cp949", "안녕하세요. 주문한 상품이 아직 도착하지 않았습니다."),
    ("gbk", "我的订单还没有到。请问什么时候发货"),
]
FILES = mail(
    "Subject: =?utf-8?q?Gr=C3=BC=C3=9Fe?=",
    content=multipart(
        "mixed",
        multipart("related", HTML, part("image/png", "cGl4", BASE64, "Content-ID: <logo@a>")),
        file_part("application/pdf", bytes(range(256)), "Résumé.pdf"),
        part("message/rfc822", mail("Subject: Inner", content=PLAIN)),
    ),
)


@pytest.mark.parametrize(
    ("content", "markdown"),
    [
        (part("text/plain; charset=koi8-r", "Привет".encode("koi8-r")), "Привет"),
        (part("text/plain; charset=gb2312", "朱镕基".encode("gbk")), "朱镕基"),
        (part("text/plain; charset=ks_c_5601-1987", "안녕".encode("cp949")), "안녕"),
        (part("text/plain; charset=iso-8859-1", "“5 €”".encode("cp1252")), "“5 €”"),
        (part("text/plain; charset=us-ascii", "Grüße"), "Grüße"),
        (part("text/plain; charset=unknown-8bit", "Grüße"), "Grüße"),
        (part("text/plain; charset=utf-16", base64.b64encode("Grüße".encode("utf-16")), BASE64), "Grüße"),
        (part("text/html", "<meta charset=windows-1251>Привет".encode("cp1251")), "Привет"),
        (part("TEXT/PLAIN; CHARSET = 'UTF-8'", "Gr=C3=BC= \r\n=C3=9Fe = 1", QUOTED), "Grüße = 1"),
        (b"\r\n" + "会議の資料".encode("iso2022_jp"), "会議の資料"),
        (part("text/plain; charset=us-ascii", "It costs £3".encode("cp1252")), "It costs £3"),
        (part("text/plain; charset=iso-8859-1", b"Gr\xfc\xdfe\x81"), "Grüße\ufffd"),
        (part("text/plain", "Ihre Bestellung ist überfällig".encode("cp1252")), "Ihre Bestellung ist überfällig"),
        (part("text/plain; charset=win-1251", RUSSIAN.encode("cp1251")), RUSSIAN),
        *((part("text/plain", RUSSIAN.encode(name)), RUSSIAN) for name in ("cp1251", "koi8-r", "cp866")),
        (part("text/html", f"<p>{RUSSIAN}</p>".encode("cp1251")), RUSSIAN),
        (part("text/plain", "Hääyö päättyi, määrä on väärä.".encode("cp1252")), "Hääyö päättyi, määrä on väärä."),
        *((part("text/plain", text.encode(name)), text) for name, text in UNLABELLED),
        (part("text/plain; charset=utf-7", "Gr+APwA3w-e"), "Grüße"),
        (part("text/plain; charset=cp850", "Grüße".encode("cp850")), "Grüße"),
        (part("text/plain; charset=x-cp1250", "Żółć".encode("cp1250")), "Żółć"),
        (part("text/plain; charset=euc-jp", "①会議".encode("euc_jis_2004")), "①会議"),
        (part("text/plain", "a == b ==C3=BC =\r\r\nc", QUOTED), "a == b =ü c"),
        (part("text/plain", "This was never encoded.", BASE64), "This was never encoded."),
        (part("text/plain", "S G V s bG 8=", BASE64), "Hello"),
        (part("text/plain", "SGVsbG8=", BASE64, "X-Note: folded", "without an indent"), "Hello"),
        (part("text/html", "<b>rich</b>", "X-Note: folded", "without an indent", "X-More: 1"), "**rich**"),
        (b"Subject: x\r\nNo blank line\r\nNote: this\r\n\r\nend", "No blank line\nNote: this\n\nend"),
        (part("text/x-own", "words"), "words"),
        (multipart("mixed", multipart("mixed", PLAIN, boundary="b"), HTML, boundary="b"), "plain\n\n**rich**"),
        (multipart("mixed", PLAIN, boundary="b") + b"--b\r\n\r\nepilogue\r\n--b--", "plain"),
        (part("text/plain", "SGVsbG8", BASE64), "Hello"),
        (part("text/plain", "SGU=\r\nbGxv\r\n\r\n-- \r\nList footer", BASE64), "Hello"),
        (part("text/plain; format=flowed", "One \r\nline\r\n> and \r\n> this"), "One line\n> and this"),
        (part("text", "no subtype"), "no subtype"),
        (part("text/plain; name=body.txt", "named"), "named"),
        (part("text/plain", "![x](https://t.test) <img src=x>"), r"!\[x](https://t.test) \<img src=x>"),
        (multipart("alternative", HTML, PLAIN), "**rich**"),
        (multipart("alternative", PLAIN, part("text/html", "<img src='https://a.test/x' alt=Banner>")), "plain"),
        (multipart("mixed", PLAIN, file_part("image/png", b"x", "a.png"), HTML), "plain\n\n**rich**"),
        (multipart("mixed", b"\r\nno header"), "no header"),
        (multipart("mixed", multipart("alternative", PLAIN, boundary="b1"), HTML, boundary="b"), "plain\n\n**rich**"),
        (part("multipart/mixed; boundary=b", b"--b\r\n" + PLAIN), "plain"),
        (part("multipart/mixed; boundary=wrong", b"--b\r\n" + PLAIN + b"\r\n--b--"), "plain"),
        (part("multipart/mixed; boundary=b", "no parts"), "no parts"),
        (b"Subject: x\r\nNo blank line above", "No blank line above"),
    ],
)
def test_the_body_is_found_and_decoded(content, markdown):
    assert read(mail(content=content)).markdown == markdown


@pytest.mark.parametrize(
    "saved",
    [b"\xef\xbb\xbf" + FILES, b"From ada Tue Jul  1\n" + FILES, *(e.join(FILES.splitlines()) for e in (b"\n", b"\r"))],
    ids=["bom", "mbox", "lf", "cr"],
)
def test_a_mail_reads_the_same_however_it_was_saved(saved):
    found, clean = read(saved), read(FILES)
    assert (found.fingerprint, found.markdown, found.warnings) == (clean.fingerprint, clean.markdown, [])


@pytest.mark.parametrize(
    ("charset", "data", "text"),
    [
        ("utf-8", "Grüße, 40 € ".encode() + b"\xe9!", "Grüße, 40 € \ufffd!"),
        ("us-ascii", "Grüße, 40 € ".encode() + b"\xe9!", "Grüße, 40 € \ufffd!"),
        ("utf-8", "Köln €".encode()[:-1], "Köln \ufffd"),
        ("euc-kr", "안녕".encode("euc-kr") + b"\xff!", "안녕\ufffd!"),
        ("windows-1251", "Привет".encode("cp1251") + b"\x98", "Привет\ufffd"),
        ("iso-2022-jp", b"\x1b$B-!G<4|\x1b(B", "\ufffd納期"),
    ],
)
def test_a_bad_byte_costs_one_character_and_a_warning(charset, data, text):
    subject = read(mail(f"Subject: =?{charset}?b?{base64.b64encode(data).decode()}?="))
    assert (subject.subject, subject.warnings) == (text, [BAD_BYTES])
    for subtype in ("plain", "html"):
        body = read(mail(content=part(f"text/{subtype}; charset={charset}", data)))
        assert (body.markdown, body.warnings) == (text, [BAD_BYTES])


@pytest.mark.parametrize("written", [b"=?utf-8?q?Gr=C3=BC=C3=9Fe_=E9?=", "Grüße ".encode() + b"\xe9"])
def test_a_subject_with_a_bad_byte_keeps_the_fingerprint_that_the_first_release_gave_it(written):
    damaged, as_first_read = read(mail(b"Subject: " + written)), read(mail("Subject: GrÃ¼ÃŸe é"))
    assert (damaged.subject, damaged.fingerprint) == ("Grüße \ufffd", as_first_read.fingerprint)


def test_a_forwarded_mail_is_readable():
    assert read(FILES).markdown.endswith(
        "Forwarded message ----------\nFrom: ada@partner.test\nSubject: Inner\n\nplain"
    )


def test_an_invitation_is_readable_and_shown_once():
    calendar = (
        b"BEGIN:VCALENDAR\r\nMETHOD:REQUEST\r\nBEGIN:VEVENT\r\nSUMMARY:Plan\\, then\r\n  lunch\r\n"
        b"DTSTART;TZID=Europe/Berlin:20250701T100000\r\nORGANIZER;CN=Ada:mailto:ada@a.test\r\nEND:VEVENT\r\nEND:VCALENDAR"
    )
    inline = multipart("alternative", PLAIN, part("text/calendar", calendar))
    assert read(mail(content=multipart("mixed", inline, file_part("application/ics", calendar, "i.ics")))).markdown == (
        "plain\n\n**Calendar invitation: Plan, then lunch**\n\n"
        "- Starts: 2025-07-01 10:00 Europe/Berlin\n- Organizer: Ada <ada@a.test>"
    )


@pytest.mark.parametrize(
    ("parameter", "filename"),
    [
        ("filename*=iso-8859-1'de'Gr%FC%DFe.txt", "Grüße.txt"),
        ("filename*1*=%BC.txt; filename*0*=utf-8''%C3", "ü.txt"),
        ('filename="=?utf-8?b?w7wudHh0?="', "ü.txt"),
        ("filename=two words.txt; size=1", "two words.txt"),
        (r'filename="a;\"b\".txt"', 'a;"b".txt'),
        ('filename="The "big" plan.pdf"; size="1"', 'The "big" plan.pdf'),
        ('filename="=?utf-8?q?why?_f=C3=BCr.txt?="', "why? für.txt"),
        ('filename="../../etc/passwd"', "passwd"),
        (r'filename="C:\docs\a.txt"', "a.txt"),
        ('filename=".."', None),
    ],
)
def test_a_file_name_is_decoded_and_is_never_a_path(parameter, filename):
    content = part("a/b", "x", f"Content-Disposition: attachment; {parameter}")
    assert read(mail(content=content)).attachments[0].filename == filename


def test_an_attachment_is_found_by_index_name_or_content_id():
    logo, resume, _ = read(FILES).attachments
    assert (logo.inline, logo.size, resume.inline, resume.size) == (True, 3, False, 256)
    assert extract_attachment(FILES, content_id="cid:logo@a") == (logo, b"pix")
    assert extract_attachment(FILES, filename="re\u0301sume\u0301.PDF") == (resume, bytes(range(256)))
    assert extract_attachment(FILES, index=2)[1] == mail("Subject: Inner", content=PLAIN)
    with pytest.raises(LookupError, match=r"1 \(Résumé.pdf\)"):
        extract_attachment(FILES, filename="other.pdf")


def test_a_long_body_comes_in_pages_that_fit_and_add_up():
    body = 'Grüße "😀"\n' * 60_000 + "end"
    raw, pages, offset = mail(content=part("text/plain", body)), [], 0
    while offset is not None:
        message = read(raw, offset=offset)
        assert len(message.model_dump_json().encode()) <= limits.MESSAGE_BYTES
        assert message.truncated == (message.next_offset is not None)
        pages.append(message.markdown)
        offset = message.next_offset
    assert len(pages) > 1
    assert "".join(pages) == body


PAST_A_LIMIT = {
    "parts": lambda: multipart("mixed", *[file_part("a/b", b"x", "n" * 200)] * (limits.PARTS + 1)),
    "nested": lambda: b"Content-Type: message/rfc822\r\n\r\n" * 2000,
    "fields": lambda: b"".join(b"X-%d: %s\r\n" % (n, b"x" * 500) for n in range(5000)),
    "longer than": lambda: b"Subject: " + b"\xff" * limits.MIB,
    "too many addresses": lambda: b"To: " + b",".join(b"u%d@a.test" % n for n in range(20_000)),
    "HTML is nested": lambda: part("text/html", "<b>" * 50_000),
    "too long to convert": lambda: part("text/html", " " * (limits.HTML_BYTES + 1)),
    "larger than": lambda: b"\r\n" + bytes(limits.MAIL_BYTES),
}


@pytest.mark.parametrize("warning", PAST_A_LIMIT)
def test_past_a_limit_the_mail_still_has_its_sender_and_fits_and_a_warning_names_the_limit(warning):
    message = read(mail(content=PAST_A_LIMIT[warning]()))
    assert message.from_ == ["ada@partner.test"]
    assert warning in " ".join(message.warnings)
    assert len(message.model_dump_json().encode()) <= limits.MESSAGE_BYTES


NOISE = [b"\r\n", b"\n\n", b"\0", b"\xff", b"=?", b"?=", b'"', b"(", b"<", b";", b"--", b"*0*=", b"%", b"\\", b"=\n"]
NOISE += [b"\nContent-Type: text/html; charset=", b"\nDate: ", b"\nTo: ", b"utf-7", b"utf-16", b"hex", b"idna"]
EDITS = st.tuples(st.integers(0, len(FILES)), st.integers(0, 20), st.sampled_from(NOISE) | st.binary(max_size=8))
CSS = ["color:", "font-size:", "font:", "background:", "opacity:", "transform:", "clip:", "mask:", "--a:", "@media "]
CSS += ["rgb(", "calc(", "min(", "var(--a", "rect(", "oklch(", "scale(", "1e999", "0", "-1px", "%", *"(){};,/*\\ #p'"]


def assert_read_in_full(message):
    assert not [warning for warning in message.warnings if "Error)" in warning]
    assert len(message.model_dump_json().encode()) <= limits.MESSAGE_BYTES


@given(st.lists(EDITS, max_size=12))
def test_a_damaged_mail_is_read_without_an_error(edits):
    raw = FILES
    for position, length, noise in edits:
        raw = raw[:position] + noise + raw[position + length :]
    message = read(raw, "text", "html", "new_text", trust="topmost")
    assert_read_in_full(message)
    assert message.fingerprint == read_headers(raw).fingerprint
    for attachment in message.attachments:
        assert extract_attachment(raw, index=attachment.index)[0] == attachment


@given(st.lists(st.sampled_from(CSS), max_size=25).map("".join))
def test_any_style_is_read_without_an_error(css):
    assert_read_in_full(read(mail(content=part("text/html", f'<style>p{{{css}</style><p style="{css}">x'))))
