"""`msvr export`: a study's best trials as run configs."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msvr.algorithms.settings import check_setting

from ..config import functions
from ..config.config_file import HUB
from ..console import say
from ..errors import InputError
from ..record.credit import Row
from ..record.files import refuse_function
from ..record.reader import EndedTrials, ended_trials
from ..storage import locations
from ..wording import scores
from . import forecast
from .resize import resize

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
    """Return the run configs of the best complete trials, the winner first. The study may still be running.

    With `method` or `objective`, they are the best of that name, by what each reached after its warm start.
    `trial` is the number of any one trial that has ended. Of a training function, a config is its argument.
    """
    if trial is not None and top > 1:
        raise InputError("--trial names one trial; leave --top out")
    configs, reshaped, overrides = [], [], list(overrides)
    if method or objective:
        refuse_function(location, "--method and --objective do not apply")
    ended = ended_trials(location)
    if overrides and not ended.ladder:
        refuse_function(location, "--set applies only once a ladder has results")
    for config in islice(ranked_configs(location, ended, method, objective, trial), top):
        if ended.study["record"]["workload"] != "solver":
            configs.append(
                _moved(config, overrides, ended.study, ended.ladder) if ended.ladder and overrides else config
            )
            continue
        resized = resize(config, overrides)
        configs.append(resized.content)
        for line in resized.lines:
            say(line)
        if ended.ladder and resized.moved and resized.run.scaling:
            for line in forecast.intervals(ended.ladder, resized.moved, resized.growth):
                say(line)
        if resized.reshaped:
            reshaped.append(resized.run)
        if len(configs) == 1:
            note_functions(resized.run)
    if reshaped:
        _explain(reshaped)
    return configs


def _moved(config: Row, overrides: list[str], study: Row, ladder: Row) -> dict[str, Any]:
    moved, lines = forecast.moved_settings(dict(config), overrides, study, ladder)
    for line in lines:
        say(line)
    return moved


def note_functions(run: "RunConfig") -> None:
    for name in run.own_names:
        if name.startswith(f"{functions.MAIN}:"):
            say(
                f"note: the export holds only the name of {name}, which lives in a notebook or script; to use it "
                "elsewhere, save it in a module and put module:function in its place"
            )


def ranked_configs(
    location: str | Path, ended: EndedTrials, method: str | None, objective: str | None, trial: int | None
) -> Iterator[dict[str, Any]]:
    """Return the configs that `export` chooses from, the best first."""
    about, trials, winner = ended.study["record"], ended.rows, ended.winner
    if method is not None:
        check_setting("method", method)
    wanted = {key: name for key, name in {"objective": objective, "method": method}.items() if name is not None}
    if trial is not None and wanted:
        raise InputError(f"--trial names one trial; leave --{next(iter(wanted))} out")
    if trial is None and not wanted and ended.ladder and (untested := ended.ladder["forecast"].get("config")):
        say("note: this config is a forecast, and has not been run")
        return iter([_pinned(untested, about.get("revisions", {}))])
    if trial is None:
        chosen = _ranked(location, trials, wanted, about, winner)
    else:
        chosen = [_numbered(location, trials, trial)]
        if (rung := chosen[0].get("rung")) != about.get("full_rung"):
            say(f"note: trial {trial} is a stand-in on rung {int(rung or 0)}, and not of the full size")
    objectives = list(dict.fromkeys(each.get("objective") for each in chosen))
    if method and len(objectives) > 1:
        say(
            f"note: {method} ran under {' and '.join(map(str, objectives))}, and its best trial is one of "
            f"{objectives[0]}; --objective NAME chooses"
        )
    return (_pinned(_config(each), about.get("revisions", {})) for each in chosen)


def _ranked(
    location: str | Path, trials: list[Row], wanted: dict[str, str], about: dict[str, Any], winner: int | None
) -> list[Row]:
    """Rank the complete trials that have the `wanted` names. Of a ladder's, only those of the full size count."""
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
    """Return a trial's config, with a note if training it will not give what its name suggests."""
    if trial["state"] != "complete":
        say(f"note: trial {trial['trial']} is not complete, but {trial['state']}")
    elif trial.get("kept_warm_start"):
        say(f"note: the model that trial {trial['trial']} keeps was trained {scores.trained_with(trial)}")
    return dict(json.loads(trial["config"]))


def _pinned(config: dict[str, Any], revisions: dict[str, str]) -> dict[str, Any]:
    """Add to each model from the hub the revision that the study used."""
    model = config.get("model") if revisions else None
    holders = [model, model.get("second")] if isinstance(model, dict) else []
    for holder in (each for each in holders if isinstance(each, dict)):
        for key in ("weights", "id"):
            name = str(holder.get(key))
            if "@" not in name and (revision := revisions.get(HUB + name.removeprefix(HUB))):
                holder[key] = f"{name}@{revision}"
    return config


def _explain(runs: "list[RunConfig]") -> None:
    """Print the rates of resized runs. The steps that a budget buys depend on the data, so this reads it."""
    from msvr.algorithms.schedules.costs import Planner

    from ..training import own_parts
    from ..training.inputs import Inputs
    from ..training.length import samples_of
    from ..training.problems import outline_problem
    from ..wording.rates import explain

    inputs = Inputs(runs[0])
    for run in runs:
        if run.budget.seconds:  # its steps are known only on the machine that runs it
            continue
        own_parts.load_for_run(run)
        problem = outline_problem(run, inputs)
        for line in explain(Planner(problem).schedule(run.solver, samples=samples_of(run.budget, problem, run.solver))):
            say(line)
