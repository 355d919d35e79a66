"""Softmax as ordinary training where every row has one class."""

import json

import numpy as np
import pytest
import torch
from scipy.special import logit, softmax
from torch.nn.functional import cross_entropy

from msvr.algorithms import SettingError, Solver
from msvr.tuning import build_problem, load, load_model, predict, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.training import calibration

DIGITS = {"data": {"name": "digits", "max_rows": 400}, "model": {"name": "mlp", "hidden": [8]}}
SOLVER = {"method": "bsgd", "update": "adamw", "blocks_per_step": 10}

pytestmark = pytest.mark.usefixtures("without_reports")


def test_its_objective_and_gradient_are_torchs_and_it_ranks_log_odds():
    problem = build_problem(DIGITS | {"objective": "softmax"}).double()
    outputs = problem.model(problem.data.features(slice(None)))
    expected = cross_entropy(outputs, problem.data.y.double())
    torch.testing.assert_close(problem.exact_objective(), expected)
    gradient = torch.cat([each.flatten() for each in torch.autograd.grad(expected, list(problem.parameters()))])
    torch.testing.assert_close(Solver(problem, "msvr-v3").z, gradient)
    torch.testing.assert_close(problem.all_scores(problem.data).T, outputs.softmax(1).logit())


def test_labels_that_do_not_exclude_each_other_are_refused(tmp_path):
    np.savez(tmp_path / "rows.npz", x=np.eye(60, 3), y=np.random.default_rng(0).integers(2, size=(60, 3)))
    with pytest.raises(SettingError, match="exactly one of them for every row; use cross-entropy"):
        build_problem({"data": {"path": tmp_path / "rows.npz"}, "objective": "softmax"})


def test_it_is_the_baseline_and_the_warm_start_on_classes(tmp_path):
    budget = {"trials": 4, "samples": 8000, "evaluations": 2}
    run_here(DIGITS | {"methods": ["bsgd"], "budget": budget, "space": {"warm_start": 0.5}}, tmp_path)
    trials = load(tmp_path).trials
    assert set(trials.objective) == {"auc", "softmax"}
    config = json.loads(trials.query("objective == 'auc'").config.iloc[0])
    problem = build_problem(config)
    assert type(problem.warm_problem()).__name__ == "Softmax"
    torch.testing.assert_close(problem.all_scores(problem.data).sigmoid().sum(0), torch.ones(len(problem.data)))


@pytest.mark.parametrize("keys", [{"objective": "softmax"}, {"model": {"name": "linear", "class_odds": True}}])
def test_a_saved_model_gives_the_scores_that_were_judged(tmp_path, keys):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3)).astype("float32")
    np.savez(tmp_path / "rows.npz", x=x, y=(x + random.normal(size=x.shape)).argmax(1))
    config = {"data": {"path": tmp_path / "rows.npz"}, "solver": SOLVER | {"blocks_per_step": 3}, **keys}
    summary = train(config | {"budget": {"samples": 4000}}, tmp_path / "out")
    problem = build_problem(config)
    rows = problem.held_out["test"]
    assert problem.judge(load_model(tmp_path / "out")(rows.x).T, rows).item() == pytest.approx(summary["test"])
    chances = predict(tmp_path / "out", tmp_path / "rows.npz", probabilities=True).to_numpy()
    np.testing.assert_allclose(chances.sum(1), 1)


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    chances = softmax(random.normal(size=(5000, 4)), axis=1)
    y = random.multinomial(1, chances).astype(bool)
    scores = logit(softmax(3 * np.log(chances), axis=1))
    fitted = calibration.fit_softmax(scores, y)
    assert fitted["temperature"] == pytest.approx(3, rel=0.05)
    np.testing.assert_allclose(calibration.probabilities(scores, fitted), chances, atol=0.02)
