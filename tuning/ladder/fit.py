"""The statistics of a ladder: where a rate is good on one rung, and how that place moves with the size.

Rates and sizes are taken as logarithms to the base 2 throughout.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..config.scaling import AXES, Axis, Size

#: Rates within so much of each other count as one, so that a sampler's favourite has no more votes than any other.
BIN = 0.5
#: No rung places its best rate more closely than this.
LEAST_SPREAD = 0.35
#: How far an exponent is expected to lie from theory's.
PRIOR_SPREAD = 0.25


class Region(NamedTuple):
    """Where a rate does well."""

    middle: float
    #: The inverse of its variance. It is 0 if the rate made no difference, or was not varied.
    precision: float


def good_region(rates: Sequence[float], losses: Sequence[float], tolerance: float) -> Region:
    """A rate's weight falls by a factor of e for each `tolerance` that its best loss lies above the best of all."""
    best: dict[int, tuple[float, float]] = {}
    for loss, rate in sorted(zip(losses, rates, strict=True)):
        best.setdefault(round(math.log2(rate) / BIN), (loss, math.log2(rate)))
    least, places = np.transpose(list(best.values()))
    weights = np.exp((least.min() - least) / tolerance)
    middle = np.average(places, weights=weights)
    variance = LEAST_SPREAD**2 + np.average((places - middle) ** 2, weights=weights) / weights.sum()
    return Region(float(middle), float((1 - weights.min()) / variance))


class Line(NamedTuple):
    """A rate's best value as a function of the size."""

    exponents: dict[Axis, float]
    intercept: float

    def at(self, size: Size) -> float:
        return float(2 ** (self.intercept + sum(self.exponents[axis] * math.log2(size[axis]) for axis in AXES)))


def fit_line(found: Sequence[tuple[Size, Region]], prior: Mapping[Axis, float]) -> Line:
    """Least squares through the rungs' regions, each by its precision, with a normal prior on the exponents."""
    sizes = np.log2([[size[axis] for axis in AXES] for size, _ in found])
    middles, precisions = np.transpose([region for _, region in found])
    weights, theory = precisions + 1e-9, np.array([prior[axis] for axis in AXES])
    x = sizes - np.average(sizes, axis=0, weights=weights)
    normal = x.T * weights @ x + np.eye(len(AXES)) / PRIOR_SPREAD**2
    exponents = (theory + np.linalg.solve(normal, x.T * weights @ (middles - sizes @ theory))).round(3) + 0.0
    intercept = np.average(middles - sizes @ exponents, weights=weights)
    return Line(dict(zip(AXES, exponents.tolist(), strict=True)), float(intercept))
