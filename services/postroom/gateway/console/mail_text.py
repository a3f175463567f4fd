"""Turn a mail's text into HTML that is safe inside a page. No I/O.

What is left can load nothing, lead nowhere and hide nothing: there is no style, image, class or link target, and each
link's address is spelled out.
"""

import re
from collections import Counter
from dataclasses import dataclass
from html import unescape

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup
from selectolax.lexbor import LexborHTMLParser

from postroom.contract.results import PreviewPart
from postroom.mail.characters import Warnings, visible

INVISIBLE = "⟦invisible characters⟧"
_TAGS = {
    *("p", "div", "br", "hr", "blockquote", "pre", "code", "h1", "h2", "h3", "h4", "h5", "h6", "ul", "ol", "li"),
    *("a", "b", "strong", "i", "em", "u", "s", "del", "table", "thead", "tbody", "tfoot", "tr", "th", "td"),
}
_CELL = {"align", "colspan", "rowspan"}
_ATTRIBUTES = {"td": _CELL, "th": _CELL, "ol": {"start"}}
_MOST_TAGS = 8000
"""Parsing is quadratic in how deep they nest."""
_ALIGNMENT = re.compile(r"text-align:(left|center|right)")
_WORD = re.compile(r"[^\W_]+")
_ITEM_NUMBER = re.compile(r"^[ >]{0,40}\d{1,3}[.)] ", re.MULTILINE)
"""In HTML the browser draws it, and it is not in the text."""
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])


@dataclass(frozen=True)
class MailText:
    """A mail's own words."""

    html: Markup | None
    """Null if there is no HTML form that can be drawn."""
    sources: list[tuple[PreviewPart, bool]]
    """Each form of the text, and whether it holds something that `html` does not show."""


def mail_text_of(parts: list[PreviewPart]) -> MailText:
    forms = [part for part in parts if part.is_body]
    drawn = next((part for part in forms if part.content_type == "text/html"), None)
    if drawn is None or (html := safe_html(drawn.text or "")) is None:
        return MailText(None, [(part, True) for part in forms])
    shown = _words(html.striptags()) | _words(unescape(re.sub("<[^>]*>", " ", html)))

    def says_more(part: PreviewPart) -> bool:
        text = part.text or ""
        return _has_undrawn(text) if part is drawn else bool(_words(_ITEM_NUMBER.sub("", text)) - shown)

    return MailText(html, [(part, says_more(part)) for part in forms])


def from_markdown(text: str) -> Markup | str:
    return safe_html(_MARKDOWN.render(text)) or text


def safe_html(source: str) -> Markup | None:
    if source.count("<") > _MOST_TAGS:
        return None
    tree = LexborHTMLParser(source)
    for node in tree.css("img"):
        node.replace_with(f"[image: {node.attributes.get('alt') or 'not loaded'}]")
    for node in tree.css("a[href]"):
        if (target := node.attributes["href"] or "").removeprefix("mailto:") != node.text().strip():
            node.insert_after(f" <{target}>")
    for node in tree.css("td[style], th[style]"):
        if alignment := _ALIGNMENT.fullmatch(node.attributes["style"] or ""):
            node.attrs["align"] = alignment[1]
    body = (tree.body and tree.body.inner_html) or ""
    clean = nh3.clean(body, tags=_TAGS, attributes={**_ATTRIBUTES, "*": set()}, link_rel=None)
    return Markup(visible(clean, Warnings(), mark=INVISIBLE))


def _has_undrawn(source: str) -> bool:
    """Whether the HTML has a comment, or a tag or an attribute that drawing it leaves out."""
    return "<!--" in source or any(
        node.tag not in {*_TAGS, "html", "head", "body"}
        or any(
            name not in (*_CELL, "start", "href") and not _ALIGNMENT.fullmatch(value or "")
            for name, value in node.attributes.items()
        )
        for node in LexborHTMLParser(source).css("*")
    )


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text))
