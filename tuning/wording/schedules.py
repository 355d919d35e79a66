"""A trial's schedule in words, and how each kind of schedule fared. The terminal and the report both ask here."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msvr.algorithms.settings import Settings

from ..config.scales import enough_digits
from ..record import credit
from ..record.credit import Row
from ..record.tables import rates_that_ran
from . import scores

if TYPE_CHECKING:
    import pandas as pd

CAVEAT = "The schedules had unequal numbers of trials, on one seed; `msvr compare --by rule` gives each the same."


class Fared(NamedTuple):
    best: credit.Standing
    trials: int
    complete: int


def _solver(trial: Row) -> dict[str, Any]:
    return dict(json.loads(trial["config"]).get("solver", {}))


def _batch_growth(trial: Row) -> float:
    return float(_solver(trial).get("batch_growth", 1) if len(trial["stage_ends"]) > 1 else 1)


def name_of(trial: Row) -> str:
    return f"{trial['rule']}, growing batch" if _batch_growth(trial) != 1 else str(trial["rule"])


def how_each_fared(trials: Sequence[Row], mode: str) -> list[Fared]:
    """Rank the kinds of schedule by what their trials reached after any warm start. One kind alone gives none."""
    every = Counter(map(name_of, trials))
    complete = Counter(name_of(trial) for trial in trials if trial["state"] == "complete")
    best = [row for row in credit.standings(trials, name_of, mode) if not row.warm]
    return [Fared(row, every[row.name], complete[row.name]) for row in best] if len(best) > 1 else []


def table(fared: Sequence[Fared], value_name: str) -> tuple[list[str], list[list[str]]]:
    """Return the header and the cells of the table of schedules."""
    digits, rows = enough_digits([1, *(each.best.value for each in fared)], 5), []
    for best, trials, complete in fared:
        value = scores.fate(best) if best.value is None else f"{best.value:.{digits}g}"
        rows.append([best.name, value, str(best.trial["trial"]), f"{trials:,}", f"{complete:,}"])
    return ["schedule", value_name, "trial", "trials run", "complete"], rows


def sentence(trial: Row, steps: "pd.DataFrame") -> str:
    """Describe the schedule that trained a complete trial's kept model. `steps` has its rows, and no rerun's."""
    first, solver = rates_that_ran(trial), _solver(trial)
    if trial["kept_warm_start"]:
        return "that of its warm start, in which lr falls along a cosine"
    rows = steps[steps["trial"] == trial["trial"]]
    last = rows[rows["shape"] == rows["shape"].iloc[0]].iloc[-1]
    name = f"the rule {trial['rule']}"
    if len(ends := trial["stage_ends"]) > 1:
        name += f", in {len(ends)} stages that end at {_listed([f'{end:,}' for end in ends])} samples"
    if changes := solver.get("changes"):
        begun = {key: solver.get(key, getattr(Settings, key)) for change in changes for key in _settings_of(change)}
        later = (f"from {change['samples']:,} samples on, {_assignments(change)}" for change in changes)
        return "; ".join([f"{name}, with {_assignments(begun)} at first", *later])
    return f"{name}; {_listed(list(_courses(trial, first, last)))}"


def _courses(trial: Row, first: dict[str, float | None], last: "pd.Series") -> Iterator[str]:
    for rate, start in first.items():
        end = 0 if start and last[rate] < start / 1000 else last[rate]
        if start and f"{start:.2g}" != f"{end:.2g}":
            yield f"{rate} {'falls' if end < start else 'rises'} from {start:.2g} to {end:.2g}"
        elif start and rate == "lr":
            yield f"lr stays at {start:.2g}"
    size, growth = _solver(trial).get("samples_per_block", Settings.samples_per_block), _batch_growth(trial)
    grown = round(size * growth ** (len(trial["stage_ends"]) - 1))
    yield f"samples_per_block grows from {size:,} to {grown:,}" if growth != 1 else "the batch stays the same"


def _settings_of(change: dict[str, Any]) -> list[str]:
    return [key for key in change if key != "samples"]


def _assignments(change: dict[str, Any]) -> str:
    shown = {key: f"{change[key]:.3g}" if isinstance(change[key], float) else change[key] for key in change}
    return _listed([f"{key} {shown[key]}" for key in _settings_of(change)])


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
