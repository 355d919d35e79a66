"""Ladders on public sweeps of language models, beside TPE and `gp` at the full size. See docs/benchmarks.md.

Each study keeps its folder under --out, and is not run again. `--cells` picks from the five largest, by their rank.
"""

import json
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import ROOT, arguments, print_table
from lm_sweeps import Cell, regret, sweeps

from msvr.tuning.commands.tune import run_here

FULL_RUNS, SAMPLERS, TRIALS = (1.5, 3.0), ("tpe", "gp"), 16
#: A cell is a rung if it is no larger in either size, and has at most this share of the work.
DEAREST_RUNG = 0.25
#: The powers that Li et al. (2025) fitted to most of these runs.
STEP_LAW = {"lr": {"weights": -0.71, "tokens": 0.31}, "batch": {"weights": 0.0, "tokens": 0.57}}


def study_of(path: str, cell: Cell, seed: int) -> dict[str, Any]:
    """Return a study of the cell. Its ranges cover the runs of all cells."""
    ranges = {"lr": {"low": 1e-4, "high": 0.025, "log": True}, "batch": {"low": 16, "high": 4096, "log": True}}
    return {
        "function": "lm_sweeps:replay",
        "metric": {"name": "loss", "mode": "min"},
        "space": ranges | cell._asdict() | {"sweeps": path},
        "seed": seed,
    }


def ladder_of(path: str, cell: Cell, seed: int, full_runs: float) -> dict[str, Any]:
    smaller = (each for each in sweeps(path) if each.weights <= cell.weights and each.tokens <= cell.tokens)
    return study_of(path, cell, seed) | {
        "ladder": [each._asdict() for each in smaller if each.work <= DEAREST_RUNG * cell.work],
        "budget": {"full_runs": full_runs, "cost": {"weights": 1, "tokens": 1}},
    }


def summary_of(study: dict[str, Any], folder: Path) -> dict[str, Any]:
    if not (file := folder.with_name(f"{folder.name}.json")).exists():
        file.write_text(json.dumps(run_here(study, folder, workers=1)))
    return json.loads(file.read_text())


class Results(NamedTuple):
    """Those of one cell, with an entry for each seed."""

    cell: Cell
    #: For each budget, the regrets and the `ladder` of each summary.
    regrets: dict[float, list[float]]
    ladders: dict[float, list[dict[str, Any]]]
    #: For each sampler, the regret after each trial.
    curves: dict[str, list[list[float]]]


def measure(path: str, cell: Cell, seeds: list[int], out: Path) -> Results:
    found, out = Results(cell, {}, {}, {}), out / f"{cell.weights}-{cell.tokens}"
    for budget in FULL_RUNS:
        summaries = [summary_of(ladder_of(path, cell, seed, budget), out / f"{budget}-{seed}") for seed in seeds]
        found.regrets[budget] = [regret(path, cell, summary["val"]) for summary in summaries]
        found.ladders[budget] = [summary["ladder"] for summary in summaries]
    for sampler, seed in ((sampler, seed) for sampler in SAMPLERS for seed in seeds):
        search = {"search": {"sampler": sampler}, "budget": {"trials": TRIALS}}
        summary_of(study_of(path, cell, seed) | search, folder := out / f"{sampler}-{seed}")
        losses = pd.read_parquet(folder / "trials.parquet").sort_values("trial")["value"]
        found.curves.setdefault(sampler, []).append([regret(path, cell, x) for x in accumulate(losses, min)])
    return found


def mean_curve(results: list[Results], sampler: str) -> np.ndarray:
    return np.mean([curve for each in results for curve in each.curves[sampler]], axis=0)


def mean_point(results: list[Results], budget: float) -> tuple[float, float]:
    """Return the ladders' mean cost and mean regret."""
    costs = [ladder["cost"] for each in results for ladder in each.ladders[budget]]
    return fmean(costs), fmean(x for each in results for x in each.regrets[budget])


def regret_rows(results: list[Results]) -> Iterator[list[object]]:
    for name, some in [*((each.cell, [each]) for each in results), ("the mean", results)]:
        ours = [mean_point(some, budget)[1] for budget in FULL_RUNS]
        theirs = [mean_curve(some, sampler)[trials - 1] for sampler in SAMPLERS for trials in (3, TRIALS)]
        yield [name, *(f"{x:.2f}%" for x in (*ours, *theirs))]


def power_rows(results: list[Results]) -> Iterator[list[object]]:
    ladders = [ladder for each in results for ladder in each.ladders[FULL_RUNS[-1]]]
    for key, size, power in ((key, *each) for key, powers in STEP_LAW.items() for each in powers.items()):
        fitted = [ladder["exponents"][key][size] for ladder in ladders]
        ends = np.array([ladder["intervals"][key][size] for ladder in ladders])
        holds = np.mean((ends[:, 0] <= power) & (power <= ends[:, 1]))
        yield [f"`{key}`", size, f"{power:+.2f}", f"{fmean(fitted):+.2f}", f"{np.std(fitted):.2f}", f"{holds:.0%}"]


def draw(results: list[Results], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.hashsalt": "msvr", "svg.fonttype": "none"})
    figure, panel = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for sampler in SAMPLERS:
        panel.plot(range(1, TRIALS + 1), mean_curve(results, sampler), ".-", label=f"{sampler} at the full size")
    panel.plot(*zip(*(mean_point(results, budget) for budget in FULL_RUNS), strict=True), "o-", label="ladder")
    panel.set(xlabel="cost in full runs", ylabel="mean regret", yscale="log", xlim=0)
    panel.set_yticks(ticks := [0.1, 0.2, 0.5, 1, 2, 5], [f"{tick}%" for tick in ticks])
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    given = arguments(__doc__, cells=range(5), seeds=range(10))
    table = str(given.data.resolve() / "lm_sweeps/sweeps.csv")
    measured = [measure(table, [*sweeps(table)][rank], given.seeds, given.out / "sweeps") for rank in given.cells]
    rivals = [f"`{sampler}`, {trials} runs" for sampler in SAMPLERS for trials in (3, TRIALS)]
    print_table(["cell", *(f"ladder, {budget:g} runs" for budget in FULL_RUNS), *rivals], regret_rows(measured))
    header = ["setting", "grows with", "Step Law", "the ladders' mean", "their deviation", "intervals that hold it"]
    print_table(header, power_rows(measured))
    draw(measured, ROOT / "docs/figures/ladder.svg")
