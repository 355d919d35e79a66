"""Tells when a winner means little: it lies at the edge of what was searched, or all trials tie."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from msvr.algorithms.settings import BOUNDS

from ..config.domains import Range, as_list, varies
from ..storage.credit import acts_in_warm_start
from ..storage.trial import Trial
from .points import Point
from .space import RATE_KEYS, Space

#: One stage would be no schedule, so nobody is advised to try it.
FEWEST_STAGES = 2


def edge_warnings(space: Space, point: Point, *, kept_warm_start: bool = False) -> list[str]:
    """A warning for each setting within a twentieth of an end of its range, if the range could go further."""
    warnings = []
    for key, value in point.items():
        if kept_warm_start and not acts_in_warm_start(key):
            continue
        domain, bounds = space.domain(key, point), BOUNDS.get(key)
        numbers = not isinstance(domain, Range) and all(isinstance(x, int | float) for x in as_list(domain))
        if numbers and key in RATE_KEYS and len(as_list(domain)) > 2:
            domain = Range(low=min(domain), high=max(domain), log=min(domain) > 0)
        if not isinstance(domain, Range) or not varies(domain) or not isinstance(value, int | float):
            continue
        scale: Callable[[float], float] = math.log if domain.log else float
        place = (scale(value) - scale(domain.low)) / (scale(domain.high) - scale(domain.low))
        side, end = ("low", domain.low) if place < 0.5 else ("high", domain.high)
        is_final = (bounds and end == getattr(bounds, side)) or (key, side, end) == ("stages", "low", FEWEST_STAGES)
        if abs(place - 0.5) > 0.45 and not is_final:
            warnings.append(
                f"the kept trial's {key} = {value:.3g} lies at the {side} end of its range, "
                f"{domain.low:g} to {domain.high:g}; a wider range may do better"
            )
    return warnings


def tie_warnings(space: Space, trials: Sequence[Trial]) -> list[str]:
    values = [trial.value for trial in trials if trial.state == "complete"]
    if len(values) < 2 or len(set(values)) > 1:
        return []
    data, why = space.inputs.dataset, "the searched settings do not move it"
    if data and space.metric == "worst-group-accuracy" and data.val.group is not None:
        fewest = int(np.unique(data.val.group, return_counts=True)[1].min())
        why = f"the smallest group has only {fewest} validation row{'s' * (fewest > 1)}; choose a coarser data.group"
    elif data and space.scale.held_out:
        why = f"the {len(data.val.x):,} validation rows cannot tell them apart"
    return [f"all {len(values)} complete trials tie at {space.metric} {values[0]:.4g}, so the first is kept; {why}"]
