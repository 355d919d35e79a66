"""Whether packs make the search worse: the best validation AUC on letter against the number of trials."""

from common import arguments, print_table, real_sets, span

from msvr.tuning import load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.statistics import interval, paired

SEEDS = range(5)
COUNTS = (16, 32, 48, 64)


def main() -> None:
    given = arguments(__doc__)
    study = {"data": real_sets(given.data)["letter"], "model": {"name": "mlp", "hidden": [64]}}
    study["budget"] = {"trials": COUNTS[-1], "samples": 64_000}
    best: dict[str | int, dict[int, dict[int, float]]] = {pack: {n: {} for n in COUNTS} for pack in (1, "auto")}
    for pack, curves in best.items():
        for seed in SEEDS:
            out = given.out / f"packs/{pack}-{seed}"
            run_here(study | {"seed": seed, "search": {"pack": pack}}, out)
            complete = load(out).trials.query("state == 'complete'")
            for count in COUNTS:
                curves[count][seed] = complete[complete.trial < count].value.max()
    rows = (
        [n, *(span(interval(list(best[pack][n].values()))) for pack in best), span(paired(best["auto"][n], best[1][n]))]
        for n in COUNTS
    )
    print_table(["trials", "`pack: 1`", "`pack: auto`", "packed minus lone"], rows)


if __name__ == "__main__":
    main()
