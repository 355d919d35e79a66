"""Decodes an image and turns it upright, with its values as they are stored."""

import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from msvr.datasets.files import reading
from msvr.datasets.spec import LIMITS, DataError, check_limit

#: Pillow would also open EPS, by running it.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
#: What makes an image upright, by its EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
#: Of 16-bit colour, Pillow keeps each value's high byte. Told the opposite byte order, it keeps the low one.
_OPPOSITE_ORDER = {
    f"{bands};16{order}": f"{bands};16{opposite}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, opposite in {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}.items()
}


class Decoded(NamedTuple):
    image: Image.Image
    #: If it is deeper than 8 bits: its values, (height, width) or (height, width, 3).
    deep: np.ndarray | None


def decoded(content: Any, side: int) -> Decoded:
    """From a path, a Pillow image or a (channels, height, width) array. A JPEG may be decoded smaller, to `side`."""
    if isinstance(content, np.ndarray):
        pixels = content.transpose(1, 2, 0)
        return _with_values(Image.fromarray(pixels[..., 0] if len(content) == 1 else pixels))
    if isinstance(content, Image.Image):
        try:
            return _with_values(_upright(content))
        except Exception as error:
            name = getattr(content, "filename", "") or "an image of the dataset"
            raise DataError(f"{name} is cut off or damaged: {error}") from error
    with reading(Path(content), "an image", Exception):  # a damaged file can make Pillow raise anything
        try:
            return _from_file(content, side)
        except Image.DecompressionBombError:
            raise DataError(f"{content} is far above the limit of {LIMITS['pixels']:,} pixels; scale it down") from None


def _from_file(path: str, side: int) -> Decoded:
    with Image.open(path, formats=FORMATS) as file:
        check_limit("pixels", file.width * file.height, str(path), "scale it down")
        file.draft("RGB", (side, side))
        deep_colour = _low_byte_tiles(file) is not None
        image = _upright(file)
    if not deep_colour:
        return _with_values(image)
    with Image.open(path, formats=FORMATS) as file:
        file.tile = _low_byte_tiles(file) or []
        high, low = (np.asarray(each)[..., :3].astype(np.uint16) for each in (image, _upright(file)))
    return Decoded(image, high << 8 | low)


def _low_byte_tiles(file: ImageFile.ImageFile) -> list[Any] | None:
    """Pillow's plan for decoding a file, changed to give the low bytes; None unless it holds 16-bit colour."""
    tiles = []
    for tile in file.tile:
        layout, *more = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if layout not in _OPPOSITE_ORDER:
            return None
        tiles.append(tile._replace(args=(_OPPOSITE_ORDER[layout], *more)))
    return tiles or None


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the EXIF back, which fails on any odd field."""
    image.load()  # this turns a TIFF, and removes its tag
    turn = None
    with suppress(SyntaxError, ValueError, struct.error):  # as in a viewer, unreadable EXIF turns nothing
        turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image.copy() if turn is None else image.transpose(turn)


def _with_values(image: Image.Image) -> Decoded:
    return Decoded(image, np.asarray(image) if image.mode.startswith(("I", "F")) else None)
