"""Heads on frozen backbones beside logistic regression on the same features, and the cost of reading JPEG files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import steps
import torch
from common import ROOT, arguments, print_table, race
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from msvr.algorithms import Pack
from msvr.algorithms.objectives.auc import AUC
from msvr.algorithms.rows import Rows
from msvr.datasets.load import load_dataset
from msvr.tuning import build_problem
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study

#: Each example's files, and the test score that it should reach.
EXAMPLES = {
    "clothing": ({"path": "clothing"}, 0.97),
    "banking77": ({"path": "banking77/train.csv.gz", "test_path": "banking77/test.csv.gz"}, 0.95),
}
#: clothing has only 56 test rows, so its score depends much on the split.
SPLITS = {"clothing": 4, "banking77": 1}
METRICS = {"auc": roc_auc_score, "ap": average_precision_score}


def heads(name: str, split: int, folder: Path, out: Path) -> list[str]:
    files, target = EXAMPLES[name]
    sets = [f"data.split_seed={split}", *(f"data.{key}={folder / path}" for key, path in files.items())]
    study = read_study(ROOT / f"examples/{name}.yaml", sets)
    out /= f"{name}-{split}"
    summary = run_here(study, out)
    assert study.data
    data, x = load_dataset(study.data), torch.load(next((out / "features").iterdir()), weights_only=True)
    results = []
    for strength in (0.01, 0.1, 1):
        model = LogisticRegression(C=strength, max_iter=200).fit(x["train"], data.train.y.argmax(1))
        judge = METRICS[summary["metric"]]
        results.append([judge(getattr(data, part).y, model.predict_proba(x[part])) for part in ("val", "test")])
    scores = (f"{value:.3f}" for value in (summary["test"], max(results)[1]))
    return [
        name,
        str(split),
        f"`{summary['metric']}`",
        *scores,
        str(target),
        "yes" if summary["test"] >= target else "no",
    ]


def from_files(folder: Path) -> Iterator[steps.Row]:
    """The step has one thread, so a second core is free for loading."""
    files = build_problem({"data": {"path": folder / "clothing", "size": 224}, "model": "resnet18"}, "cpu")
    rows = files.data
    pixels = torch.from_numpy(np.asarray(rows.source.fetch(list(range(len(rows))))))
    memory = AUC(files.model, Rows(pixels, rows.y, mean=rows.mean.flatten().tolist(), std=rows.std.flatten().tolist()))
    packs = [Pack(problem, [replace(steps.SETTINGS, samples_per_block=16)]) for problem in (files, memory)]
    times = race(*(pack.step for pack in packs), rounds=7, seconds=3)
    yield steps.row("a `sox` step of ResNet18 on 16 JPEG files, at 224 pixels", "from memory", *times, at_most=1.15)


if __name__ == "__main__":
    given = arguments(__doc__, *EXAMPLES, "loading")
    if names := [name for name in EXAMPLES if name in given.only]:
        runs = [(name, split) for name in names for split in range(SPLITS[name])]
        header = ["set", "split_seed", "metric", "tuned head", "logistic regression", "target", "holds"]
        print_table(header, (heads(*run, given.data, given.out / "pretrained") for run in runs))
    if "loading" in given.only:
        print_table(steps.HEADER, from_files(given.data))
