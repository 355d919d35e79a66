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
from .record import STATES
from .trial import Trial

#: A row of trials.parquet.
Row = Mapping[str, Any]
#: A trial has collapsed if it ends with at most this share of the best trial's gain over chance.
LEAST_GAIN = 0.25


def columns(trial: Trial) -> dict[str, Any]:
    """Those of trials.parquet that follow from this trial alone."""
    return {
        "earned_by": trial.earned_by,
        "kept_warm_start": trial.kept_warm_start,
        "own_value": trial.own_value,
        "last_value": trial.evaluations[-1]["value"] if trial.value is not None else None,
    }


def collapsed(trials: Sequence[Trial], chance: float | None) -> set[int]:
    """The numbers of the trials whose last evaluation lies near `chance`.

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


def collapse_sentence(trials: Iterable[Row], summary: Mapping[str, Any]) -> str | None:
    """How many trials collapsed, and of which methods. None if none did."""
    methods = [last_ran(trial, trial["method"]) for trial in trials if trial.get("collapsed")]
    if not methods:
        return None
    floor = "chance" if summary.get("chance") is not None else "the value at the starting weights"
    value = f" ({summary['metric']} {value:.3g})" if (value := chance_of(summary)) is not None else ""
    each = ", ".join(f"{methods.count(name):,} of {name}" for name in sorted(set(methods)))
    return f"{len(methods):,} trial{'s' * (len(methods) > 1)} ended near {floor}{value}: {each}"


def last_ran(trial: Row, name: str) -> str:
    """The trial's `name`, unless it ended in its warm start."""
    return warm_name(trial["earned_by"]) if trial["kept_warm_start"] and trial["own_value"] is None else name


def chance_of(summary: Mapping[str, Any]) -> float | None:
    """The value by chance, or what stands in for it."""
    return next((summary[key] for key in ("chance", "start_value") if summary.get(key) is not None), None)


def acts_in_warm_start(setting: str) -> bool:
    owner = setting.partition(".")[0]
    return owner not in ("objective", "method", "rule", "alpha", *METHOD_SETTINGS, *RULE_SETTINGS)


def warm_name(objective: str) -> str:
    return f"{objective} warm start"


def with_columns(trials: Sequence[Row], steps: Iterable[Row], metric: str, mode: str) -> list[dict[str, Any]]:
    """The rows of a table from before format 3, or of one run, with `columns` worked out from their steps."""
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

    @property
    def remark(self) -> str | None:
        """A sentence on what its value alone would hide."""
        trial = self.trial
        if self.warm or self.value is None:
            return None
        facts = {
            f"did not improve on its warm start's {trial['value']:.3g}": trial["kept_warm_start"],
            f"collapsed to {trial['last_value']:.3g}": trial.get("collapsed"),
            f"was {trial['state']}": trial["state"] != "complete",
        }
        said = ", and ".join(text for text, holds in facts.items() if holds)
        return f"Trial {trial['trial']} ({trial['method']}) {said}." if said else None

    @property
    def fate(self) -> str:
        """What stands in place of a value that it does not have."""
        return "pruned in its warm start" if self.trial["state"] == "pruned" else str(self.trial["state"])


def order(mode: str) -> Callable[[Standing], tuple[Any, ...]]:
    """A key that puts complete trials first, and then the better values."""
    sign = -1 if mode == "max" else 1
    return lambda row: (
        row.value is None,
        STATES.index(row.trial["state"]),
        sign * (row.value or 0),
        row.trial["trial"],
    )


def standings(trials: Sequence[Row], name_of: Callable[[Row], str], mode: str) -> list[Standing]:
    """For each name the trial that did best once it ran itself, and the best warm start that a trial kept."""
    rows = [Standing(name_of(trial), trial, trial["own_value"]) for trial in trials]
    rows += [Standing(warm_name(t["earned_by"]), t, t["value"], warm=True) for t in trials if t["kept_warm_start"]]
    best: dict[str, Standing] = {}
    for row in sorted(rows, key=order(mode)):
        best.setdefault(row.name, row)
    return list(best.values())


def warm_reruns(verdict: Mapping[str, Any]) -> list[str]:
    """A sentence for each rival some of whose scores on fresh seeds were earned by its warm start."""
    return [
        f"On {warm['seeds']} of {arm['n']} seeds, the score of {arm['name']} was earned by its "
        f"{warm_name(warm['objective'])}."
        for arm in verdict["arms"]
        if (warm := arm.get("warm_starts"))
    ]


def luck_covered(verdict: Mapping[str, Any]) -> str:
    rows = " and of the test rows" if verdict.get("over_rows") else ", and not that of the rows"
    search = " The differences also cover that of each search." if verdict.get("over_search") else ""
    return f"The intervals cover the luck of the seeds{rows}.{search}"


def trained_with(trial: Row) -> str:
    """How the model that a trial keeps was trained, to follow the word "trained"."""
    own = f"{trial['objective']} with {trial['method']}" if trial.get("objective") else trial["method"]
    if trial["kept_warm_start"]:
        return f"by {trial['earned_by']} in its warm start, before {own} began"
    warmed = ", after a warm start" if trial.get("warm_start") else ""
    return f"by {own}{warmed}"
