"""The guarded MSVR methods against `sox`, where theory favours them: two rows a block, and often many blocks.

Every method tries twelve settings on one seed, at the samples of `sox` and again at its passes. The setting with the
lowest training objective and the one with the best validation score are rerun on five fresh seeds, and give the two
differences. docs/when-it-pays.md has the table.
"""

import sys
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import torch
from common import arguments, print_table, real_sets, span
from runs import inputs_of, run_pack

from msvr.algorithms import SettingError
from msvr.algorithms.parts import METHODS
from msvr.tuning.record.statistics import paired

STEPS, SEEDS, B2 = 800, range(1, 6), 2
PER_BLOCK = {"name": "auc", "sampling": "per-block"}
#: The set, the objective, B1, and the rows of a step.
WORKS = {
    "yeast": ("yeast", PER_BLOCK, 7, 14),
    "letter": ("letter", PER_BLOCK, 4, 8),
    "mammography": ("mammography", {"name": "ap"}, 16, 18),
    "support": ("support", {"name": "cox"}, 32, 96),
    "adult": ("adult", {"name": "group-dro", "temperature": 0.2}, 5, 10),
}


class Reruns(NamedTuple):
    objectives: dict[int, float]
    scores: dict[int, float]
    resamples: dict[int, list[float]]


def settings(method: str, b1: int) -> list[dict[str, Any]]:
    """`sox` has no γ, so it tries two momenta in its place."""
    shared = {"method": method, "rule": "cosine", "update": "adamw", "blocks_per_step": b1, "samples_per_block": B2}
    shared |= {"guards": True, "start": "lazy"}
    pair = [{"alpha": 0.1}, {"alpha": 0.02}] if method == "sox" else [{"gamma_scale": 0.01}, {"gamma_scale": 1.0}]
    return [
        shared | {"lr": lr, "beta": beta} | one for lr, beta, one in product((0.001, 0.004, 0.016), (0.1, 0.5), pair)
    ]


def tuned(job: dict[str, Any], inputs: Any, tried: list[dict[str, Any]], samples: int) -> Reruns:
    results = run_pack(job, inputs, tried, samples, evaluations=4)
    chosen = [
        tried[min(range(len(tried)), key=lambda i: results[i].objective)],
        tried[max(range(len(tried)), key=lambda i: results[i].val)],
    ]
    runs = {seed: run_pack(job | {"seed": seed}, inputs, chosen, samples, evaluations=4, test=[1]) for seed in SEEDS}
    tests = {seed: second.test for seed, (_, second) in runs.items() if second.test}
    return Reruns(
        {seed: first.objective for seed, (first, _) in runs.items()},
        {seed: test.score for seed, test in tests.items()},
        {seed: test.resamples for seed, test in tests.items()},
    )


def rows(name: str, sets: dict[str, Any]) -> Iterator[list[object]]:
    table, objective, b1, step = WORKS[name]
    # Few training rows make -v3's snapshots cheap.
    data = sets[table] | {"numbers": "robust", "max_rows": 2500} | ({"group": 8} if name == "adult" else {})
    job = {"data": data, "objective": objective, "model": {"name": "mlp", "hidden": [32]}}
    inputs = inputs_of(job)
    sox = tuned(job, inputs, settings("sox", b1), STEPS * step)
    for method in ("msvr-v1", "msvr-v2", "msvr-v3"):
        cells = []
        for share in (1, METHODS["sox"].passes / METHODS[method].passes):
            try:
                own = tuned(job, inputs, settings(method, b1), round(share * STEPS * step))
            except SettingError as error:
                print(f"{name}: {error}", file=sys.stderr)  # the budget may not pay for one of -v3's snapshots
                cells += ["cannot run"] * 2
                continue
            cells += [
                span(paired(own.objectives, sox.objectives), 3),
                span(paired(own.scores, sox.scores, (own.resamples, sox.resamples)), 3),
            ]
        label = f"`{objective['name']}`, {table}" if method == "msvr-v1" else ""
        yield [label, f"`{method}`", *cells]


if __name__ == "__main__":
    given = arguments(__doc__, *WORKS)
    torch.set_flush_denormal(True)
    columns = [f"{what}, equal {cost}" for cost in ("samples", "passes") for what in ("objective", "test score")]
    print_table(
        ["objective and set", "method", *columns],
        (row for name in given.only for row in rows(name, real_sets(given.data))),
    )
