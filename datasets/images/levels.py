"""Turns stored values into 8-bit RGB, in one way for all the images of a data set."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from msvr.datasets.images.decoding import Decoded

WHITE = 255


class Levels(NamedTuple):
    """A data set's `preprocessing` holds these under "levels", unless they are the defaults."""

    #: The values that become black and white in images deeper than 8 bits. Without them, see `assumed_white`.
    black: float | None = None
    white: float | None = None
    #: The grey that shows through transparent parts.
    ground: int = WHITE


def assumed_white(values: np.ndarray) -> int:
    """For a model with no range: one that was trained on 8-bit images alone."""
    if values.dtype.kind != "f":
        return 65535
    return 1 if np.nan_to_num(values).max() <= 1 else 255


def as_rgb(stored: Decoded, levels: Levels) -> Image.Image:
    image, values = stored
    if values is not None and values.ndim == 2:
        return _scaled(values, levels).convert("RGB")
    if values is not None and levels.white is not None:  # with no range, deep colour keeps its high bytes
        alpha = image.getchannel("A") if image.mode == "RGBA" else None
        image = _scaled(values, levels)
        if alpha is not None:
            image.putalpha(alpha)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, (levels.ground,) * 3), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _scaled(values: np.ndarray, levels: Levels) -> Image.Image:
    """Values outside the range are clipped, and NaN is black."""
    black, white = levels.black or 0, assumed_white(values) if levels.white is None else levels.white
    exact = np.float32 if levels.white is None or values.itemsize < 4 else np.float64
    above_black = np.nan_to_num(values.astype(exact).clip(black, white) - black, copy=False)
    return Image.fromarray(np.rint(above_black * (255 / (white - black))).astype(np.uint8))
