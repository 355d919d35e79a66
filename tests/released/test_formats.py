"""What each release stored still opens, and the scripts that the latest one generated still run.

write_fixtures.py made format-1/ with commit c1ada56, format-2/ with d7f9750 and format-3/ with 9975b81, each in a
folder named /project. Never write those files again.
"""

import json
import runpy
import shutil
import sys
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from faults import open_every_file
from loops import make_loop

from msvr.algorithms import Solver
from msvr.tuning import build_problem, export, load, load_model, predict, status, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.report import report
from msvr.tuning.storage.record import TRIAL_TAIL

since_format_2 = pytest.mark.parametrize("project", ["format-2", "format-3"], indirect=True)
since_format_3 = pytest.mark.parametrize("project", ["format-3"], indirect=True)


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def project(request, tmp_path, monkeypatch):
    """A copy of one release's files, as the working directory. So all their paths have moved."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "project"))
    return Path.cwd()


def run_script(name, monkeypatch):
    Path(name).write_text(Path(name).read_text().replace("/project", str(Path.cwd())))
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
    runpy.run_path(name)


@pytest.mark.parametrize("name", ["study", "half-finished", "comparison"])
def test_a_folder_opens_exports_and_reports(project, name):
    record = load(name)
    assert len(record.trials) == sum(record.summary["trials"].values()) > 0
    assert export(name) == [yaml.safe_load((project / name / "best.yaml").read_text())]
    assert f"trial {record.summary['best_trial']}" in report([name]).read_text()


@pytest.mark.parametrize("file", ["study.yaml", "study/study.yaml"])
def test_a_finished_study_is_left_as_it_is_and_then_extended(project, file):
    before = load("study")
    moved = ["data.path=churn.csv"]
    assert run_here(read_study(file, moved), "study")["test"] == before.summary["test"]
    pd.testing.assert_frame_equal(load("study").steps[list(before.steps)], before.steps)
    run_here(read_study(file, [*moved, "budget.trials=12"]), "study")
    after = load("study")
    assert len(after.trials) == 12
    assert after.study["space"] == before.study["space"]
    assert {key for key in after.trials if key not in TRIAL_TAIL} <= set(before.trials)
    assert (after.study["rules"], after.study["objective"]) == (before.study["rules"], before.study["objective"])
    assert after.study["data"]["numbers"] == before.study["data"].get("numbers")
    pd.testing.assert_frame_equal(
        after.trials.head(len(before.trials))[list(before.trials)].drop(columns="config"),
        before.trials.drop(columns="config"),
    )
    open_every_file(project / "study")


def test_a_folder_is_watched_widened_and_learnt_from(project):
    before = load("study")
    found = status("study")
    assert (found["status"], found["planned"]) == ("finished", len(before.trials))
    assert found["best"] == found["best"] | {"trial": before.summary["best_trial"], "value": before.summary["val"]}
    assert status("comparison")["planned"] == 4
    assert status("half-finished")["status"] not in ("running", "finished")

    run_here(
        read_study("study.yaml", ["search.learn_from=study", "budget.trials=2", "space.lr={low: 1e-4, high: 1}"]), "new"
    )
    assert load("new").trials.lr[0] == pytest.approx(export("study")[0]["solver"]["lr"])

    count = len(before.trials)
    run_here(read_study("study.yaml", ["space.lr={low: 0.2, high: 0.4}", f"budget.trials={count + 2}"]), "study")
    after = load("study")
    pd.testing.assert_frame_equal(after.steps.head(len(before.steps))[list(before.steps)], before.steps)
    assert (after.trials.lr[count:] >= 0.2).tolist() == [True, True]
    assert [(edit["from_trial"], edit["key"]) for edit in after.summary["edits"]] == [(count, "space.lr")]


def test_a_half_finished_study_goes_on_from_its_checkpoint(project, monkeypatch):
    from msvr.algorithms import Pack

    steps, step = [], Pack.step
    monkeypatch.setattr(Pack, "step", lambda pack: (steps.append(pack.steps_done), step(pack)))
    assert run_here("half-finished.yaml", "half-finished")["status"] == "finished"
    assert steps[0] > 0
    columns = ["trial", "step", "samples", "passes", "lr", "train_objective", "tracker_error", "value"]
    expected = pd.read_parquet("half-finished-steps.parquet")
    tolerance = 1e-3 if load("half-finished").study["data"] else 1e-9  # a model on data is in float32
    pd.testing.assert_frame_equal(load("half-finished").steps[columns], expected[columns], rtol=tolerance)
    open_every_file(project / "half-finished")


def test_a_comparison_keeps_its_verdict_and_takes_more_seeds(project):
    before = load("comparison")
    assert run_here("comparison.yaml", "comparison")["comparison"] == before.summary["comparison"]
    summary = run_here(read_study("comparison.yaml", ["compare.seeds=3"]), "comparison")
    assert [arm["n"] for arm in summary["comparison"]["arms"]] == [3, 3]
    pd.testing.assert_frame_equal(load("comparison").seeds.head(4), before.seeds)


@pytest.mark.parametrize("name", ["study", "train"])
def test_a_model_gives_its_scores_without_its_training_data(project, name):
    Path("churn.csv").unlink()
    pd.testing.assert_frame_equal(predict(name, "new.csv"), pd.read_csv("scores.csv"), check_dtype=False, atol=1e-6)
    assert not load_model(name).training


@pytest.mark.parametrize(
    ("project", "name"),
    [("format-2", "on-texts"), *product(["format-2", "format-3"], ["on-pairs", "head-on-texts", "encoder-on-pairs"])],
    indirect=["project"],
)
def test_a_model_of_texts_gives_its_scores_and_is_trained_again_to_them(project, name):
    expected = pd.read_csv(f"{name}.csv")
    pd.testing.assert_frame_equal(predict(name, "texts.csv"), expected, check_dtype=False, atol=1e-5)
    Path("run.yaml").write_text(Path(name, "run.yaml").read_text().replace("/project", str(project)))
    train("run.yaml", "again", device="cpu")
    pd.testing.assert_frame_equal(predict("again", "texts.csv"), expected, check_dtype=False, atol=5e-3)


def test_an_exported_config_repeats_its_value(project):
    summary = train("exported.yaml", "again", device="cpu", overrides=["data.path=churn.csv"])
    expected = json.loads(Path("train/summary.json").read_text())
    del expected["seconds"], expected["format"]
    for key, value in expected.items():
        assert summary[key] == pytest.approx(value, abs=1e-6), key
    assert summary["val"] == pytest.approx(load("study").summary["val"], abs=1e-6)


@since_format_3
def test_an_exported_script_trains_the_same_weights(project, monkeypatch):
    expected = torch.load("problem.pt")
    Path("problem.pt").unlink()
    run_script("exported.py", monkeypatch)
    torch.testing.assert_close(torch.load("problem.pt"), expected, atol=1e-5, rtol=0)


@since_format_3
def test_an_exported_loop_trains_the_same_weights(project, monkeypatch):
    run_script("loop.py", monkeypatch)
    torch.testing.assert_close(torch.load("trained.pt"), torch.load("loop-trained.pt"), atol=1e-5, rtol=0)


def test_every_objective_and_method_repeats_its_run(project):
    for number, run in enumerate(lines("runs.jsonl")):
        config = run.pop("config")
        summary = train(config, f"run-{number}", device="cpu")
        # CPUs round differently, and these runs magnify that, in the release that wrote them too.
        is_variant = config["solver"]["method"].startswith("variant")
        tolerance = 2e-3 if is_variant or "cnn" in str(config.get("model")) else 1e-6
        assert {key: summary[key] for key in run} == pytest.approx(run, abs=tolerance), config


def test_a_solver_goes_on_from_its_state(project):
    for saved in torch.load("solver-states.pt", weights_only=True):
        solver = Solver(build_problem(saved["job"], "cpu"), **saved["settings"])
        solver.load_state_dict(saved["state"])
        for _ in range(7):
            solver.step()
        end = {"problem": solver.problem.state_dict(), "u": solver.u, "z": solver.z}
        torch.testing.assert_close(end, saved["end"], atol=1e-6, rtol=0)


@since_format_2
def test_every_loss_and_its_optimiser_go_on_from_their_states(project):
    for saved in torch.load("loop-states.pt", weights_only=True):
        loop = make_loop(*saved["loop"]).load(saved["state"]).run(range(5, 12))
        torch.testing.assert_close(loop.result(), saved["end"], atol=1e-9, rtol=1e-9)


@since_format_2
def test_a_trainable_goes_on_from_its_checkpoint(project):
    from msvr.tuning import MSVRTrainable

    trainable = MSVRTrainable(yaml.safe_load(Path("exported.yaml").read_text().replace("/project", str(project))))
    trainable.load_checkpoint("trainable")
    result = trainable.step()
    assert result["done"]
    assert result["value"] == pytest.approx(load("study").summary["val"], abs=1e-6)


@since_format_3
def test_a_launcher_runs_its_study(project, monkeypatch):
    """The study runs in this process here. test_ray_submit.py sends a launcher to a real cluster."""

    def tune(study, out, *, address, overrides):
        assert address == "auto"
        run_here(read_study(study, overrides), out)

    monkeypatch.setattr("msvr.tuning.commands.tune.tune", tune)
    monkeypatch.setenv("HOME", str(project))
    moved = ["--set", "data.path=churn.csv"] if load("half-finished").study["data"] else []
    monkeypatch.setattr(sys, "argv", ["launcher.py", "--set", "budget.trials=2", *moved])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path("launcher.py")
    assert len(load(project / "runs/half-finished").trials) == 2
