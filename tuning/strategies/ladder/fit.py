"""The statistics of a ladder: where a rate is good on one rung, and how that place moves with the size.

Rates and sizes are taken as logarithms to the base 2 throughout.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...config.scaling import Size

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
    """Find where a rate does well, as a weighted mean of the values that were tried.

    A value's weight falls by a factor of e for each `tolerance` by which its best loss lies above the best of all.
    """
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

    exponents: dict[str, float]
    intercept: float

    def at(self, size: Size) -> float:
        return float(
            2 ** (self.intercept + sum(power * math.log2(size[axis]) for axis, power in self.exponents.items()))
        )


def fit_line(found: Sequence[tuple[Size, Region]], prior: Mapping[str, float]) -> Line:
    """Fit a line by least squares through the rungs' regions, each weighted by its precision, with a normal prior."""
    sizes = np.log2([[size[axis] for axis in prior] for size, _ in found])
    middles, precisions = np.transpose([region for _, region in found])
    weights, theory = precisions + 1e-9, np.array([prior[axis] for axis in prior])
    x = sizes - np.average(sizes, axis=0, weights=weights)
    normal = x.T * weights @ x + np.eye(len(prior)) / PRIOR_SPREAD**2
    exponents = (theory + np.linalg.solve(normal, x.T * weights @ (middles - sizes @ theory))).round(3) + 0.0
    intercept = np.average(middles - sizes @ exponents, weights=weights)
    return Line(dict(zip(prior, exponents.tolist(), strict=True)), float(intercept))
