import numpy as np
import pytest

from msvr.tuning import InputError, build_problem, export, load, predict, train
from msvr.tuning.preflight import why_not_packed
from msvr.tuning.serial import run_here

BUDGET = {"trials": 4, "samples": 1500, "evaluations": 2}
DIGITS = {"data": {"name": "digits"}}


def test_an_own_evaluate_judges_the_trials_even_unnamed_and_with_no_test_split(tmp_path, capsys):
    summary = run_here({"problem": "own_code:Maximised", "budget": BUDGET}, tmp_path)
    best = load(tmp_path).steps.query("evaluation == 2").train_objective.min()
    assert (summary["metric"], summary["val"], summary["test"]) == ("value", pytest.approx(-best), None)
    assert "no test score: KeyError" in capsys.readouterr().err


def test_only_planted_has_one_gap_for_both_splits(tmp_path):
    summary = run_here({"problem": "own_code:OwnGap", "budget": BUDGET}, tmp_path / "own")
    assert summary["test"] == pytest.approx(summary["val"] + 100)
    planted = {"data": {"name": "planted", "blocks": 8, "items": 4, "dim": 2}, "metric": "objective"}
    summary = run_here(planted | {"budget": BUDGET}, tmp_path / "planted")
    assert summary["test"] == pytest.approx(train(export(tmp_path / "planted")[0], tmp_path / "run")["test"])


def test_defaults_fit_the_smallest_variant_of_a_problem_without_an_exact_pass(tmp_path):
    study = {"problem": "own_code:sized", "space": {"problem.blocks": [5, 2]}, "budget": BUDGET}
    assert run_here(study, tmp_path)["trials"]["failed"] == 0
    assert load(tmp_path).study["methods"] == ["sox", "msvr-v1", "msvr-v2"]


def test_a_model_that_vmap_would_get_wrong_is_not_packed():
    problem = build_problem(DIGITS | {"model": {"name": "own_code:model", "kind": "listed"}}, "cpu")
    assert "other numbers" in why_not_packed(problem)


@pytest.mark.parametrize("frozen", ["layers.0", "*.weight", "*.bias"])
def test_a_partly_frozen_mlp_is_packed(frozen):
    assert why_not_packed(build_problem(DIGITS | {"model": {"name": "mlp", "freeze": frozen}}, "cpu")) is None


@pytest.mark.parametrize("kind", ["lazy", "float64"])
def test_lazy_and_float64_models_train_and_predict(tmp_path, kind):
    solver = {"method": "sox", "update": "adam", "blocks_per_step": 10}
    config = DIGITS | {"model": {"name": "own_code:model", "kind": kind}, "solver": solver, "budget": {"samples": 3000}}
    assert train(config, tmp_path / "run")["val"] > 0.9
    np.savez(tmp_path / "new.npz", x=np.zeros((3, 1, 8, 8), "float32"))
    assert predict(tmp_path / "run", tmp_path / "new.npz").shape == (3, 10)


def test_a_module_that_is_not_there_is_named():
    with pytest.raises(InputError, match="cannot load nowhere:make"):
        build_problem({"problem": "nowhere:make"})
