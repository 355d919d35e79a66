"""What earned each trial's score, and which trials collapsed. The terminal, the report and `msvr export` all ask here.

A warm start is ordinary training. So a trial whose best evaluation lies in it says nothing of its own objective or
method, which are judged by what the trial reached afterwards.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from msvr.algorithms.parts.methods import METHOD_SETTINGS
from msvr.algorithms.parts.rules import RULE_SETTINGS

from ..config.scales import scale_of
from .schema import STATES
from .trial import Trial

#: A row of trials.parquet.
Row = Mapping[str, Any]
#: A trial has collapsed if it ends with at most this share of the best trial's gain over chance.
LEAST_GAIN = 0.25


def columns(trial: Trial) -> dict[str, Any]:
    """Return the columns of trials.parquet that say what earned this trial's score."""
    return {
        "earned_by": trial.earned_by,
        "kept_warm_start": trial.kept_warm_start,
        "own_value": trial.own_value,
        "last_value": trial.evaluations[-1]["value"] if trial.value is not None else None,
    }


def collapsed(trials: Sequence[Trial], chance: float | None) -> set[int]:
    """Return the numbers of the trials whose last evaluation lies near `chance`.

    A pruned trial is measured by what others had at that evaluation, and none by a larger rung.
    """
    if chance is None or not (scored := [trial for trial in trials if trial.value is not None]):
        return set()

    def gain(evaluation: Row) -> float:
        return float(evaluation["value"] - chance if scored[0].mode == "max" else chance - evaluation["value"])

    @cache
    def best_gain(rung: int, done: int) -> float:
        alike = (gain(trial.kept(done)) for trial in scored if (trial.rung or 0) == rung)
        return max(0, *alike, *(gain(trial.kept()) for trial in scored if (trial.rung or 0) < rung))

    return {
        trial.number
        for trial in scored
        if gain(trial.evaluations[-1]) <= LEAST_GAIN * best_gain(trial.rung or 0, len(trial.evaluations))
    }


def last_ran(trial: Row, name: str) -> str:
    """Return `name`, or the name of the trial's warm start if it ended during that."""
    return warm_name(trial["earned_by"]) if trial["kept_warm_start"] and trial["own_value"] is None else name


def chance_of(summary: Mapping[str, Any]) -> float | None:
    """Return the value by chance or, where there is none, the value at the starting weights."""
    return next((summary[key] for key in ("chance", "start_value") if summary.get(key) is not None), None)


def acts_in_warm_start(setting: str) -> bool:
    owner = setting.partition(".")[0]
    return owner not in ("objective", "method", "rule", "alpha", *METHOD_SETTINGS, *RULE_SETTINGS)


def warm_name(objective: str) -> str:
    return f"{objective} warm start"


def with_columns(trials: Sequence[Row], steps: Iterable[Row], metric: str, mode: str) -> list[dict[str, Any]]:
    """Add `columns` to the rows of trials that have no journal, by working them out from their steps."""
    rows: dict[tuple[int, int], dict[int, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in steps:
        rows[row["trial"], row["seed"]][row["evaluation"]].append(row)

    def evaluation(shapes: list[Row]) -> dict[str, Any]:
        values = [row["value"] for row in shapes]
        sound = all(value is not None and math.isfinite(value) for value in values)
        return {"value": scale_of(metric).mean(values) if sound else None, "rows": shapes}

    def rebuilt(row: Row) -> Trial:
        config = {"budget": {}, "seed": 0} | json.loads(row["config"])
        point = {"objective": row.get("objective")}
        own = rows[row["trial"], config["seed"]].values() if row["state"] in ("complete", "pruned") else ()
        evaluations = [evaluation(shapes) for shapes in own]
        return Trial(0, row["trial"], "", 0, point, config, mode, evaluations=evaluations, state=row["state"])

    return [{**row, **columns(rebuilt(row))} for row in trials]


class Standing(NamedTuple):
    """A row in the table of best trials."""

    name: str
    trial: Row
    value: float | None
    #: The row is that of a warm start, and not of the trial's own objective and method.
    warm: bool = False

    @property
    def shown(self) -> dict[str, Any]:
        """The trial's columns, without the settings that did not act."""
        return {key: value for key, value in self.trial.items() if not self.warm or acts_in_warm_start(key)}


def order(mode: str) -> Callable[[Standing], tuple[Any, ...]]:
    """Return a sort key that puts complete trials first, and then the better values."""
    sign = -1 if mode == "max" else 1
    return lambda row: (
        row.value is None,
        STATES.index(row.trial["state"]),
        sign * (row.value or 0),
        row.trial["trial"],
    )


def standings(trials: Sequence[Row], name_of: Callable[[Row], str], mode: str) -> list[Standing]:
    """Return the best trial under each name, by what it reached after its warm start; and the best warm start."""
    rows = [Standing(name_of(trial), trial, trial["own_value"]) for trial in trials]
    rows += [Standing(warm_name(t["earned_by"]), t, t["value"], warm=True) for t in trials if t["kept_warm_start"]]
    best: dict[str, Standing] = {}
    for row in sorted(rows, key=order(mode)):
        best.setdefault(row.name, row)
    return list(best.values())
