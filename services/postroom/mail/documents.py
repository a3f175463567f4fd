"""Read an attachment as Markdown, without its hidden text. Run this in a converter: a file is a stranger's input."""

from postroom.contract.message import Attachment
from postroom.mail import limits, plain
from postroom.mail.body import CALENDAR_TYPES, BodyReader
from postroom.mail.calendars import describe_calendar
from postroom.mail.characters import Warnings, visible
from postroom.mail.charsets import decode
from postroom.mail.html.document import Document
from postroom.mail.mime import MAIL_TYPES, parse_mail

_DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
_TEXT_TYPES = ("application/json", "application/xml", "application/yaml", "application/csv", "application/x-sh")
_BY_EXTENSION = {
    "docx": _DOCX,
    "html": "text/html",
    "htm": "text/html",
    "eml": "message/rfc822",
    "ics": "text/calendar",
    **dict.fromkeys(("txt", "text", "md", "csv", "tsv", "log", "json", "xml", "yaml", "yml", "vcf"), "text/plain"),
}


def attachment_markdown(attachment: Attachment, data: bytes) -> str:
    """Raises ValueError, naming the cause, for a file of another kind or one that cannot be read."""
    warnings = Warnings()
    kind = attachment.content_type
    if not kind.startswith(("text/", "message/")):  # Senders often know no better than application/octet-stream.
        kind = _BY_EXTENSION.get((attachment.filename or "").rpartition(".")[2].lower(), kind)
    # These libraries are large, and most converters never meet a document.
    if kind == "application/pdf" or data.startswith(b"%PDF-"):
        from postroom.mail.pdf import pdf_text

        markdown = plain.inert(visible(pdf_text(data, warnings), warnings))
    elif kind == _DOCX:
        from postroom.mail.docx import docx_html

        markdown = Document(docx_html(data), warnings).markdown()
    elif kind in MAIL_TYPES:
        markdown = "\n\n".join(one.as_markdown() for one in BodyReader(warnings).enclosed(parse_mail(data, warnings)))
    elif kind.startswith(("text/", "message/")) or kind in (*_TEXT_TYPES, *CALENDAR_TYPES):
        markdown = _from_text(kind, data, attachment.charset or "", warnings)
    else:
        raise ValueError(f"{kind} cannot be read as Markdown: only PDF, DOCX, HTML, text and mail can.")
    notes = [f"[{warning}]" for warning in warnings if "more than" in warning]  # A cut must not pass for the whole.
    return "\n\n".join([markdown.strip("\n"), *notes])


def _from_text(kind: str, data: bytes, charset: str, warnings: Warnings) -> str:
    is_html = kind == "text/html"
    if is_html and len(data) > limits.HTML_BYTES:
        raise ValueError(f"The HTML is larger than {limits.HTML_BYTES // limits.MIB} MiB. Fetch its bytes instead.")
    text = decode(data, charset, is_html=is_html)
    if is_html:
        return Document(text, warnings).markdown()
    text = visible(text, warnings)
    return plain.inert((kind in CALENDAR_TYPES and describe_calendar(text)) or text)
