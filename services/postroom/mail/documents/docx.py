"""A Word document as HTML, without its hidden text."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mammoth

from postroom.mail.characters import Warnings
from postroom.mail.documents.office import SMALLEST_POINTS, packed, reading, unpack
from postroom.mail.html import colours

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_Properties = dict[str, dict[str, str]]


def docx_html(data: bytes, warnings: Warnings) -> str:
    files = unpack(data, "Word document")
    with reading("Word document"):
        styles = _styles(files.get("word/styles.xml"))
        texts = [name for name, content in files.items() if b"wordprocessingml/2006" in content]
        cleaned = packed(files | {name: _without_hidden(files[name], styles, warnings) for name in texts})
        no_images = mammoth.images.img_element(lambda image: {})
        return str(mammoth.convert_to_html(cleaned, convert_image=no_images, include_embedded_style_map=False).value)


def _styles(content: bytes | None) -> dict[str, Element]:
    found = ElementTree.fromstring(content).iter(f"{_W}style") if content else ()
    return {style.get(f"{_W}styleId", ""): style for style in found}


def _without_hidden(content: bytes, styles: dict[str, Element], warnings: Warnings) -> bytes:
    root = ElementTree.fromstring(content)
    page = root.find(f"{_W}background")
    paper = colours.legacy_colour(page.get(f"{_W}color", "")) if page is not None else None
    waiting: list[tuple[Element, colours.Colour | None, _Properties]] = [(root, paper or colours.WHITE, {})]
    while waiting:
        element, background, inherited = waiting.pop()
        # A table's style or a shape may paint the background in ways that are not followed here.
        if element.tag == f"{_W}txbxContent" or element.find(f"{_W}tblPr/{_W}tblStyle") is not None:
            background = None
        for holder in (element.find(f"{_W}{kind}Pr") for kind in ("tbl", "tc", "p", "r")):
            if holder is not None:
                own = _properties(holder, styles)
                background = colours.legacy_colour(own.get("shd", {}).get(f"{_W}fill", "")) or background
                inherited = inherited | own
        if element.tag == f"{_W}r" and _is_hidden(inherited, background):
            if "".join(element.itertext()).strip():
                warnings.hidden_text("marked as hidden, too small, or in the colour of its background")
            element.clear()
        waiting += ((child, background, inherited) for child in element)
    return bytes(ElementTree.tostring(root))


def _properties(holder: Element, styles: dict[str, Element]) -> _Properties:
    """An element's own properties, over those of its named style and that style's ancestors."""
    layers = [holder]
    named = next((child for child in holder if child.tag in (f"{_W}rStyle", f"{_W}pStyle")), None)
    for _ in range(20):  # Styles can be based on each other in a ring.
        style = styles.get(named.get(f"{_W}val", "")) if named is not None else None
        if style is None:
            break
        layers += (child for child in style if child.tag in (f"{_W}rPr", f"{_W}pPr"))
        named = style.find(f"{_W}basedOn")
    return {child.tag.removeprefix(_W): child.attrib for layer in reversed(layers) for child in layer}


def _is_hidden(properties: _Properties, background: colours.Colour | None) -> bool:
    values = {name: attributes.get(f"{_W}val", "") for name, attributes in properties.items()}
    if values.get("vanish", "0") not in ("0", "false", "off"):
        return True
    if (size := values.get("sz", "")).isdecimal() and int(size[:9]) < 2 * SMALLEST_POINTS:
        return True
    colour = colours.legacy_colour(values.get("color", ""))
    highlight = colours.legacy_colour(values.get("highlight", ""))
    return colour is not None and not colours.shows(colour, highlight or background, 1)
