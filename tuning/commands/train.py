"""`msvr train`: one run, without Ray."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..config import config_file, transfer
from ..console import say
from ..errors import InputError, StudyError, describe, exit_is_failure
from ..storage import locations, saved_table
from ..storage.folder import Folder


@exit_is_failure()
def train(
    config: config_file.Source, out: str | Path, *, device: str = "auto", overrides: Iterable[str] = ()
) -> dict[str, Any]:
    """Train a run config, write summary.json, steps.parquet and the model to `out`, and return the summary."""
    content, run, _ = transfer.move(config_file.read(config), overrides)
    if (path := locations.local_path(out)) is None:
        raise InputError("msvr train writes to a local folder, not to a URI")

    from ..storage import record  # these take seconds to import, so the config is checked first
    from ..storage.run_record import CONFIG
    from ..training.devices import pick_device
    from ..training.inputs import Inputs
    from ..training.loop import Training
    from ..training.preflight import check_runs
    from ..training.problems import make_problem
    from ..training.saved_model import keep_model
    from ..training.testing import summary_of

    where, inputs = pick_device(device), Inputs(run)
    run, table = saved_table.detached(run, path)
    if table and run.data:
        content["data"] = run.data.model_dump(mode="json", exclude_defaults=True)
    problem = make_problem(run, inputs, where)
    check_runs(problem, inputs)
    training = Training({0: run}, inputs, where, problem=problem)
    with Folder(path, CONFIG) as folder:
        if folder.read("model.pt") and config_file.parse(folder.read(CONFIG) or "", CONFIG) != content:
            raise InputError(f"{path} holds the result of another config; choose another --out")
        if table and folder.read("model.pt") and folder.read(saved_table.NAME) != table:
            raise InputError(f"{path} holds the result of another table; choose another --out")
        if table:
            folder.write(saved_table.NAME, table)
        folder.write(CONFIG, config_file.dump(content))
        for line in [*(f"note: {note}" for note in inputs.notes), *transfer.explain(training.packs[0].schedules[0])]:
            say(line)
        began, rows = time.monotonic(), []
        while not training.finished:
            try:
                (evaluation,) = training.advance().values()
            except Exception as error:
                raise StudyError(f"the run failed: {describe(error)}") from error
            rows += [{"trial": 0, **row} for row in evaluation.rows]
            folder.write("steps.parquet", record.to_parquet(rows, record.STEPS))
            say(f"{rows[-1]['samples']:>12,} samples  {training.metric} {rows[-1]['value']:.6g}")
        sound, value = evaluation.value is not None, training.value(0, evaluation)
        kept = next(row for row in rows if row["value"] == value) if sound and run.budget.keep == "best" else rows[-1]
        if sound:
            keep_model(folder, run, inputs, training.weights(0))
        summary = {
            "format": record.FORMAT,
            "state": "complete" if sound else "diverged",
            "metric": training.metric,
            "mode": training.mode,
            "val": value,
            **summary_of(training.test(0) if sound else None, inputs),
            "test_metric": training.problem.metric,
            "train_objective": kept["train_objective"],
            **{name: rows[-1][name] for name in ("samples", "passes")},
            "seconds": time.monotonic() - began,
        }
        folder.write("summary.json", record.to_json(summary))
    if not sound:
        raise StudyError(
            f"the run diverged within {summary['samples']:,} samples; lower solver.lr or solver.gamma_scale"
        )
    return summary
