"""Tells when a winner lies at the edge of what was searched."""

import math
from collections.abc import Callable

from msvr.algorithms.settings import BOUNDS

from ..config.domains import Range, as_list, varies
from .points import Point
from .space import RATE_KEYS, Space


def edge_warnings(space: Space, point: Point) -> list[str]:
    """A warning for each setting within a twentieth of an end of its range, if the range could go further."""
    warnings = []
    for key, value in point.items():
        domain, bounds = space.domain(key, point), BOUNDS.get(key)
        numbers = not isinstance(domain, Range) and all(isinstance(x, int | float) for x in as_list(domain))
        if numbers and key in RATE_KEYS and len(as_list(domain)) > 2:
            domain = Range(low=min(domain), high=max(domain), log=min(domain) > 0)
        if not isinstance(domain, Range) or not varies(domain) or not isinstance(value, int | float):
            continue
        scale: Callable[[float], float] = math.log if domain.log else float
        place = (scale(value) - scale(domain.low)) / (scale(domain.high) - scale(domain.low))
        side, end = ("low", domain.low) if place < 0.5 else ("high", domain.high)
        if abs(place - 0.5) > 0.45 and not (bounds and end == getattr(bounds, side)):
            warnings.append(
                f"{key} = {value:.3g} lies at the {side} end of its range, {domain.low:g} to {domain.high:g}; "
                "a wider range may do better"
            )
    return warnings
