"""How the best rates follow a run's size: each is a power of the width, of both batch sizes and of the samples."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, PositiveFloat

from msvr.algorithms.parts.methods import method_named
from msvr.algorithms.parts.updates import update_named
from msvr.algorithms.settings import BOUNDS

from .job import Section

Rate = Literal["lr", "weight_decay", "alpha", "beta"]
#: `blocks` is B1 and `batch` is B2. On pairs, `batch` is the pairs of a step and `blocks` is always 1.
Axis = Literal["width", "blocks", "batch", "samples"]
SCALED_RATES: tuple[Rate, ...] = get_args(Rate)
AXES: tuple[Axis, ...] = get_args(Axis)

Size = dict[Axis, float]
#: A rate is multiplied by κ to this power when an axis of the size is multiplied by κ.
Exponents = dict[Rate, dict[Axis, float]]


def _table(*rows: tuple[float, float, float, float]) -> Exponents:
    return {rate: dict(zip(AXES, row, strict=True)) for rate, row in zip(SCALED_RATES, rows, strict=True)}


#: A row for each of SCALED_RATES, and a column for each of AXES. docs/ladders.md gives the sources.
ADAPTIVE = _table((-0.5, 0.5, 0.5, -0.25), (0, 0.5, 0.5, -0.25), (0, 1, 1, -0.5), (0, 0, 1, -0.5))
PLAIN = _table((-1, 1, 0.5, -0.5), (0, 0, 0, 0), (0, 1, 1, -1), (0, 0, 1, -1))
PLAIN_WITH_SNAPSHOTS = _table((-1, 1, 0.5, 0), (0, 0, 0, 0), (0, 1, 1, 0), (0, 0, 1, 0))


class Scaling(Section):
    """What a ladder found. `--set` moves a run config by it."""

    exponents: dict[Rate, dict[Axis, Annotated[float, Field(ge=-4, le=4)]]]
    measured: dict[Axis, tuple[PositiveFloat, PositiveFloat]] = Field(
        default={}, description="The least and the largest size that was tried, as multiples of this config's."
    )


def from_theory(update: str, method: str) -> Exponents:
    """An update of the user's that does not say whether it is adaptive is taken to be."""
    if update_named(update).adaptive is not False:
        return ADAPTIVE
    return PLAIN_WITH_SNAPSHOTS if method_named(method).snapshots else PLAIN


def size_of(width: float, shape: Mapping[str, Any], *, paired: bool) -> Size:
    """`shape` has blocks_per_step, samples_per_block and samples."""
    b1, b2 = shape["blocks_per_step"], shape["samples_per_block"]
    blocks, batch = (1, max(b1, b2)) if paired else (b1, b2)
    return {"width": width, "blocks": blocks, "batch": batch, "samples": shape["samples"]}


def factor(exponents: Mapping[Axis, float], before: Size, after: Size) -> float:
    return math.prod((after[axis] / before[axis]) ** power for axis, power in exponents.items())


def within_bounds(rate: str, value: float) -> float:
    """To four digits, so that a config stays readable."""
    return float(f"{min(value, BOUNDS[rate].high):.4g}")
