"""The checks of a study of the user's own training function. It has no data, model, method or packs of ours."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from msvr.algorithms.errors import unknown
from msvr.algorithms.own.names import is_own
from msvr.algorithms.scoring import METRICS

from .domains import extremes

#: The keys that it cannot have, and why.
NOT_FOR_FUNCTIONS = {
    **dict.fromkeys(("data", "problem", "model", "objective"), "the function builds its own"),
    **dict.fromkeys(("methods", "rules", "shapes"), "list the function's own settings under space"),
    "budget.samples": "the function decides how long it trains",
    **dict.fromkeys(("ladder", "budget.full_runs"), "a ladder must build smaller versions of the run"),
    "search.pack": "packs train several of our own runs as one, and cannot hold a function",
    "resources.processes": "it runs in one process",
}


def check(study: Mapping[str, Any], given: set[str]) -> None:
    """`study` has all keys, and `given` names those that differ from their defaults."""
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


def check_values(space: Mapping[str, Any], starts: list[dict[str, Any]]) -> None:
    """An export's seed is left out of a setting to try first, as the study gives its own."""
    for key in (key for start in starts for key in start if key not in (*space, "seed")):
        raise ValueError(f"search.start: {unknown('key', key, space)}")
    for key, value in (item for start in starts for item in start.items() if item[0] != "seed"):
        if not isinstance(value, int | float) and all(isinstance(each, int | float) for each in extremes(space[key])):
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
