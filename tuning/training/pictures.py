"""Turns what a problem's `pictures` draws into PNG images."""

import io
import math
from typing import Any

import torch
from PIL import Image

from msvr.algorithms.problem import Problem, evaluating

from ..errors import describe
from ..notes import note_or_say
from ..record.pictures import Picture

#: A smaller image is enlarged by a whole factor, to at most this many pixels on its longer side.
SIDE = 480


def pictures_of(problem: Problem) -> list[Picture]:
    """Draw the pictures of a trained problem. If that fails, note why and return none: its result still stands."""
    try:
        with evaluating(problem), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return [Picture(str(title), _as_png(drawn)) for title, drawn in problem.pictures().items()]
    except Exception as error:
        note_or_say(f"there are no pictures, since {type(problem).__name__}.pictures() failed: {describe(error)}")
        return []


def _as_png(drawn: Any) -> bytes:
    file = io.BytesIO()
    if hasattr(drawn, "savefig"):
        drawn.savefig(file, format="png")
        return file.getvalue()
    pixels = _grid(torch.as_tensor(drawn).detach().cpu().float()).clamp(0, 1).mul(255).round().byte()
    image = Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())
    factor = max(1, SIDE // max(image.size))
    image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST).save(file, format="png")
    return file.getvalue()


def _grid(images: torch.Tensor) -> torch.Tensor:
    """Return one (channels, height, width) image. A batch is laid out in rows, with a white line between its images."""
    shape = tuple(images.shape)
    images = images[None] if images.dim() == 2 else images
    if images.dim() not in (3, 4) or images.shape[-3] not in (1, 3):
        raise ValueError(f"a picture is (height, width), or has 1 or 3 channels before those, and this is {shape}")
    if images.dim() == 3:
        return images
    columns = math.ceil(math.sqrt(len(images)))
    tiles = torch.nn.functional.pad(images, (0, 1, 0, 1, 0, 0, 0, -len(images) % columns), value=1)
    return torch.cat([torch.cat(list(row), 2) for row in tiles.split(columns)], 1)[:, :-1, :-1]
