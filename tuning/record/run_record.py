"""The folder of `msvr train`, read as a study of one trial."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.parts.methods import METHODS
from msvr.algorithms.schedules.schedule import RATES

from ..config import BATCH, Objective, RunConfig, Study, config_file, default_objective
from ..errors import InputError
from ..storage import locations
from . import credit, schema, upgrade
from .files import as_table, read_summary, read_table
from .pictures import read_pictures
from .tables import Record

CONFIG = "run.yaml"
#: A line of its header begins so, and has the fingerprint as JSON. In one file with the config, the two cannot part.
FINGERPRINT = "# Trained on: "
SETTINGS = {
    "objective": pa.string(),
    **dict.fromkeys(("warm_start", *RATES), pa.float64()),
    **dict.fromkeys(BATCH, pa.int64()),
}
#: Columns of trials.parquet that a trainable's result has under the same names.
PLAN = ("stage_ends", *(f"first_{name}" for name in RATES))


def parse_config(text: bytes, location: str | Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the config in a run.yaml, and the fingerprint of the run's inputs. That is empty if it is not known."""
    name = f"{CONFIG} in {locations.shown(location)}"
    lines = text.decode(errors="replace").splitlines()
    stored = next((line.removeprefix(FINGERPRINT) for line in lines if line.startswith(FINGERPRINT)), "{}")
    content = config_file.parse(text, name)
    try:
        fingerprint = dict(json.loads(stored))
        return upgrade.run_folder(dict(content), fingerprint), fingerprint
    except (ValueError, TypeError):
        raise InputError(f"{name} is damaged; restore it, or choose another --out") from None


def _objective(run: RunConfig) -> Objective | None:
    return (run.objective or default_objective(run.data)) if run.supervised else None


def as_trial(run: RunConfig, content: dict[str, Any], last: dict[str, Any]) -> dict[str, Any]:
    """Return the columns of trials.parquet that follow from a run's config and its `last` row of steps.

    The user's own method is not imported, so it is taken to have a tracker and a β.
    """
    solver, objective = run.solver, _objective(run)
    method, entry = METHODS.get(solver.method), OBJECTIVES.get(objective.name) if objective else None
    tracked = not (entry and entry.baseline) and (method is None or method.tracker.remembers)
    given = {name: getattr(solver, name) for name in ("method", "rule", "warm_start", *BATCH)}
    return (
        last
        | given
        | {"objective": objective and objective.name, "tracked": tracked, "beta": last.get("beta") if tracked else None}
        | {"arm": "", "stage_ends": [], "ended": 0, "config": json.dumps(content)}
    )


def as_study(location: str | Path, run: RunConfig, summary: dict[str, Any], **about: Any) -> dict[str, Any]:
    """Make up the study.yaml of a study of this run alone. `about` is added to its key `record`."""
    job = run.model_dump(mode="json", exclude={"solver", "budget", "threads", "objective", "format"})
    objective = _objective(run)
    study: dict[str, Any] = Study.model_construct().model_dump(mode="json") | job
    study |= {"objective": objective and [objective.model_dump()], "methods": [run.solver.method]}
    study["rules"] = [run.solver.rule]
    study["budget"] |= {"trials": 1, "samples": summary["samples"]}
    study["search"]["keep"] = run.budget.keep
    study["record"] = about | {"workload": "solver"} | {key: summary[key] for key in ("metric", "mode")}
    study["record"] |= {"name": Path(locations.shown(location)).name, "fingerprint": str(location), "versions": {}}
    study["record"]["tasks"] = list(summary.get("tasks", ()))
    return study


def as_record(study: dict[str, Any], summary: dict[str, Any], trials: list[dict[str, Any]], steps: pa.Table) -> Record:
    credited = credit.with_columns(trials, steps.to_pylist(), summary["metric"], summary["mode"])
    tables = {
        "trials": as_table(credited, schema.TRIAL_HEAD | SETTINGS | schema.TRIAL_TAIL),
        "steps": steps,
        "seeds": as_table([], schema.SEEDS),
    }
    frames = {key: table.to_pandas() for key, table in tables.items()}
    return Record(study["record"]["name"], study, summary, **frames)


def load(location: str | Path) -> Record | None:
    """Read a run as a study with the key `record.single`. Return None if the folder holds no run that has ended."""
    if (text := locations.read(location, CONFIG)) is None or "state" not in (summary := read_summary(location)):
        return None
    content, fingerprint = parse_config(text, location)
    run, steps = config_file.validate(RunConfig, content), read_table(location, "steps.parquet", schema.STEPS)
    trial = as_trial(run, content, steps.to_pylist()[-1] if len(steps) else {})
    trial |= {"trial": 0, "state": summary["state"], "value": summary["val"]}
    trial |= upgrade.run_plan(summary, steps)
    ended = {"status": "finished", "best_trial": 0 if summary["state"] == "complete" else None}
    study = as_study(location, run, summary, single=True, outcomes_fingerprint=summary.get("outcomes_fingerprint"))
    study["record"]["fingerprint"] = fingerprint.get("fingerprint", str(location))
    return replace(as_record(study, summary | ended, [trial], steps), pictures=read_pictures(location, summary))
