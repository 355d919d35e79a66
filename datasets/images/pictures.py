"""Reads an image, as cameras and people leave them, into upright 8-bit RGB of the size that a model takes."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from msvr.datasets.images.decoding import decoded
from msvr.datasets.images.levels import Levels, as_rgb


class Framing(NamedTuple):
    """The middle square, `crop` times the shorter side, is scaled to `size` pixels a side."""

    size: int = 64
    crop: float = 1.0
    interpolation: str = "bicubic"


class Item(NamedTuple):
    """One image of a data set: a path, a Pillow image or a (channels, height, width) array."""

    content: Any
    levels: Levels = Levels()


def picture(item: Item, side: int) -> Image.Image:
    """A JPEG may be decoded smaller, to `side`."""
    return as_rgb(decoded(item.content, side), item.levels)


def framed(item: Item, framing: Framing) -> np.ndarray:
    """(3, size, size) uint8, in that order in memory too, as a model's `x.view` needs."""
    image = picture(item, 2 * framing.size)
    side = framing.crop * min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    method = Image.Resampling[framing.interpolation.upper()]
    square = image.resize((framing.size, framing.size), method, (left, top, left + side, top + side))
    return np.ascontiguousarray(np.asarray(square).transpose(2, 0, 1))
