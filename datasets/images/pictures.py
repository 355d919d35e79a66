"""Reads an image, as cameras and people leave them, into upright 8-bit RGB of the size that a model takes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from msvr.datasets.files import reading
from msvr.datasets.spec import LIMITS, DataError, check_limit

#: Pillow would also open EPS, by running it.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")


class Framing(NamedTuple):
    """The middle square, `crop` times the shorter side, is scaled to `size` pixels a side."""

    size: int = 64
    crop: float = 1.0
    interpolation: str = "bicubic"


def picture(item: Any, side: int) -> Image.Image:
    """From a path, a Pillow image or a (channels, height, width) array. A JPEG may be decoded smaller, to `side`."""
    if isinstance(item, np.ndarray):
        pixels = item.transpose(1, 2, 0)
        return _as_rgb(Image.fromarray(pixels[..., 0] if len(item) == 1 else pixels))
    if isinstance(item, Image.Image):
        return _as_rgb(ImageOps.exif_transpose(item))
    try:
        with reading(Path(item), "an image", SyntaxError), Image.open(item, formats=FORMATS) as image:
            check_limit("pixels", image.width * image.height, str(item), "scale it down")
            image.draft("RGB", (side, side))
            return _as_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise DataError(f"{item} is far above the limit of {LIMITS['pixels']:,} pixels; scale it down") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def framed(item: Any, framing: Framing) -> np.ndarray:
    """(3, size, size) uint8"""
    image = picture(item, 2 * framing.size)
    side = framing.crop * min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    method = Image.Resampling[framing.interpolation.upper()]
    square = image.resize((framing.size, framing.size), method, (left, top, left + side, top + side))
    return np.asarray(square).transpose(2, 0, 1)
