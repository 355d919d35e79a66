"""Default studies beside ordinary training with a study of its own: on five tables, and on a rare class of images."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, print_table, real_sets
from runs import inputs_of
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
from msvr.tuning import RunConfig, export, load
from msvr.tuning.commands.tune import run_here
from msvr.tuning.training.saved_model import score_test
from msvr.tuning.training.testing import percentile_interval

#: How many splits each gets. The small sets' test scores move most from one to the next.
TABLES = {"mammography": 3, "yeast": 3, "adult": 1, "letter": 1, "bibtex": 1}
#: Boosting fits one model a task, which for bibtex's 159 takes longer than all else here.
MOST_BOOSTED = 30


def boosting(data: dict[str, Any]) -> float:
    """Untuned, on the study's own split."""
    dataset = load_dataset(DataConfig(**data))
    train, test = dataset.train, dataset.test
    if len(dataset.tasks) > MOST_BOOSTED:
        return np.nan
    models = (HistGradientBoostingClassifier(random_state=0).fit(train.x, y) for y in train.y.T)
    return fmean(roc_auc_score(y, model.decision_function(test.x)) for y, model in zip(test.y.T, models, strict=True))


def both(study: dict[str, Any], out: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    default = run_here(study, out / "default")
    baseline = load(out / "default").study["objective"][-1]["name"]
    return default, run_here(study | {"objective": baseline}, out / "ordinary")


def table_row(name: str, data: dict[str, Any], out: Path) -> list[str]:
    splits = [data | {"split_seed": seed} for seed in range(TABLES[name])]
    ours, plain = zip(*(both({"data": each}, out / f"{name}-{each['split_seed']}") for each in splits), strict=True)
    means = [fmean(summary["test"] for summary in side) for side in (ours, plain)]
    leads = [", ".join(f"{a[key] - b[key]:+.4f}" for a, b in zip(ours, plain, strict=True)) for key in ("test", "val")]
    trials = pd.concat(load(out / f"{name}-{each['split_seed']}" / "default").trials for each in splits)
    unsound = f"{(trials.collapsed | (trials.state == 'diverged')).sum()} of {len(trials)}"
    return [name, *(f"{x:.4f}" for x in (*means, fmean(map(boosting, splits)))), *leads, unsound]


def rare_rows(data: dict[str, Any], out: Path) -> Iterator[list[object]]:
    """One class against the rest, at 14 × 14. Of 12,000 training images, 2% are positive."""
    images = load_dataset(DataConfig(**data))
    for kind in (2, 6):
        positive = images.train.y[:, kind]
        chosen = np.r_[np.flatnonzero(positive)[:240], np.flatnonzero(~positive)[:11_760]]
        arrays = {}
        for name, rows in {"train": chosen, "val": slice(None), "test": slice(None)}.items():
            split = getattr(images, name)
            arrays[f"x_{name}"] = split.x[rows].reshape(-1, 14, 2, 14, 2).mean((2, 4)).round().astype(np.uint8)
            arrays[f"y_{name}"] = split.y[rows, kind].astype(int)
        (folder := out / f"rare-{kind}").mkdir(parents=True, exist_ok=True)
        np.savez(folder / "rows.npz", **arrays)
        job = {"data": {"path": folder / "rows.npz"}, "model": {"name": "mlp", "hidden": [64]}, "metric": "pauc"}
        summary, inputs = both(job, folder)[0], inputs_of(job)
        ours, plain = (
            score_test(RunConfig.model_validate(export(each)[0]), inputs, (each / "model.pt").read_bytes())
            for each in (folder / "default", folder / "ordinary")
        )
        low, high = percentile_interval(np.subtract(ours.resamples, plain.resamples))
        winner = export(folder / "default")[0]
        solver = winner["solver"]
        about = f"`{winner['objective']['name']}`, `{solver['method']}`, warm start {solver.get('warm_start', 0)}"
        lead = f"{summary['test'] - plain.score:+.4f} ({low:+.4f} to {high:+.4f})"
        yield [kind, about, f"{summary['test']:.4f}", f"{plain.score:.4f}", lead]


if __name__ == "__main__":
    given = arguments(__doc__, "rare", *TABLES)
    sets, out = real_sets(given.data), given.out / "tables"
    if "rare" in given.only:
        header = ["class", "the default study's winner", "default", "cross-entropy", "difference"]
        print_table(header, rare_rows(sets["fashion-mnist"], out))
    header = ["set", "default", "ordinary", "boosting", "test difference, by split", "validation difference", "unsound"]
    print_table(header, (table_row(name, sets[name], out) for name in TABLES if name in given.only))
