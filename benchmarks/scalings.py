"""`data.numbers`: the best validation score of an MLP over six settings, as a mean over three splits."""

from statistics import fmean
from typing import Any

from common import arguments, print_table, real_sets
from runs import inputs_of, run_pack

SAMPLES = {
    "adult": 300_000,
    "mammography": 200_000,
    "letter": 200_000,
    "yeast": 50_000,
    "support": 100_000,
    "gbsg2": 50_000,
}
RATES = [(0.003, 0.01), (0.003, 1), (0.015, 0.01), (0.015, 0.3), (0.06, 0.01), (0.06, 0.1)]


def best(data: dict[str, Any], samples: int) -> float:
    job = {
        "data": data,
        "model": {"name": "mlp", "hidden": [64]},
        "objective": "cox" if "time" in data else "cross-entropy",
    }
    inputs = inputs_of(job)
    b1, b2 = (16, 16) if "time" in data else (len(inputs.dataset.tasks), 256)
    shared = {"method": "bsgd", "rule": "cosine", "update": "adamw", "blocks_per_step": b1, "samples_per_block": b2}
    solvers = [shared | {"lr": lr, "weight_decay": decay, "start": "lazy"} for lr, decay in RATES]
    return max(result.val for result in run_pack(job, inputs, solvers, samples))


if __name__ == "__main__":
    sets, kinds = real_sets(arguments(__doc__).data), ("standard", "robust", "bins")
    rows = (
        [
            name,
            *(f"{fmean(best(sets[name] | {'numbers': k, 'split_seed': s}, n) for s in range(3)):.4f}" for k in kinds),
        ]
        for name, n in SAMPLES.items()
    )
    print_table(["set", *(f"`{kind}`" for kind in kinds)], rows)
