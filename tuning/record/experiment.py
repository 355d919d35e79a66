"""The folder of a `tune.Tuner` over our trainables, read as a study. Only its JSON is read, and no pickle."""

import json
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from ..config import RunConfig, config_file
from ..errors import InputError
from ..storage import locations
from . import run_record, schema, upgrade
from .files import Damaged, as_table
from .tables import Record

#: Tune writes one each time that an experiment is run or restored. Their names sort by time.
STATE_FILES = "experiment_state-*.json"


class TuneTrial(NamedTuple):
    status: str
    began: float | None
    #: Its latest result, which has its whole history. Its result.json loses lines when Tune pauses it.
    last: dict[str, Any]


def load(location: str | Path) -> Record | None:
    """Read an experiment as a study with the key `record.experiment`. Return None if the folder holds none."""
    names = [] if locations.read(location, "study.yaml") else locations.names_in(location)
    if not (states := [name for name in names if fnmatch(name, STATE_FILES)]):
        return None
    try:
        found = [_parsed(*texts) for texts in json.loads(locations.read(location, states[-1]) or b"")["trial_data"]]
        if any("run_config" in trial.last for trial in found):
            return _as_record(location, found)
    except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise Damaged(f"{states[-1]} in {locations.shown(location)} is damaged: {error!r}") from None
    raise InputError(
        f"{locations.shown(location)} is a Ray Tune experiment with no result of msvr's trainables so far; "
        "take its configs from Ray's ResultGrid"
    )


def _parsed(state: str, metadata: str) -> TuneTrial:
    run = json.loads(metadata)
    return TuneTrial(json.loads(state)["status"], run["start_time"], run["last_result"])


def _state(trial: TuneTrial) -> str:
    if trial.last["complete"] or trial.last["diverged"]:
        return "diverged" if trial.last["diverged"] else "complete"
    return {"ERROR": "failed", "TERMINATED": "pruned"}.get(trial.status, "running")


def _as_record(location: str | Path, found: list[TuneTrial]) -> Record:
    """Build the record, with the trials numbered in the order in which Tune made them."""
    reported = {number: trial for number, trial in enumerate(found) if "run_config" in trial.last}
    runs, trials, steps = [], [], []
    for number, trial in reported.items():
        content, state, last = upgrade.run_config(json.loads(trial.last["run_config"])), _state(trial), trial.last
        runs.append(config_file.validate(RunConfig, content))
        # The report draws the rows of one seed, and takes any other for a rerun.
        steps += [row | {"trial": number, "seed": runs[0].seed} for row in json.loads(last["curve"])]
        if state != "running":
            row = run_record.as_trial(runs[-1], content, steps[-1]) | {key: last.get(key) for key in run_record.PLAN}
            trials.append(row | {"state": state, "value": last["value"] if state in ("complete", "pruned") else None})

    summary = _summary(list(reported.values()), trials)
    summary["status"] = "finished" if all(each.status in ("TERMINATED", "ERROR") for each in found) else "running"
    study = run_record.as_study(location, runs[0], summary, experiment=True)
    study |= {f"{kind}s": list(dict.fromkeys(getattr(run.solver, kind) for run in runs)) for kind in ("method", "rule")}
    study["budget"]["trials"] = len(found)
    return run_record.as_record(study, summary, trials, as_table(steps, schema.STEPS))


def _summary(reported: list[TuneTrial], trials: list[dict[str, Any]]) -> dict[str, Any]:
    results = [trial.last for trial in reported]
    metric, mode = results[0]["metric"], results[0]["mode"]
    if others := {result["metric"] for result in results} - {metric}:
        raise InputError(f"the trials of this experiment are judged by {metric} and by {min(others)}, so none is best")
    complete = (trial for trial in trials if trial["state"] == "complete")
    best = (max if mode == "max" else min)(complete, key=lambda trial: trial["value"], default={})
    ended = max(result["timestamp"] for result in results)
    return {
        "metric": metric,
        "mode": mode,
        "best_trial": best.get("trial"),
        "val": best.get("value"),
        "samples": max(result["samples"] for result in results),
        "seconds": ended - min(ended, *(trial.began or ended for trial in reported)),
    }
