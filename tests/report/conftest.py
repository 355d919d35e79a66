"""Study folders for the report: small real ones, and records made up to any size."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import TINY, function_study

from msvr.tuning import StudyError
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record import schema
from msvr.tuning.record.files import as_table, to_json, to_parquet

HOSTILE = '<script>window.hacked=1</script><img src="x" onerror="window.hacked=1"><b>&amp;'
SINCE_FORMAT_3 = ("earned_by", "kept_warm_start", "own_value", "last_value", "collapsed", "tracked")
RANDOM = {"sampler": "random", "pruner": "none"}


@pytest.fixture(scope="session")
def hostile():
    """Text that would run or be styled if it were taken for HTML."""
    return HOSTILE


@pytest.fixture(scope="session")
def rare(tmp_path_factory):
    """The key `data` for a table in which a fifth of the rows are positive."""
    path, rng = tmp_path_factory.mktemp("rare") / "rows.npz", np.random.default_rng(0)
    x = rng.normal(size=(1000, 6)).astype("float32")
    np.savez(path, x=x, y=x.sum(1) + rng.normal(size=1000) > 2.2)
    return {"path": str(path)}


@pytest.fixture(scope="session")
def studies(tmp_path_factory, rare):
    """Runs a study of this name the first time that it is asked for."""
    root = tmp_path_factory.mktemp("studies")
    rng = np.random.default_rng(0)
    rows = [f"{x:.3f},{y:.3f},{int(x + y / 2 > 0)}" for x, y in rng.normal(size=(300, 2))]
    (root / "table.csv").write_text("\n".join(["x,y,<script>window.hacked=1</script>", *rows]))
    few = {"trials": 3, "samples": 2000, "evaluations": 4}
    contents = {
        "plain": TINY
        | {"budget": TINY["budget"] | {"trials": 16}, "rules": "stagewise"}
        | {"methods": ["sox", "msvr-v1", "msvr-v2", "msvr-v3"], "space": TINY["space"] | {"batch_growth": 1}},
        "random": TINY | {"methods": ["sox", "msvr-v1"], "search": RANDOM | {"confirm": {"top": 2, "seeds": 2}}},
        "compare": TINY
        | {
            "methods": ["sox", "msvr-v1"],
            "budget": few,
            "compare": {"seeds": 3},
            "search": RANDOM | {"start": [{"lr": 0.01}, {"method": "sox", "lr": 0.02}]},
        },
        "shapes": {
            "data": TINY["data"],
            "methods": "msvr-v2",
            "rules": ["constant", "linear"],
            "shapes": [[2, 4], [8, 4]],
            "budget": few | {"trials": 8},
            "search": RANDOM,
        },
        "diverged": TINY | {"budget": few, "space": TINY["space"] | {"lr": 1e30}, "methods": "sox", "search": RANDOM},
        "collapsed": {
            "data": {"name": "digits"},
            "objective": "auc",
            "model": {"name": "mlp", "hidden": [16]},
            "methods": "sox",
            "space": {
                "lr": [0.002, 0.003, 0.005, 0.007, 0.01, 0.02, 0.03, 300, 1e30],
                "samples_per_block": 64,
                "weight_decay": 0,
            },
            "search": {"sampler": "grid", "pruner": "none"},
            "budget": {"samples": 12_000, "evaluations": 2},
        },
        # Trial 0 falls far once its warm start is over, and the others learn too slowly to catch up with that.
        "warm": {
            "data": rare,
            "objective": "ap",
            "model": "linear",
            "methods": ["sox", "bsgd"],
            "rules": "cosine",
            "space": {"warm_start": [0, 0.5], "blocks_per_step": 8, "samples_per_block": 32, "weight_decay": 0},
            "search": {
                "pruner": "none",
                "start": [
                    {"method": "sox", "warm_start": 0.5, "lr": 100.0, "alpha": 0.1, "beta": 0.05},
                    {"method": "sox", "warm_start": 0, "lr": 0.001},
                    {"method": "bsgd", "warm_start": 0, "lr": 0.01},
                ],
            },
            "budget": few | {"samples": 4000},
        },
        "ladder": {
            "data": {"name": "digits"},
            "model": {"name": "mlp", "hidden": [64]},
            "methods": "sox",
            "objective": "auc",
            "budget": {"trials": 8, "samples": 16_000, "evaluations": 2, "full_runs": 100},
            "ladder": [{"samples": 4000, "model.hidden": [8]}],
        },
        "function": function_study("bowl")
        | {
            "space": {"x": {"low": 0.0, "high": 1.0}, HOSTILE: [1, HOSTILE]},
            "budget": {"trials": 14},
        },
        "clear": {
            "data": {"name": "digits"},
            "model": "linear",
            "methods": "sox",
            "space": {"lr": [0.02, 1e-5]},
            "compare": {"by": "lr", "seeds": 3},
            "budget": few | {"trials": 1, "samples": 8000},
        },
        "<script>window.hacked=1": {
            "data": {"path": str(root / "table.csv"), "labels": ["<script>window.hacked=1</script>"]},
            "objective": ["auc", "ap"],
            "model": "linear",
            "methods": "sox",
            "budget": few | {"trials": 4, "samples": 4000},
        },
    }

    def study(name):
        if not (root / name).exists():
            with pytest.raises(StudyError) if name == "diverged" else nullcontext():
                run_here(contents[name], root / name)
        return root / name

    return study


@pytest.fixture
def unstarted(studies, tmp_path):
    """A folder as it is before the first trial: study.yaml alone."""
    (tmp_path / "unstarted").mkdir()
    shutil.copy(studies("random") / "study.yaml", tmp_path / "unstarted")
    return tmp_path / "unstarted"


@pytest.fixture
def made_up(unstarted):
    """Writes a record of random trials, in format 2. The gap depends on lr alone; trials diverge above alpha 0.9."""

    def write(size, methods=("sox", "msvr-v1", "msvr-v2", "msvr-v3"), error="out of memory"):
        rng, trials, steps = np.random.default_rng(0), [], []
        for number in range(size):
            lr, alpha, beta = 10 ** rng.uniform(-4, 0), rng.uniform(), rng.uniform()
            method, rule = rng.choice(methods), rng.choice(["constant", "stagewise"])
            state = "diverged" if alpha > 0.9 else "failed" if number % 50 == 49 else "complete"
            shape = f"{rng.choice([2, 4, 8, 16])}x{rng.choice([2, 4, 8, 16])}"
            gaps = 10 ** np.linspace(0, abs(np.log10(lr) + 2) - 3, 8)
            rates = {"trial": number, "lr": lr, "alpha": alpha, "beta": beta}
            for done, gap in enumerate(gaps if state == "complete" else [np.nan], start=1):
                costs = {"samples": 500 * done, "passes": 1000 * done, "seconds": done / 10}
                readings = {"value": gap, "train_objective": gap + 1, "tracker_error": gap}
                steps.append(rates | costs | readings | {"shape": shape, "seed": 0, "evaluation": done, "stage": 0})
            trials.append(
                steps[-1]
                | {"state": state, "method": method, "rule": rule, "arm": "", "stage_ends": [4000], "ended": number}
                | {"stages": int(rng.integers(2, 7)) if rule == "stagewise" else None}
                | {"error": error if state == "failed" else None, "config": json.dumps({"solver": {"method": method}})}
            )
        settings = dict.fromkeys(["lr", "alpha", "beta"], pa.float64()) | {"stages": pa.int64()}
        columns = schema.TRIAL_HEAD | settings | schema.TRIAL_TAIL
        columns = {name: kind for name, kind in columns.items() if name not in SINCE_FORMAT_3}
        pq.write_table(
            as_table(trials, columns).replace_schema_metadata({"msvr.format": "2"}), unstarted / "trials.parquet"
        )
        (unstarted / "steps.parquet").write_bytes(to_parquet(steps, schema.STEPS))
        best = min((trial for trial in trials if trial["state"] == "complete"), key=lambda trial: trial["value"])
        summary = {"status": "running", "best_trial": best["trial"], "val": best["value"], "test": None}
        (unstarted / "summary.json").write_text(to_json(summary | {"test_metric": "gap", "seconds": 9000}))
        return unstarted

    return write
