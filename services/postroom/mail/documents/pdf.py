"""The text of a PDF, without what is drawn too small, off the page, or in the colour of what lies behind it."""

import ctypes
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from postroom.mail import limits
from postroom.mail.characters import Warnings
from postroom.mail.documents.pdf_tables import Box, with_tables
from postroom.mail.html import colours

_SMALLEST_HEIGHT = 2
_MOST_SHAPES = 2000


def pdf_text(data: bytes, warnings: Warnings) -> str:
    texts, has_text = [], False
    with _opened(data) as document:
        if len(document) > limits.PDF_PAGES:
            warnings.add(f"The PDF has more than {limits.PDF_PAGES} pages; the rest were not read.")
        if len(document) > limits.PDF_TABLE_PAGES:
            warnings.add(f"Tables after page {limits.PDF_TABLE_PAGES} are written as plain lines.")
        for number in range(1, min(len(document), limits.PDF_PAGES) + 1):
            with closing(document[number - 1]) as page:
                text = _page_text(page, number <= limits.PDF_TABLE_PAGES, warnings)
                has_text |= bool(text)
                if not text and pdfium.FPDFPage_CountObjects(page):
                    text = f"[Page {number} has no text. `format: image` with `page: {number}` shows it.]"
                texts.append(text)
    if not has_text:
        raise ValueError(f"The PDF has no text: it may be a scan. `format: image` shows its pages (1 to {len(texts)}).")
    return "\n\n".join(filter(None, texts))


def pdf_page(data: bytes, number: int) -> tuple[Any, int]:
    """The page, or else the last one, as a Pillow image; and how many pages there are."""
    with _opened(data) as document, closing(document[min(number, len(document)) - 1]) as page:
        return page.render(scale=limits.IMAGE_SIDE / max(*page.get_size(), 1)).to_pil().copy(), len(document)


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            yield document
    except pypdfium2.PdfiumError as error:
        cause = "it needs a password" if "password" in str(error).lower() else "it is damaged"
        raise ValueError(f"The PDF cannot be read: {cause}.") from None


def _page_text(page: Any, find_tables: bool, warnings: Warnings) -> str:
    hidden = _hidden_objects(page)
    with closing(page.get_textpage()) as text:
        found, count = text.get_text_range(), text.count_chars()
        if hidden or len(found) != count:  # Each character must stand at its index, so a hidden one leaves a NUL.
            found = "".join(_character(text, index, hidden) for index in range(count))
        if "\0" in found and hidden:
            warnings.hidden_text("too small, off the page, or in the colour of its background")
        found = with_tables(found, partial(_character_box, text, page.get_rotation())) if find_tables else found
    found = found.replace("\0", "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return found.replace("\ufffe", "-").replace("\x02", "-").strip()  # PDFium's marks for a hyphen at a line's end.


def _character(text: Any, index: int, hidden: set[int | None]) -> str:
    is_hidden = _address(pdfium.FPDFText_GetTextObject(text, index)) in hidden
    return "\0" if is_hidden else chr(min(pdfium.FPDFText_GetUnicode(text, index), 0x10FFFF))


def _character_box(text: Any, rotation: int, index: int) -> Box:
    """As on the screen, where the page may be turned."""
    left, bottom, right, top = text.get_charbox(index, loose=True)
    for _ in range(rotation // 90):
        left, bottom, right, top = bottom, -right, top, -left
    return left, bottom, right, top


def _hidden_objects(page: Any) -> set[int | None]:
    page_box: Box = page.get_bbox()
    shapes: list[tuple[Box, colours.Colour | None]] = []
    texts = []
    for one in page.get_objects():
        if one.type == pdfium.FPDF_PAGEOBJ_TEXT:
            texts.append((one, len(shapes)))
        elif one.type in (pdfium.FPDF_PAGEOBJ_IMAGE, pdfium.FPDF_PAGEOBJ_SHADING):
            shapes.append((_box(one), None))
        elif one.type == pdfium.FPDF_PAGEOBJ_PATH and _is_filled(one):
            shapes.append((_box(one), _fill(one)))
    pictures = [box for box, colour in shapes if colour is None][:_MOST_SHAPES]
    hidden = set()
    for one, drawn_before in texts:
        box = _box(one)
        mode = pdfium.FPDFTextObj_GetTextRenderMode(one)
        if mode == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE:  # A scan carries its recognised text this way.
            shows = any(_covers(picture, box) for picture in pictures)
        else:
            earlier = reversed(shapes[max(drawn_before - _MOST_SHAPES, 0) : drawn_before])
            behind = next((colour for shape, colour in earlier if _covers(shape, box)), colours.WHITE)
            behind = behind and colours.over(behind, colours.WHITE)
            shows = mode != pdfium.FPDF_TEXTRENDERMODE_FILL or colours.shows(_fill(one), behind, 1)
        # A bitmap font states its size in its own units, so the drawn box must be tiny too.
        if not shows or (box[3] - box[1] < _SMALLEST_HEIGHT and _is_tiny(one)) or not _overlaps(page_box, box):
            hidden.add(_address(one.raw))
    return hidden


def _box(one: Any) -> Box:
    """On the page, through the forms that hold the object."""
    box: Box = one.get_bounds()
    while (one := one.container) is not None:
        box = one.get_matrix().on_rect(*box)
    return box


def _is_tiny(one: Any) -> bool:
    size = ctypes.c_float()
    pdfium.FPDFTextObj_GetFontSize(one, size)
    height = abs(size.value)
    while one is not None:
        matrix = one.get_matrix()
        height *= abs(complex(matrix.c, matrix.d))
        one = one.container
    return height < _SMALLEST_HEIGHT


def _is_filled(path: Any) -> bool:
    mode, stroked = ctypes.c_int(), ctypes.c_int()
    return bool(pdfium.FPDFPath_GetDrawMode(path, mode, stroked) and mode.value)


def _fill(one: Any) -> colours.Colour:
    red, green, blue, alpha = (ctypes.c_uint() for _ in range(4))
    if not pdfium.FPDFPageObj_GetFillColor(one, red, green, blue, alpha):
        return colours.BLACK
    return red.value / 255, green.value / 255, blue.value / 255, alpha.value / 255


def _covers(shape: Box, text: Box) -> bool:
    return shape[0] <= (text[0] + text[2]) / 2 <= shape[2] and shape[1] <= (text[1] + text[3]) / 2 <= shape[3]


def _overlaps(page: Box, text: Box) -> bool:
    return text[2] >= page[0] and text[0] <= page[2] and text[3] >= page[1] and text[1] <= page[3]


def _address(pointer: Any) -> int | None:
    return ctypes.cast(pointer, ctypes.c_void_p).value
