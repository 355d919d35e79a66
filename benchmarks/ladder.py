"""`ladder: auto` beside a study of 48 trials at the full size, and beside stock Ray Tune. See docs/benchmarks.md.

Each search leaves its result under --out, and is not run again. The stock search starts Ray, and runs for as long as
MOST_RUNS of the ladder's full runs. All costs are seconds of steps and evaluations, on one thread.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
from common import ROOT, arguments, print_table, real_sets
from contrastive import halves

from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.files import read_manifest
from msvr.tuning.record.journal import NAME, Journal

#: None of these is held out: the ladder's rules were chosen with all four in view.
WORKS = ("letter", "halves", "fashion-mnist", "banking77")
SEARCHES, SEEDS, MOST_RUNS = ("ladder", "study", "stock"), (0, 1, 2), 9
#: Seconds, and the test score of the model that the search would keep by then.
Curve = list[tuple[float, float]]


def study_of(name: str, data: Path, out: Path) -> dict[str, Any]:
    sets = real_sets(data)
    if name == "halves":
        job = halves(data, out, 24_000, 1).job
        return job | {
            "model": job["model"] | {"hidden": [512, 512], "embedding_size": 64},
            "budget": {"samples": 165_000},
        }
    models = {
        "letter": ({"name": "mlp", "hidden": [512, 512]}, 720_000),
        "fashion-mnist": ({"name": "cnn", "channels": [16, 32]}, 64_000),
        "banking77": ({"name": "bag-of-words", "width": 256, "max_length": 32}, 260_000),
    }
    model, samples = models[name]
    rows = sets[name] | ({"max_rows": 8000} if name == "fashion-mnist" else {})
    return {
        "data": rows,
        "model": model,
        "objective": ["auc", "softmax"],
        "metric": "ap",
        "budget": {"samples": samples},
    }


def run(search: str, study: dict[str, Any], folder: Path) -> dict[str, Any]:
    if search == "stock":
        import stock_tune

        unit = json.loads((folder.parent / "ladder-0.json").read_text())["unit"]
        return {"curve": stock_tune.search(study, MOST_RUNS * unit), "limit": MOST_RUNS * unit}
    summary = run_here(study | ({"ladder": "auto"} if search == "ladder" else {}), folder, workers=1)
    seconds = sum(
        trial.busy for trial in Journal(folder / NAME, (folder / NAME).read_bytes(), read_manifest(folder)).trials
    )
    return {"curve": [(seconds, summary["test"])], "unit": summary.get("ladder", {}).get("seconds_per_run")}


class Results:
    """Those of one workload that have been run. An error is 1 minus the test score."""

    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        self.found = {
            s: [json.loads(file.read_text()) for file in sorted(folder.glob(f"{s}-*.json"))] for s in SEARCHES
        }
        self.unit = fmean(each["unit"] for each in self.found["ladder"])

    def errors(self, search: str) -> list[float]:
        return [1 - each["curve"][-1][1] for each in self.found[search]]

    def cost(self, search: str) -> float:
        return fmean(each["curve"][-1][0] for each in self.found[search]) / self.unit

    def stock_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The cost in full runs and the mean error over the seeds, from when every seed has a model."""
        curves = [each["curve"] for each in self.found["stock"]]
        times = sorted({seconds for curve in curves for seconds, _ in curve} | {self.found["stock"][0]["limit"]})
        times = [seconds for seconds in times if seconds >= max(curve[0][0] for curve in curves)]
        errors = [fmean(1 - [test for at, test in curve if at <= seconds][-1] for curve in curves) for seconds in times]
        return np.array(times) / self.unit, np.array(errors)

    def stock_needs(self) -> tuple[float, bool]:
        """Its cost to match the ladder's mean error, as a multiple of the ladder's; and whether it did in its time."""
        costs, errors = self.stock_curve()
        matched = costs[errors <= fmean(self.errors("ladder"))]
        return float((matched[0] if len(matched) else costs[-1]) / self.cost("ladder")), bool(len(matched))


def rows(results: list[Results]) -> Iterator[list[object]]:
    for each in results:
        ours, study, (needs, matched) = each.errors("ladder"), fmean(each.errors("study")), each.stock_needs()
        seeds = ", ".join(str(len(each.found[search])) for search in SEARCHES)
        costs = f"{each.cost('ladder'):.1f}", f"{each.cost('study'):.1f}"
        ratios = f"{fmean(ours) / study:.2f}", f"{max(ours) / study:.2f}"
        stock = f"{'' if matched else 'over '}{needs:.1f}×"
        yield [each.name, f"{each.unit:.0f} s", seeds, *costs, f"{fmean(ours):.4f}", f"{study:.4f}", *ratios, stock]
    needs, matched = zip(*(each.stock_needs() for each in results), strict=True)
    yield ["geometric mean", *[""] * 8, f"{'' if all(matched) else 'over '}{geometric_mean(needs):.2f}×"]


def draw(results: list[Results], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.hashsalt": "msvr", "svg.fonttype": "none", "axes.spines.top": False})
    plt.rcParams["axes.spines.right"] = False
    figure, panels = plt.subplots(
        1, len(results), figsize=(2.9 * len(results), 3.2), squeeze=False, layout="constrained"
    )
    for panel, each in zip(panels[0], results, strict=True):
        panel.step(*each.stock_curve(), where="post", color="C7", label="stock Tune")
        for search, label, style in (("ladder", "ladder: auto", "C0o"), ("study", "48 trials", "C1s")):
            costs = [found["curve"][-1][0] / each.unit for found in each.found[search]]
            panel.plot(costs, each.errors(search), style, alpha=0.3, markersize=4)
            panel.plot(each.cost(search), fmean(each.errors(search)), style, label=label)
        panel.set(title=each.name, xlabel="cost in full runs", xlim=0)
    panels[0, 0].set_ylabel("test error")
    panels[0, 0].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    given = arguments(__doc__, *WORKS, searches=SEARCHES, seeds=SEEDS)
    out = given.out / "ladder"
    for name in given.only:
        study = study_of(name, given.data, out)
        for search, seed in ((search, seed) for search in given.searches for seed in given.seeds):
            if not (file := out / name / f"{search}-{seed}.json").exists():
                file.write_text(json.dumps(run(search, study | {"seed": seed}, file.with_suffix(""))))
    if set(given.searches) == set(SEARCHES):
        results = [Results(out / name) for name in given.only]
        header = ["workload", "a full run", "seeds", "ladder's cost", "study's cost", "ladder's error", "study's error"]
        print_table([*header, "ratio", "worst seed", "stock Tune needs"], rows(results))
        draw(results, ROOT / "docs/figures/ladder.svg")
