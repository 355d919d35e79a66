"""Our search beside random search in the same space, over five seeds.

Ours runs 48 trials with pruning. Random search runs whole trials, as many as use at least the same samples.
"""

import math
from pathlib import Path
from typing import Any

from common import arguments, print_table, real_sets, span

from msvr.tuning import load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.scales import scale_of
from msvr.tuning.record.statistics import interval, paired

MLP = {"name": "mlp", "hidden": [32]}


def row(name: str, study: dict[str, Any], samples: int, out: Path) -> list[object]:
    ours, random, counts = {}, {}, []
    for seed in range(5):
        summary = run_here(study | {"seed": seed, "budget": {"samples": samples}}, out / f"{name}-{seed}")
        counts.append(math.ceil(load(out / f"{name}-{seed}").trials["samples"].sum() / samples))
        blind = {
            "budget": {"samples": samples, "trials": counts[-1]},
            "search": {"sampler": "random", "pruner": "none", "pack": 1},
        }
        rival = run_here(study | {"seed": seed} | blind, out / f"{name}-{seed}-random")
        ours[seed], random[seed] = (scale_of(summary["metric"]).apply(each["val"]) for each in (summary, rival))
    what = "log10 gap" if summary["metric"] == "gap" else summary["metric"]
    scores = (span(interval([*each.values()])) for each in (ours, random))
    return [name, what, f"{min(counts)} to {max(counts)}", *scores, span(paired(ours, random))]


if __name__ == "__main__":
    given = arguments(__doc__, "planted", "letter", "support")
    sets = real_sets(given.data)
    studies = {
        "planted": ({"data": {"name": "planted"}}, 60_000),
        "letter": ({"data": sets["letter"], "model": MLP}, 50_000),
        "support": ({"data": sets["support"], "model": MLP}, 40_000),
    }
    header = ["set", "validation", "random trials", "ours", "random", "ours minus random"]
    print_table(header, (row(name, *studies[name], given.out / "search") for name in given.only))
