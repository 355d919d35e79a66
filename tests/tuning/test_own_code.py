import numpy as np
import own_code
import pytest

from msvr.algorithms import SettingError
from msvr.tuning import InputError, build_problem, export, load, predict, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.training.packing import why_not_packed

BUDGET = {"trials": 4, "samples": 1500, "evaluations": 2}
DIGITS = {"data": {"name": "digits"}}

pytestmark = pytest.mark.usefixtures("without_reports")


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
    assert load(tmp_path).study["methods"] == ["sox", "bsgd", "msvr-v1", "msvr-v2"]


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


def test_configs_in_one_process_each_get_the_modules_beside_them(tmp_path):
    for width in (3, 5):
        folder = tmp_path / str(width)
        folder.mkdir()
        (folder / "sizes.py").write_text(f"WIDTH = {width}")
        (folder / "net.py").write_text(
            "from torch import nn\nfrom sizes import WIDTH\n"
            "def make(shape, outputs):\n"
            "    return nn.Sequential(nn.Flatten(), nn.Linear(64, WIDTH), nn.Linear(WIDTH, outputs))"
        )
        (folder / "run.yaml").write_text("{data: {name: digits}, model: 'net:make'}")
    widths = [build_problem(tmp_path / name / "run.yaml", "cpu").model[1].out_features for name in "3535"]
    assert widths == [3, 5, 3, 5]


def test_options_that_fail_only_together_are_refused_before_any_trial(tmp_path):
    space = {"problem.blocks": [5, 3], "problem.fewer": [0, 2], "blocks_per_step": 2}
    with pytest.raises(SettingError, match="only 1 blocks"):
        run_here({"problem": "own_code:sized", "space": space, "budget": BUDGET}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_fault_is_fatal_by_its_kind_and_not_by_its_words(tmp_path, capsys):
    config = {"solver": {"method": "sox"}, "budget": {"samples": 400}}
    with pytest.raises(InputError, match=r"inner\(\) must return shape"):
        train(config | {"problem": "own_code:FlatInner"}, tmp_path / "fatal")
    assert train(config | {"problem": "own_code:Wordy"}, tmp_path / "noted")["state"] == "complete"
    assert "note: Wordy: inner() raised ValueError: no parameter" in capsys.readouterr().err


def test_train_builds_its_problem_once(tmp_path):
    own_code.BUILT.clear()
    train({"problem": {"name": "own_code:sized", "blocks": 4}, "budget": {"samples": 400}}, tmp_path)
    assert own_code.BUILT == [4]
