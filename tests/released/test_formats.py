"""What each release stored still opens, and the scripts that the latest one generated still run.

write_fixtures.py made format-1/ with commit c1ada56, format-2/ with d7f9750 and format-3/ with 9975b81, each in a
folder named /project. Never write those files again.
"""

import json
import re
import runpy
import shutil
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from faults import open_every_file
from loops import make_loop

from msvr.algorithms import Solver
from msvr.tuning import InputError, Study, build_problem, export, load, load_model, predict, status, train
from msvr.tuning.commands.resize import resize
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.config.differences import flattened
from msvr.tuning.report import report
from msvr.tuning.training.inputs import Inputs

LEAKING = Path(__file__).parents[1] / "cases/repeated-subjects/t.csv"
FORMATS = ["format-1", "format-2", "format-3"]
since_format_2 = pytest.mark.parametrize("project", ["format-2", "format-3"], indirect=True)
since_format_3 = pytest.mark.parametrize("project", ["format-3"], indirect=True)


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.fixture(params=FORMATS)
def project(request, tmp_path, monkeypatch):
    """A copy of one release's files, as the working directory. So all their paths have moved."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "project"))
    return Path.cwd()


def run_script(name, monkeypatch):
    Path(name).write_text(Path(name).read_text().replace("/project", str(Path.cwd())))
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
    runpy.run_path(name)


def files_in(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def check_trials_are_unchanged(before, after):
    """A config may have gained keys and new paths, and a collapse is measured against all trials."""
    known = [
        name for name in before.trials if name not in ("config", "collapsed") and before.trials[name].notna().any()
    ]
    pd.testing.assert_frame_equal(
        after.trials.set_index("trial", drop=False).loc[before.trials.trial, known].reset_index(drop=True),
        before.trials[known],
        check_dtype=False,
    )
    solvers = [[json.loads(each).get("solver") for each in record.trials.config] for record in (before, after)]
    assert all(solver in solvers[1] for solver in solvers[0])


@pytest.mark.parametrize(
    ("project", "name"),
    [
        *product(FORMATS, ["study", "half-finished", "comparison"]),
        *product(["format-3"], ["ladder", "function", "half-function"]),
    ],
    indirect=["project"],
)
def test_a_folder_opens_exports_and_reports_and_is_not_written_to(project, name):
    stored, record = files_in(name), load(name)
    assert len(record.trials) == sum(record.summary["trials"].values()) > 0
    (exported,), best = export(name), yaml.safe_load((project / name / "best.yaml").read_text())
    assert dict(flattened(exported)).items() >= dict(flattened(best)).items()
    assert f"trial {record.summary['best_trial']}" in report([name], "page.html").read_text()
    assert status(name)["best"]["trial"] == record.summary["best_trial"]
    assert files_in(name) == stored


@pytest.mark.parametrize(
    ("project", "file"), [*product(FORMATS, ["study.yaml"]), ("format-1", "study/study.yaml")], indirect=["project"]
)
def test_a_finished_study_is_left_as_it_is_and_then_extended_with_todays_guards(project, file):
    before = load("study")
    moved = ["data.path=churn.csv"]
    assert run_here(read_study(file, moved), "study")["test"] == before.summary["test"]
    pd.testing.assert_frame_equal(load("study").steps, before.steps)
    run_here(read_study(file, [*moved, "budget.trials=14"]), "study")
    after = load("study")
    check_trials_are_unchanged(before, after)
    assert len(after.trials) == len(list(project.glob("study/tensorboard/*"))) == 14
    for key in ("objective", "metric"):
        assert (
            Study.model_validate(after.study).model_dump()[key] == Study.model_validate(before.study).model_dump()[key]
        )
    assert after.study["data"]["numbers"] == before.study["data"]["numbers"]
    assert after.study["search"]["keep"] == before.study["search"]["keep"]
    new = after.trials[len(before.trials) :].query("method.str.startswith('msvr')")
    assert all(json.loads(config)["solver"]["guards"] for config in new.config)
    edited = [edit["key"] for edit in after.summary.get("edits", ())]
    assert edited == [] if "guards" in before.study["space"] else "space.guards" in edited
    open_every_file(project / "study")


def test_a_stored_study_file_brings_no_old_defaults_to_a_new_folder(project):
    run_here(read_study("study/study.yaml", ["data.path=churn.csv", "budget.trials=1"]), "new")
    study = load("new").study
    assert (study["space"]["guards"], study["search"]["keep"], "upgraded" in study["record"]) == (True, "best", False)


@pytest.mark.parametrize("project", ["format-1", "format-3"], indirect=True)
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
    pd.testing.assert_frame_equal(after.steps.head(len(before.steps)), before.steps)
    assert (after.trials.lr[count:] >= 0.2).tolist() == [True, True]
    assert (count, "space.lr") in [(edit["from_trial"], edit["key"]) for edit in after.summary["edits"]]


def test_a_half_finished_study_goes_on_from_its_checkpoint(project, monkeypatch):
    from msvr.algorithms import Pack

    steps, step = [], Pack.step
    monkeypatch.setattr(Pack, "step", lambda pack: (steps.append(pack.steps_done), step(pack)))
    before = load("half-finished")
    assert run_here("half-finished.yaml", "half-finished")["status"] == "finished"
    check_trials_are_unchanged(before, load("half-finished"))
    assert steps[0] > 0
    columns = ["trial", "step", "samples", "passes", "lr", "train_objective", "tracker_error", "value"]
    # Trials that begin now get today's defaults, so only those that had begun must end as they did.
    begun = f"trial <= {before.steps.trial.max()}"
    expected = pd.read_parquet("half-finished-steps.parquet").query(begun)
    tolerance = 1e-3 if load("half-finished").study["data"] else 1e-9  # a model on data is in float32
    pd.testing.assert_frame_equal(load("half-finished").steps.query(begun)[columns], expected[columns], rtol=tolerance)
    open_every_file(project / "half-finished")


@since_format_3
def test_a_half_finished_function_study_goes_on_from_its_kept_state(project):
    before = load("half-function")
    assert run_here("function.yaml", "half-function")["status"] == "finished"
    after, columns = load("half-function"), ["trial", "evaluation", "error", "bias"]
    check_trials_are_unchanged(before, after)
    pd.testing.assert_frame_equal(after.steps[columns], pd.read_parquet("half-function-steps.parquet")[columns])


@since_format_3
@pytest.mark.parametrize(
    ("file", "name"), [("ladder.yaml", "ladder"), ("ladder.yaml", "half-ladder"), ("function.yaml", "function")]
)
def test_a_ladder_and_a_function_study_go_on(project, file, name):
    before = load(name)
    assert "</html>" in report([name], "page.html").read_text()
    summary = run_here(file, name)
    check_trials_are_unchanged(before, load(name))
    assert summary["status"] == "finished"
    if name == "half-ladder":
        assert load(name).trials.set_index("trial").rung[summary["best_trial"]] == 2
    else:
        assert (summary["trials"], summary["val"]) == (before.summary["trials"], before.summary["val"])
    if name == "ladder":  # its powers are fitted anew, and their intervals hold the old ones
        for size, power in before.summary["ladder"]["exponents"]["lr"].items():
            assert summary["ladder"]["intervals"]["lr"][size][0] < power < summary["ladder"]["intervals"]["lr"][size][1]


@since_format_3
def test_a_ladders_export_moves_as_it_did(project):
    config = yaml.safe_load(Path("exported-ladder.yaml").read_text().replace("/project", str(project)))
    moved = resize(config, ["model.hidden=[64]", "budget.samples=96000"]).content
    expected = yaml.safe_load(Path("exported-ladder-wider.yaml").read_text())
    assert (moved["solver"], moved["scaling"]) == (expected["solver"], expected["scaling"])
    (from_folder,) = export("ladder", overrides=["model.hidden=[64]", "data.path=churn.csv", "imports=."])
    assert from_folder["solver"] == resize(config, ["model.hidden=[64]"]).content["solver"]


@pytest.mark.parametrize("project", ["format-2"], indirect=True)
def test_old_verdicts_are_worked_out_by_todays_statistics(project):
    assert (load("study").summary["baseline"], "did not pay" in report(["study"]).read_text()) == (None, False)
    stored = json.loads(Path("comparison/summary.json").read_text())
    stored["comparison"]["winner"] = "msvr-v2"
    Path("comparison/summary.json").write_text(json.dumps(stored))
    assert load("comparison").summary["comparison"]["winner"] is None
    assert run_here(read_study("comparison.yaml", ["compare.seeds=5"]), "comparison")["comparison"]["winner"] is None


def test_only_an_old_export_keeps_the_unused_columns_of_a_libsvm_file(tmp_path):
    rows = (f"{row % 2} 1:{row} 7:{row % 5} 2500:{row % 3}\n" for row in range(60))
    (tmp_path / "rows.libsvm").write_text("".join(rows))
    written = {"data": {"path": str(tmp_path / "rows.libsvm")}, "model": "linear"}
    exported = written | {"solver": {"reference": {"samples": 100}}, "threads": 1}
    exported |= {"seed": 0, "model": {"name": "linear", "freeze": []}}
    widths = [build_problem(config, "cpu").data.x.shape[1] for config in (written, exported | {"format": 4}, exported)]
    assert widths == [3, 3, 2500]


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
    """All runs of the latest release, and a share of each older one's, which has much the same configs."""
    step = 1 if (project / "ladder").exists() else 5
    for number, run in enumerate(lines("runs.jsonl")[::step]):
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


def fine_tuned(name, path="churn.csv", **keys):
    """The data of a study that starts from a stored model."""
    config = json.loads(Path(name, "model.json").read_text())["config"]
    model = config["model"] | {"weights": f"{name}/model.pt"}
    return Inputs(read_study({"data": config["data"] | {"path": path, **keys}, "model": model})).dataset


def training_rows(name, path="churn.csv", **keys):
    """How often each row trains. The table is coarse, so equal rows may stand in for each other."""
    data = fine_tuned(name, path, **keys)
    columns = [recipe["name"] for recipe in data.preprocessing["features"]] + data.preprocessing["outcomes"]
    return Counter(map(str, pd.read_csv(path).loc[data.train.row, columns].to_numpy().tolist()))


@pytest.mark.parametrize("name", ["study", "train"])
def test_the_rows_that_a_released_model_has_seen_are_worked_out_or_it_is_refused(project, name):
    card = Path(name, "model.json")
    card.write_text(card.read_text().replace("/project", "/nowhere"))
    trained = training_rows(name)
    assert training_rows(name, split_seed=1) >= trained
    assert not training_rows(name, split_seed=1, checks="note") >= trained
    pd.read_csv("churn.csv")[1:].to_csv("edited.csv", index=False)
    with pytest.raises(InputError, match=r"does not say which rows it was trained on.* data\.checks"):
        fine_tuned(name, "edited.csv")
    assert "does not say which rows" in fine_tuned(name, "edited.csv", checks="note").notes[-1]
    card.write_text(card.read_text().replace("/nowhere", str(project)))  # now its own table is found
    assert (trained - training_rows(name, "edited.csv")).total() <= 1  # the row that was deleted


def as_format_3(folder):
    """Take out of a folder's files what that release would not have written."""
    for name in ("study.yaml", "run.yaml", "summary.json", "optuna.journal"):
        if (file := folder / name).exists():
            text = re.sub(r'\n +checks: note|, "checks": "note"|, "format": 4(?=\}|,)', "", file.read_text())
            text = re.sub(r"(name: \S+:higher\n(?: .*\n)*?  mode:) max", r"\1 null", text).replace(
                '"mode": "max"}', '"mode": null}'
            )
            file.write_text(re.sub(r'"crc": [^,}]+, |, "crc": [^,}]+', "", re.sub(r'(format"?): 4', r"\1: 3", text)))


def higher(outputs, outcomes):
    return float(outputs.mean())


@pytest.mark.parametrize("command", [run_here, train])
def test_an_old_folder_keeps_a_split_that_leaks_and_a_metric_with_no_mode_and_says_what_was_found(tmp_path, command):
    job = {"data": {"path": str(LEAKING), "labels": "y"}, "model": "linear", "objective": "auc", "metric": higher}
    job |= (
        {"methods": "sox", "budget": {"trials": 1, "samples": 1000}}
        if command is run_here
        else {"budget": {"samples": 1000}}
    )
    with pytest.raises(InputError, match="'patient_id'"):
        command(job, tmp_path / "new")
    noted = job | {"data": job["data"] | {"checks": "note"}}
    with pytest.raises(InputError, match=r"set metric\.mode to min or max"):
        command(noted, tmp_path / "new")
    before = command(noted | {"metric": {"name": higher, "mode": "max"}}, tmp_path / "old")
    as_format_3(tmp_path / "old")
    assert "checks" not in next((tmp_path / "old").glob("[sr][tu]*.yaml")).read_text()
    if command is run_here:
        assert "patient_id&#39; have like outcomes" in report([tmp_path / "old"]).read_text()
    after = command(job, tmp_path / "old")
    if command is run_here:
        with pytest.raises(InputError, match="'patient_id'"):
            run_here(tmp_path / "old/study.yaml", tmp_path / "new")
        assert run_here(tmp_path / "old/study.yaml", tmp_path / "old")["test"] == before["test"]
    assert (after["test"], after["mode"]) == (before["test"], "max")
    assert any("'patient_id'" in note for note in after["notes"])


@since_format_3
def test_old_exports_and_scripts_keep_their_split_and_new_ones_spell_it_out(project):
    config = yaml.safe_load(Path("exported.yaml").read_text()) | {"data": {"path": str(LEAKING), "labels": ["y"]}}
    config |= {"objective": "auc", "metric": {"name": higher}}
    in_a_script = {key: config[key] for key in ("data", "model", "metric", "objective", "seed")}
    assert build_problem(config, "cpu").mode == build_problem(in_a_script, "cpu").mode == "max"
    with pytest.raises(InputError, match="'patient_id'"):
        build_problem(config | {"format": 4}, "cpu")
    with pytest.raises(InputError, match="'patient_id'"):  # one that is written by hand, with an export's other keys
        build_problem(config | {"model": "linear"}, "cpu")
    run_here(read_study("study.yaml", ["budget.trials=1"]), "new")
    assert [export(name)[0]["data"]["checks"] for name in ("study", "new")] == ["note", "enforce"]
