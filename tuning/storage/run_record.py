"""The folder of `msvr train`, read as a study of one trial."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.parts.methods import METHODS

from ..config import RunConfig, Study, config_file, default_objective
from . import credit, locations, record

CONFIG = "run.yaml"


def _what_acted(run: RunConfig, objective: str | None, beta: float | None) -> dict[str, Any]:
    """The user's own method is not imported, so it is taken to have a tracker and a β."""
    method, linear = METHODS.get(run.solver.method), objective in OBJECTIVES and OBJECTIVES[objective].baseline
    tracked = not linear and (method is None or method.tracker.remembers)
    return {
        "objective": objective,
        "warm_start": run.solver.warm_start,
        "tracked": tracked,
        "beta": beta if tracked else None,
    }


def load(location: str | Path) -> record.Record | None:
    """None if the folder holds no run that has ended. Its `study` has the key `record.single`."""
    text, summary = locations.read(location, CONFIG), record.read_summary(location)
    if text is None or "state" not in summary:
        return None
    content = config_file.parse(text, f"{CONFIG} in {locations.shown(location)}")
    run, steps = config_file.validate(RunConfig, content), record.read_table(location, "steps.parquet", record.STEPS)
    job = run.model_dump(mode="json", exclude={"solver", "budget", "threads", "objective"})
    objective = [(run.objective or default_objective(run.data)).model_dump()] if run.supervised else None
    name = Path(locations.shown(location)).name
    about = {"name": name, "metric": summary["metric"], "mode": summary["mode"], "single": True, "versions": {}}
    study: dict[str, Any] = Study.model_construct().model_dump(mode="json") | job | {"objective": objective}
    study |= {"methods": [run.solver.method], "rules": [run.solver.rule]}
    study["budget"] |= {"trials": 1, "samples": summary["samples"]}
    study["search"]["keep"] = run.budget.keep
    study["record"] = about | {"tasks": list(summary.get("tasks", ())), "fingerprint": str(location)}
    last = steps.to_pylist()[-1] if len(steps) else {}
    trial: dict[str, Any] = last | {
        "trial": 0,
        "state": summary["state"],
        "value": summary["val"],
        "arm": "",
        "stage_ends": [],
    }
    trial |= {"method": run.solver.method, "rule": run.solver.rule, "config": json.dumps(content), "ended": 0}
    trial |= _what_acted(run, objective[0]["name"] if objective else None, last.get("beta"))
    (trial,) = credit.with_columns([trial], steps.to_pylist(), summary["metric"], summary["mode"])
    settings = {"objective": pa.string(), "warm_start": pa.float64(), "beta": pa.float64()}
    tables = {
        "trials": record.as_table([trial], record.TRIAL_HEAD | settings | record.TRIAL_TAIL),
        "steps": steps,
        "seeds": record.as_table([], record.SEEDS),
    }
    ended = {"status": "finished", "best_trial": 0 if summary["state"] == "complete" else None}
    return record.Record(name, study, summary | ended, **{key: table.to_pandas() for key, table in tables.items()})
