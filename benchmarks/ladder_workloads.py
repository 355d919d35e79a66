"""A ladder of three full runs beside a study of 48 trials at the full size, on real training. See docs/benchmarks.md.

Each search keeps its folder under --out, and is not run again. Costs are processor time, on one thread.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from common import ROOT, arguments, print_table, real_sets
from contrastive import halves

from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.files import read_manifest
from msvr.tuning.record.journal import NAME, Journal

#: The first four train our solver. The last is examples/char-transformer.yaml, which is a command.
WORKS = ("letter", "halves", "fashion-mnist", "banking77", "characters")
SEARCHES, SEEDS = ("ladder", "study"), (0, 1, 2)


def ladder_of(name: str, data: Path, out: Path) -> dict[str, Any]:
    """Return the content of a workload's study file, with its ladder."""
    if name == "characters":
        study = yaml.safe_load((ROOT / "examples/char-transformer.yaml").read_text())
        return study | {"command": study["command"].replace("char_", f"{ROOT}/examples/char_")}
    if name == "halves":
        job = halves(data, out, 24_000, 1).job
        model = job["model"] | {"hidden": [512, 512], "embedding_size": 64}
        return job | {"model": model, "budget": {"samples": 165_000}, "ladder": "auto"}
    model, samples = {
        "letter": ({"name": "mlp", "hidden": [512, 512]}, 720_000),
        "fashion-mnist": ({"name": "cnn", "channels": [16, 32]}, 64_000),
        "banking77": ({"name": "bag-of-words", "width": 256, "max_length": 32}, 260_000),
    }[name]
    return {
        "data": real_sets(data)[name] | ({"max_rows": 8000} if name == "fashion-mnist" else {}),
        "model": model,
        "objective": ["auc", "softmax"],
        "metric": "ap",
        "budget": {"samples": samples},
        "ladder": "auto",
    }


def without_ladder(study: dict[str, Any]) -> dict[str, Any]:
    budget = {key: value for key, value in study["budget"].items() if key not in ("full_runs", "cost")}
    return {key: value for key, value in study.items() if key != "ladder"} | {"budget": budget}


def run(study: dict[str, Any], folder: Path) -> dict[str, float]:
    """Return the winner's error, and the processor's seconds for the whole search and for the winner's own run."""
    summary = run_here(study, folder, workers=1)
    trials = Journal(folder / NAME, (folder / NAME).read_bytes(), read_manifest(folder)).trials
    seconds = {trial.id: sum(each["cpu_seconds"] for each in trial.evaluations) for trial in trials}
    winner = next(trial for trial in trials if trial.role == "search" and trial.number == summary["best_trial"])
    error = winner.value if "command" in study else 1 - summary["test"]
    return {"error": error, "seconds": sum(seconds.values()), "winner's seconds": seconds[winner.id]}


def rows(folders: list[Path]) -> Iterator[list[object]]:
    for folder in folders:
        ladders, studies = ([json.loads(x.read_text()) for x in sorted(folder.glob(f"{s}-*.json"))] for s in SEARCHES)
        unit = fmean(each["winner's seconds"] for each in ladders)
        costs = [f"{fmean(each['seconds'] for each in found) / unit:.1f}" for found in (ladders, studies)]
        ours, theirs = [each["error"] for each in ladders], fmean(each["error"] for each in studies)
        errors = f"{fmean(ours):.4f}", f"{theirs:.4f}", f"{fmean(ours) / theirs:.3f}", f"{max(ours) / theirs:.3f}"
        yield [folder.name, f"{unit:.0f} s", f"{len(ladders)}, {len(studies)}", *costs, *errors]


if __name__ == "__main__":
    given = arguments(__doc__, *WORKS, searches=SEARCHES, seeds=SEEDS)
    out = given.out / "ladder"
    for name in given.only:
        ladder = ladder_of(name, given.data, out)
        for search, seed in ((search, seed) for search in given.searches for seed in given.seeds):
            if not (file := out / name / f"{search}-{seed}.json").exists():
                study = ladder if search == "ladder" else without_ladder(ladder)
                file.write_text(json.dumps(run(study | {"seed": seed}, file.with_suffix(""))))
    if set(given.searches) == set(SEARCHES):
        header = ["workload", "a full run", "seeds", "ladder's cost", "study's cost", "ladder's error", "study's error"]
        print_table([*header, "ratio", "worst seed"], rows([out / name for name in given.only]))
