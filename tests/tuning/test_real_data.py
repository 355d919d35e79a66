import json

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from msvr.algorithms import Solver
from msvr.algorithms.monitor import measure
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
from msvr.tuning import build_problem, predict, train
from msvr.tuning.commands.tune import run_here

pytestmark = pytest.mark.usefixtures("without_reports")


def test_a_linear_cox_model_reaches_the_optimum_of_an_independent_breslow_solver(shared_data, tmp_path):
    data = {"path": shared_data / "gbsg2/GBSG2.arff", "time": "time", "event": "cens"}
    rows = load_dataset(DataConfig(**data)).train
    at_risk = rows.time >= rows.time[rows.event, None]

    def breslow(w):
        h = rows.x.astype(float) @ w
        return (logsumexp(np.where(at_risk, h, -np.inf), axis=1) - h[rows.event]).mean()

    optimum = minimize(breslow, np.zeros(rows.x.shape[1]), method="BFGS").fun
    solver = {"method": "msvr-v3", "lr": 0.1, "alpha": 0.3, "beta": 0.4, "gamma_scale": 0.1}
    solver |= {"blocks_per_step": 32, "samples_per_block": 4}
    summary = train({"data": data, "model": "linear", "solver": solver, "budget": {"samples": 300_000}}, tmp_path)
    assert summary["train_objective"] == pytest.approx(optimum, abs=1e-4)
    assert summary["metric"] == "concordance"
    assert summary["test"] > 0.6


def test_resnet18_trains_on_cifar_100(shared_data):
    data = {"path": shared_data / "cifar100/cifar100_12k.npz", "max_rows": 200}
    problem = build_problem({"data": data, "model": {"name": "resnet18", "stem": "standard", "width": 32}}, "cpu")
    rates = {"lr": 3e-4, "alpha": 0.5, "beta": 0.5, "gamma_scale": 0.1, "update": "adam", "snapshot_every": 4}
    solver = Solver(problem, "msvr-v3", blocks_per_step=100, samples_per_block=64, **rates)
    before = measure(solver, validate=False)[0].train_objective
    for _ in range(16):
        solver.step()
    assert measure(solver, validate=False)[0].train_objective < before - 0.02


def test_a_three_line_study_finds_a_rare_label(shared_data, tmp_path):
    data = {"path": shared_data / "mammography/mammography.csv", "header": False, "labels": [6]}
    summary = run_here({"data": data, "budget": {"trials": 8, "samples": 30_000}}, tmp_path)
    assert summary["test"] > 0.89


@pytest.mark.parametrize(("objective", "floor"), [("pauc", 0.7), ("group-dro", 0.75)])
def test_other_objectives_run_on_adult(shared_data, tmp_path, objective, floor):
    data = {"path": shared_data / "adult/adult.data", "header": False, "labels": [14], "group": 9, "max_rows": 4000}
    summary = run_here({"data": data, "objective": objective, "budget": {"trials": 4, "samples": 15_000}}, tmp_path)
    assert summary["test"] > floor
    assert json.loads(pd.read_parquet(tmp_path / "trials.parquet").config[0])["objective"]["name"] == objective


REAL = {
    "adult": {"path": "adult/adult.data", "test_path": "adult/adult.test", "header": False, "labels": 14},
    "mammography": {"path": "mammography/mammography.csv", "header": False, "labels": 6},
    "gbsg2": {"path": "gbsg2/GBSG2.arff", "time": "time", "event": "cens"},
}


@pytest.fixture
def real(shared_data):
    return lambda name: {key: shared_data / x if key.endswith("path") else x for key, x in REAL[name].items()}


@pytest.mark.parametrize("objective", ["auc", "cross-entropy"])
@pytest.mark.parametrize("name", ["adult", "mammography"])
def test_probabilities_match_the_prevalence_and_beat_logistic_regression(real, name, objective, tmp_path):
    solver = {"method": "sox", "update": "adamw", "rule": "cosine", "lr": 0.01, "samples_per_block": 256}
    run = {"data": real(name) | {"numbers": "bins"}, "objective": objective, "model": {"name": "mlp", "hidden": [32]}}
    train(run | {"solver": solver, "budget": {"samples": 200_000, "keep": "best"}}, tmp_path)
    test = pd.read_parquet(tmp_path / "outputs.parquet").query("split == 'test'")
    chances, y = (test.filter(like=kind).to_numpy(float).ravel() for kind in ("probability:", "label:"))
    data = load_dataset(DataConfig(**real(name)))
    plain = LogisticRegression(max_iter=500).fit(data.train.x, data.train.y[:, 0]).predict_proba(data.test.x)[:, 1]
    assert abs(chances.mean() - y.mean()) < max(y.mean() / 10, y.std() / len(y) ** 0.5)
    assert np.mean((chances - y) ** 2) <= np.mean((plain - data.test.y[:, 0]) ** 2)


def test_the_survival_chances_of_a_linear_model_agree_with_lifelines(real, tmp_path):
    solver = {
        "method": "msvr-v3",
        "lr": 0.15,
        "alpha": 0.5,
        "beta": 0.5,
        "gamma_scale": 0.01,
        "blocks_per_step": 32,
        "samples_per_block": 16,
        "rule": "cosine",
    }
    train({"data": real("gbsg2"), "model": "linear", "solver": solver, "budget": {"samples": 900_000}}, tmp_path)
    data = load_dataset(DataConfig(**real("gbsg2")))
    rows = pd.DataFrame(data.train.x).assign(time=data.train.time, event=data.train.event)
    fitted = CoxPHFitter(penalizer=1e-6).fit(rows, "time", "event")  # each set of 0/1 columns adds up to 1
    times = [data.train.time[data.train.event][place] for place in range(3)]
    ours = predict(tmp_path, real("gbsg2")["path"], times=times).iloc[data.test.row].to_numpy()
    expected = fitted.predict_survival_function(pd.DataFrame(data.test.x), times).T.to_numpy()
    assert ours == pytest.approx(expected, abs=0.01)
