"""Lists the points of a space: for `sampler: grid`, and for a space that is so small that draws would repeat."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

from ..config import MAX_TRIALS
from ..config.domains import Range, as_list, extremes, middle, varies
from ..errors import InputError
from .space import Point, Space

#: A grid takes so many step sizes from the default range of lr, and the middle of the other default ranges.
GRID_STEPS = 5


def _grid_values(key: str, domain: Any) -> Sequence[Any] | None:
    if not isinstance(domain, Range):
        return as_list(domain)
    if domain.step:
        return _all_values(key, domain)
    if key != "lr":
        return [middle(key, domain)]
    return [
        float(f"{domain.low * (domain.high / domain.low) ** (i / (GRID_STEPS - 1)):.2g}") for i in range(GRID_STEPS)
    ]


def _all_values(key: str, domain: Any) -> Sequence[Any] | None:
    """List a domain's values. Return None for a range of fractions."""
    if not isinstance(domain, Range):
        return as_list(domain)
    if domain.step:
        return [domain.after(steps) for steps in range(domain.steps + 1)] if domain.steps < MAX_TRIALS else None
    if domain.is_whole(key):
        return range(int(domain.low), int(domain.high) + 1)
    return None if varies(domain) else extremes(domain)[:1]


def _combinations(
    space: Space, pinned: Point, values_of: Callable[[str, Any], Sequence[Any] | None], most: int, seed: int
) -> list[Point] | None:
    """List points in a seeded random order, so that a part of them is a fair sample; or None if they pass `most`."""
    points: list[Point] = [{}]
    for group in space.groups:
        wider: list[Point] = []
        for point in points:
            keys = group(point).keys
            found = ([pinned[key]] if key in pinned else values_of(key, space.domain(key, point)) for key in keys)
            values = [each for each in found if each is not None]
            if len(values) < len(keys) or len(wider) + math.prod(len(each[: most + 1]) for each in values) > most:
                return None
            wider += (point | dict(zip(keys, each, strict=True)) for each in itertools.product(*values))
        points = wider
    random.Random(seed).shuffle(points)
    return points


def grid(space: Space, pinned: Point, seed: int) -> list[Point]:
    if (points := _combinations(space, pinned, _grid_values, MAX_TRIALS, seed)) is None:
        raise InputError(f"the grid has more than {MAX_TRIALS:,} points; list fewer values, or use tpe")
    return points


def every_point(space: Space, pinned: Point, most: int, seed: int = 0) -> list[Point] | None:
    """List all points that keep the pinned settings. Return None if there are more than `most`."""
    return _combinations(space, pinned, _all_values, most, seed)
