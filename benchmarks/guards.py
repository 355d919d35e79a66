"""The guarded methods beside `sox`, at the step sizes that `sox` stands. docs/benchmarks.md has the table.

Every method takes the same steps on the same batches. The score is the validation metric at the end of the run, so a
late collapse counts.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from common import arguments, print_table, real_sets
from contrastive import halves
from runs import inputs_of, problem_of

from msvr.algorithms import Pack, Settings
from msvr.algorithms.problem import evaluating

STEPS, SEEDS, STEP_SIZES = 400, range(5), (0.0025, 0.005, 0.01, 0.02, 0.04, 0.08)
#: `sox` stands a step size at which its mean score is within this of its best.
MARGIN = 0.02
COMMON = {"rule": "cosine", "update": "adamw", "alpha": 0.1, "beta": 0.3, "gamma_scale": 0.1}
WORKS = ("letter", "mammography", "adult", "support", "adult-groups", "halves")


def work(name: str, data: Path, out: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A job, and the settings that go with it."""
    if name == "halves":
        job = halves(data, out, 3000, 1).job | {"objective": {"name": "contrastive", "temperature": 0.1}}
        return job | {"model": job["model"] | {"hidden": [64]}}, {"blocks_per_step": 64, "gamma": 0.1}
    sets = {key: each | {"numbers": "robust"} for key, each in real_sets(data).items()}
    adult = sets["adult"] | {"max_rows": 4000}
    jobs: dict[str, tuple[dict[str, Any], int, int]] = {
        "letter": ({"data": sets["letter"], "objective": "auc", "metric": "ap"}, 26, 128),
        "mammography": ({"data": sets["mammography"], "objective": "ap"}, 32, 128),
        "adult": ({"data": adult, "objective": {"name": "pauc", "temperature": 0.2}}, 32, 128),
        "support": ({"data": sets["support"], "objective": "cox"}, 16, 8),
        "adult-groups": ({"data": adult | {"group": 9}, "objective": {"name": "group-dro", "temperature": 0.2}}, 2, 32),
    }
    job, b1, b2 = jobs[name]
    more = {"adult": {"order": "each"}, "support": {"start": "lazy"}}.get(name, {})
    return job | {"model": {"name": "mlp", "hidden": [64]}}, {"blocks_per_step": b1, "samples_per_block": b2, **more}


def scores(job: dict[str, Any], inputs: Any, settings: dict[str, Any], seed: int) -> torch.Tensor:
    """For each step size. A run that has diverged gets the metric's value by chance."""
    problem = problem_of(job, inputs, seed)
    pack = Pack(problem, [Settings(lr=lr, **COMMON | settings) for lr in STEP_SIZES], seed=seed, steps=STEPS)
    for _ in range(STEPS):
        pack.step()
    with evaluating(problem):
        (values,) = pack.evaluator.each(pack.weights.now, lambda _: [problem.evaluate("val")])
    return values.nan_to_num(problem.by_chance("val"))


def rows(name: str, data: Path, out: Path) -> Iterator[list[object]]:
    job, settings = work(name, data, out)
    inputs = inputs_of(job)

    def table(method: str, guards: bool, seeds: range) -> torch.Tensor:
        return torch.stack([scores(job, inputs, settings | {"method": method, "guards": guards}, s) for s in seeds])

    sox = table("sox", False, SEEDS)
    chance = problem_of(job, inputs, 0).by_chance("val")
    stands = sox.mean(0) >= sox.mean(0).max() - MARGIN
    near_chance = chance + (sox.mean(0).max() - chance) / 4
    sizes = torch.tensor(STEP_SIZES)[stands]
    cells = []
    for method, guards, seeds in (("msvr-v2", False, SEEDS[:1]), *((f"msvr-v{v}", True, SEEDS) for v in (1, 2, 3))):
        found = table(method, guards, seeds)[:, stands]
        worst, fallen = (found - sox[: len(seeds), stands]).mean(0).min(), int((found <= near_chance).sum())
        cells.append(f"{worst:+.3f}" + (f"; {fallen} of {found.numel()} collapse" if fallen else ""))
    objective = job["objective"] if isinstance(job["objective"], str) else job["objective"]["name"]
    yield [f"`{objective}`, {name}", f"{sizes.min():g} to {sizes.max():g}", f"{sox.mean(0).max():.3f}", *cells]


if __name__ == "__main__":
    given = arguments(__doc__, *WORKS)
    torch.set_flush_denormal(True)
    header = [
        "objective and set",
        "η that `sox` tolerates",
        "its best score",
        "`-v2`, no guards",
        "`-v1`",
        "`-v2`",
        "`-v3`",
    ]
    print_table(header, (row for name in given.only for row in rows(name, given.data, given.out)))
