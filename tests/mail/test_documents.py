import pytest

from postroom.mail import limits
from postroom.mail.attachments import extract_attachment
from postroom.mail.documents import attachment_markdown
from tests.support.mail_parts import docx, file_part, mail, pdf


def markdown(name, data, content_type="application/octet-stream"):
    return attachment_markdown(*extract_attachment(mail(content=file_part(content_type, data, name)), index=0))


@pytest.mark.parametrize("hiding", ["1 g", "3 Tr", "/F 0.5 Tf", "-900 0 Td"])
def test_a_pdf_gives_the_text_that_shows(hiding):
    drawing = f"BT /F 12 Tf 50 700 Td (Total: 40 EUR) Tj ET BT /F 12 Tf 50 600 Td {hiding} (SECRET) Tj ET"
    assert markdown("a.pdf", pdf(drawing)) == "Total: 40 EUR"


def test_white_text_on_a_dark_box_in_a_pdf_stays():
    assert markdown("a.pdf", pdf("0 g 0 650 600 100 re f 1 g BT /F 12 Tf 50 700 Td (Invoice) Tj ET")) == "Invoice"


@pytest.mark.parametrize("hiding", ["<w:vanish/>", '<w:color w:val="FFFFFF"/>', '<w:sz w:val="2"/>'])
def test_a_word_document_gives_the_text_that_shows(hiding):
    runs = f"<w:r><w:rPr><w:b/></w:rPr><w:t>Offer</w:t></w:r><w:r><w:rPr>{hiding}</w:rPr><w:t>SECRET</w:t></w:r>"
    assert markdown("a.DOCX", docx(f"<w:p>{runs}</w:p>")) == "**Offer**"


def test_html_and_text_files_are_read_like_a_body():
    assert markdown("a.html", b"<h1>Hi</h1><p hidden>SECRET") == "# Hi"
    assert markdown("a.csv", "a;ü\r\n1;2\r\n".encode("utf-16")) == "a;ü\n1;2"
    assert markdown("a", "Привет".encode("cp1251"), "text/plain; charset=windows-1251") == "Привет"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [("a.png", b"\x89PNG", "only PDF, DOCX"), ("a.pdf", b"%PDF-1.4 and", "damaged"), ("a.docx", b"PK", "damaged")],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(name, data, cause):
    with pytest.raises(ValueError, match=cause):
        markdown(name, data)


def test_a_document_that_unpacks_to_too_much_is_refused():
    with pytest.raises(ValueError, match="unpacks to more than"):
        markdown("a.docx", docx(" " * limits.DOCX_BYTES))
