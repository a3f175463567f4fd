"""Parse HTML once, remove what is hidden, and offer what is left in each form."""

from selectolax.lexbor import LexborHTMLParser

from postroom.mail.characters import Warnings, visible
from postroom.mail.html.bounds import within_limits
from postroom.mail.html.hidden import remove_hidden
from postroom.mail.html.outline import Outline
from postroom.mail.hyperlinks import Links

_SAFE_ATTRIBUTES: dict[str, set[str]] = {
    "*": set(),
    "a": {"href"},
    "ol": {"start"},
    "td": {"colspan", "rowspan"},
    "th": {"colspan", "rowspan"},
}


class Document:
    def __init__(self, source: str, warnings: Warnings, *, compact: bool = False) -> None:
        source = within_limits(source, warnings)
        self._tree = LexborHTMLParser(source)
        layout = remove_hidden(self._tree, len(source), warnings)
        # The parser remembers a body even after it was removed as hidden.
        self._body = self._tree.css_first("body")
        self.outline = Outline(self._body, layout, warnings, compact=compact)

    def markdown(self, short: Links | None = None) -> str:
        from postroom.mail.html.markdown import to_markdown  # Its libraries take 9 MB, and only converters need them.

        return to_markdown(self.outline.pieces, short)

    def text(self) -> str:
        from postroom.mail.html.markdown import to_text

        return to_text(self.outline.pieces)

    def sanitised(self) -> str:
        """HTML with no script, style, form or image."""
        import nh3  # Most converters are never asked for HTML.

        html = nh3.clean(
            (self._body and self._body.inner_html) or "",
            tags=nh3.ALLOWED_TAGS - {"img", "map", "area"} | {"tfoot"},
            attributes=_SAFE_ATTRIBUTES,
            url_schemes={"http", "https", "mailto", "tel"},
            url_relative="deny",
        )
        return visible(html, Warnings()).strip()
