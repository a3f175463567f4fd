"""How much of a mail is read. Each limit is well above what people send; past one, a warning says what was left."""

KIB = 1024
MIB = 1024 * KIB

MAIL_BYTES = 128 * MIB
PARTS = 2000
PART_DEPTH = 50

FIELDS = 1000
"""Header fields in one part. Past this only the fields that Postroom itself needs are read."""
FIELD_BYTES = 64 * KIB
SUBJECT_CHARACTERS = 2000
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
CACHED_HTML = 1000 * KIB
"""The HTML whose parsed styles a process keeps for the next mail."""
LINKS = 5000
LINK_CHARACTERS = 16 * KIB
SNIPPET_BYTES = 64 * KIB
"""The start of a mail from which its snippet is taken."""
QUOTE_SEARCH = 512 * KIB
"""Characters. A longer text keeps its quotes."""
THREAD_PHRASES = 300_000
"""The phrases of a thread by which its quotes are recognised."""

PDF_PAGES = 2000
PDF_TABLE_PAGES = 200
OFFICE_BYTES = 64 * MIB
"""The XML of a Word, Excel or PowerPoint file, unpacked."""
OFFICE_FILES = 5000
CELLS = 300_000
"""In a workbook, or in a CSV file that becomes a table."""

CONTAINERS = 20
"""ZIP, winmail.dat and S/MIME attachments that are opened in one mail."""
ZIP_FILES = 1000
ZIP_BYTES = 128 * MIB
TNEF_VALUES = 50_000
RTF_BYTES = 512 * KIB
"""The compressed body of a winmail.dat."""
SMIME_PIECES = 150_000

IMAGE_PIXELS = 24_000_000
"""Of a picture in colour, as it is decoded. A grey one may have three times as many."""
IMAGE_SIDE = 1568
IMAGE_BYTES = 300 * KIB
"""The longer side and the size of the JPEG that `format: image` gives."""

MESSAGE_BYTES = 252 * KIB
"""A Message as JSON. This leaves room for a folder, flags and the CloudEvent around it in 256 KiB."""
CONVERTER_MEMORY = 2048 * MIB
