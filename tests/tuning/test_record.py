"""Whole studies without Ray: what they record, export and predict."""

import io
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from commands import TINY, in_process, write_yaml
from sklearn.metrics import roc_auc_score

from msvr.algorithms import SettingError
from msvr.tuning import InputError, StudyError, export, load, load_model, predict, train
from msvr.tuning.commands.scripts import as_script
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import config_file
from msvr.tuning.record.journal import NAME as JOURNAL

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    """A finished study on a table with a rare label, a category and missing values."""
    folder, random = tmp_path_factory.mktemp("churn"), np.random.default_rng(0)
    table = pd.DataFrame({"age": random.normal(40, 10, 800).round(), "plan": random.choice(["a", "b", "c"], 800)})
    table["=left"] = np.where(table.age + 15 * (table.plan == "b") + random.normal(0, 3, 800) > 62, "yes", "no")
    table.loc[::50, "age"] = None
    table.to_csv(folder / "churn.csv", index=False)
    study = {
        "data": {"path": "churn.csv", "labels": ["=left"]},
        "objective": ["auc", "ap", "cross-entropy"],
        "methods": ["sox", "msvr-v3"],
        "rules": ["constant", "stagewise"],
        "budget": {"trials": 24, "samples": 8000, "evaluations": 4},
        "space": {"model.hidden": [[4], [4, 4]], "objective.margin": [0.5, 1.0]},
    }
    run_here(write_yaml(folder / "study.yaml", study), folder / "out")
    return folder / "out"


def test_the_tables_agree_with_each_other_and_the_summary(churn):
    record = load(churn)
    trials, steps, summary = record.trials.set_index("trial"), record.steps, record.summary
    assert list(trials.index) == list(range(24))
    assert not steps.duplicated(["trial", "shape", "seed", "step"]).any()
    last = steps.groupby("trial").last()
    assert steps.groupby("trial").value.max().tolist() == trials.value.tolist()
    assert last.samples.tolist() == trials.samples.tolist()
    assert trials.samples.max() <= 8000
    assert {
        state: count for state, count in summary["trials"].items() if count
    } == trials.state.value_counts().to_dict()
    assert summary["val"] == trials.value[summary["best_trial"]] == trials[trials.state == "complete"].value.max()
    assert summary["test"] > 0.9
    kept = {f"trial-{summary['baseline'][key]}.pt" for key in ("trial", "baseline_trial")}
    assert {path.name for path in (churn / "weights").iterdir()} == kept


def test_each_objective_and_method_is_tried_and_has_typed_columns(churn):
    trials, schema = load(churn).trials, pq.read_schema(churn / "trials.parquet")
    assert len(trials.groupby(["objective", "method"])) == 6
    assert trials[trials.objective == "cross-entropy"]["objective.margin"].isna().all()
    kinds = {name: str(schema.field(name).type) for name in ("lr", "samples_per_block", "stages", "model.hidden")}
    assert kinds == {"lr": "double", "samples_per_block": "int64", "stages": "int64", "model.hidden": "string"}
    assert schema.metadata[b"msvr.format"] == b"4"
    shared = ["objective", "method", "blocks_per_step", "samples_per_block", "model.hidden"]
    assert (trials.groupby("pack")[shared].nunique() == 1).all().all()


def test_optuna_opens_the_journal_with_every_member_as_a_trial(churn, tmp_path):
    backend = optuna.storages.journal.JournalFileBackend(str(shutil.copy(churn / JOURNAL, tmp_path)))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    record = load(churn)
    assert [trial.state.name.lower() for trial in study.trials] == record.trials.state.tolist()
    assert study.best_value == record.summary["val"]


def test_the_folders_study_file_runs_again_as_the_same_study(churn, tmp_path):
    copy = shutil.copytree(churn, tmp_path / "copy")
    assert run_here(copy / "study.yaml", copy)["trials"] == load(churn).summary["trials"]


def test_export_ranks_filters_and_formats(churn):
    record = load(churn)
    assert yaml.safe_load(in_process("export", churn).stdout) == yaml.safe_load((churn / "best.yaml").read_text())
    top = json.loads(in_process("export", churn, "--top", 2, "--format", "json", "--method", "sox").stdout)
    best = record.trials.query("method == 'sox' and state == 'complete'").sort_values(
        ["value", "trial"], ascending=[False, True]
    )
    assert [config["solver"]["lr"] for config in top] == best.lr.head(2).tolist()
    assert Path(top[0]["data"]["path"]).is_absolute()
    with pytest.raises(InputError, match="no complete trial of bsgd"):
        export(churn, method="bsgd")
    with pytest.raises(InputError, match="holds no study"):
        export(churn.parent)


def test_train_and_the_script_repeat_a_packed_winner_up_to_rounding(churn, tmp_path, monkeypatch, capsys):
    (config,), summary = export(churn), load(churn).summary
    again = train(config, tmp_path / "run")
    assert (again["val"], again["test"]) == pytest.approx((summary["val"], summary["test"]), abs=2e-3)
    (tmp_path / "script.py").write_text(as_script(config))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
    runpy.run_path("script.py")
    assert float(capsys.readouterr().out.split()[2]) == pytest.approx(again["val"], abs=1e-6)
    with pytest.raises(InputError, match="result of another config"):
        train(config, tmp_path / "run", overrides=["seed=1"])


def test_predict_needs_no_training_data_and_takes_columns_in_any_order(churn, tmp_path):
    table = pd.read_csv(churn.parent / "churn.csv")
    table[["plan", "age"]].to_parquet(tmp_path / "new.parquet")
    kept = tmp_path / "kept"
    kept.mkdir()
    for name in ("model.pt", "model.json"):
        shutil.copy(churn / name, kept)
    scores = predict(kept, tmp_path / "new.parquet")
    assert roc_auc_score(table["=left"] == "yes", scores["=left"]) > 0.93
    printed = pd.read_csv(io.StringIO(in_process("predict", churn, churn.parent / "churn.csv").stdout))
    assert list(printed) == ["'=left"]  # a spreadsheet must not run it
    np.testing.assert_allclose(printed.iloc[:, 0], scores["=left"], atol=1e-5)
    in_process("predict", churn, tmp_path / "new.parquet", "--out", tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "scores.parquet"), scores)
    assert (
        "would replace"
        in in_process("predict", churn, tmp_path / "new.parquet", "--out", tmp_path / "new.parquet", code=2).stderr
    )


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_a_model_runs_no_code_from_it(churn, tmp_path):
    assert not load_model(churn).training
    shutil.copy(churn / "model.json", tmp_path)
    torch.save({"weight": Payload(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not a plain state dict"):
        load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_run_can_start_from_the_kept_weights(churn, tmp_path):
    (config,) = export(churn)
    sets = [f"model.weights={churn / 'model.pt'}", "solver.lr=1e-12", "model.freeze=layers.0"]
    assert train(config, tmp_path, overrides=sets)["val"] == pytest.approx(load(churn).summary["val"], abs=1e-6)


RUN = {
    "data": TINY["data"],
    "budget": {"samples": 8000},
    "solver": {"rule": "linear", "lr": 0.01, "alpha": 0.3, "beta": 0.3, "blocks_per_step": 2, "samples_per_block": 2},
}


def test_set_moves_a_config_by_its_rule_and_warns_of_caps(tmp_path, capsys):
    train(RUN, tmp_path, overrides=["solver.blocks_per_step=4", "solver.samples_per_block=4"])
    first = pd.read_parquet(tmp_path / "steps.parquet").iloc[0]
    assert first[["lr", "alpha", "beta", "capped"]].tolist() == [0.04, 1, 0.5, "alpha,beta"]
    said = capsys.readouterr().err
    assert "lr 0.04, alpha 1, beta 0.5" in said
    assert "asks for alpha 1.2, which is capped at 1" in said


def test_a_batch_size_left_at_its_default_is_the_reference(tmp_path):
    train(
        RUN | {"solver": {"method": "sox", "rule": "linear", "lr": 0.01}},
        tmp_path,
        overrides=["solver.samples_per_block=8"],
    )
    assert pd.read_parquet(tmp_path / "steps.parquet").lr[0] == 0.0025


def test_a_script_takes_a_budget_written_as_a_power_of_ten():
    assert "samples=4000," in as_script(config_file.override(RUN, ["budget.samples=4e3"]))


def test_an_export_moved_to_another_shape_trains_with_the_values_it_printed(tmp_path, capsys):
    run_here(TINY | {"rules": "sqrt"}, tmp_path / "study")
    (moved,) = export(tmp_path / "study", overrides=["solver.blocks_per_step=16"])
    lr = 2 * export(tmp_path / "study")[0]["solver"]["lr"]
    assert f"lr {lr:.6g}," in capsys.readouterr().err
    train(moved, tmp_path / "run")
    assert pd.read_parquet(tmp_path / "run/steps.parquet").lr[0] == pytest.approx(lr)
    with pytest.raises(SettingError, match="only 20 blocks"):
        export(tmp_path / "study", overrides=["solver.blocks_per_step=21"])


def test_the_target_form_records_its_stages(tmp_path):
    solver = RUN["solver"] | {"rule": "stagewise", "lr": 0.1, "target": {"gap": 0.1, "first_gap": 0.4, "mu": 0.2}}
    train({"data": TINY["data"], "solver": solver}, tmp_path)
    stages = pd.read_parquet(tmp_path / "steps.parquet").groupby("stage").alpha.first()
    assert stages.to_dict() == pytest.approx({0: 0.3, 1: 0.15, 2: 0.075})


def test_a_run_that_diverges_stops_at_once_and_says_so(tmp_path):
    with pytest.raises(StudyError, match="diverged"):
        train(RUN, tmp_path, overrides=["solver.lr=1e9"])
    assert len(pd.read_parquet(tmp_path / "steps.parquet")) == 1
    assert json.loads((tmp_path / "summary.json").read_text())["val"] is None


def test_a_trial_is_scored_across_the_studys_shapes(tmp_path):
    shapes = {"shapes": [[2, 4], [8, 4]], "space": {}, "rules": "linear", "methods": "sox"}
    best = run_here(TINY | shapes, tmp_path)
    last = load(tmp_path).steps.query(f"trial == {best['best_trial']}").groupby("shape").last()
    assert best["val"] == pytest.approx(np.sqrt(last.value.prod()))
    assert last.lr["8x4"] == pytest.approx(4 * last.lr["2x4"])


def test_a_comparison_tunes_equally_and_reruns_on_paired_fresh_seeds(tmp_path):
    rivals = {"methods": ["bsgd", "msvr-v3"], "rules": "constant", "search": {"pruner": "none"}}
    budget = {"trials": 8, "samples": 16_000, "evaluations": 1}
    summary = run_here(TINY | rivals | {"budget": budget, "compare": {"seeds": 4}}, tmp_path)
    record = load(tmp_path)
    assert record.trials.method.value_counts().to_dict() == {"bsgd": 8, "msvr-v3": 8}
    assert record.seeds.groupby("arm").seed.agg(list).tolist() == [[1, 2, 3, 4]] * 2
    assert record.seeds.value.nunique() == 8
    assert summary["comparison"]["winner"] == "msvr-v3"


def test_confirming_names_the_winner_by_its_fresh_seeds(tmp_path):
    summary = run_here(
        TINY | {"methods": "sox", "search": {"confirm": {"top": 3, "seeds": 2}, "pruner": "none"}}, tmp_path
    )
    record = load(tmp_path)
    assert set(record.seeds.trial) == set(record.trials.nsmallest(3, "value").trial)
    assert summary["best_trial"] == np.log(record.seeds.set_index("trial").value).groupby("trial").mean().idxmin()
    assert summary["confirmation"]["leader"] == f"trial {summary['best_trial']}"
    assert record.seeds.test.isna().all()


def test_an_own_problem_is_tuned(tmp_path):
    study = config_file.override(
        config_file.read(EXAMPLES / "own-problem.yaml"), ["budget={trials: 8, samples: 12000}"]
    )
    summary = run_here(study, tmp_path)
    assert load_model(tmp_path).exact_objective().item() == pytest.approx(summary["val"])
    assert summary["val"] < 0.3  # from 1.1 at the start
