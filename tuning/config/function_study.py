"""The checks of a study of the user's own function or command. It has no data, model, method or packs of ours."""

from collections.abc import Mapping
from typing import Any

from msvr.algorithms.errors import unknown
from msvr.algorithms.own.names import is_own
from msvr.algorithms.scoring import METRICS

from . import command
from .domains import Range, as_list, is_positive_number
from .nested import NestedSpace, as_json
from .run import LENGTHS
from .rungs import SHRINK

#: The keys that it cannot have, and why.
NOT_FOR_FUNCTIONS = {
    **dict.fromkeys(("data", "problem", "model", "objective"), "your code builds its own"),
    **dict.fromkeys(("methods", "rules", "shapes"), "list your code's own settings under space"),
    **{f"budget.{key}": "your code decides how long it trains" for key in LENGTHS},
    "search.pack": "packs train several of our own runs as one, and cannot hold your code",
    "resources.processes": "your code starts its own, on the GPUs of resources.gpu",
}


def check(study: Mapping[str, Any], given: set[str]) -> None:
    """Check a study, given with all its keys. `given` names those that differ from their defaults."""
    kind, space = "function" if study["function"] else "command", NestedSpace(study["space"])
    if study["function"] and study["command"]:
        raise ValueError("give function or command, not both")
    if (name := study["function"]) and not is_own(name):
        raise ValueError(f"function: write it as my_module:train, not {name!r}")
    for key, why in NOT_FOR_FUNCTIONS.items():
        if key in given and (key != "search.pack" or study["search"]["pack"] != 1):
            raise ValueError(f"{key} does not go with {kind}: {why}")
    if not (metric := study["metric"]) or not (metric["mode"] or metric["name"] in METRICS):
        number = metric["name"] if metric else "error"
        raise ValueError(f"say which number judges the {kind}, and how, as in metric: {{name: {number}, mode: min}}")
    if study["command"]:
        command.check(study["command"], space.paths(), metric.get("pattern"))
    elif "pattern" in metric:
        raise ValueError("metric.pattern is for a command; a function yields, returns or reports its numbers")
    if not study["space"]:
        raise ValueError("space is missing; write, for example, space: {lr: {low: 1e-4, high: 0.1, log: true}}")
    if "seed" in study["space"]:
        raise ValueError("space.seed: the study gives the seed; for several, use search.confirm or msvr compare")
    if study["ladder"]:
        fixed = {setting.key: setting.domain for setting in space.settings if not setting.conditions}
        _check_ladder(study["ladder"], study["budget"]["cost"] or {}, fixed, kind)


def _check_ladder(ladder: Any, cost: Mapping[str, float], space: Mapping[str, Any], kind: str) -> None:
    """Check that the ladder and `budget.cost` name only sizes: positive numbers that `space` fixes."""
    if ladder == "auto":
        raise ValueError(
            f"ladder: auto cannot tell what makes a {kind} cheaper; name its sizes, as in {{shrink: {{width: 2}}}}"
        )
    sizes = [key for key, value in space.items() if is_positive_number(value)]
    named = {"budget.cost": cost}
    if isinstance(ladder, list):
        named |= {f"rung {number} of the ladder": rung for number, rung in enumerate(ladder)}
    else:
        named["ladder.shrink"] = ladder[SHRINK]
    for place, given in named.items():
        if not given and given is not cost:
            raise ValueError(f"{place} names no setting; give it a smaller value of one that is fixed in space")
        for key, value in given.items():
            if key not in sizes:
                fixed = f"those are {', '.join(sizes)}" if sizes else "it has none"
                raise ValueError(f"{place}, {key}: a size is a positive number that is fixed in space, and {fixed}")
            if given is not cost and not is_positive_number(value):
                raise ValueError(f"{place}, {key}: a size is a positive number, and not {value!r:.60}")


def check_values(space: Mapping[str, Any], starts: list[dict[str, Any]]) -> None:
    """Check the settings to try first. An export's `seed` among them is ignored."""
    nested = NestedSpace(space)
    domains = nested.domains()
    for start in starts:
        for key, value in nested.point(start).items():
            if key == "seed":
                continue
            if key not in domains:
                raise ValueError(f"search.start: {unknown('key', key, domains)}")
            takes_numbers = all(isinstance(each, Range | int | float) for each in as_list(domains[key]))
            if takes_numbers and not isinstance(value, int | float):
                raise ValueError(f"search.start.{key}: must be a number, as in space, and not {value!r:.60}")
            as_json(value, f"search.start.{key}")
