"""Tells when a winner means little: it lies at an edge of the space, choices were never tried, or all trials tie."""

import math
from collections.abc import Callable, Sequence

from ..config.domains import Range, as_list, varies
from ..record.credit import acts_in_warm_start
from ..record.trial import Trial
from .results import Results
from .space import Point, Space

MOST_NAMED = 5


def edge_warnings(
    space: Space, point: Point, *, kept_warm_start: bool = False, whose: str = "the kept trial's"
) -> list[str]:
    """Warn of each setting within a twentieth of an end of its range, if the range could go further."""
    warnings = []
    for key, domain in space.domains_at(point).items():
        if key not in point or (kept_warm_start and not acts_in_warm_start(key)):
            continue
        value = point[key]
        numbers = not isinstance(domain, Range) and all(isinstance(x, int | float) for x in as_list(domain))
        if numbers and space.takes_any_value(key) and len(as_list(domain)) > 2:
            domain = Range(low=min(domain), high=max(domain), log=min(domain) > 0)
        if not isinstance(domain, Range) or not varies(domain) or not isinstance(value, int | float):
            continue
        scale: Callable[[float], float] = math.log if domain.log and value > 0 else float
        place = (scale(value) - scale(domain.low)) / (scale(domain.high) - scale(domain.low))
        side, end = ("low", domain.low) if place < 0.5 else ("high", domain.high)
        if abs(place - 0.5) > 0.45 and not space.is_limit(key, side, end):
            warnings.append(
                f"{whose} {key} = {value:.3g}{space.qualifier(key)} lies at the {side} end of its range, "
                f"{domain.low:g} to {domain.high:g}; a wider range may do better"
            )
    return warnings


def untried_warnings(space: Space, trials: Sequence[Trial]) -> list[str]:
    """Warn of each list that the user wrote, if no trial had one of its choices."""
    warnings = []
    for key, domain in space.written.items():
        tried = [trial.point[key] for trial in trials if key in trial.point]
        if tried and isinstance(domain, list) and (left := [each for each in domain if each not in tried]):
            more = f" and {len(left) - MOST_NAMED:,} more" if len(left) > MOST_NAMED else ""
            named = ", ".join(map(str, left[:MOST_NAMED]))
            warnings.append(f"no trial had {key} {named}{more}; raise budget.trials, or add it to search.start")
    return warnings


def tie_warnings(results: Results, trials: Sequence[Trial]) -> list[str]:
    values = [trial.value for trial in trials if trial.state == "complete"]
    if len(values) < 2 or len(set(values)) > 1:
        return []
    tie = f"all {len(values)} complete trials tie at {results.space.goal.metric} {values[0]:.4g}"
    return [f"{tie}, so the first is kept; {results.why_trials_tie()}"]
