"""Tells when a winner means little: it lies at an edge of the space, choices were never tried, or all trials tie."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from msvr.algorithms.schedules.schedule import RATES

from ..config.domains import Range, as_list, varies
from ..storage.credit import acts_in_warm_start
from ..storage.trial import Trial
from .base_space import BaseSpace
from .points import Point

MOST_NAMED = 5


def edge_warnings(space: BaseSpace, point: Point, *, kept_warm_start: bool = False) -> list[str]:
    """A warning for each setting within a twentieth of an end of its range, if the range could go further."""
    warnings = []
    for key, domain in space.domains_at(point).items():
        if key not in point or (kept_warm_start and not acts_in_warm_start(key)):
            continue
        value = point[key]
        numbers = not isinstance(domain, Range) and all(isinstance(x, int | float) for x in as_list(domain))
        if numbers and space.is_free(key) and len(as_list(domain)) > 2:
            domain = Range(low=min(domain), high=max(domain), log=min(domain) > 0)
        if not isinstance(domain, Range) or not varies(domain) or not isinstance(value, int | float):
            continue
        scale: Callable[[float], float] = math.log if domain.log and value > 0 else float
        place = (scale(value) - scale(domain.low)) / (scale(domain.high) - scale(domain.low))
        side, end = ("low", domain.low) if place < 0.5 else ("high", domain.high)
        if abs(place - 0.5) > 0.45 and not space.is_limit(key, side, end):
            where = ", at the reference batch," if key in RATES and not space.study.function else ""
            warnings.append(
                f"the kept trial's {key} = {value:.3g}{where} lies at the {side} end of its range, "
                f"{domain.low:g} to {domain.high:g}; a wider range may do better"
            )
    return warnings


def untried_warnings(space: BaseSpace, trials: Sequence[Trial]) -> list[str]:
    """A warning for each list that the user wrote, if no trial had one of its choices."""
    warnings = []
    for key, domain in space.written.items():
        tried = [trial.point[key] for trial in trials if key in trial.point]
        if tried and isinstance(domain, list) and (left := [each for each in domain if each not in tried]):
            more = f" and {len(left) - MOST_NAMED:,} more" if len(left) > MOST_NAMED else ""
            named = ", ".join(map(str, left[:MOST_NAMED]))
            warnings.append(f"no trial had {key} {named}{more}; raise budget.trials, or add it to search.start")
    return warnings


def tie_warnings(space: BaseSpace, trials: Sequence[Trial]) -> list[str]:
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
