"""Each objective on real data, at two sizes of B2, with a tracker and without. docs/when-it-pays.md has the table.

Every method tries twelve settings on one seed. The one with the lowest training objective and the one with the best
validation score are then rerun on five fresh seeds: the first gives the objective, and the second the test score.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from common import arguments, print_table, real_sets, span
from runs import inputs_of, run_pack

from msvr.tuning.record.statistics import interval, paired

STEPS, SEEDS = 1200, range(1, 6)
METHODS = ("bsgd", "sox")
#: The set, the objective, B1, and the rows of a step at a given B2.
WORKS = {
    "auc": ("yeast", {"name": "auc", "sampling": "per-block"}, 7, lambda b2: 7 * b2),
    "ap": ("mammography", {"name": "ap"}, 16, lambda b2: 16 + b2),
    "pauc": ("mammography", {"name": "pauc", "temperature": 0.1}, 16, lambda b2: 16 + b2),
    "cox": ("support", {"name": "cox"}, 32, lambda b2: 32 * (1 + b2)),
    "group-dro": ("adult", {"name": "group-dro", "temperature": 0.2}, 5, lambda b2: 5 * b2),
}


def settings(method: str, b1: int, b2: int) -> list[dict[str, Any]]:
    shared = {"method": method, "rule": "cosine", "update": "adamw", "blocks_per_step": b1, "samples_per_block": b2}
    shared |= {"start": "lazy"}
    if method == "bsgd":  # it has no β, so it tries two momenta
        pairs = [{"alpha": 0.1}, {"alpha": 0.02}]
    else:
        pairs = [{"alpha": 0.1, "beta": beta} for beta in (0.1, 0.5)]
    grid = product((0.0003, 0.002, 0.012), (0.0, 0.5), pairs)
    return [shared | {"lr": lr, "weight_decay": decay, **pair} for lr, decay, pair in grid]


def rows(name: str, sets: dict[str, Any]) -> Iterator[list[object]]:
    table, objective, b1, cost = WORKS[name]
    data = sets[table] | {"numbers": "robust"} | ({"group": 8, "max_rows": 8000} if name == "group-dro" else {})
    job = {"data": data, "objective": objective, "model": {"name": "mlp", "hidden": [32]}}
    inputs = inputs_of(job)
    for b2 in (2, 32):
        lowest, scores, resamples = {}, {}, {}
        for method in METHODS:
            order = {"order": "each"} if name == "pauc" else {}  # as in a default study
            samples, tried = STEPS * cost(b2), [each | order for each in settings(method, b1, b2)]
            results = run_pack(job, inputs, tried, samples)
            by_objective = min(range(len(tried)), key=lambda i: results[i].objective)
            by_score = max(range(len(tried)), key=lambda i: results[i].val)
            chosen = [tried[by_objective], tried[by_score]]
            reruns = {seed: run_pack(job | {"seed": seed}, inputs, chosen, samples, test=[0, 1]) for seed in SEEDS}
            tests = {seed: second.test for seed, (_, second) in reruns.items() if second.test}
            lowest[method] = [first.objective for first, _ in reruns.values() if first.test]
            scores[method] = {seed: test.score for seed, test in tests.items()}
            resamples[method] = {seed: test.resamples for seed, test in tests.items()}
            lead = paired(scores[method], scores["bsgd"], (resamples[method], resamples["bsgd"]))
            lost = 2 * len(SEEDS) - len(lowest[method]) - len(tests)
            yield [
                f"`{name}`, {table}",
                b2,
                f"`{method}`" + (f" ({lost} runs diverged)" if lost else ""),
                span(interval(lowest[method]), 3),
                f"{interval([*scores[method].values()])['mean']:.3f}",
                "" if method == "bsgd" else span(lead, 3),
            ]


if __name__ == "__main__":
    given = arguments(__doc__, *WORKS)
    header = ["objective and set", "B2", "method", "training objective", "test score", "minus `bsgd`"]
    print_table(header, (row for name in given.only for row in rows(name, real_sets(given.data))))
