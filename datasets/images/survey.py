"""Looks at a data set's images before training: names broken files, and chooses the levels that suit the rest."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from msvr.datasets.images.decoding import decoded
from msvr.datasets.images.levels import WHITE, Levels, assumed_white
from msvr.datasets.images.pictures import Item
from msvr.datasets.images.source import Images
from msvr.datasets.spec import DataError

#: The greys that may lie under transparent parts, in the order of preference.
GROUNDS = (WHITE, 0, 128)
#: So many images are looked at of a user's dataset, and of new rows.
SAMPLE = 256
#: A large JPEG is decoded smaller, but to no less than this side, which still tells it from any other image.
SIDE = 256
#: A deep image gets a note if fewer than so many of the 256 greys are left for it.
FEW_GREYS = 20


class Spread(NamedTuple):
    """The values of a deep image. Most lie between `low` and `high`."""

    least: float
    low: float
    high: float
    most: float
    assumed_white: int


class Finding(NamedTuple):
    """What one image shows."""

    name: str
    #: Of a file's content.
    digest: bytes
    #: Of its pixels, which an equal image has in any file and format.
    pixel_digest: bytes
    spread: Spread | None
    #: The grounds on which it cannot be seen.
    vanishes_on: tuple[int, ...]


def look_at(images: Images, rows: np.ndarray) -> dict[int, Finding]:
    """Decode the images of these rows, and return what each shows by its row. Broken files are refused."""
    return dict(zip(rows.tolist(), _findings(images.take(rows)), strict=True))


def surveyed(
    splits: list[Images], found_by_row: dict[int, Finding], recipe: dict[str, Any]
) -> tuple[list[Images], dict[str, Any], list[str]]:
    """Return the splits and their preprocessing, with the levels that the training images call for, and notes.

    The fingerprints of files are of their contents. A user's dataset keeps its own, and a sample sets its levels.
    """
    chosen = [images if images.paths else _sample(images) for images in splits]
    findings = [[found_by_row[row] for row in images.rows.tolist()] for images in chosen]
    spreads = [each.spread for each in findings[0] if each.spread]
    ground = min(GROUNDS, key=lambda grey: sum(grey in each.vanishes_on for each in findings[0]))
    levels = Levels(*_range(spreads), ground) if spreads else Levels(ground=ground)
    everything = [each for found in findings for each in found]
    # Levels that change no image stay out of the fingerprint.
    changes = ground != WHITE or (
        spreads and any(each.spread and (0, each.spread.assumed_white) != levels[:2] for each in everything)
    )
    parts = []
    for images, found in zip(splits, findings, strict=True):
        content = hashlib.sha256(b"".join(each.digest for each in found)).hexdigest()
        fingerprint = (content if images.paths else images.fingerprint) + (str(tuple(levels)) if changes else "")
        parts.append(replace(images, levels=levels, fingerprint=fingerprint))
    stored = {} if levels == Levels() else {"levels": levels._asdict()}
    return parts, recipe | stored, _choice_notes(levels) * bool(changes) + _loss_notes(everything, levels)


def new_image_notes(images: Images) -> list[str]:
    """Whether a sample of new images suits the levels of the training images."""
    return _loss_notes(_findings(_sample(images)), images.levels)


def _sample(images: Images) -> Images:
    return images.take(np.arange(0, len(images), math.ceil(len(images) / SAMPLE)))


def _findings(images: Images) -> list[Finding]:
    findings, errors = [], []
    with tqdm(total=len(images), desc="checking images", delay=3, leave=False, disable=None) as bar:
        for first in range(0, len(images), 256):
            results = images.each(_look_at, list(range(first, min(first + 256, len(images)))))
            errors += [result for result in results if isinstance(result, DataError)]
            findings += [result for result in results if isinstance(result, Finding)]
            bar.update(len(results))
            if len(errors) > 3:
                break
    if errors:
        raise DataError("; ".join(map(str, errors[:3])) + ("; and more" if len(errors) > 3 else ""))
    return findings


def _look_at(item: Item) -> Finding | DataError:
    try:
        image, values = decoded(item.content, SIDE)
    except DataError as error:
        return error
    name, digest = "one of the dataset", b""
    if isinstance(item.content, str):
        with Path(item.content).open("rb") as file:
            name, digest = item.content, hashlib.file_digest(file, "sha256").digest()
    pixels = np.asarray(image.convert("RGBA")) if values is None else values
    pixel_digest = hashlib.sha256(pixels.tobytes()).digest()
    if values is not None:
        return Finding(name, digest, pixel_digest, _spread(values), ())
    return Finding(name, digest, pixel_digest, None, _vanishes_on(pixels) if image.has_transparency_data else ())


def _spread(values: np.ndarray) -> Spread | None:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return None
    least, most = finite.min(), finite.max()
    some = finite[:: 1 + 6 * (finite.size >> 19)]  # a step that visits every colour
    inner = some[(least < some) & (some < most)]  # the ends may be marks, such as -9999 for no data
    low, high = np.quantile(inner, (0.001, 0.999), method="nearest") if inner.size else (least, most)
    return Spread(float(least), float(low), float(high), float(most), assumed_white(values))


def _vanishes_on(pixels: np.ndarray) -> tuple[int, ...]:
    """Return the grounds on which next to nothing of an RGBA image stands out."""
    if pixels[..., 3].min() == 255:
        return ()
    some = pixels.reshape(-1, 4)[:: 1 + 6 * (pixels.size >> 18)].astype(int)
    colour, opacity = some[:, :3], some[:, 3]
    area = min(opacity.sum(), (255 - opacity).sum())
    return tuple(grey for grey in GROUNDS if opacity[(abs(colour - grey) >= 32).any(1)].sum() < area / 10)


def _range(spreads: list[Spread]) -> tuple[float, float]:
    """The values for black and white."""
    values = np.array(spreads)[:, :4]
    # Hot pixels, marks for no data and a stray image must not squeeze the rest into a few greys.
    low, high = np.quantile(values[:, 1], 0.02, method="higher"), np.quantile(values[:, 2], 0.98, method="lower")
    if low < high:
        values = values[(values >= low - (high - low)) & (values <= high + (high - low))]
    least, most = float(values.min()), float(values.max())
    # Values that fill a fair part of a usual scale keep it, and so look as their 8-bit copies do.
    scale = 1 if most <= 1 else max(255, 2 ** math.ceil(most).bit_length() - 1)
    if least >= 0 and most - least >= scale / 4:
        return 0.0, float(scale)
    return least, most if most > least else least + max(1, abs(least))


def _choice_notes(levels: Levels) -> list[str]:
    notes = []
    if levels.white is not None:
        notes.append(f"images deeper than 8 bits are read with {levels.black:g} as black and {levels.white:g} as white")
    if levels.ground != WHITE:
        notes.append(
            f"transparent parts become {'grey' if levels.ground else 'black'}, since white would hide drawings"
        )
    return notes


def _loss_notes(findings: list[Finding], levels: Levels) -> list[str]:
    """Name the images that these levels leave nearly blank."""
    flat = [each.name for each in findings if each.spread and _loses_contrast(each.spread, levels)]
    hidden = [each.name for each in findings if levels.ground in each.vanishes_on]
    troubles = {
        "lose most of their contrast in 8 bits; save all images with the depth and scale of the training images": flat,
        "have the colour that is put under their transparent parts; save them on a ground of their own": hidden,
    }
    return [
        f"{len(names):,} of {len(findings):,} images that were checked, such as {names[0]}, {trouble}"
        for trouble, names in troubles.items()
        if names
    ]


def _loses_contrast(spread: Spread, levels: Levels) -> bool:
    black, white = levels.black or 0, spread.assumed_white if levels.white is None else levels.white
    least, low, high, most = np.clip(spread[:4], black, white)
    mostly_clipped = high - low < (spread.high - spread.low) / 2
    return bool(mostly_clipped or (spread.least < spread.most and 255 * (most - least) < FEW_GREYS * (white - black)))
