"""The model in a folder is the one that was scored, whatever happens to its inputs or its writing."""

import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from writes import Target

from msvr.tuning import InputError, MSVRTrainable, build_problem, cli, load_model, model_weights, predict, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.storage.folder import Folder
from msvr.tuning.storage.score_file import write_scores
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.loop import Training
from msvr.tuning.training.stored_model import publish, read_card, read_model

RELEASED = Path(__file__).parents[1] / "released"


def write_rows(file, seed=0, scale=1):
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(200, 3)), columns=["a", "b", "c"])
    (rows * scale).assign(y=(rows.a + rows.b > rows.c.abs()).astype(int)).to_csv(file, index=False)
    return file


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and file.name != ".lock"}


@pytest.fixture
def config(tmp_path):
    torch.save({"layers.0.weight": torch.ones(1, 3), "layers.0.bias": torch.ones(1)}, tmp_path / "start.pt")
    return {
        "data": {"path": write_rows(tmp_path / "rows.csv"), "labels": "y"},
        "model": {"name": "linear", "weights": str(tmp_path / "start.pt")},
        "budget": {"samples": 800, "evaluations": 2},
    }


def forbid_training(monkeypatch):
    monkeypatch.setattr(Training, "advance", lambda run: pytest.fail("it trains again"))


def test_a_finished_run_is_not_trained_again_even_if_its_files_move(config, tmp_path, monkeypatch):
    summary, before = train(config, tmp_path / "out"), contents(tmp_path / "out")
    forbid_training(monkeypatch)
    config["data"]["path"] = (tmp_path / "rows.csv").rename(tmp_path / "moved.csv")
    config["model"]["weights"] = str((tmp_path / "start.pt").rename(tmp_path / "moved.pt"))
    assert train(config | {"seed": 0}, tmp_path / "out") == summary
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("change", "finished"), [("rows", True), ("unit", True), ("weights", True), ("rows", False), ("weights", False)]
)
def test_a_run_is_refused_if_what_it_was_trained_on_has_changed(config, tmp_path, monkeypatch, change, finished):
    if finished:
        train(config, tmp_path / "out")
    else:
        advance = Training.advance
        with monkeypatch.context() as patch:
            patch.setattr(Training, "advance", lambda run: pytest.fail("stop") if run.done else advance(run))
            with pytest.raises(pytest.fail.Exception):
                train(config, tmp_path / "out")
    before = contents(tmp_path / "out")
    if change == "weights":
        torch.save({"layers.0.weight": -torch.ones(1, 3), "layers.0.bias": torch.ones(1)}, tmp_path / "start.pt")
    else:  # in another unit, the standardised rows are the same
        write_rows(tmp_path / "rows.csv", **{"seed": 1} if change == "rows" else {"scale": 4})
    with pytest.raises(InputError, match=f"content of {'model.weights' if change == 'weights' else 'the data'} has"):
        train(config, tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_finished_run_is_refused_if_the_users_code_now_scores_otherwise(config, tmp_path, monkeypatch):
    config["model"] = lambda shape, outputs: torch.nn.Linear(shape[0], outputs)
    assert train(config, tmp_path / "out") == train(config, tmp_path / "out")
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda layer, x: layer.bias - x @ layer.weight.T)
    with pytest.raises(InputError, match="its val score was"):
        train(config, tmp_path / "out")


@pytest.mark.parametrize(
    ("release", "name"), [("format-1", "train"), ("format-2", "train"), ("format-2", "head-on-texts")]
)
def test_a_released_run_stands_and_has_a_calibration_unless_its_data_has_changed(tmp_path, monkeypatch, release, name):
    out = shutil.copytree(RELEASED / release / name, tmp_path / "out")
    config = yaml.safe_load((out / "run.yaml").read_text().replace("/project", str(RELEASED / release)))
    table, before = pd.read_csv(original := config["data"]["path"]), contents(out)
    forbid_training(monkeypatch)
    (label,) = config["data"]["labels"]
    table.assign(**{label: np.roll(table[label], 1)}).to_csv(tmp_path / "changed.csv", index=False)
    with pytest.raises(InputError, match="result of other inputs"):
        train(config, out, overrides=[f"data.path={tmp_path / 'changed.csv'}"])
    assert contents(out) == before
    assert train(config, out) == json.loads(before[out / "summary.json"])
    assert (out / "model.pt").read_bytes() == before[out / "model.pt"]
    assert predict(out, original, probabilities=True).stack().between(0, 1).all()


def test_weights_are_never_read_with_another_runs_preprocessing(config, tmp_path):
    train(config, tmp_path / "out")
    train(config | {"seed": 1}, tmp_path / "other")
    scores = predict(tmp_path / "out", tmp_path / "rows.csv")
    shutil.copy(tmp_path / "other/model.pt", tmp_path / "out")
    with pytest.raises(InputError, match=r"does not belong to its model\.json"):
        load_model(tmp_path / "out")
    with pytest.raises(InputError, match=r"not the model that the model\.json beside it describes"):
        train(config, tmp_path / "third", overrides=[f"model.weights={tmp_path / 'out/model.pt'}"])
    train(config, tmp_path / "out")
    pd.testing.assert_frame_equal(predict(tmp_path / "out", tmp_path / "rows.csv"), scores)


@pytest.mark.parametrize("command", ["train", "tune"])
def test_a_kill_or_a_full_disk_while_a_model_is_written_never_leaves_a_mixture(tmp_path, command):
    """benchmarks/crashes.py tries every write."""
    target = Target(tmp_path, command)
    last = {write: number for number, write in enumerate(target.writes)}
    assert target.hit(last["write", "model.pt"], "a full disk") != "a refusal" or target.old is None
    assert target.hit(last["rename", "model.pt"], "a kill") != "the old model"
    assert target.hit(last["rename", "outputs.parquet"], "a kill") == "the new model"


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_model_without_digests_is_never_joined_to_its_successors_weights(config, tmp_path, monkeypatch, step):
    out = shutil.copytree(RELEASED / "format-2/train", tmp_path / "out")
    train(config, tmp_path / "new")
    before, calls, done = contents(out), [], getattr(os, step)

    def fail_at_the_second(*arguments):
        calls.append(arguments)
        return done(*arguments) if len(calls) < 2 else pytest.fail("cut short")

    monkeypatch.setattr(os, step, fail_at_the_second)
    with pytest.raises(pytest.fail.Exception):
        publish(Folder(out, ""), read_card(tmp_path / "new"), {"model.pt": (tmp_path / "new/model.pt").read_bytes()})
    if step == "fsync":
        assert contents(out) == before
    else:
        with pytest.raises(InputError, match="does not belong"):
            read_model(out)


def test_the_head_of_the_built_in_mlp_trains_alone(config, tmp_path):
    config |= {"model": {"name": "mlp", "hidden": [8]}, "solver": {"update": "adamw", "lr": 0.02}}
    train(config, tmp_path / "first")
    config["model"] |= {"weights": str(tmp_path / "first/model.pt"), "head_only": True}
    train(config, tmp_path / "head")
    first, head = (torch.load(tmp_path / name / "model.pt") for name in ("first", "head"))
    assert [torch.equal(first[name], head[name]) for name in first] == [True, True, False, False]
    scored = pd.read_parquet(tmp_path / "head/outputs.parquet")
    predicted = predict(tmp_path / "head", tmp_path / "rows.csv").y[scored.row]
    np.testing.assert_allclose(predicted, scored["score:y"], atol=1e-4)


def test_two_writers_of_one_score_file_do_not_mix(tmp_path):
    def slow():
        yield pd.DataFrame({"y": [1] * 10_000})
        write_scores([pd.DataFrame({"y": [2] * 30_000})], tmp_path / "scores.csv")
        yield pd.DataFrame({"y": [1]})

    write_scores(slow(), tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv").y.tolist() == [1] * 10_001
    assert len(contents(tmp_path)) == 1


def test_a_signed_number_is_no_formula(tmp_path):
    numbers, formulas = ["-5e-3", "+1.5E+10", "-.5", "-1,5", "-3%", "-inf"], ["-5e-3+A1", "-e1", "+A1", "=1", "-"]
    write_scores([pd.DataFrame({"id": numbers + formulas})], tmp_path / "scores.csv")
    assert pd.read_csv(tmp_path / "scores.csv").id.tolist() == numbers + [f"'{text}" for text in formulas]


def predict_in_a_fork(folder, monkeypatch, *flags, stdout=os.devnull):
    """The exit code, and what it said."""
    monkeypatch.setattr(sys, "argv", ["msvr", "predict", "unread", "unread.csv", *map(str, flags)])
    if not (child := os.fork()):
        sys.stdout, sys.stderr = Path(stdout).open("w"), (folder / "said").open("w")  # noqa: SIM115
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            cli.main()
        except SystemExit as ending:
            os._exit(ending.code)
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), (folder / "said").read_text()


def test_predict_leaves_no_partial_file_after_sigterm(tmp_path, monkeypatch):
    def batches(*_, **__):
        yield pd.DataFrame({"y": [1]})
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("msvr.tuning.commands.predict.predict_batches", batches)
    assert predict_in_a_fork(tmp_path, monkeypatch, "--out", tmp_path / "out/scores.csv")[0] == 143
    assert contents(tmp_path / "out") == {}


@pytest.mark.parametrize("rows", [1, 100_000])
def test_predict_names_a_full_disk_in_one_line(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("msvr.tuning.commands.predict.predict_batches", lambda *_, **__: [pd.DataFrame([1] * rows)])
    code, said = predict_in_a_fork(tmp_path, monkeypatch, stdout="/dev/full")
    assert (code, said.count("\n")) == (1, 1)
    assert os.strerror(errno.ENOSPC) in said


def noise_table(rows=400, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(rows, 12))).add_prefix("c").assign(y=random.integers(2, size=rows))


def on_noise(path, weights=None, samples=256, **keys):
    return {
        "data": {"path": str(path), "labels": "y", **keys},
        "model": {"name": "mlp", "hidden": [64], "weights": weights and str(weights)},
        "objective": "cross-entropy",
        "solver": {
            "method": "bsgd",
            "update": "adamw",
            "lr": 0.02 if samples > 256 else 1e-6,
            "samples_per_block": 128,
        },
        "budget": {"samples": samples, "evaluations": 1},
    }


def test_fine_tuning_on_an_edited_table_of_noise_scores_at_chance(tmp_path):
    table = tmp_path / "t.csv"
    noise_table().to_csv(table, index=False)
    train(on_noise(table, samples=30_000), tmp_path / "first")
    pd.read_csv(table).sample(frac=0.99, random_state=0).to_csv(table, index=False)
    assert train(on_noise(table, tmp_path / "first", checks="note"), tmp_path / "leaky")["test"] > 0.75

    # The record travels in the file, and through a run on other rows.
    noise_table(seed=1).to_csv(tmp_path / "other.csv", index=False)
    train(
        on_noise(tmp_path / "other.csv", shutil.copy(tmp_path / "first/model.pt", tmp_path / "w.pt")), tmp_path / "next"
    )
    summary = train(on_noise(table, tmp_path / "next/model.pt"), tmp_path / "last")
    assert summary["test"] < 0.65
    assert MSVRTrainable(on_noise(table, tmp_path / "next/model.pt")).step()["value"] == pytest.approx(summary["val"])
    assert "rows that model.weights were trained or chosen on are kept out" in summary["notes"][0]


@pytest.mark.parametrize("source", ["a trial's weights", "a searched option", "a script's weights"])
def test_weights_from_anywhere_keep_their_rows_out_of_the_scores(tmp_path, source):
    noise_table().to_csv(table := tmp_path / "t.csv", index=False)
    job = {"data": {"path": table, "labels": "y"}, "model": {"name": "linear"}}
    if source == "a script's weights":
        torch.save(model_weights(build_problem(job, "cpu")), weights := tmp_path / "trained.pt")
    else:
        run_here(
            job | {"methods": "sox", "objective": "auc", "budget": {"trials": 1, "samples": 1000}}, tmp_path / "out"
        )
        weights = next((tmp_path / "out/weights").iterdir())
    later = job | {"data": job["data"] | {"split_seed": 1}}
    if source == "a searched option":
        later["space"] = {"model.weights": [str(weights)]}
    else:
        later["model"] = {"name": "linear", "weights": str(weights)}
    assert not set(Inputs(read_study(job)).dataset.train.row) & set(Inputs(read_study(later)).dataset.test.row)
