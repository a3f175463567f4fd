import io
from datetime import date

import openpyxl
import pptx
import pytest
from openpyxl.styles import Font, PatternFill
from PIL import Image
from pptx.dml.color import RGBColor
from pptx.util import Pt

from postroom.mail import limits
from postroom.mail.attachments import extract_attachment
from postroom.mail.documents.convert import convert_attachment
from tests.support.mail_parts import docx, file_part, mail, pdf


def converted(name, data, *how, content_type="application/octet-stream"):
    return convert_attachment(*extract_attachment(mail(content=file_part(content_type, data, name)), index=0), *how)


def markdown(name, data, content_type="application/octet-stream"):
    return converted(name, data, content_type=content_type).data.decode()


def saved(document, *arguments, **options):
    document.save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def table(*rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def drawn(*texts):
    return pdf(" ".join(f"BT /F 10 Tf {x} {y} Td ({text}) Tj ET" for x, y, text in texts if text))


@pytest.mark.parametrize("hiding", ["1 g", "3 Tr", "/F 0.5 Tf", "-900 0 Td"])
def test_a_pdf_gives_the_text_that_shows(hiding):
    drawing = f"BT /F 12 Tf 50 700 Td (Total: 40 EUR) Tj ET BT /F 12 Tf 50 600 Td {hiding} (SECRET) Tj ET"
    assert markdown("a.pdf", pdf(drawing)) == "Total: 40 EUR"
    assert converted("a.pdf", pdf(drawing)).removed == ["hidden_text"]


def test_white_text_on_a_dark_box_in_a_pdf_stays():
    assert markdown("a.pdf", pdf("0 g 0 650 600 100 re f 1 g BT /F 12 Tf 50 700 Td (Invoice) Tj ET")) == "Invoice"


@pytest.mark.parametrize("hiding", ["<w:vanish/>", '<w:color w:val="FFFFFF"/>', '<w:sz w:val="2"/>'])
def test_a_word_document_gives_the_text_that_shows(hiding):
    runs = f"<w:r><w:rPr><w:b/></w:rPr><w:t>Offer</w:t></w:r><w:r><w:rPr>{hiding}</w:rPr><w:t>SECRET</w:t></w:r>"
    assert markdown("a.DOCX", docx(f"<w:p>{runs}</w:p>")) == "**Offer**"


def test_html_and_text_files_are_read_like_a_body():
    assert markdown("a.html", b"<h1>Hi</h1><p hidden>SECRET") == "# Hi"
    assert markdown("a.txt", "a;ü\r\n1;2\r\n".encode("utf-16")) == "a;ü\n1;2"
    assert markdown("a", "Привет".encode("cp1251"), "text/plain; charset=windows-1251") == "Привет"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.png", b"\x89PNG", "format: image"),
        ("a.exe", b"MZ", "only PDF, DOCX"),
        ("a.xlsx", docx(""), "damaged"),
        ("a.pptx", docx(""), "damaged"),
        ("a.pdf", pdf("0 0 99 99 re f"), "has no text"),
        ("a.pdf", b"%PDF-1.4 and", "damaged"),
        ("a.docx", b"PK", "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(name, data, cause):
    with pytest.raises(ValueError, match=cause):
        markdown(name, data)


def test_a_workbook_of_too_many_cells_is_refused_before_it_is_parsed():
    with pytest.raises(ValueError, match=f"more than {limits.CELLS} cells"):
        markdown("a.xlsx", docx("<c/>" * (limits.CELLS + 1)))


def test_a_document_that_unpacks_to_too_much_is_refused():
    with pytest.raises(ValueError, match="unpacks to more than"):
        markdown("a.docx", docx(" " * limits.OFFICE_BYTES))


INVOICE = [["Item", "Qty", "Price"], ["Hex bolt M8", "40", "12.00"], ["Shipping", "", "5.90"], ["", "3", "1.50"]]


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("shift", [0, 30])
def test_a_pdf_table_keeps_its_columns_however_it_was_drawn_and_aligned(by_column, shift):
    cells = [
        (50 + 150 * column + shift * bool(row and column), 650 - 16 * row, text)
        for row, texts in enumerate(INVOICE)
        for column, text in enumerate(texts)
    ]
    data = drawn((50, 700, "Invoice 12"), *(sorted(cells) if by_column else cells), (50, 500, "Thank you."))
    assert markdown("a.pdf", data) == f"Invoice 12\n\n{table(*INVOICE)}\n\nThank you."


def test_a_wrapped_cell_stays_in_its_row():
    header = (50, 650, "Item"), (200, 650, "Qty"), (350, 650, "Price")
    data = drawn(*header, (50, 632, "Hex bolt,"), (50, 620, "zinc"), (200, 626, "40"), (350, 626, "12.00"))
    assert markdown("a.pdf", data) == table(INVOICE[0], ["Hex bolt, zinc", "40", "12.00"])


def test_prose_in_three_columns_is_no_table():
    lines = [(20 + 190 * x, 700 - 12 * y, f"Column {x} goes on in line {y}") for x in range(3) for y in range(4)]
    assert markdown("a.pdf", drawn(*lines)).split() == " ".join(text for _, _, text in lines).split()


@pytest.mark.parametrize(
    "data",
    [
        b'Item,Price\nA|B,"1,5"\n,2\n',
        b"\xef\xbb\xbfItem;Price\r\nA|B;1,5\r\n\r\n;2",
        b"sep=;\nItem;Price\nA|B;1,5\n;2\n;\n",
        "Item\tPrice\r\nA|B\t1,5\r\n\t2\r\n".encode("utf-16"),
        b'"Item", "Price"\r"A|B", "1,5"\r"", "2"\r',
    ],
)
@pytest.mark.parametrize("content_type", ["text/csv", "text/plain", "application/vnd.ms-excel"])
def test_csv_is_a_table_however_it_was_saved(data, content_type):
    assert markdown("a.csv", data, content_type) == table(["Item", "Price"], ["A\\|B", "1,5"], ["", "2"])


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def test_a_workbook_shows_its_values_as_a_person_sees_them():
    book, sheet = workbook(
        ["Day", None, "Tax", "Code", "Sum"], [date(2026, 9, 15), None, 0.19, 42, 0.1 + 0.2], [], [True]
    )
    sheet["C2"].number_format, sheet["D2"].number_format, sheet["E2"].number_format = "0%", "00000", '0.00 "€"'
    sheet["A1"].font, sheet["A1"].fill = Font(color="FFFFFF"), PatternFill("solid", fgColor="000080")
    rows = ["Day", "Tax", "Code", "Sum"], ["2026-09-15", "19%", "00042", "0.3 €"], ["TRUE", "", "", ""]
    assert converted("a.xlsx", saved(book)) == (f"## Sheet\n\n{table(*rows)}".encode(), None, [], [])


def hide_sheet(sheet):
    sheet["B2"] = None
    other = sheet.parent.create_sheet("SECRET")
    other["A1"], other.sheet_state = "SECRET", "veryHidden"


HIDING_CELL = [
    hide_sheet,
    lambda sheet: setattr(sheet.row_dimensions[2], "hidden", True),
    lambda sheet: setattr(sheet.row_dimensions[2], "height", 0.5),
    lambda sheet: sheet.column_dimensions.group("B", "D", hidden=True),
    lambda sheet: setattr(sheet["B2"], "font", Font(color="FFFFFF")),
    lambda sheet: setattr(sheet["B2"], "number_format", ";;;"),
]


@pytest.mark.parametrize("hide", HIDING_CELL)
def test_what_a_workbook_hides_is_hidden_text(hide):
    book, sheet = workbook(["Seen"], [None, "SECRET"])
    hide(sheet)
    found = converted("a.xlsx", saved(book))
    assert (found.data.decode(), found.removed) == (f"## Sheet\n\n{table(['Seen'])}", ["hidden_text"])


def test_a_workbook_with_two_distant_cells_is_small_and_a_formula_without_a_result_is_named():
    book, sheet = workbook(["first", "=1+1"])
    sheet["XFD100000"] = "last"
    found = converted("a.xlsx", saved(book))
    assert found.data.decode().endswith(table(["first", ""], ["", "last"]))
    assert "formulas" in found.warnings[0]


def hide_slide(slide, box):
    slide.element.set("show", "0")


HIDING_SHAPE = [
    hide_slide,
    lambda slide, box: box.element.xpath(".//p:cNvPr")[0].set("hidden", "1"),
    lambda slide, box: setattr(box, "left", 99_000_000),
    lambda slide, box: setattr(box.text_frame.paragraphs[0].runs[0].font, "size", Pt(1)),
    lambda slide, box: setattr(box.text_frame.paragraphs[0].runs[0].font.color, "rgb", RGBColor(255, 255, 255)),
]


@pytest.mark.parametrize("hide", HIDING_SHAPE)
def test_a_presentation_gives_its_titles_and_tables_and_nothing_hidden(hide):
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    first.shapes.title.text, first.notes_slide.notes_text_frame.text = "Plan", "Smile"
    first.shapes.add_table(1, 2, 0, 0, 900, 900).table.cell(0, 1).text = "Q3"
    box = second.shapes.add_textbox(0, 0, 900, 900)
    box.text = "SECRET"
    hide(second, box)
    found = converted("a.pptx", saved(deck))
    expected = f"## Slide 1\n\n### Plan\n\n{table(['', 'Q3'])}\n\nSpeaker notes: Smile"
    assert (found.data.decode().removesuffix("\n\n## Slide 2"), found.removed) == (expected, ["hidden_text"])


def picture(name, data, page=1):
    found = converted(name, data, "image", page)
    assert len(found.data) <= limits.IMAGE_BYTES
    return Image.open(io.BytesIO(found.data), formats=["JPEG"]), found.pages


def test_a_photo_comes_upright_bounded_and_without_its_metadata():
    exif = Image.Exif()
    exif[0x0112] = 6
    image, pages = picture("a.jpg", saved(Image.effect_noise((2400, 1200), 99), "JPEG", exif=exif))
    assert image.width < image.height <= limits.IMAGE_SIDE
    assert (pages, dict(image.getexif())) == (1, {})


@pytest.mark.parametrize(("mode", "format"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF"), ("RGBA", "WEBP")])
def test_what_is_transparent_becomes_white(mode, format):
    assert picture("a", saved(Image.new(mode, (9, 9)), format))[0].getpixel((4, 4)) == (255, 255, 255)


@pytest.mark.parametrize(("format", "mode"), [("PDF", "L"), ("TIFF", "1"), ("TIFF", "I;16")])
def test_each_page_of_a_scan_is_a_picture(format, mode):
    black, white = (Image.new(mode, (60, 80), shade) for shade in (0, 65535 if mode == "I;16" else 255))
    scan = saved(black, format, save_all=True, append_images=[white])
    shown = [picture("scan", scan, page) for page in (1, 2)]
    assert [(image.convert("L").getpixel((9, 9)), pages) for image, pages in shown] == [(0, 2), (255, 2)]
    with pytest.raises(ValueError, match="the last page is 2"):
        picture("scan", scan, 3)


def test_a_picture_of_too_many_pixels_is_refused_before_it_is_decoded():
    with pytest.raises(ValueError, match="million pixels"):
        picture("a.png", saved(Image.new("1", (9000, 9000)), "PNG"))
