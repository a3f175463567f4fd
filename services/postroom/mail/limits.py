"""How much of a mail is read. Each limit is well above what people send; past one, a warning says what was left."""

KIB = 1024
MIB = 1024 * KIB

MAIL_BYTES = 128 * MIB
"""A mail for `get_raw`. One of more than twice `POSTROOM_MAX_ATTACHMENT_MB` is converted only from its start."""
PARTS = 2000
"""MIME parts in one mail."""
PART_DEPTH = 50
"""Parts inside each other."""

FIELDS = 1000
"""Header fields in one part. Past this only the fields that Postroom itself needs are read."""
FIELD_BYTES = 64 * KIB
"""One header field."""
SUBJECT_CHARACTERS = 2000
"""The subject."""
NAME_CHARACTERS = 255
"""A file name, Content-ID or media type."""
SENDER_BYTES = 4 * KIB
"""The addresses of From, or of Reply-To, as JSON."""
RECIPIENT_BYTES = 32 * KIB
"""The addresses of To, or of Cc, as JSON."""

TEXT_BYTES = 16 * MIB
"""Plain text converted in one mail."""
HTML_BYTES = 5 * MIB
"""HTML converted in one mail."""
HTML_TAGS = 200_000
"""Tags in one mail."""
HTML_CHOICES = 2000
"""Attributes of one tag, and `<option>` tags. The parser's time grows with the square of either."""
MARKUP = 30_000
"""Links, list items, table cells and other elements that become Markdown. Later ones keep only their text."""
HTML_DEPTH = 12_000
"""Open elements. The parser's time grows with the square of this."""
LAYOUT_DEPTH = 200
"""Deeper elements keep their text and lose their formatting."""
INDENTS = 20
"""Quotes and lists inside each other."""
SELECTORS = 2000
"""Style rules that need a search of the document. A large document gets fewer."""
SELECTOR_STEPS = 10_000_000
"""The work of matching those rules."""
CACHED_HTML = 1000 * KIB
"""The HTML whose parsed styles a process keeps for the next mail."""
LINKS = 5000
"""Links in one mail."""
LINK_CHARACTERS = 16 * KIB
"""The target of one link."""
SNIPPET_BYTES = 64 * KIB
"""The start of a mail from which its snippet is taken."""
QUOTE_SEARCH = 512 * KIB
"""Characters. A longer text keeps its quotes."""
THREAD_PHRASES = 300_000
"""The phrases of a thread by which its quotes are recognised."""

PDF_PAGES = 2000
"""The pages of one PDF."""
PDF_TABLE_PAGES = 200
"""Those that are searched for tables."""
OFFICE_BYTES = 64 * MIB
"""The XML of a Word, Excel or PowerPoint file, unpacked."""
OFFICE_FILES = 5000
"""The files inside such a document."""
CELLS = 300_000
"""In a workbook, or in a CSV file that becomes a table."""

CONTAINERS = 20
"""ZIP, winmail.dat and S/MIME attachments that are opened in one mail."""
ZIP_FILES = 1000
"""The files in one container."""
ZIP_BYTES = 128 * MIB
"""A ZIP, unpacked."""
TNEF_VALUES = 50_000
"""The values in a winmail.dat."""
RTF_BYTES = 512 * KIB
"""The compressed body of a winmail.dat."""
SMIME_PIECES = 150_000
"""The pieces of an S/MIME container."""

IMAGE_PIXELS = 24_000_000
"""A colour picture as it is decoded, which reduces a JPEG. A grey one may have three times as many."""
IMAGE_SIDE = 1568
"""The longer side of the JPEG that `format: image` gives."""
IMAGE_BYTES = 300 * KIB
"""The size of that JPEG."""

MESSAGE_BYTES = 252 * KIB
"""A Message as JSON. This leaves room for a folder, flags and the CloudEvent around it in 256 KiB."""
CONVERTER_MEMORY = 2048 * MIB
"""One large conversion outside a worker. In a worker it has a part of `POSTROOM_MEMORY_MB`: 264 MiB by default."""
