"""Choose how to read an attachment. Each library is imported only when it is needed, as most mail needs none."""

from typing import Literal, NamedTuple

from postroom.contract.message import Attachment, Removed
from postroom.mail import limits, plain
from postroom.mail.attachments import describe_attachments
from postroom.mail.body import CALENDAR_TYPES, BodyReader
from postroom.mail.calendars import describe_calendar
from postroom.mail.characters import Warnings, visible
from postroom.mail.charsets import BAD_BYTES, decode
from postroom.mail.containers.files import DOCX, PPTX, XLSX, ZIP, type_by_name
from postroom.mail.containers.opening import container_kind, open_container, open_containers
from postroom.mail.documents.tables import csv_table, markdown_table
from postroom.mail.html.document import Document
from postroom.mail.mime import MAIL_TYPES, parse_mail

Format = Literal["markdown", "image"]

_PDF = "application/pdf"
_CSV_TYPES = ("text/csv", "application/csv", "text/tab-separated-values", "text/comma-separated-values")
_TEXT_TYPES = ("application/json", "application/xml", "application/yaml", "application/x-sh")
_KNOWN_BY_NAME = (DOCX, XLSX, PPTX, *_CSV_TYPES, *_TEXT_TYPES, *MAIL_TYPES)


class Converted(NamedTuple):
    data: bytes
    """Markdown in UTF-8, or a JPEG."""
    pages: int | None
    warnings: list[str]
    removed: list[Removed]


def convert_attachment(attachment: Attachment, data: bytes, format: Format = "markdown", page: int = 1) -> Converted:
    """Raises ValueError, naming the cause, for a file of another kind or one that cannot be read."""
    kind = _kind(attachment, data)
    if format == "image":
        return _image(kind, data, page)
    warnings = Warnings()
    markdown = _markdown(kind, attachment, data, warnings).strip("\n")
    # A cut must not pass for the whole, even where only the text is read.
    notes = [f"[{warning}]" for warning in warnings if "more than" in warning]
    return Converted("\n\n".join([markdown, *notes]).encode(), None, list(warnings), warnings.removed)


def _kind(attachment: Attachment, data: bytes) -> str:
    """Senders often know no better than application/octet-stream, and Windows calls a CSV file a workbook."""
    stated, name = attachment.content_type, attachment.filename or ""
    by_name = type_by_name(name) or ""
    if data.startswith(b"%PDF-"):
        return _PDF
    if stated.startswith(("text/", "message/")):
        return by_name if stated == "text/plain" and by_name in _CSV_TYPES else stated
    is_known = by_name in _KNOWN_BY_NAME or by_name.startswith(("text/", "image/"))
    return by_name if is_known else container_kind(stated, name) or stated


def _image(kind: str, data: bytes, page: int) -> Converted:
    from postroom.mail.documents.images import bounded_jpeg, picture_page

    if kind == _PDF:
        from postroom.mail.documents.pdf import pdf_page

    image, pages = pdf_page(data, page) if kind == _PDF else picture_page(data, page)
    if page > pages:
        raise ValueError(f"page: the last page is {pages}.")
    return Converted(bounded_jpeg(image), pages, [], [])


def _markdown(kind: str, attachment: Attachment, data: bytes, warnings: Warnings) -> str:
    if kind == DOCX:
        from postroom.mail.documents.docx import docx_html

        return Document(docx_html(data, warnings), warnings).markdown()
    if kind in MAIL_TYPES:
        open_containers(mail := parse_mail(data, warnings), warnings)
        return "\n\n".join(one.as_markdown() for one in BodyReader(warnings).enclosed(mail))
    if container_kind(kind, ""):
        contents = open_container(kind, attachment.filename or "", data, warnings)
        texts = [] if kind == ZIP else [one.as_markdown() for one in BodyReader(warnings).read(contents)]
        rows = [[one.filename or one.content_type, str(one.size)] for one in describe_attachments(contents, warnings)]
        return "\n\n".join([*texts, plain.inert(markdown_table([["File", "Bytes"], *rows] if rows else []))])
    if kind == "text/html":
        if len(data) > limits.HTML_BYTES:
            raise ValueError(f"The HTML is larger than {limits.HTML_BYTES // limits.MIB} MiB. Fetch its bytes instead.")
        return Document(decode(data, attachment.charset or "", is_html=True), warnings).markdown()
    return plain.inert(visible(_text(kind, attachment.charset or "", data, warnings), warnings))


def _text(kind: str, charset: str, data: bytes, warnings: Warnings) -> str:
    if kind == _PDF:
        from postroom.mail.documents.pdf import pdf_text

        return pdf_text(data, warnings)
    if kind == XLSX:
        from postroom.mail.documents.xlsx import xlsx_markdown

        return xlsx_markdown(data, warnings)
    if kind == PPTX:
        from postroom.mail.documents.pptx import pptx_markdown

        return pptx_markdown(data, warnings)
    if kind.startswith("image/"):
        raise ValueError("A picture has no text to convert. Ask for it with `format: image`.")
    if not (kind.startswith(("text/", "message/")) or kind in (*_TEXT_TYPES, *_CSV_TYPES, *CALENDAR_TYPES)):
        raise ValueError(
            f"{kind} cannot be read as Markdown: only PDF, DOCX, XLSX, PPTX, HTML, text, mail and ZIP can."
        )
    text = visible(decode(data, charset), warnings)
    if "\ufffd" in text:
        warnings.add(BAD_BYTES)
    return csv_table(text) if kind in _CSV_TYPES else (kind in CALENDAR_TYPES and describe_calendar(text)) or text
