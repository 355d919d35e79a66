"""`msvr export`: a study's best trials as run configs."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msvr.algorithms.settings import check_setting

from ..config import functions, transfer
from ..config.config_file import HUB
from ..console import say
from ..errors import InputError
from ..storage import locations, record

if TYPE_CHECKING:
    from ..config import RunConfig


def export(
    location: str | Path, *, top: int = 1, method: str | None = None, overrides: Iterable[str] = ()
) -> list[dict[str, Any]]:
    """The run configs of the best complete trials, the winner first. The study may still be running."""
    configs, overrides = [], list(overrides)
    moved = []
    for config in islice(ranked_configs(location, method), top):
        content, run, changed = transfer.move(config, overrides)
        configs.append(content)
        moved += [run] * changed
    if moved:
        _explain(moved)
    if configs:
        note_functions(run)
    return configs


def note_functions(run: "RunConfig") -> None:
    for name in run.own_names:
        if name.startswith(f"{functions.MAIN}:"):
            say(
                f"note: the export holds only the name of {name}, which lives in a notebook or script; to use it "
                "elsewhere, save it in a module and put module:function in its place"
            )


def ranked_configs(location: str | Path, method: str | None) -> Iterator[dict[str, Any]]:
    """The complete trials' run configs, the winner first."""
    about = record.read_manifest(location)["record"]
    mode = about["mode"]
    if method is not None:
        check_setting("method", method)
    winner = record.summary_if_intact(location).get("best_trial")
    trials = [
        each for each in _trials(location, mode) if each["state"] == "complete" and method in (None, each["method"])
    ]
    if not trials:
        raise InputError(f"{locations.shown(location)} has no complete trial{f' of {method}' if method else ''}")
    trials.sort(key=lambda t: (t["trial"] != winner, -t["value"] if mode == "max" else t["value"], t["trial"]))
    return (_pinned(json.loads(trial["config"]), about.get("revisions", {})) for trial in trials)


def _trials(location: str | Path, mode: str) -> list[dict[str, Any]]:
    """From trials.parquet or, if that is lost, from the journal."""
    with suppress(record.Damaged, KeyError):
        table = record.read_table(location, "trials.parquet", record.TRIAL_HEAD | record.TRIAL_TAIL)
        if rows := table.select(["trial", "state", "value", "method", "config"]).to_pylist():
            return list(rows)
    from ..search.journal import NAME, Journal  # Optuna is slow to import

    journal = Journal(Path(NAME), locations.read(location, NAME) or b"", mode)
    return [
        {
            "trial": t.number,
            "state": t.state,
            "value": t.value,
            "method": t.point["method"],
            "config": json.dumps(t.config),
        }
        for t in journal.trials
        if not t.rerun
    ]


def _pinned(config: dict[str, Any], revisions: dict[str, str]) -> dict[str, Any]:
    """With the revision of a model from the hub that the study used."""
    model = config.get("model", {})
    for holder, key in product((model, model.get("second")), ("weights", "id")):
        name = str(holder.get(key)) if isinstance(holder, dict) else ""
        if "@" not in name and (revision := revisions.get(HUB + name.removeprefix(HUB))):
            holder[key] = f"{name}@{revision}"
    return config


def _explain(runs: "list[RunConfig]") -> None:
    """The steps that a budget buys depend on the data, so only this part of an export reads it."""
    import torch

    from msvr.algorithms.schedules.costs import Planner

    from ..training import own_parts
    from ..training.inputs import Inputs
    from ..training.problems import make_problem

    inputs = Inputs(runs[0])
    inputs.defers_features = True
    for run in runs:
        own_parts.load_for_run(run)
        planner = Planner(make_problem(run, inputs, torch.device("cpu")))
        for line in transfer.explain(planner.schedule(run.solver, samples=run.budget.samples)):
            say(line)
