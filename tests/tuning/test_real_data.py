import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

from msvr.algorithms import Solver
from msvr.algorithms.monitor import measure
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
from msvr.tuning import build_problem, train
from msvr.tuning.commands.tune import run_here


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


@pytest.mark.parametrize("method", ["msvr-v1", "msvr-v2", "msvr-v3"])
def test_resnet18_trains_on_cifar_100(shared_data, method):
    data = {"path": shared_data / "cifar100/cifar100_12k.npz", "max_rows": 200}
    problem = build_problem({"data": data, "model": {"name": "resnet18", "stem": "standard", "width": 32}}, "cpu")
    rates = {"lr": 3e-4, "alpha": 0.5, "beta": 0.5, "gamma_scale": 0.1, "update": "adam", "snapshot_every": 4}
    solver = Solver(problem, method, blocks_per_step=100, samples_per_block=64, **rates)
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
    summary = run_here({"data": data, "objective": objective, "budget": {"trials": 8, "samples": 20_000}}, tmp_path)
    assert summary["test"] > floor
    assert json.loads(pd.read_parquet(tmp_path / "trials.parquet").config[0])["objective"]["name"] == objective
