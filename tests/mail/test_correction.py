from datetime import UTC, datetime
from email import message_from_bytes, policy

import pytest

from postroom.mail.compose import File, HeaderFields, compose
from postroom.mail.correction import with_text

FILES = [
    File("Größe.pdf", "application/pdf", b"%PDF\0"),
    File("a.eml", "message/rfc822", b"Subject: Old\r\n\r\nOld\r\n"),
]


@pytest.mark.parametrize("form", ["markdown", "text"])
@pytest.mark.parametrize(
    "more", [{}, {"attachments": FILES}, {"attachments": FILES, "calendar_reply": "BEGIN:VCALENDAR"}]
)
def test_a_corrected_mail_is_the_mail_that_the_new_text_would_have_made(form, more):
    def written(body):
        header = {"from_address": "a@acme.test", "to": [("Zoë", "b@partner.test")], "subject": "Größe " * 30}
        date = datetime(2030, 1, 1, tzinfo=UTC)
        return compose(HeaderFields(**header, message_id="<1@acme.test>", date=date), body, format=form, **more)

    text = "**Nein**, Zoë.\n\nBcc: eve@evil.test\n.\n"
    assert with_text(written("Yes"), text) == written(text)


def test_no_form_of_the_old_text_is_left_in_a_persons_draft():
    parts = ["Content-Type: text/plain\r\n\r\nOld", "Content-Type: text/html\r\n\r\nOld", "\r\nOld footer"]
    parts.append("Content-Type: image/png\r\nContent-ID: <logo>\r\n\r\nPNG")
    raw = "Subject: Hi\r\nContent-Type: multipart/related;\r\n boundary=b\r\n\r\n"
    raw += "".join(f"--b\r\n{part}\r\n" for part in parts) + "--b--\r\n"
    corrected = with_text(raw.encode(), "New")
    mail = message_from_bytes(corrected, policy=policy.default)
    assert b"Old" not in corrected
    assert (mail["Subject"], mail.get_body(["plain"]).get_content().strip()) == ("Hi", "New")
    assert [part.get_content() for part in mail.iter_attachments()] == [b"PNG"]
