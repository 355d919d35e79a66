"""How the best rates follow a run's size: each is a power of the width, of both batch sizes and of the samples."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveFloat

from msvr.algorithms.errors import unknown
from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.updates import update_named
from msvr.algorithms.settings import BOUNDS

from .job import Section

SCALED_RATES = ("lr", "weight_decay", "alpha", "beta")
#: `blocks` is B1 and `batch` is B2. On pairs, `batch` is the pairs of a step and `blocks` is always 1.
AXES = ("width", "blocks", "batch", "samples")

#: A number for each axis. Our solver has those of AXES.
Size = dict[str, float]
#: A rate is multiplied by κ to this power when an axis of the size is multiplied by κ.
Exponents = dict[str, dict[str, float]]


def _one_of(kind: str, names: tuple[str, ...]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(unknown(kind, name, names))
        return name

    return AfterValidator(check)


RateName = Annotated[str, _one_of("setting", (*SCALED_RATES, "blocks_per_step", "samples_per_block"))]
AxisName = Annotated[str, _one_of("axis", AXES)]


def _table(*rows: tuple[float, float, float, float]) -> Exponents:
    return {rate: dict(zip(AXES, row, strict=True)) for rate, row in zip(SCALED_RATES, rows, strict=True)}


#: A row for each of SCALED_RATES, and a column for each of AXES. docs/ladders.md gives the sources.
ADAPTIVE = _table((-0.5, 0.5, 0.5, -0.25), (0, 0.5, 0.5, -0.25), (0, 1, 1, -0.5), (0, 0, 1, -0.5))
PLAIN = _table((-1, 1, 0.5, -0.5), (0, 0, 0, 0), (0, 1, 1, -1), (0, 0, 1, -1))
PLAIN_WITH_SNAPSHOTS = _table((-1, 1, 0.5, 0), (0, 0, 0, 0), (0, 1, 1, 0), (0, 0, 1, 0))


class Scaling(Section):
    """What a ladder found. `--set` moves a run config by it."""

    exponents: dict[RateName, dict[AxisName, Annotated[float, Field(ge=-4, le=4)]]]
    measured: dict[AxisName, tuple[PositiveFloat, PositiveFloat]] = Field(
        default={}, description="The least and the largest size that was tried, as multiples of this config's."
    )


def from_theory(update: str, method: str) -> Exponents:
    """Return the exponents that theory expects. An update of the user's is taken to be adaptive unless it says not."""
    if update_named(update).adaptive is not False:
        return ADAPTIVE
    return PLAIN_WITH_SNAPSHOTS if method_named(method).snapshots else PLAIN


def size_of(width: float, shape: Mapping[str, Any], *, paired: bool) -> Size:
    """Return a run's size. `shape` has blocks_per_step, samples_per_block and samples."""
    b1, b2 = shape["blocks_per_step"], shape["samples_per_block"]
    blocks, batch = (1, max(b1, b2)) if paired else (b1, b2)
    return {"width": width, "blocks": blocks, "batch": batch, "samples": shape["samples"]}


def factor(exponents: Mapping[str, float], before: Size, after: Size) -> float:
    """Return the number by which a rate with these exponents is multiplied between two sizes."""
    return math.prod((after[axis] / before[axis]) ** power for axis, power in exponents.items())


def resized(key: str, value: float, *, powers: Mapping[str, float], before: Size, after: Size) -> float:
    """Return what a setting becomes at another size. It is capped, and rounded so that a config stays readable."""
    value = min(value * factor(powers, before, after), BOUNDS[key].high)
    return max(1, round(value)) if BOUNDS[key].whole else float(f"{value:.4g}")
