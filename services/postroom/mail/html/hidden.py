"""Remove from a document whatever a person would not see, and say why."""

from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from postroom.mail import limits
from postroom.mail.characters import Warnings, visible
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
        unseen = _find_unseen(tree, layout, warnings)
    finally:
        _cached_characters += characters * (entries != [cache.cache_info().currsize for cache in _CACHES])
        if _cached_characters > limits.CACHED_HTML:
            _cached_characters = 0
            for cache in _CACHES:
                cache.cache_clear()
    for node, reason in unseen:
        if reason and visible(node.text(), Warnings()).strip():
            warnings.add(f"Hidden text was removed: {reason}.")
        elif reason and node.tag == "img":
            warnings.add("A tracking pixel was removed.")
        if node.tag == "html":
            node.inner_html = ""
        else:
            node.decompose(recursive=False)
    return layout


def _find_unseen(tree: LexborHTMLParser, layout: Layout, warnings: Warnings) -> list[tuple[LexborNode, str | None]]:
    """Each node to remove, with the reason if it is one to warn of."""
    layers_of = Cascade(tree, warnings).layers_of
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
        warnings.add("A tracking pixel was removed." if is_unseen else "Remote images were removed.")
    return is_unseen
