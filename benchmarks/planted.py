"""Stage-wise runs on the planted problem: 64 trials for each method, and the winners on five fresh seeds."""

from common import ROOT, arguments, print_table
from figures import draw_curves

from msvr.tuning import load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study

TARGETS = {"bsgd": "stalls near 1e-2", "msvr-v2": "5e-4", "msvr-v3": "1e-10"}

if __name__ == "__main__":
    out = arguments(__doc__).out / "planted"
    run_here(read_study(ROOT / "examples/planted.yaml", ["compare.seeds=5"]), out)
    record = load(out)
    best = record.trials.query("state == 'complete'").groupby("arm").value.min()
    fresh = record.seeds.groupby("arm").value
    rows = (
        [f"`{arm}`", f"{best[arm]:.1e}", f"{fresh.min()[arm]:.1e} to {fresh.max()[arm]:.1e}", TARGETS[arm]]
        for arm in best.index
    )
    print_table(["method", "best trial's gap", "on five fresh seeds", "target"], rows)
    draw_curves({"Planted problem, stage-wise, equal tuning": record}, "value", ROOT / "docs/figures/planted.svg")
