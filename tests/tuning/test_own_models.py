"""Models as people write them. The inputs are in tests/cases."""

import shutil
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
import torch
from commands import msvr, write_yaml
from pretend_gpu import GPU, pretend_gpu
from torch import nn

from msvr.algorithms import SettingError
from msvr.tuning import InputError, StudyError, predict, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import RunConfig
from msvr.tuning.config.config_file import validate
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.loop import Training
from msvr.tuning.training.packing import why_not_packed

CASES = Path(__file__).parents[1] / "cases"
SOLVER = {"method": "msvr-v2", "update": "adam", "lr": 0.01}
BUDGET = {"trials": 2, "samples": 2000, "evaluations": 2}

pytestmark = pytest.mark.usefixtures("without_reports")


def case(name, data=None, **options):
    rows = {"path": CASES / name / "t.csv", "labels": ["y"], **(data or {})}
    job = {"data": rows, "model": {"name": "net:make", **options}, "imports": CASES / name}
    return job | {"solver": SOLVER, "budget": {"samples": 10_000}}


def test_a_model_that_changes_its_input_in_place_trains_as_one_that_does_not(tmp_path):
    changed, plain = (train(case("in-place-input", in_place=flag), tmp_path / str(flag)) for flag in (True, False))
    assert changed["train_objective"] == plain["train_objective"]
    assert changed["test"] > 0.9


def test_a_model_that_ends_in_a_sigmoid_is_refused_unless_checks_are_only_noted(tmp_path, capsys):
    def run(name, squash, **data):
        train(
            case("ends-in-sigmoid", {"group": "site", **data}, squash=squash) | {"objective": "group-dro"},
            tmp_path / name,
        )
        return capsys.readouterr().err

    with pytest.raises(InputError, match="stay between 0 and 1, as after a sigmoid"):
        run("refused", squash=True)
    assert "looks squashed" in run("noted", squash=True, checks="note")
    assert "looks squashed" not in run("raw", squash=False)


def test_logits_and_a_tuples_first_item_are_the_scores(tmp_path):
    scores = []
    for kind in ("flat", "tuple", "dict"):
        assert train(case("tuple-output", kind=kind), tmp_path / kind)["test"] > 0.9
        scores.append(predict(tmp_path / kind, CASES / "tuple-output/t.csv"))
    pd.testing.assert_frame_equal(scores[0], scores[1])
    pd.testing.assert_frame_equal(scores[0], scores[2])


def returning(result):
    def make(shape, outputs):
        model = nn.Linear(shape[0], outputs)
        model.register_forward_hook(lambda module, _, output: result(module, output))
        return model

    return make


def test_any_other_output_is_refused_with_what_to_return(tmp_path):
    with pytest.raises(SettingError, match="returned a dict without scores; return a"):
        train(case("tuple-output") | {"model": returning(lambda _, output: {"h": output})}, tmp_path)


def test_a_model_that_exits_is_a_failure(tmp_path):
    run = case("tuple-output")
    with pytest.raises(StudyError, match=r"called sys.exit\(0\)"):
        train(run | {"model": returning(lambda *_: sys.exit(0))}, tmp_path / "train")
    in_training = returning(lambda module, output: sys.exit(0) if module.training else output)
    study = {"data": run["data"], "model": in_training, "budget": BUDGET, "search": {"pack": 1}}
    with pytest.raises(StudyError, match="2 failed"):
        run_here(study, tmp_path / "study")


def test_a_moved_study_finds_its_model_or_is_told_where_it_is(tmp_path):
    project = shutil.copytree(CASES / "tuple-output", tmp_path / "old")
    run = {"data": {"path": "t.csv", "labels": ["y"]}, "model": {"name": "net:make", "kind": "tuple"}}
    train(write_yaml(project / "run.yaml", run | {"budget": {"samples": 500}}), project / "runs/one")
    before = predict(project / "runs/one", project / "t.csv")
    project = project.rename(tmp_path / "new")
    pd.testing.assert_frame_equal(predict(project / "runs/one", project / "t.csv"), before)
    alone = shutil.move(project / "runs/one", tmp_path / "alone")
    assert (
        len(msvr("predict", alone, project / "t.csv", "--set", f"imports={project}").stdout.split()) == len(before) + 1
    )


def test_predict_says_truly_why_an_own_problem_has_no_scores(tmp_path):
    data = case("tuple-output")["data"]
    train({"data": data, "problem": "own_code:on_data", "budget": {"samples": 400}}, tmp_path)
    with pytest.raises(InputError, match="a Problem of your own, so there is no network"):
        predict(tmp_path, data["path"])


@pytest.mark.parametrize(("space", "noted"), [({}, True), ({"start": "lazy"}, False)])
def test_a_start_that_takes_much_of_the_budget_gets_a_note(tmp_path, capsys, space, noted):
    study = {"data": {"name": "planted"}, "methods": "sox", "budget": BUDGET | {"samples": 8000}}
    run_here(study | {"space": space | {"samples_per_block": 16}}, tmp_path)
    assert ("the start takes 40% of budget.samples" in capsys.readouterr().err) == noted


def packed(model, device):
    """Two members of a user's model, as a worker would train them."""
    config = {"data": {"name": "digits", "max_rows": 40}, "model": model, "budget": {"samples": 1000, "evaluations": 1}}
    runs = {n: validate(RunConfig, config | {"solver": {"method": "sox", "lr": 0.1 + n}}) for n in range(2)}
    return Training(runs, Inputs(runs[0]), device)


class OtherOnGpu(nn.Linear):
    """On a GPU, it reads a value back, which a pack cannot."""

    def forward(self, x):
        outputs = super().forward(x.flatten(1))
        return outputs + 0 * outputs.sum().item() if x.device.type == "cuda" else outputs


def test_packing_is_checked_on_the_device_that_trains():
    def make(shape, outputs):
        return OtherOnGpu(64, outputs)

    assert len(packed(make, torch.device("cpu")).advance()) == 2
    with pretend_gpu():
        assert packed("linear", GPU).members == [0, 1]
        with pytest.raises(StudyError, match="cannot be packed on cuda"):
            packed(make, GPU)


def test_a_packed_transformer_gives_no_warning():
    def make(shape, outputs):
        attention = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)
        return nn.Sequential(nn.Flatten(1, 2), attention, nn.Flatten(), nn.Linear(64, outputs))

    with warnings.catch_warnings(record=True, action="always") as caught:
        training = packed(make, torch.device("cpu"))
        assert why_not_packed(training.problem) is None
        training.advance()
    assert [str(each.message) for each in caught] == []
