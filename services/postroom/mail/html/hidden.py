"""Remove from a document whatever a person would not see, and say why."""

import re
from itertools import islice
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from postroom.mail import limits
from postroom.mail.characters import Warnings
from postroom.mail.html.cascade import Cascade, parse_sheets
from postroom.mail.html.computed import STYLING_ATTRIBUTES, Computed, TextStyle, compute
from postroom.mail.html.declarations import parse_declarations
from postroom.mail.html.lengths import pixels

_NOT_DRAWN = frozenset(
    {
        *("head", "title", "style", "script", "template", "iframe", "noembed", "noframes", "datalist", "rp", "meter"),
        *("progress", "svg", "annotation", "annotation-xml", "mphantom", "xml", "-comment"),
    }
)
_PREHEADER_CHARACTERS = 400
_COMPARED_CHARACTERS = 200_000
_WORD = re.compile(r"\w+")
_STYLED_BY_DEFAULT = frozenset({"a", "dialog", "img"})


class Layout(NamedTuple):
    """What styles say about line breaks, by `mem_id`."""

    keeping_lines: set[int]
    """Texts whose line breaks show."""
    blocks: set[int]
    """Elements that would run on in their line, and are styled to have their own."""


_CACHES = (compute, parse_declarations, parse_sheets)
_cached_characters = 0


def remove_hidden(tree: LexborHTMLParser, characters: int, warnings: Warnings) -> Layout:
    """Senders repeat their templates, so styles are cached, until the pages that added to them pass a size."""
    global _cached_characters
    layout, entries = Layout(set(), set()), [cache.cache_info().currsize for cache in _CACHES]
    try:
        unseen = _find_unseen(tree, Cascade(tree, characters, warnings), layout, warnings)
    finally:
        _cached_characters += characters * (entries != [cache.cache_info().currsize for cache in _CACHES])
        if _cached_characters > limits.CACHED_HTML:
            _cached_characters = 0
            for cache in _CACHES:
                cache.cache_clear()
    hidden = [(_words(node), reason) for node, reason in reversed(unseen) if reason]
    for node, reason in unseen:
        if reason and node.tag == "img":
            warnings.routine("tracking_pixel")
        elif not reason:
            node.decompose(recursive=False)
    opening = _words(tree.body, sum(len(words) for words, _ in hidden)) if any(words for words, _ in hidden) else []
    for node, reason in unseen:
        if node.tag == "html":
            node.inner_html = ""
        elif reason:
            node.decompose(recursive=False)
    if any(words for words, _ in hidden):
        _warn_of(hidden, opening, tree.css_first("body"), warnings)
    return layout


def _warn_of(
    hidden: list[tuple[list[str], str]], opening: list[str], body: LexborNode | None, warnings: Warnings
) -> None:
    """A preheader is the short text that a mail program shows beside the subject. It comes before all that shows."""
    position, shows_text, shown = 0, bool(_words(body, 1)), set[str]()
    for words, reason in (one for one in hidden if one[0]):
        end = position + len(words)
        if shows_text and opening[position:end] == words and len(" ".join(opening[:end])) <= _PREHEADER_CHARACTERS:
            position = end
            warnings.routine("preheader")
        elif shows_text and (shown := shown or set(_words(body))).issuperset(words):
            warnings.routine("repeated_text")  # Such as the same menu, laid out for a phone.
        else:
            warnings.hidden_text(reason)


def _words(node: LexborNode | None, most: int | None = None) -> list[str]:
    text = node.text(separator=" ")[:_COMPARED_CHARACTERS] if node else ""
    return [word[0] for word in islice(_WORD.finditer(text), most)] if most else _WORD.findall(text)


def _find_unseen(
    tree: LexborHTMLParser, cascade: Cascade, layout: Layout, warnings: Warnings
) -> list[tuple[LexborNode, str | None]]:
    """Each node to remove, with the reason if it is one to warn of."""
    layers_of = cascade.layers_of
    unseen: list[tuple[LexborNode, str | None]] = []
    waiting = [(tree.root, TextStyle())] if tree.root else []
    while waiting:
        node, text_style = waiting.pop()
        tag = node.tag
        if tag is None or tag in _NOT_DRAWN:
            unseen.append((node, None))
            continue
        attributes = node.attributes
        layers = layers_of(node, tag, attributes)
        styling = (
            ()
            if STYLING_ATTRIBUTES.isdisjoint(attributes)
            else tuple(one for one in attributes.items() if one[0] in STYLING_ATTRIBUTES)
        )
        if layers or styling or tag in _STYLED_BY_DEFAULT:
            computed = compute(text_style, "span" if tag == "a" and "href" not in attributes else tag, layers, styling)
            if computed.removed_by or (tag == "img" and _is_unseen_image(attributes, computed, warnings)):
                unseen.append((node, computed.removed_by))
                continue
            text_style = computed.text_style
            if computed.is_made_a_block:
                layout.blocks.add(node.mem_id)
            if tag == "img" and text_style.hidden_by and "alt" in attributes:  # It is unseen even if the picture fails.
                del node.attrs["alt"]
        for child in node.iter():
            waiting.append((child, text_style))
        if text_style.hidden_by or text_style.keeps_lines:
            for text in (child for child in node.iter(include_text=True) if child.is_text_node):
                if text_style.hidden_by and not text.is_empty_text_node:
                    unseen.append((text, text_style.hidden_by))
                elif text_style.keeps_lines:
                    layout.keeping_lines.add(text.mem_id)
    return unseen


def _is_unseen_image(attributes: dict[str, str | None], computed: Computed, warnings: Warnings) -> bool:
    stated = (attributes.get("width"), attributes.get("height"))
    sizes = (pixels(styled or (plain or "").strip()) for styled, plain in zip(computed.size, stated, strict=True))
    is_unseen = any(size is not None and size <= 3 for size in sizes)
    is_unseen = is_unseen or not computed.text_style.is_visible or computed.text_style.opacity < 0.1
    if not (attributes.get("src") or "cid:").lstrip().lower().startswith(("cid:", "data:")):
        warnings.routine("tracking_pixel" if is_unseen else "remote_images")
    return is_unseen
