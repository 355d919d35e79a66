"""When a study compiles its steps, and what it records of that."""

import pandas as pd
import pytest
from torch import nn

from msvr.algorithms.fusion import graph
from msvr.tuning import train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.workloads.solver import compiling

SPACE = {"blocks_per_step": 10, "samples_per_block": 32}
STUDY = {
    "data": {"name": "digits"},
    "model": {"name": "mlp", "hidden": [8]},
    "methods": ["sox"],
    "rules": ["anneal"],
    "objective": {"name": "auc", "margin": 1.0},
    "space": SPACE | {"warm_start": 0.0, "order": "before"},
    "budget": {"trials": 6, "samples": 32 * 40, "evaluations": 4},
}

pytestmark = pytest.mark.usefixtures("without_reports")


@pytest.fixture
def recorded(monkeypatch):
    """The graphs that torch's compiler would have been given. Here, 30 steps repay one."""
    graphs = []
    monkeypatch.setattr(graph, "_compiled", {})
    monkeypatch.setattr(graph, "compiled", lambda module, _: graphs.append(module) or module)
    monkeypatch.setattr(compiling, "FEWEST_STEPS", 30)
    return graphs


def trials_of(study, out):
    run_here(study, out, workers=1)
    return pd.read_parquet(out / "trials.parquet")


def test_a_long_study_compiles_records_that_and_shares_its_graphs(recorded, tmp_path):
    compiled = trials_of(STUDY | {"space": STUDY["space"] | {"model.dropout": 0.1}}, tmp_path / "auto")
    assert compiled["compiled"].all()
    assert pd.read_parquet(tmp_path / "auto/steps.parquet")["compiled"].all()
    assert "compile: true" in (tmp_path / "auto/best.yaml").read_text()
    assert 1 <= len(recorded) <= 2  # for any pack, and for a lone member
    recorded.clear()
    eager = trials_of(STUDY | {"space": STUDY["space"] | {"compile": False}}, tmp_path / "off")
    assert not eager["compiled"].any()
    assert not recorded


@pytest.mark.parametrize(
    "change",
    [
        {"budget": STUDY["budget"] | {"samples": 32 * 29}},
        {"model": {"name": "mlp", "hidden": [1024, 512]}},
        {"model": lambda shape, outputs: nn.Sequential(nn.Flatten(), nn.Linear(64, outputs))},
    ],
    ids=["short", "large", "own"],
)
def test_a_study_that_would_not_repay_it_stays_eager(recorded, tmp_path, change):
    study = STUDY | change
    assert not trials_of(study | {"budget": study["budget"] | {"trials": 2}}, tmp_path)["compiled"].any()
    assert not recorded


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1) * (1 if x.sum() > 0 else -1))


def test_a_model_that_cannot_be_traced_gets_one_note(recorded, tmp_path, capsys):
    job = {"data": STUDY["data"], "model": lambda shape, outputs: Branching(64, outputs)}
    study = STUDY | job | {"space": STUDY["space"] | {"compile": True}, "search": {"pack": 1}}
    assert not trials_of(study, tmp_path / "study")["compiled"].any()
    assert capsys.readouterr().err.count("note: the step is not compiled, since it cannot be traced") == 1
    train(job | {"solver": SPACE | {"compile": True}, "budget": {"samples": 1000}}, tmp_path / "run")
    assert capsys.readouterr().err.count("note: the step is not compiled") == 1
