"""The columns of a record's tables. docs/record.md describes each."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..config.domains import varies
from ..config.nested import NestedSpace

STATES = ("complete", "pruned", "stopped", "diverged", "failed")


def _columns(**kinds: str) -> dict[str, pa.DataType]:
    return {name: getattr(pa, kind)() for name, kind in kinds.items()}


_COSTS = _columns(samples="int64", passes="int64", seconds="float64")
_PLACE = _columns(pack="int64", node="string", gpu="string", began="float64", ended="float64")
#: The searched settings stand between these two parts.
TRIAL_HEAD = _columns(trial="int64", state="string", value="float64", method="string", rule="string")
TRIAL_TAIL = {
    **_COSTS,
    **_columns(error="string", arm="string", origin="string", rung="int64", resolved_rule="string", capped="string"),
    **_columns(kept_evaluation="int64", first_lr="float64", first_alpha="float64", first_beta="float64"),
    **_columns(earned_by="string", kept_warm_start="bool_", own_value="float64", last_value="float64"),
    **_columns(collapsed="bool_", tracked="bool_", compiled="bool_"),
    "stage_ends": pa.list_(pa.int64()),
    **_PLACE,
    "config": pa.string(),
}
STEPS = {
    **_columns(trial="int64", shape="string", seed="int64", step="int64", evaluation="int64", stage="int64"),
    **_COSTS,
    **_columns(batch="int64", lr="float64", alpha="float64", beta="float64", capped="string", compiled="bool_"),
    **_columns(train_objective="float64", tracker_error="float64", value="float64"),
    **_PLACE,
}
SEEDS = {
    **_columns(trial="int64", arm="string", seed="int64", state="string"),
    **_columns(value="float64", test="float64", train_objective="float64", error="string"),
}


#: The tables of any workload but our solver. Its settings stand between head and tail, and its numbers end the steps.
COMMON_HEAD = _columns(trial="int64", state="string", value="float64")
COMMON_TAIL = {
    name: TRIAL_TAIL[name]
    for name in ("seconds", "error", "arm", "origin", "rung", "kept_evaluation", *_PLACE, "config")
}
COMMON_STEPS = {name: STEPS[name] for name in ("trial", "seed", "evaluation", "seconds", "value", *_PLACE)}
#: What the journal has of an evaluation beside those columns.
UNLISTED = ("numbers", "busy", "cpu_seconds", "cut")


def setting_column(name: str) -> str:
    """Return the column for a setting that the user has named, perhaps like a column of ours."""
    return f"config/{name}" if name in COMMON_HEAD or name in TRIAL_TAIL else name


def number_column(name: str) -> str:
    """Return the column for a number that the user's code reports, perhaps under the name of a column of ours."""
    is_taken = name in COMMON_STEPS or name in UNLISTED or name.startswith("yielded/")
    return f"yielded/{name}" if is_taken else name


def kind_of(values: Sequence[Any]) -> pa.DataType:
    """Choose the type of a column for these values. In a column of texts, any other value stands as JSON."""
    types = {type(value) for value in values} - {type(None)}
    kinds: list[tuple[set[type], pa.DataType]]
    kinds = [({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64())]
    if any(type(value) is int and abs(value) > 2**53 for value in values):  # Arrow would refuse to round it
        return pa.string()
    return next((kind for allowed, kind in kinds if types <= allowed), pa.string())


def searched_columns(study: Mapping[str, Any], trials: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the columns of the settings that differ between these trials, or that the study file lets vary."""

    domains = NestedSpace(study["space"]).domains()

    def is_searched(name: str) -> bool:
        return varies(domains.get(name.removeprefix("config/"))) or len({trial[name] for trial in trials} - {None}) > 1

    settings = [name for name in (trials[0] if trials else ()) if name not in COMMON_HEAD | TRIAL_TAIL]
    return list(filter(is_searched, settings))


def counts_by_state(counts: Mapping[str, int]) -> dict[str, int]:
    """Return the count of each state, in order. `stopped` is left out unless there are such trials."""
    return {state: counts.get(state, 0) for state in STATES if state != "stopped" or counts.get(state)}
