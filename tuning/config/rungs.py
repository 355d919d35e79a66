"""The key `ladder` of a study file. A rung says how a stand-in differs from the run that the file describes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from msvr.algorithms.errors import unknown
from msvr.algorithms.settings import check_setting

from .run import BATCH

MAX_RUNGS = 8
#: The default of `budget.full_runs`, and the least that leaves room for stand-ins beside one run.
FULL_RUNS, FEWEST_FULL_RUNS = 3.0, 1.5
#: The default of `budget.trials`, which bounds the smallest rung.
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
    if not isinstance(given, list | tuple) or not given or not all(isinstance(rung, Mapping) for rung in given):
        raise ValueError("write auto, or a list of rungs such as [{samples: 125000, model.hidden: [64, 64]}]")
    if len(given) > MAX_RUNGS:
        raise ValueError(f"a ladder has at most {MAX_RUNGS} rungs below the full size")
    return list(given)


Ladder = Annotated[Literal["auto"] | list[Changes], BeforeValidator(_checked)]
