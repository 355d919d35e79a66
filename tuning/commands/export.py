"""`msvr export`: a study's best trials as run configs."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msvr.algorithms.settings import check_setting

from ..config import transfer
from ..console import say
from ..errors import InputError
from ..storage import locations, record

if TYPE_CHECKING:
    from ..config import RunConfig


def export(
    location: str | Path, *, top: int = 1, method: str | None = None, overrides: Iterable[str] = ()
) -> list[dict[str, Any]]:
    """The run configs of the best complete trials, the winner first. The study may still be running."""
    mode = record.read_manifest(location)["record"]["mode"]
    if method is not None:
        check_setting("method", method)
    winner = record.read_summary(location).get("best_trial")
    table = record.read_table(location, "trials.parquet", record.TRIAL_HEAD | record.TRIAL_TAIL)
    trials = [
        trial
        for trial in table.select(["trial", "state", "value", "method", "config"]).to_pylist()
        if trial["state"] == "complete" and method in (None, trial["method"])
    ]
    if not trials:
        raise InputError(f"{locations.shown(location)} has no complete trial{f' of {method}' if method else ''}")
    trials.sort(key=lambda t: (t["trial"] != winner, -t["value"] if mode == "max" else t["value"], t["trial"]))
    configs, overrides = [], list(overrides)
    moved = []
    for trial in trials[:top]:
        content, run, changed = transfer.move(json.loads(trial["config"]), overrides)
        configs.append(content)
        moved += [run] * changed
    if moved:
        _explain(moved)
    return configs


def _explain(runs: "list[RunConfig]") -> None:
    """The steps that a budget buys depend on the data, so only this part of an export reads it."""
    import torch

    from msvr.algorithms.costs import Planner

    from ..training.inputs import Inputs
    from ..training.problems import make_problem

    inputs = Inputs(runs[0])
    for run in runs:
        planner = Planner(make_problem(run, inputs, torch.device("cpu")))
        for line in transfer.explain(planner.schedule(run.solver, samples=run.budget.samples)):
            say(line)
