"""Tunes every rival on each workload, and measures how much sooner MSVR gets as far as the best of them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import pandas as pd
import torch
from common import ROOT, arguments, print_table
from figures import draw_curves
from scipy.stats import t as student

from msvr.algorithms import Problem, Solver
from msvr.algorithms.losses import TrackedMean
from msvr.algorithms.optim import MSVR
from msvr.algorithms.scoring.monitor import score
from msvr.tuning import build_problem, export, load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.tables import Record

from . import fashion_generator
from .rivals import STAGES

TRIALS, SEEDS = 16, range(1, 6)
#: MSVR's tuned config also runs with these shares of the budget, and is not tuned again for them.
SHARES = (1 / 2, 1 / 3, 1 / 4)
#: The names of the comparisons' arms.
RIVALS = {
    "cosine-sqrt": "plain batch",
    "rivals:growing": "growing batch",
    "cosine-sqrt, problem.unbiased=False": "plain batch",
    "rivals:growing, problem.unbiased=False": "growing batch",
    "cosine-sqrt, problem.unbiased=True": "U-statistic",
    "rivals:growing, problem.unbiased=True": "U-statistic, growing",
    "rivals:queue": "queue",
}


class Workload(NamedTuple):
    problem: dict[str, Any]
    passes: int
    #: The rows for each block in the untuned loop.
    batch: int
    has_u_statistic: bool = False

    @property
    def job(self) -> dict[str, Any]:
        return {"problem": self.problem, "imports": Path(__file__).parent}


def workloads(data: Path, out: Path) -> dict[str, Workload]:
    letter, encoders = str(data / "letter/letter-recognition.data"), str(out / "fashion-encoders.pt")
    return {
        "generator": Workload({"name": "fashion_generator:FashionGenerator", "file": encoders}, 120_000, 64),
        "kernel-means": Workload({"name": "kernel_means:KernelMeans", "file": letter}, 400_000, 8, True),
        "calibration": Workload({"name": "calibration:Calibration"}, 600_000, 256, True),
        "barlow-twins": Workload({"name": "barlow_twins:BarlowTwins", "root": str(data / "usps")}, 150_000, 64),
    }


def comparisons(work: Workload, out: Path) -> dict[str, Path]:
    """Run one comparison of the trackers, and one of the ways to do without. Return their folders."""
    # Early cuts would favour small batches, which lead at first and then stall at their bias.
    common = work.job | {"budget": {"passes": work.passes, "trials": TRIALS}, "search": {"pruner": "none"}}
    common["search"] |= {"pack": 1 if work.problem["name"].startswith("fashion") else 2}
    unbiased = {"problem.unbiased": [False, True]} if work.has_u_statistic else {}
    studies = {
        "trackers": {"methods": ["msvr-v1", "sox", "rivals:queue"], "space": {"alpha": 0.1}, "compare": {}},
        "batches": {
            "methods": ["bsgd"],
            "rules": ["cosine-sqrt", "rivals:growing"],
            "space": {"alpha": 0.1, "stages": STAGES, "growth": 1, "batch_growth": 2, **unbiased},
            "compare": {"by": ["rule", *unbiased]},
        },
    }
    for name, study in studies.items():
        run_here(common | study, out / name, workers=1)
    return {name: out / name for name in studies}


def as_one(records: list[Record]) -> Record:
    """Join the comparisons' reruns, with the rivals under their plain names."""
    steps, seeds = (
        pd.concat(
            table.assign(trial=table.trial + 10_000 * place)
            for place, table in enumerate(getattr(record, name) for record in records)
        )
        for name in ("steps", "seeds")
    )
    return replace(records[0], steps=steps, seeds=seeds.assign(arm=seeds.arm.replace(RIVALS)))


class Run(NamedTuple):
    test: float
    seconds: float
    #: For the generator: its distance under the encoder that it was not trained on.
    other: float | None


def finished(problem: Problem, train: Callable[[], None], work: Workload) -> Run:
    began = time.process_time()
    train()
    seconds, other = time.process_time() - began, None
    if hasattr(problem, "encoder") and hasattr(problem, "generator"):
        judge = fashion_generator.FashionGenerator(work.problem["file"], "mlp")
        judge.generator = problem.generator
        other = score(judge, "test")
    return Run(score(problem, "test"), seconds, other)


def rerun(config: dict[str, Any], work: Workload, seed: int, share: float = 1) -> Run:
    problem = build_problem(config | {"seed": seed}, "cpu")
    solver = Solver(problem, seed=seed, samples=int(config["budget"]["samples"] * share), **config["solver"])

    def train() -> None:
        for _ in range(solver.steps):
            solver.step()

    return finished(problem, train, work)


def untuned(work: Workload, seed: int) -> Run:
    """Train in an own loop, with a `TrackedMean` and `MSVR` at their defaults, a step size of 0.01 and a cosine."""
    problem, mean = build_problem(work.job | {"seed": seed}, "cpu"), TrackedMean()
    blocks, generator = torch.arange(problem.num_blocks), torch.Generator().manual_seed(seed)
    steps = work.passes // (3 * len(blocks) * work.batch)
    optimizer = MSVR(problem.parameters(), mean, lr=0.01, rule="cosine", steps=steps)

    def train() -> None:
        for _ in range(steps):
            batch = problem.sample(blocks, work.batch, generator)

            def closure(batch: Any = batch) -> None:
                problem.outer(blocks, mean(problem.inner(blocks, batch)[None])).mean().backward()

            optimizer.step(closure)

    return finished(problem, train, work)


def interval(values: list[float]) -> str:
    half = student.ppf(0.975, len(values) - 1) * stdev(values) / len(values) ** 0.5
    return f"{fmean(values):.3g} ± {half:.2g}"


def settings(config: dict[str, Any]) -> str:
    solver = config["solver"]
    shown = {"B2": solver["samples_per_block"], "η": solver["lr"], "β": solver.get("beta")}
    shown |= solver.get("method_options", {})
    return ", ".join(
        f"{name} {value:{',' if isinstance(value, int) else '.2g'}}" for name, value in shown.items() if value
    )


def rows(work: Workload, out: Path) -> Iterator[list[str]]:
    """Yield a row for each tuned rival, and then for the runs that are timed in turns."""
    tuned = {}
    for folder in comparisons(work, out).values():
        for arm, seeds in load(folder).seeds.groupby("arm"):
            (config,) = export(folder, trial=int(seeds.trial.iloc[0]))
            tests = seeds.test.fillna(torch.inf).tolist()
            tuned[RIVALS.get(arm, arm)] = fmean(tests), config
            yield [RIVALS.get(arm, arm), interval(tests), "", "", settings(config)]
    (_, ours), rival = tuned.pop("msvr-v1"), min(tuned, key=lambda name: tuned[name][0])
    run_here(work.job | {"budget": {"passes": work.passes}}, out / "default")
    (default,) = export(out / "default")
    runs: dict[str, Callable[[int], Run]] = {
        f"{rival}, the best rival": lambda seed: rerun(tuned[rival][1], work, seed),
        **{f"msvr-v1, 1/{1 / x:.0f} of the passes": lambda seed, x=x: rerun(ours, work, seed, x) for x in SHARES},
        f"a default study: {default['solver']['method']}, {settings(default)}": lambda seed: rerun(default, work, seed),
        "that study's winner, 1/2 of the passes": lambda seed: rerun(default, work, seed, 1 / 2),
        "an untuned TrackedMean": lambda seed: untuned(work, seed),
    }
    results = dict(zip(runs, zip(*([run(seed) for run in runs.values()] for seed in SEEDS), strict=True), strict=True))
    unit = fmean(run.seconds for run in next(iter(results.values())))
    for name, found in results.items():
        tests, seconds, others = map(list, zip(*found, strict=True))
        yield [name, interval(tests), f"{fmean(seconds) / unit:.2f}", interval(others) if others[0] else "", ""]


def main(description: str | None) -> None:
    names = ("generator", "kernel-means", "calibration", "barlow-twins")
    given = arguments(description, *names)
    torch.set_flush_denormal(True)
    out = given.out / "statistics"
    out.mkdir(parents=True, exist_ok=True)
    works = workloads(given.data, out)
    if "generator" in given.only and not (encoders := Path(works["generator"].problem["file"])).exists():
        fashion_generator.prepare(given.data, encoders)
    for name in given.only:
        header = [name, "test distance", "seconds, against the best rival's", "under the other encoder", "settings"]
        print_table(header, rows(works[name], out / name))
    if set(names[:2]) <= set(given.only):
        panels = {name: as_one([*map(load, comparisons(works[name], out / name).values())]) for name in names[:2]}
        draw_curves(panels, "value", ROOT / "docs/figures/statistics.svg", "passes", "validation distance")
