"""Default studies with and without `search.learn_from`, over five seeds. See docs/benchmarks.md.

The earlier study is a default one of 48 trials, with the same seed. The unrelated one is that of the other pair.
"""

from pathlib import Path
from typing import Any

from common import arguments, print_table, real_sets, span

from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.statistics import interval, paired

#: For each set that is tuned: the related set, and the unrelated one.
PAIRS = {"usps": ("digits", "gbsg2"), "support": ("gbsg2", "digits")}
SEEDS = range(5)


def studies(data: Path) -> dict[str, dict[str, Any]]:
    sets = real_sets(data) | {"digits": {"name": "digits"}}
    images = {name: {"data": sets[name], "model": "mlp", "metric": "ap"} for name in ("digits", "usps")}
    return images | {name: {"data": sets[name]} for name in ("gbsg2", "support")}


def summary(every: dict[str, Any], name: str, seed: int, trials: int, earlier: str | None, out: Path) -> dict[str, Any]:
    study = every[name] | {"seed": seed, "budget": {"trials": trials}}
    if earlier:
        summary(every, earlier, seed, 48, None, out)
        study["search"] = {"learn_from": [out / f"{earlier}-48-fresh-{seed}"]}
    return run_here(study, out / f"{name}-{trials}-{earlier or 'fresh'}-{seed}")


def rows(every: dict[str, Any], name: str, out: Path) -> list[list[object]]:
    related, unrelated = PAIRS[name]
    searches = [(24, None), (8, None), (8, related), (24, unrelated)]
    found = [{seed: summary(every, name, seed, *search, out) for seed in SEEDS} for search in searches]
    table = []
    for (trials, earlier), own in zip(searches, found, strict=True):
        cells: list[object] = [name, trials, earlier or "none"]
        for split in ("val", "test"):
            ours, fresh = ({seed: each[seed][split] for seed in SEEDS} for each in (own, found[0]))
            cells += [f"{interval([*ours.values()])['mean']:.4f}", "" if own is found[0] else span(paired(ours, fresh))]
        table.append(cells)
    return table


if __name__ == "__main__":
    given = arguments(__doc__, *PAIRS)
    header = ["set", "trials", "learns from", "validation", "minus 24 fresh", "test", "minus 24 fresh"]
    table = [row for name in given.only for row in rows(studies(given.data), name, given.out / "learn-from")]
    print_table(header, table)
