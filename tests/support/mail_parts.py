"""Small mails and documents, built by hand so that a test shows the very bytes it is about."""

import base64
import io
import zipfile

from postroom.mail.reading import ReadOptions, read_message


def encoded(text):
    return text if isinstance(text, bytes) else text.encode()


def part(content_type, body, *fields):
    return b"\r\n".join(map(encoded, [f"Content-Type: {content_type}", *fields, "", body]))


def file_part(content_type, data, name, *fields):
    disposition = f'Content-Disposition: attachment; filename="{name}"'
    return part(content_type, base64.encodebytes(data), "Content-Transfer-Encoding: base64", disposition, *fields)


def multipart(subtype, *parts, boundary=None):
    boundary = boundary or f"b{sum(map(len, parts))}"
    body = b"".join(f"--{boundary}\r\n".encode() + one + b"\r\n" for one in parts) + f"--{boundary}--\r\n".encode()
    return part(f'multipart/{subtype}; boundary="{boundary}"', body)


def mail(*fields, content=b"\r\nHello", sender="ada@partner.test"):
    return b"\r\n".join(map(encoded, [*([f"From: {sender}"] if sender else []), *fields, content]))


def read(raw, *include, **options):
    return read_message(raw, ReadOptions(include=frozenset(include), **options))


def read_html(html, *include):
    return read(mail(content=part("text/html; charset=utf-8", html)), *include)


def pdf(drawing):
    """One page, with Helvetica as /F."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>",
        f"<</Length {len(drawing)}>>stream\n{drawing}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    body = "".join(f"{number} 0 obj\n{one}\nendobj\n" for number, one in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R>>\n%%EOF\n".encode()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def docx(body):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    return zipped({"word/document.xml": f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'})
