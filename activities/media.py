"""From the bytes of an image or a PDF to a block that every model API takes."""

import base64
import io
import logging
import re
import warnings
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ..core.outcome import Json

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_FILE_BYTES = 100_000_000
PAGES_A_RESULT = 20
_WIDEST = 2000
"""Claude takes no wider image in a request that has more than 20."""
_IMAGE_BYTES = 1_500_000
_MOST_PIXELS = 120_000_000
_SMALLEST = 200
_MOST_NOTES = 1000
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "GIF", "WEBP")
_READ = (*_SENT_AS_THEY_ARE, "BMP", "TIFF", "AVIF")
_IMAGE_SIGNS = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftypavi[fs]", re.DOTALL
)
_ORIENTATION = 0x0112
SIGN_BYTES = 16


class MediaError(ValueError):
    """The file cannot be shown to a model. The message says why, as the rest of a sentence about it."""


@dataclass(frozen=True)
class Shown:
    """An image or a PDF as a block, and a sentence that says what it is."""

    block: Json
    caption: str
    next_page: int | None = None
    """Of a PDF that goes on past this block."""


def kind_of(start: bytes) -> Literal["image", "pdf"] | None:
    """What a file is, by its first `SIGN_BYTES`."""
    if start.startswith(b"%PDF-"):
        return "pdf"
    return "image" if _IMAGE_SIGNS.match(start) else None


def show_file(data: bytes, *, name: str, room: int, first_page: int = 1, most_pages: int = PAGES_A_RESULT) -> Shown:
    """An image, or some pages of a PDF, in at most `room` bytes of base64."""
    if len(data) > MOST_FILE_BYTES:
        raise MediaError("is over the limit of 100 MB")
    match kind_of(data):
        case "image":
            return _show_image_file(data, room)
        case "pdf":
            return _show_pdf(data, name, room, first_page, most_pages)
        case None:
            raise MediaError("is neither a PDF nor an image in PNG, JPEG, GIF, WebP, AVIF, BMP or TIFF")


def show_image(image: Image, room: int) -> Shown:
    """An image, upright and scaled down until it fits."""
    from PIL import ImageOps
    from PIL.Image import Resampling

    width, height = image.size
    if not width or not height:
        raise MediaError("has no pixels")
    is_photo = image.format == "JPEG"
    image = _in_eight_bits(ImageOps.exif_transpose(image))
    full = image.size
    side = min(_WIDEST, max(full))
    while True:
        size = tuple(max(1, round(length * side / max(full))) for length in full)
        image = image.resize((size[0], size[1]), Resampling.LANCZOS)  # pyright: ignore[reportUnknownMemberType]
        for kind in ("JPEG",) if is_photo else ("PNG", "JPEG"):
            data = _encoded(image, kind)
            if _fits(data, min(room, _IMAGE_BYTES)):
                return Shown(_block("image", f"image/{kind.lower()}", data), _caption(full, image.size))
        side = side * 2 // 3
        if side < _SMALLEST:
            raise MediaError("does not fit beside the other images")


def _show_image_file(data: bytes, room: int) -> Shown:
    from PIL import Image

    data = _without_broken_notes(data) if data.startswith(b"\x89PNG") else data
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_READ) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise Image.DecompressionBombError
            # One image that is broken or mislabelled has the whole conversation refused.
            image.load()
            if _is_usable(image) and _fits(data, min(room, _IMAGE_BYTES)):
                Image.open(io.BytesIO(data)).verify()
                return Shown(_block("image", f"image/{image.format}".lower(), data), _caption(image.size, image.size))
            return show_image(image, room)
    except Image.DecompressionBombError:
        raise MediaError("has over 120 million pixels") from None
    except MediaError:
        raise
    except ValueError, OSError, SyntaxError, EOFError:
        raise MediaError("is a damaged image") from None


def _without_broken_notes(png: bytes) -> bytes:
    """A PNG without the optional chunks whose checksum is wrong. Viewers skip those, and Pillow refuses the file."""
    kept = [png[:8]]
    at = 8
    while at < len(png) and len(kept) < _MOST_NOTES and png[at + 4 : at + 8] != b"IDAT":
        chunk = png[at : at + 12 + int.from_bytes(png[at : at + 4])]
        is_optional = chunk[4:5].islower()
        if not is_optional or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        at += len(chunk)
    return b"".join([*kept, png[at:]])


def _is_usable(image: Image) -> bool:
    """Whether an image can be sent as it is."""
    return (
        image.format in _SENT_AS_THEY_ARE
        and max(image.size) <= _WIDEST
        and image.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        and not getattr(image, "is_animated", False)
        and image.getexif().get(_ORIENTATION, 1) == 1
    )


def _in_eight_bits(image: Image) -> Image:
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda level: level / 256)  # pyright: ignore
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _encoded(image: Image, kind: str) -> bytes:
    from PIL import Image

    if kind == "JPEG" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    file = io.BytesIO()
    image.save(file, kind, quality=85, compress_level=3)
    return file.getvalue()


def _caption(full: tuple[int, int], shown: tuple[int, int]) -> str:
    scaled = "" if shown == full else f", shown at {shown[0]}x{shown[1]}"
    return f"An image of {full[0]}x{full[1]} pixels{scaled}."


def _show_pdf(data: bytes, name: str, room: int, first: int, most: int) -> Shown:
    from pypdf import PdfReader, PdfWriter

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise MediaError("is a PDF with a password")
        total = len(reader.pages)
        count = min(most, total - first + 1)
        if count < 1:
            raise MediaError(f"is a PDF with {total} pages")
        while count < total or reader.is_encrypted or not _fits(data, room):
            writer = PdfWriter()
            for page in reader.pages[first - 1 : first - 1 + count]:
                writer.add_page(page)
            file = io.BytesIO()
            writer.write(file)
            data = file.getvalue()
            if _fits(data, room):
                break
            if not (count := count // 2):
                raise MediaError(f"is a PDF whose page {first} alone is over {room * 3 // 4:,} bytes")
    except MediaError:
        raise
    except Exception:
        raise MediaError("is a damaged PDF") from None
    block = {**_block("document", "application/pdf", data), "title": name[:200], "pages": count}
    last = first + count - 1
    return Shown(block, f"Pages {first} to {last} of a PDF with {total}.", last + 1 if last < total else None)


def _fits(data: bytes, room: int) -> bool:
    return -(-len(data) // 3) * 4 <= room


def _block(kind: str, media_type: str, data: bytes) -> Json:
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}
