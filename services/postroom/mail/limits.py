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
HTML_DEPTH = 12_000
"""Open elements. The parser's time grows with the square of this."""
LAYOUT_DEPTH = 200
"""Deeper elements keep their text and lose their formatting."""
INDENTS = 20
"""Quotes and lists inside each other."""
SELECTORS = 2000
"""Style rules that need a search of the document."""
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
DOCX_BYTES = 64 * MIB
"""The XML of a Word document, unpacked."""
DOCX_ENTRIES = 5000

MESSAGE_BYTES = 252 * KIB
"""A Message as JSON. This leaves room for a folder, flags and the CloudEvent around it in 256 KiB."""
CONVERTER_MEMORY = 2048 * MIB
