"""A picture as a JPEG that a model can take: upright, without its metadata, and bounded in pixels and bytes."""

import io

from PIL import Image, ImageOps

from postroom.mail import limits

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP")
Image.MAX_IMAGE_PIXELS = None  # It is checked below, once a JPEG has been told to decode at a smaller size.


def picture_page(data: bytes, page: int) -> tuple[Image.Image, int]:
    """The page, and how many there are: a fax is a TIFF of several. Raises ValueError, naming the cause."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
        image.seek(min(page, pages) - 1)
        image.draft("RGB", (limits.IMAGE_SIDE, limits.IMAGE_SIDE))
        most = limits.IMAGE_PIXELS * (3 if image.mode in ("1", "L") else 1)
        if image.width * image.height <= most:
            image.load()
            return image, pages
    except (OSError, SyntaxError, ValueError, EOFError):
        raise ValueError(f"It is damaged, or is neither a PDF nor one of {', '.join(_FORMATS)}.") from None
    raise ValueError(f"The picture has more than {most // 10**6} million pixels.")


def bounded_jpeg(image: Image.Image) -> bytes:
    if image.mode.startswith("I;16"):
        image = image.point(lambda value: value / 256)
    if image.mode not in ("RGB", "L", "RGBA") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "I;16") else "RGB")
    side = limits.IMAGE_SIDE
    image.thumbnail((side, side))
    image = ImageOps.exif_transpose(image)
    paper = Image.new("L" if image.mode == "L" else "RGB", image.size, "white")
    paper.paste(image, mask=image if image.mode == "RGBA" else None)
    while True:
        paper.save(file := io.BytesIO(), "JPEG", quality=75)
        if file.tell() <= limits.IMAGE_BYTES:
            return file.getvalue()
        side = max(paper.size) * 3 // 4
        paper.thumbnail((side, side))
