"""Default studies on five tables, beside cross-entropy with the same search and a logistic regression."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import arguments, print_table, real_sets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier

from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
from msvr.tuning.commands.tune import run_here

#: Logistic regression's test score on other splits of the same sets.
FLOORS = {
    ("letter", "auc"): 0.943,
    ("yeast", "auc"): 0.656,
    ("bibtex", "auc"): 0.912,
    ("adult", "auc"): 0.901,
    ("mammography", "auc"): 0.900,
    ("mammography", "ap"): 0.644,
}


def logistic(data: dict[str, Any], metric: str) -> float:
    """On the study's own split, with C chosen on its validation rows."""
    dataset = load_dataset(DataConfig(**data))
    judge = roc_auc_score if metric == "auc" else average_precision_score
    results = []
    for strength in (0.01, 0.1, 1, 10):
        model = OneVsRestClassifier(LogisticRegression(C=strength, max_iter=300)).fit(dataset.train.x, dataset.train.y)
        splits = [(s.y, model.decision_function(s.x).reshape(s.y.shape)) for s in (dataset.val, dataset.test)]
        results.append(
            [np.mean([judge(y, h) for y, h in zip(ys.T, hs.T, strict=True) if y.any()]) for ys, hs in splits]
        )
    return float(max(results)[1])


def rows(folder: Path, out: Path, names: list[str]) -> Iterator[list[str]]:
    for (name, metric), floor in FLOORS.items():
        if name in names:
            data = real_sets(folder)[name]
            ours, baseline = (
                run_here({"data": data, "objective": objective, "metric": metric}, out / f"{name}-{metric}-{objective}")
                for objective in (metric, "cross-entropy")
            )
            scores = (floor, logistic(data, metric), ours["test"], baseline["test"])
            yield [
                name,
                f"`{metric}`",
                *(f"{x:.3f}" for x in scores),
                f"{ours['seconds']:.0f}, {baseline['seconds']:.0f}",
            ]


if __name__ == "__main__":
    given = arguments(__doc__, *dict.fromkeys(name for name, _ in FLOORS))
    header = ["set", "objective and metric", "floor", "logistic, this split", "tuned", "tuned cross-entropy", "seconds"]
    print_table(header, rows(given.data, given.out / "tables", given.only))
