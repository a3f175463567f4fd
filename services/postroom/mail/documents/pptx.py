"""A presentation as one section for each slide, without hidden slides, shapes and text."""

from collections.abc import Iterator
from typing import Any

from pptx import Presentation

from postroom.mail.characters import Warnings
from postroom.mail.documents.office import SMALLEST_POINTS, packed, reading, unpack
from postroom.mail.documents.tables import markdown_table
from postroom.mail.html import colours

_PLAIN_COLOURS = {"bg1": colours.WHITE, "tx1": colours.BLACK}


def pptx_markdown(data: bytes, warnings: Warnings) -> str:
    files = unpack(data, "presentation")
    sections: list[str] = []
    with reading("presentation"):
        deck: Any = Presentation(packed(files))
        for number, slide in enumerate(deck.slides, 1):
            if slide.element.get("show") in ("0", "false"):
                warnings.hidden_text("a hidden slide")
                continue
            sections += (f"## Slide {number}", *_Slide(deck, slide, warnings).texts(slide.shapes, is_group=False))
            notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
            sections += [f"Speaker notes: {notes.text}"] if notes and notes.text.strip() else []
    return "\n\n".join(filter(None, sections))


class _Slide:
    def __init__(self, deck: Any, slide: Any, warnings: Warnings) -> None:
        self._size, self._warnings = (deck.slide_width, deck.slide_height), warnings
        self._title = slide.shapes.title
        layers = [one.element for one in (slide, slide.slide_layout, slide.slide_layout.slide_master)]
        backgrounds = [found for layer in layers for found in layer.xpath("p:cSld/p:bg")]
        # The colour behind a text is known only if no picture or filled shape may lie there.
        shapes = ".//p:pic | .//p:spPr/*[contains(name(), 'Fill') and name() != 'a:noFill'] | .//p:style"
        is_bare = not any(layer.xpath(shapes) for layer in layers)
        self._background = (_colour(backgrounds[0]) if backgrounds else colours.WHITE) if is_bare else None

    def texts(self, shapes: Any, *, is_group: bool) -> Iterator[str]:
        for shape in shapes:
            if shape.element.xpath("*/p:cNvPr[@hidden='1' or @hidden='true']") or (
                not is_group and self._is_off(shape)
            ):
                if shape.element.xpath(".//a:t"):
                    self._warnings.hidden_text("a shape that is hidden or off its slide")
            elif hasattr(shape, "shapes"):
                yield from self.texts(shape.shapes, is_group=True)
            elif shape.has_text_frame:
                fills = shape.element.xpath("p:spPr/a:solidFill")
                text = self._text(shape.text_frame, _colour(fills[0]) if fills else self._background)
                yield f"### {' '.join(text.split())}" if text and shape == self._title else text
            elif getattr(shape, "has_table", False):
                yield markdown_table(
                    [self._text(one.text_frame, None) for one in row.cells] for row in shape.table.rows
                )
            elif getattr(shape, "has_chart", False):
                yield from map(_chart_table, shape.chart.plots)

    def _is_off(self, shape: Any) -> bool:
        spans = zip((shape.left, shape.top), (shape.width, shape.height), self._size, strict=True)
        return any(None not in span and (span[0] >= span[2] or span[0] + span[1] < 0) for span in spans)

    def _text(self, frame: Any, behind: colours.Colour | None) -> str:
        lines = []
        for paragraph in frame.paragraphs:
            line = "".join(one.text for one in paragraph._element.content_children if self._shows(one, behind))
            lines += [f"{'  ' * (paragraph.level - 1)}{'- ' * bool(paragraph.level)}{line}"] * bool(line.strip())
        return "\n".join(lines)

    def _shows(self, run: Any, behind: colours.Colour | None) -> bool:
        style = run.find("{*}rPr")
        if style is None:
            return True
        ink = _colour(fill) if (fill := style.find("{*}solidFill")) is not None else None
        is_drawn = int(style.get("sz", 1800)) >= SMALLEST_POINTS * 100 and style.find("{*}noFill") is None
        if not (shows := is_drawn and (ink is None or colours.shows(ink, behind, 1))):
            self._warnings.hidden_text("too small, or in the colour of its background")
        return shows


def _colour(fill: Any) -> colours.Colour | None:
    """None unless it is one plain colour."""
    found = [one for one in fill.iter() if one.tag.endswith("Clr")]
    if len(found) != 1 or len(found[0]):
        return None
    return _PLAIN_COLOURS.get(value := found[0].get("val", "")) or colours.legacy_colour(value)


def _chart_table(plot: Any) -> str:
    series = [[one.name, *("" if value is None else f"{value:.15g}" for value in one.values)] for one in plot.series]
    return markdown_table([["", *plot.categories], *series])
