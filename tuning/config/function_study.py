"""The checks of a study of the user's own training function. It has no data, model, method or packs of ours."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from msvr.algorithms.errors import unknown
from msvr.algorithms.own.names import is_own
from msvr.algorithms.scoring import METRICS

from .domains import extremes
from .run import LENGTHS

#: The keys that it cannot have, and why.
NOT_FOR_FUNCTIONS = {
    **dict.fromkeys(("data", "problem", "model", "objective"), "the function builds its own"),
    **dict.fromkeys(("methods", "rules", "shapes"), "list the function's own settings under space"),
    **{f"budget.{key}": "the function decides how long it trains" for key in LENGTHS},
    "search.pack": "packs train several of our own runs as one, and cannot hold a function",
    "resources.processes": "it runs in one process",
}


def check(study: Mapping[str, Any], given: set[str]) -> None:
    """Check a study, given with all its keys. `given` names those that differ from their defaults."""
    if not is_own(name := study["function"]):
        raise ValueError(f"function: write it as my_module:train, not {name!r}")
    for key, why in NOT_FOR_FUNCTIONS.items():
        if key in given and (key != "search.pack" or study["search"]["pack"] != 1):
            raise ValueError(f"{key} does not go with function: {why}")
    if not (metric := study["metric"]) or not (metric["mode"] or metric["name"] in METRICS):
        number = metric["name"] if metric else "error"
        raise ValueError(f"say which number of {name} judges it, and how, as in metric: {{name: {number}, mode: min}}")
    if not study["space"]:
        raise ValueError("space is missing; write, for example, space: {lr: {low: 1e-4, high: 0.1, log: true}}")
    if "seed" in study["space"]:
        raise ValueError("space.seed: the study gives the seed; for several, use search.confirm or msvr compare")
    if study["ladder"]:
        _check_rungs(study["ladder"], study["space"])


def _check_rungs(rungs: Any, space: Mapping[str, Any]) -> None:
    if rungs == "auto":
        raise ValueError("ladder: auto cannot tell what makes a function cheaper; list rungs, such as [{width: 32}]")
    for number, rung in enumerate(rungs):
        for key, value in rung.items():
            if not all(type(size) in (int, float) and size > 0 for size in (value, space.get(key, 0))):
                raise ValueError(
                    f"rung {number} of the ladder, {key}: a rung sets a positive number in place of one that is "
                    "fixed in space, which holds the full size"
                )


def check_values(space: Mapping[str, Any], starts: list[dict[str, Any]]) -> None:
    """Check the values of `space` and of the settings to try first. An export's `seed` among those is ignored."""
    for start in starts:
        for key, value in start.items():
            if key == "seed":
                continue
            if key not in space:
                raise ValueError(f"search.start: {unknown('key', key, space)}")
            takes_numbers = all(isinstance(each, int | float) for each in extremes(space[key]))
            if takes_numbers and not isinstance(value, int | float):
                raise ValueError(f"search.start.{key}: must be a number, as in space, and not {value!r:.60}")
    for key, value in _values(space, starts):
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError(
                f"{key}: the record cannot hold {value!r:.60}. Give finite numbers, texts, lists of choices, or a "
                "range such as {low: 1e-4, high: 0.1, log: true}"
            ) from None


def _values(space: Mapping[str, Any], starts: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    yield from ((f"space.{key}", value) for key, domain in space.items() for value in extremes(domain))
    yield from ((f"search.start.{key}", value) for start in starts for key, value in start.items())
