"""The folder of a `tune.Tuner` over our trainables, read as a study. Only its JSON is read, and no pickle."""

import json
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ..config import RunConfig, config_file
from ..errors import InputError
from . import locations, record, run_record

#: Tune writes one each time that an experiment is run or restored. Their names sort by time.
STATE_FILES = "experiment_state-*.json"
Result = dict[str, Any]


def load(location: str | Path) -> record.Record | None:
    """None if the folder holds no such experiment. Its `study` has the key `record.experiment`."""
    names = [] if locations.read(location, "study.yaml") else locations.names_in(location)
    if not (states := [name for name in names if fnmatch(name, STATE_FILES)]):
        return None
    try:
        statuses = _statuses(locations.read(location, states[-1]) or b"")
        results = [result for name in names for result in _results(location, name) if result["trial_id"] in statuses]
        if not any("run_config" in result for result in results):
            raise InputError(
                f"{locations.shown(location)} is a Ray Tune experiment with no result of msvr's trainables so far; "
                "if an earlier release wrote it, take its configs from Ray's ResultGrid"
            )
        return _as_record(location, statuses, [result for result in results if "run_config" in result])
    except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise record.Damaged(f"the Ray Tune experiment in {locations.shown(location)} is damaged: {error!r}") from None


def _statuses(state: bytes) -> dict[str, str]:
    """Tune's, by its id of each trial, in the order in which the trials were made."""
    trials = [json.loads(trial) for trial, _ in json.loads(state)["trial_data"]]
    return {trial["trial_id"]: trial["status"] for trial in trials}


def _results(location: str | Path, folder: str) -> list[Result]:
    """A last line with no end is still being written."""
    *lines, _ = (locations.read(location, f"{folder}/result.json") or b"").split(b"\n")
    return [json.loads(line) for line in lines]


def _history(result: Result) -> tuple[str, list[Any]]:
    """The config that its run began with, and the changes since."""
    config = json.loads(result["run_config"])
    changes = config["solver"].pop("changes", None) or []
    return json.dumps(config, sort_keys=True), changes


def _lineage(last: Result, relatives: list[Result]) -> Iterator[Result]:
    """The evaluations that led to a result, from those that began as it did.

    Under population-based training, the earlier ones were made by the trials whose checkpoints it took over.
    """
    changes, latest = _history(last)[1], {}
    for result in sorted(relatives, key=lambda each: len(_history(each)[1])):
        so_far = _history(result)[1]
        if so_far == changes[: len(so_far)] and result["evaluation"] < last["evaluation"]:
            latest[result["evaluation"]] = result
    yield from (latest[evaluation] for evaluation in sorted(latest))
    yield last


def _state(status: str, last: Result) -> str:
    if last["complete"] or last["diverged"]:
        return "diverged" if last["diverged"] else "complete"
    return {"ERROR": "failed", "TERMINATED": "pruned"}.get(status, "running")


def _as_record(location: str | Path, statuses: dict[str, str], results: list[Result]) -> record.Record:
    lasts, families = {result["trial_id"]: result for result in results}, defaultdict(list)
    for result in results:
        families[_history(result)[0]].append(result)
    runs, trials, steps = [], [], []
    for number, (trial_id, status) in enumerate(statuses.items()):
        if (last := lasts.get(trial_id)) is None:
            continue
        content, state = json.loads(last["run_config"]), _state(status, last)
        runs.append(config_file.validate(RunConfig, content))
        # The report draws the rows of one seed, and takes any other for a rerun.
        own = {"trial": number, "seed": runs[0].seed}
        rows = [each | own | {"value": each["latest_value"]} for each in _lineage(last, families[_history(last)[0]])]
        steps += rows
        if state != "running":
            trial = run_record.as_trial(runs[-1], content, rows[-1]) | {key: last.get(key) for key in run_record.PLAN}
            trials.append(trial | {"state": state, "value": last["value"] if state in ("complete", "pruned") else None})

    summary = _summary(statuses, results, trials)
    study = run_record.as_study(location, runs[0], summary, experiment=True)
    study |= {f"{kind}s": list(dict.fromkeys(getattr(run.solver, kind) for run in runs)) for kind in ("method", "rule")}
    study["budget"]["trials"] = len(statuses)
    return run_record.as_record(study, summary, trials, record.as_table(steps, record.STEPS))


def _summary(statuses: dict[str, str], results: list[Result], trials: list[dict[str, Any]]) -> dict[str, Any]:
    metric, mode = results[0]["metric"], results[0]["mode"]
    if others := {result["metric"] for result in results} - {metric}:
        raise InputError(f"the trials of this experiment are judged by {metric} and by {min(others)}, so none is best")
    complete = (trial for trial in trials if trial["state"] == "complete")
    best = (max if mode == "max" else min)(complete, key=lambda trial: trial["value"], default={})
    began = min(result["timestamp"] - result["time_this_iter_s"] for result in results)
    return {
        "status": "finished" if set(statuses.values()) <= {"TERMINATED", "ERROR"} else "running",
        "metric": metric,
        "mode": mode,
        "best_trial": best.get("trial"),
        "val": best.get("value"),
        "samples": max(result["samples"] for result in results),
        "seconds": max(0, max(result["timestamp"] for result in results) - began),
    }
