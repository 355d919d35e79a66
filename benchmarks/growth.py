"""A batch that grows, beside a step size that falls: on planted, and in time and score on letter."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import geometric_mean, median
from typing import Any

import torch
from common import arguments, print_table, real_sets, span
from runs import inputs_of, problem_of

from msvr.algorithms import Pack, Settings
from msvr.algorithms.objectives.planted import Planted
from msvr.algorithms.problem import Problem, evaluating
from msvr.tuning.record.statistics import interval

TUNING_SEEDS, SEEDS = (0, 6, 7), range(1, 6)
#: For each B1 on planted: the values of `batch_growth`, and those of η, α, β and `gamma_scale` that each tries.
PLANTED = {
    5: ((1, 1.85, 2), [(0.02, 0.03, 0.045, 0.065, 0.09, 0.13), (0.05, 0.15, 0.45), (0.12, 0.25, 0.5), (0.1, 0.3)]),
    200: ((1, 1.85), [(0.02, 0.04, 0.08, 0.16, 0.3), (0.05, 0.3), (0.02, 0.06, 0.2), (0.1,)]),
}


def trained(problem: Problem, members: list[Settings], samples: int, seed: int, split: str) -> tuple[list[float], Pack]:
    pack = Pack(problem, members, seed=seed, samples=samples)
    for _ in range(pack.schedules[0].steps or 0):
        pack.step()
    with evaluating(problem):
        return pack.evaluator.each(pack.weights.now, lambda _: [problem.evaluate(split)])[0].tolist(), pack


def planted() -> Iterator[list[object]]:
    """Five stages of `msvr-v2` from B2 = 4. Each row takes the best of its settings over three seeds."""
    rows = [(blocks, growth) for blocks, (growths, _) in PLANTED.items() for growth in growths]
    for blocks, growth in rows:
        base = Settings(rule="pl", stages=5, blocks_per_step=blocks, samples_per_block=4)
        samples, grid = 31_200 * blocks, itertools.product(*PLANTED[blocks][1])
        members = [
            replace(base, batch_growth=growth, lr=lr, alpha=alpha, beta=beta, gamma_scale=gamma_scale)
            for lr, alpha, beta, gamma_scale in grid
        ]
        gaps = torch.tensor([trained(Planted(), members, samples, seed, "val")[0] for seed in TUNING_SEEDS])
        best = members[int(gaps.log().mean(0).nan_to_num(math.inf).argmin())]
        runs = [trained(Planted(), [best], samples, seed, "val") for seed in SEEDS]
        found = [gaps[0] for gaps, _ in runs]
        spread = f"{min(found):.1e} to {max(found):.1e}"
        yield [blocks, growth, f"{runs[0][1].t:,}", f"{geometric_mean(found):.1e}", spread]


def letter(data: dict[str, Any]) -> Iterator[list[object]]:
    """Each schedule takes the best of the same step sizes on seed 0. On fresh seeds they then take turns."""
    job = {"data": data | {"numbers": "robust"}, "objective": "auc", "metric": "ap"}
    inputs, samples = inputs_of(job), 256_000
    base = Settings(method="sox", update="adamw", beta=0.3, blocks_per_step=26, samples_per_block=128)
    rivals = {
        "`cosine` at 128": replace(base, rule="cosine"),
        "`cosine` at 512": replace(base, rule="cosine", samples_per_block=512),
        "`pl` at 128": replace(base, rule="pl", stages=4),
        "`pl` from 128 to 1,024": replace(base, rule="pl", stages=4, batch_growth=2),
    }
    for name, settings in rivals.items():
        members = [replace(settings, lr=lr) for lr in (0.005, 0.01, 0.02, 0.04, 0.08)]
        scores = trained(problem_of(job, inputs, 0), members, samples, 0, "val")[0]
        rivals[name] = members[scores.index(max(scores))]
    results: dict[str, list[tuple[float, float, int]]] = {name: [] for name in rivals}
    for seed, (name, settings) in itertools.product(SEEDS, rivals.items()):
        problem, began = problem_of(job, inputs, seed), time.process_time()
        (score,), pack = trained(problem, [settings], samples, seed, "test")
        results[name].append((score, time.process_time() - began, pack.t))
    first = median(seconds for _, seconds, _ in next(iter(results.values())))
    for name, runs in results.items():
        scores, seconds, steps = zip(*runs, strict=True)
        yield [name, rivals[name].lr, f"{steps[0]:,}", f"{median(seconds) / first:.2f}×", span(interval(scores), 3)]


if __name__ == "__main__":
    given = arguments(__doc__, "planted", "letter")
    torch.set_flush_denormal(True)
    if "planted" in given.only:
        print_table(["B1", "`batch_growth`", "steps", "gap, geometric mean", "over five fresh seeds"], planted())
    if "letter" in given.only:
        header = ["schedule and batch", "η", "steps", "time", "test average precision"]
        print_table(header, letter(real_sets(given.data)["letter"]))
