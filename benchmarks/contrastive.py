"""Contrastive training beside the usual in-batch loss: quality, transfer, MSVR's correction, and the cost of a step.

Every rival is tuned on validation pairs over the same temperatures and step sizes, and rerun on five fresh seeds.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import steps
import torch
from common import arguments, print_table, race, real_sets, span

from msvr.algorithms import Pack, Reference, Settings
from msvr.algorithms.models.dense import mlp
from msvr.algorithms.models.towers import Towers
from msvr.algorithms.objectives.contrastive import Contrastive
from msvr.algorithms.problem import evaluating
from msvr.algorithms.rows import Pairs, Rows
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
from msvr.tuning.config import RunConfig
from msvr.tuning.record.statistics import interval, paired
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.problems import make_problem

BASE = Settings(method="sox", rule="anneal", update="adamw", beta=0.3, gamma=0.03, samples_per_block=1)
RIVALS = [("infonce", "bsgd"), ("contrastive", "bsgd"), ("contrastive", "sox"), ("contrastive", "msvr-v1")]
SEEDS = range(1, 6)
#: At one batch size the rules of a family give the same run, so a family is tuned once.
FAMILIES = {"constant": ["constant", "sqrt", "linear"], "theorem": ["theorem"], "anneal": ["anneal", "anneal-sqrt"]}


@dataclass(eq=False)
class Work:
    job: dict[str, Any]
    epochs: int
    temperatures: tuple[float, ...]
    step_sizes: tuple[float, ...]
    inputs: Inputs = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = Inputs(self.config("contrastive", 0.1, 0))

    def config(self, objective: str, temperature: float, seed: int) -> RunConfig:
        chosen = {"objective": {"name": objective, "temperature": temperature}, "seed": seed, "budget": {"samples": 1}}
        return RunConfig.model_validate(self.job | chosen)

    def scores(self, objective: str, temperature: float, members: list[Settings], seed: int, split: str) -> list[float]:
        problem = make_problem(self.config(objective, temperature, seed), self.inputs, torch.device("cpu"))
        pack = Pack(problem, members, seed=seed, samples=self.epochs * problem.num_blocks)
        for _ in range(pack.schedules[0].steps or 0):
            pack.step()
        with evaluating(problem):
            return pack.evaluator.each(pack.weights.now, lambda _: [problem.evaluate(split)])[0].nan_to_num().tolist()


@cache
def tuned(work: Work, objective: str, method: str, batch: int) -> tuple[float, Settings]:
    members = [replace(BASE, method=method, lr=lr, blocks_per_step=batch) for lr in work.step_sizes]
    tried = [
        (score, temperature, member)
        for temperature in work.temperatures
        for score, member in zip(work.scores(objective, temperature, members, 0, "val"), members, strict=True)
    ]
    return max(tried, key=lambda each: each[0])[1:]


@cache
def tested(work: Work, objective: str, method: str, batch: int) -> dict[int, float]:
    temperature, member = tuned(work, objective, method, batch)
    return {seed: work.scores(objective, temperature, [member], seed, "test")[0] for seed in SEEDS}


def quality(work: Work, batches: tuple[int, ...]) -> Iterator[list[object]]:
    for batch in batches:
        for rival in RIVALS[: 1 if batch == 128 else None]:
            (temperature, member), scores = tuned(work, *rival, batch), tested(work, *rival, batch)
            lead = span(paired(scores, tested(work, *RIVALS[0], batch)), 3) if rival != RIVALS[0] else ""
            yield [
                batch,
                "`{}`, `{}`".format(*rival),
                temperature,
                member.lr,
                span(interval([*scores.values()]), 3),
                lead,
            ]


def transfer(work: Work) -> Iterator[list[str]]:
    """The temperature stays that of batch 16, where retuning may choose another."""
    temperature, home = tuned(work, "contrastive", "sox", 16)
    home = replace(home, reference=Reference(blocks_per_step=16, samples=work.epochs * 6000))
    members = [
        replace(home, rule=family, lr=lr / part)
        for family in FAMILIES
        for lr in work.step_sizes
        for part in [4 if family == "constant" else 1]
    ]
    ranked = sorted(zip(work.scores("contrastive", temperature, members, 0, "val"), range(len(members)), strict=True))
    best = {members[place].rule: members[place] for _, place in ranked}
    moved = [replace(best[family], rule=rule) for family, rules in FAMILIES.items() for rule in rules]
    columns = []
    for batch in (64, 256):
        there = [replace(member, blocks_per_step=batch) for member in moved]
        runs = [work.scores("contrastive", temperature, there, seed, "test") for seed in SEEDS]
        retuned = tested(work, "contrastive", "sox", batch)
        columns.append([span(paired(dict(zip(SEEDS, x, strict=True)), retuned), 3) for x in zip(*runs, strict=True)])
    yield from ([f"`{member.rule}`", *cells] for member, *cells in zip(moved, *columns, strict=True))


def correction(work: Work) -> Iterator[list[str]]:
    gammas = (0, 0.01, 0.1, 1, 10, None)
    for method, alpha in (("msvr-v1", 0.1), ("msvr-v2", 0.1), ("msvr-v2", 0.5)):
        members = [replace(BASE, method=method, alpha=alpha, gamma=g, lr=1e-3, blocks_per_step=16) for g in gammas]
        yield [f"`{method}`, α = {alpha}", *(f"{x:.3f}" for x in work.scores("contrastive", 0.07, members, 0, "val"))]


def many_pairs() -> Iterator[steps.Row]:
    problems = [
        Contrastive(Towers([mlp((84,), 32)], 32), Pairs(Rows(torch.randn(n, 84)), Rows(torch.randn(n, 84))))
        for n in (1_000_000, 10_000)
    ]
    members = [replace(BASE, lr=1e-3, blocks_per_step=64)]

    def until_first_step(problem: Contrastive) -> float:
        began = time.perf_counter()
        Pack(problem, members, steps=10**6).step()
        return time.perf_counter() - began

    later = race(*(Pack(problem, members, steps=10**6).step for problem in problems))
    yield steps.row("a `sox` step with 1,000,000 pairs", "10,000 pairs", *later, at_most=1.2)
    first = (median(until_first_step(problem) for _ in range(21)) for problem in problems)
    yield steps.row("building the solver, and its first step", "10,000 pairs", *first, at_most=1.2)


def halves(folder: Path, out: Path, pairs: int, epochs: int) -> Work:
    """The top of a Fashion-MNIST image finds its bottom among 4,000: rows 0 to 5 and 8 to 13, at 14 × 14."""
    images = load_dataset(DataConfig(**real_sets(folder)["fashion-mnist"]))
    splits = {"train": images.train.x[:pairs], "val": images.val.x[:4000], "test": images.test.x[:4000]}
    small = {name: x.reshape(-1, 14, 2, 14, 2).mean((2, 4)).round().astype(np.uint8) for name, x in splits.items()}
    arrays = {
        f"{side}_{name}": x[:, rows]
        for name, x in small.items()
        for side, rows in (("top", slice(6)), ("bottom", slice(8, 14)))
    }
    out.mkdir(parents=True, exist_ok=True)
    np.savez(out / f"halves-{pairs}.npz", **arrays)
    job = {
        "data": {"path": out / f"halves-{pairs}.npz", "pairs": ["top", "bottom"]},
        "model": {"name": "mlp", "hidden": [128], "embedding_size": 32, "shared": False},
        "metric": "recall",
    }
    return Work(job, epochs, (0.07, 0.11, 0.17, 0.26), (0.0004, 0.001, 0.0025, 0.006, 0.015))


def main() -> None:
    given = arguments(__doc__, "halves", "transfer", "correction", "medquad", "steps")
    torch.set_flush_denormal(True)
    header = ["batch", "objective and method", "τ", "η", "test score", "minus `infonce`"]
    work = halves(given.data, given.out, 6000, 20)
    if "halves" in given.only:
        print_table(header, quality(work, (16, 64, 128, 256)))
        lead = paired(tested(work, "contrastive", "sox", 16), tested(work, "infonce", "bsgd", 128))
        print(f"`sox` at 16 minus `infonce` at 128: {span(lead, 3)}\n")
    if "transfer" in given.only:
        print_table(["rule, from batch 16", "at 64, minus retuned", "at 256, minus retuned"], transfer(work))
    if "correction" in given.only:
        gammas = ["γ = 0", "0.01", "0.1", "1", "10", "the paper's"]
        print_table(["m/B1 = 3,000", *gammas], correction(halves(given.data, given.out, 48_000, 3)))
    if "medquad" in given.only:
        model = {"name": "bag-of-words", "width": 32, "embedding_size": 32, "words": 5000, "max_length": 96}
        work = Work(
            {"data": real_sets(given.data)["medquad"], "model": model}, 4, (0.05, 0.1, 0.2), (0.004, 0.012, 0.04)
        )
        print_table(header, quality(work, (16, 64, 256)))
    if "steps" in given.only:
        print_table(steps.HEADER, many_pairs())


if __name__ == "__main__":
    main()
