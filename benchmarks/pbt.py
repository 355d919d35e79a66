"""Population-based training beside a default study that draws as many samples. docs/benchmarks.md has the table.

The default studies are those of tables.py, which are resumed if they are there. This starts Ray.
"""

import runpy
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import ROOT, arguments, print_table, real_sets
from runs import inputs_of

from msvr.tuning import RunConfig, export, load, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record import experiment
from msvr.tuning.training.saved_model import score_test
from msvr.tuning.training.testing import percentile_interval

EXAMPLE = runpy.run_path(str(ROOT / "examples/pbt.py"))
SETS = ("yeast", "mammography")


def rows(name: str, data: dict[str, Any], out: Path) -> Iterator[list[object]]:
    study, population = out / "tables" / f"{name}-0" / "default", out / "pbt" / name
    summary = run_here({"data": data | {"split_seed": 0}}, study)
    found, winner = load(study), export(study)[0]
    samples, spent = found.study["budget"]["samples"], int(found.trials.samples.sum())
    job = {"data": winner["data"], "objective": "auc"}
    solver = EXAMPLE["SOLVER"] | {"blocks_per_step": len(found.study["record"]["tasks"]), "weight_decay": 0.2}
    shutil.rmtree(population, ignore_errors=True)
    EXAMPLE["search"](str(population), job, solver, trials=round(spent / samples), samples=samples)
    learnt, config = experiment.load(population), export(population)[0]
    again, inputs = train(config, population / "again", device="cpu"), inputs_of(job)
    ours, theirs = (
        score_test(RunConfig.model_validate(each), inputs, (folder / "model.pt").read_bytes())
        for each, folder in ((config, population / "again"), (winner, study))
    )
    low, high = percentile_interval(np.subtract(ours.resamples, theirs.resamples))
    lead = f"{ours.score - theirs.score:+.4f} ({low:+.4f} to {high:+.4f})"
    for search, record, result, note in (("default study", found, summary, ""), ("PBT", learnt, again, lead)):
        cost = f"{record.trials.samples.sum():,}"
        yield [name, search, len(record.trials), cost, f"{result['val']:.4f}", f"{result['test']:.4f}", note]


if __name__ == "__main__":
    given = arguments(__doc__, *SETS)
    header = ["set", "search", "trials", "samples", "validation AUC", "test AUC", "minus the study"]
    sets = real_sets(given.data)
    print_table(header, (row for name in given.only for row in rows(name, sets[name], given.out)))
