"""Tunes at one batch shape, moves the result to four others by each rule, and compares with retuning there.

Every tuning, at every shape and under every rule, tries the same random settings on one seed. Each result is
then the median over three fresh seeds. A figure is the moved error over the retuned one, so 1 is perfect.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import geometric_mean, median
from typing import Any

from common import arguments, print_table, real_sets

from msvr.algorithms import Pack, Problem, Reference, Settings
from msvr.algorithms.monitor import measure
from msvr.algorithms.objectives.planted import Planted
from msvr.tuning import build_problem

#: At one shape, the rules of a family give the same run, so a family is tuned once.
FAMILIES = {
    "constant": ["constant", "sqrt", "linear", "theorem-v3"],
    "cosine": ["cosine"],
    "theorem-v1": ["theorem-v1"],
    "theorem-v2": ["theorem-v2"],
    "pl": ["pl"],
}
Shape = tuple[int, int]


@dataclass
class Case:
    problem: Problem
    error: Callable[[float], float]
    update: str
    shapes: list[Shape]
    samples: int
    candidates: int
    ranges: dict[str, tuple[float, float]]

    def errors(self, members: list[Settings], shape: Shape, seed: int) -> list[float]:
        members = [replace(member, blocks_per_step=shape[0], samples_per_block=shape[1]) for member in members]
        pack = Pack(self.problem, members, seed=seed, samples=self.samples)
        for _ in range(pack.schedules[0].steps or 0):
            pack.step()
        return [self.error(reading.value) if math.isfinite(reading.value) else math.inf for reading in measure(pack)]

    def tune(self, shape: Shape) -> dict[str, Settings]:
        stream, reference = random.Random(0), Reference(blocks_per_step=shape[0], samples_per_block=shape[1])
        ranges = self.ranges | {"gamma_scale": (1e-3, 1), "offset": (0.01, 1)}
        draws: list[dict[str, Any]] = [
            {key: low * (high / low) ** stream.random() for key, (low, high) in ranges.items()}
            | {"stages": stream.randint(2, 6), "method": "msvr-v2", "update": self.update, "reference": reference}
            for _ in range(self.candidates)
        ]
        members = [Settings(rule=family, **draw) for family in FAMILIES for draw in draws]
        ranked = sorted(zip(self.errors(members, shape, 0), range(len(members)), strict=True), reverse=True)
        return {members[index].rule: members[index] for _, index in ranked}


def report(case: Case) -> None:
    home, *others = case.shapes
    tuned = case.tune(home)
    moved = {rule: replace(tuned[family], rule=rule) for family, rules in FAMILIES.items() for rule in rules}
    results, retuned = [], []
    for shape in others:
        there = case.tune(shape)
        runs = [case.errors([*moved.values(), *there.values()], shape, seed) for seed in (1, 2, 3)]
        medians = [median(column) for column in zip(*runs, strict=True)]
        results.append(dict(zip(moved, medians, strict=False)))
        retuned.append(dict(zip(there, medians[len(moved) :], strict=True)))

    def times(ratio: float) -> str:
        return f"{ratio:.2f}×" if ratio < 1e3 else "diverged"

    rows = []
    for family, rules in FAMILIES.items():
        for rule in rules:
            best = [here[rule] / min(there.values()) for here, there in zip(results, retuned, strict=True)]
            own = [here[rule] / there[family] for here, there in zip(results, retuned, strict=True)]
            means = [times(geometric_mean(each) if max(each) < 1e3 else math.inf) for each in (best, own)]
            rows.append([f"`{rule}`", *map(times, best), *means])
    rows.append(["best retuned error", *(f"{min(there.values()):.2g}" for there in retuned), "", ""])
    print_table([f"rule, from {home}", *map(str, others), "geometric mean", "against the same rule retuned"], rows)


def main() -> None:
    given = arguments(__doc__, "planted", "fashion-mnist")
    if "planted" in given.only:
        print("planted: the gap of msvr-v2, plain update, 160,000 samples\n")
        ranges = {"lr": (3e-4, 1.0), "alpha": (1e-3, 1.0), "beta": (5e-3, 0.5)}
        report(Case(Planted(), float, "plain", [(5, 4), (20, 4), (5, 16), (40, 16), (2, 2)], 160_000, 128, ranges))
    if "fashion-mnist" in given.only:
        print("Fashion-MNIST: 1 − validation AUC of msvr-v2, linear model, adam, per-block sampling, 100,000 samples\n")
        data, objective = real_sets(given.data)["fashion-mnist"], {"name": "auc", "sampling": "per-block"}
        problem = build_problem({"data": data | {"max_rows": 20_000}, "model": "linear", "objective": objective}, "cpu")
        ranges = {"lr": (3e-5, 1e-2), "alpha": (0.03, 1.0), "beta": (0.02, 0.5)}
        shapes = [(5, 32), (2, 32), (5, 128), (9, 128), (2, 16)]
        report(Case(problem, lambda auc: 1 - auc, "adam", shapes, 100_000, 24, ranges))


if __name__ == "__main__":
    main()
