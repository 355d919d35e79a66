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
from ..storage import credit, experiment, locations, record
from ..storage.credit import Row
from ..storage.trial import Trial
from .moving import move

if TYPE_CHECKING:
    from ..config import RunConfig


def export(
    location: str | Path,
    *,
    top: int = 1,
    method: str | None = None,
    objective: str | None = None,
    trial: int | None = None,
    overrides: Iterable[str] = (),
) -> list[dict[str, Any]]:
    """The run configs of the best complete trials, the winner first. The study may still be running.

    With `method` or `objective`, they are the best of that name, by what each reached after its warm start.
    `trial` is the number of any one trial that has ended. Of a training function, a config is its argument.
    """
    if trial is not None and top > 1:
        raise InputError("--trial names one trial; leave --top out")
    configs, overrides = [], list(overrides)
    if overrides or method or objective:
        record.refuse_function(location, "--set, --method and --objective do not apply")
    if (settings := _of_function(location, trial)) is not None:
        return settings[:top]
    moved = []
    for config in islice(ranked_configs(location, method, objective, trial), top):
        content, run, changed, lines = move(config, overrides)
        configs.append(content)
        for line in lines:
            say(line)
        moved += [run] * changed
    if moved:
        _explain(moved)
    if configs:
        note_functions(run)
    return configs


def _of_function(location: str | Path, trial: int | None) -> list[dict[str, Any]] | None:
    """What a training function was called with, the best first. None for any other kind of study."""
    try:
        study = record.read_manifest(location)
    except record.NoStudy:
        return None
    if not study.get("function"):
        return None
    trials: list[Row] = []
    with suppress(record.Damaged):
        table = record.read_table(location, "trials.parquet", record.FUNCTION_HEAD | record.FUNCTION_TAIL)
        trials = table.select([*record.FUNCTION_HEAD, "config"]).to_pylist()
    trials = trials or [
        {"trial": each.number, "state": each.state, "value": each.value, "config": json.dumps(each.called_with)}
        for each in _ended_in_journal(location, study["record"]["mode"])
    ]
    if trial is not None:
        return [_config(_numbered(location, trials, trial))]
    winner = record.summary_if_intact(location).get("best_trial")
    return [*map(_config, _ranked(location, trials, {}, study["record"], winner))]


def note_functions(run: "RunConfig") -> None:
    for name in run.own_names:
        if name.startswith(f"{functions.MAIN}:"):
            say(
                f"note: the export holds only the name of {name}, which lives in a notebook or script; to use it "
                "elsewhere, save it in a module and put module:function in its place"
            )


def ranked_configs(
    location: str | Path, method: str | None = None, objective: str | None = None, trial: int | None = None
) -> Iterator[dict[str, Any]]:
    """The run configs that `export` chooses from, the best first."""
    about, trials, winner = _read(location)
    if method is not None:
        check_setting("method", method)
    wanted = {key: name for key, name in {"objective": objective, "method": method}.items() if name is not None}
    if trial is not None and wanted:
        raise InputError(f"--trial names one trial; leave --{next(iter(wanted))} out")
    if trial is None:
        chosen = _ranked(location, trials, wanted, about, winner)
    else:
        chosen = [_numbered(location, trials, trial)]
        if (rung := chosen[0].get("rung")) != about.get("full_rung"):
            say(f"note: trial {trial} is a stand-in on rung {rung}, and not of the full size")
    objectives = list(dict.fromkeys(each.get("objective") for each in chosen))
    if method and len(objectives) > 1:
        say(
            f"note: {method} ran under {' and '.join(map(str, objectives))}, and its best trial is one of "
            f"{objectives[0]}; --objective NAME chooses"
        )
    return (_pinned(_config(each), about.get("revisions", {})) for each in chosen)


def _read(location: str | Path) -> tuple[dict[str, Any], list[Row], int | None]:
    """Of a study or a Tune experiment: the key `record` of its study file, the trials that have ended, and the best."""
    if found := experiment.load(location):
        return found.study["record"], list(record.as_rows(found.trials)), found.summary["best_trial"]
    about = record.read_manifest(location)["record"]
    trials = _trials(location, about["metric"], about["mode"])
    return about, trials, record.summary_if_intact(location).get("best_trial")


def _ranked(
    location: str | Path, trials: list[Row], wanted: dict[str, str], about: dict[str, Any], winner: int | None
) -> list[Row]:
    """Of a ladder's trials, only those of the full size."""
    named = [each for each in trials if all(each.get(key) == name for key, name in wanted.items())]
    full_rung = about.get("full_rung")
    if not (complete := [each for each in named if each["state"] == "complete" and each.get("rung") == full_rung]):
        which = (f" of {' with '.join(wanted.values())}" if wanted else "") + " at the full size" * bool(full_rung)
        way_out = f"; --trial N exports any that has ended, such as {named[0]['trial']}" if named else ""
        if trials and not named:
            ran = sorted({" with ".join(str(each.get(key) or "no objective") for key in wanted) for each in trials})
            way_out = f"; it ran {', '.join(ran)}"
        raise InputError(f"{locations.shown(location)} has no complete trial{which}{way_out}")
    sign = -1 if about["mode"] == "max" else 1

    def rank(trial: Row) -> tuple[bool, float, int]:
        value = trial["own_value" if wanted else "value"]
        return trial["trial"] != winner or value != trial["value"], sign * value, trial["trial"]

    return sorted(complete, key=rank)


def _numbered(location: str | Path, trials: list[Row], number: int) -> Row:
    numbers = [each["trial"] for each in trials]
    if number not in numbers:
        ended = f"those that have are numbered {min(numbers)} to {max(numbers)}" if numbers else "none has yet"
        raise InputError(f"{locations.shown(location)} has no trial {number!r} that has ended; {ended}")
    return trials[numbers.index(number)]


def _config(trial: Row) -> dict[str, Any]:
    """With a note if training it will not give what its name suggests."""
    if trial["state"] != "complete":
        say(f"note: trial {trial['trial']} is not complete, but {trial['state']}")
    elif trial.get("kept_warm_start"):
        say(f"note: the model that trial {trial['trial']} keeps was trained {credit.trained_with(trial)}")
    return dict(json.loads(trial["config"]))


def _trials(location: str | Path, metric: str, mode: str) -> list[Row]:
    """Those that have ended, from trials.parquet or, if that is lost, from the journal."""
    with suppress(record.Damaged, KeyError):
        table = record.read_table(location, "trials.parquet", record.TRIAL_HEAD | record.TRIAL_TAIL)
        rows: list[Row] = table.to_pylist()
        if rows and "own_value" not in table.column_names:
            steps = record.read_table(location, "steps.parquet", record.STEPS).to_pylist()
            rows = list(credit.with_columns(rows, steps, metric, mode))
        if rows and all(row["own_value"] is not None for row in rows if row["state"] == "complete"):
            return rows
    return [
        t.point
        | credit.columns(t)
        | {"trial": t.number, "rung": t.rung, "state": t.state, "value": t.value, "config": json.dumps(t.config)}
        for t in _ended_in_journal(location, mode)
    ]


def _ended_in_journal(location: str | Path, mode: str) -> list[Trial]:
    from ..search.journal import NAME, Journal  # Optuna is slow to import

    journal = Journal(Path(NAME), locations.read(location, NAME) or b"", mode)
    return [trial for trial in journal.trials if not trial.rerun and trial.state != "running"]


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
