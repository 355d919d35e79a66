"""The key `ladder` of a study file. A rung says how a stand-in differs from the run that the file describes."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from msvr.algorithms.errors import unknown
from msvr.algorithms.settings import check_setting

from ..errors import InputError
from .differences import flattened
from .run import BATCH

MAX_RUNGS = 64
SHRINK = "shrink"
#: `shrink` steps down until a run has about this many times less work, but takes at most so many steps and sizes.
DEEPEST, MAX_STEPS, MAX_SIZES = 500, 6, 6
#: The default of `budget.full_runs`, and the least that leaves room for stand-ins beside one run.
FULL_RUNS, FEWEST_FULL_RUNS = 3.0, 1.5
#: The default of `budget.trials`, which bounds each rung.
LADDER_TRIALS = 96
SIZES = ("samples", *BATCH)
OWNERS = ("model", "problem")

#: The settings that a rung changes, by their plain names: samples, samples_per_block, model.hidden and so on.
Changes = dict[str, Any]


def solver_changes(rung: Mapping[str, Any]) -> Changes:
    """Check a rung of our solver, and write its options with a dot."""
    changes = {}
    for key, value in rung.items():
        owner, _, option = str(key).partition(".")
        if key in SIZES:
            changes[key] = int(value) if isinstance(value, float) and value.is_integer() else value
            check_setting(key, changes[key])
        elif key in OWNERS and isinstance(value, Mapping):
            changes |= {f"{key}.{name}": each for name, each in value.items()}
        elif owner in OWNERS and option:
            changes[key] = value
        else:
            raise ValueError(unknown("key in a rung:", key, [*SIZES, "model.OPTION", "problem.OPTION"]))
    return changes


def _checked(given: Any) -> Any:
    if given == "auto":
        return given
    if isinstance(given, Mapping) and [*given] == [SHRINK] and isinstance(given[SHRINK], Mapping) and given[SHRINK]:
        factors = dict(flattened(given[SHRINK]))
        if wrong := [key for key, x in factors.items() if type(x) not in (int, float) or not 1 < x < math.inf]:
            raise ValueError(f"shrink.{wrong[0]}: give the factor of one step down, which is a number above 1")
        if not 0 < len(factors) <= MAX_SIZES:
            raise ValueError(f"shrink takes from 1 to {MAX_SIZES} sizes")
        return {SHRINK: factors}
    if not isinstance(given, list | tuple) or not given or not all(isinstance(rung, Mapping) for rung in given):
        raise ValueError("write auto, a list of rungs such as [{width: 32}], or factors such as {shrink: {width: 2}}")
    if len(given) > MAX_RUNGS:
        raise ValueError(f"a ladder has at most {MAX_RUNGS} rungs below the full size")
    return list(given)


Ladder = Annotated[Literal["auto"] | list[Changes] | dict[str, dict[str, int | float]], BeforeValidator(_checked)]


def sizes_in(ladder: Any) -> list[str]:
    """Return the settings that the rungs of a list, or of `shrink`, change."""
    return list(
        dict.fromkeys(key for rung in (ladder if isinstance(ladder, list) else [ladder[SHRINK]]) for key in rung)
    )


def _divided(size: Any, divisor: float) -> Any:
    """Divide a size, or each of a list of sizes. A whole number stays whole, and keeps its type."""
    if isinstance(size, list):
        return [_divided(each, divisor) for each in size]
    is_whole = isinstance(size, int) or (size.is_integer() and size > 1)
    return type(size)(max(1, round(size / divisor))) if is_whole else size / divisor


def shrunk(ladder: Any, full: Changes, cost: Mapping[str, float]) -> list[Changes]:
    """Return the rungs of `shrink`: every combination of whole steps down, so that each size also varies alone.

    `cost` has the power of each size in a run's work.
    """
    factors: dict[str, float] = ladder[SHRINK]
    a_step = math.prod(factor ** cost.get(key, 0) for key, factor in factors.items())
    depth = 1
    while a_step**depth < DEEPEST and depth < MAX_STEPS and (depth + 2) ** len(factors) - 1 <= MAX_RUNGS:
        depth += 1
    rungs = [full]
    for steps in itertools.product(range(depth + 1), repeat=len(factors)):
        rung = {key: _divided(full[key], factors[key] ** count) for key, count in zip(factors, steps, strict=True)}
        rungs += [] if rung in rungs else [rung]
    if len(rungs) == 1:
        raise InputError(f"ladder.shrink makes no smaller run, since {' and '.join(factors)} cannot get smaller")
    return rungs[1:]
