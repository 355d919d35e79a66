"""The samples that the default search needs to reach the best validation AUC of the paper's 80-point grid.

The grid is run as the paper has it, with the plain update, and again with adam, which suits its step sizes far
better on this network. The search is charged for every pack up to the one that first completes a trial as good.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import ROOT, arguments, print_table, real_sets

from msvr.tuning import load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import config_file

SEEDS = range(3)


def rows(data: dict[str, Any], out: Path) -> Iterator[list[object]]:
    paper = config_file.read(ROOT / "examples/paper/methods.yaml")
    for seed in SEEDS:
        job = {"data": data, "model": {"name": "mlp", "hidden": [32]}, "budget": {"samples": 128_000}, "seed": seed}
        run_here(job, out / f"search-{seed}")
        search = load(out / f"search-{seed}").trials
        for update in ("plain", "adam"):
            grid = paper | job | {"methods": "msvr-v2", "metric": "auc", "compare": None}
            grid |= {"space": paper["space"] | {"update": update}, "budget": {"samples": 128_000, "evaluations": 1}}
            best = run_here(grid, out / f"{update}-{seed}")["val"]
            cost = load(out / f"{update}-{seed}").trials.samples.sum()
            complete = search[search.state == "complete"]
            needed = search[search.pack <= complete[complete.value >= best].pack.min()].samples.sum()
            result = [f"{needed:,}", f"{needed / cost:.3f}"] if needed else ["not reached", ""]
            yield [f"`{update}`", seed, f"{best:.4f}", f"{complete.value.max():.4f}", f"{cost:,}", *result]


if __name__ == "__main__":
    given = arguments(__doc__)
    header = ["grid's update", "seed", "grid's best", "search's best", "grid's samples", "search's samples", "share"]
    print_table(header, rows(real_sets(given.data)["fashion-mnist"] | {"max_rows": 10_000}, given.out / "grid"))
