"""What a study does with the keys that it leaves out, and what it says of its result."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from commands import TINY, in_process
from plans import notes_of, space_of
from sklearn.metrics import roc_auc_score

from msvr.algorithms.monitor import score
from msvr.datasets.load import load_dataset
from msvr.datasets.spec import DataConfig
from msvr.tuning import InputError, Model, Study, export, load, predict, train
from msvr.tuning.commands.loops import as_loop
from msvr.tuning.commands.results import show
from msvr.tuning.commands.scripts import as_script
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config import RunConfig
from msvr.tuning.search.grids import grid
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.loop import Training

BUDGET = {"trials": 24, "samples": 8000}
SMALL = {"name": "mlp", "hidden": [16]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "rows.csv"
    frame = pd.DataFrame(random.normal(size=(600, 4))).add_prefix("x")
    noise = random.normal(size=(2, 600))
    frame.assign(easy=frame.x0 + noise[0] / 2 > 0, hard=frame.x1 + 2 * noise[1] > 1).to_csv(path, index=False)
    return {"path": str(path), "labels": ["easy", "hard"]}


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    run_here({"data": data, "model": SMALL, "budget": BUDGET}, out := tmp_path_factory.mktemp("default"))
    return out


def test_the_baseline_races_and_the_result_says_whether_the_objective_paid(folder):
    record = load(folder)
    trials, finding = record.trials.set_index("trial"), record.summary["baseline"]
    assert set(trials.query("objective == 'auc'").method) == {"bsgd", "sox", "msvr-v1"}
    plain = trials.query("objective == 'cross-entropy'")
    assert set(plain.method) == {"bsgd"}
    assert plain[["beta", "gamma_scale", "warm_start"]].isna().all().all()
    assert set(trials.blocks_per_step) == {2}
    assert record.summary["best_trial"] in (finding["trial"], finding["baseline_trial"])
    low, high = finding["interval"]
    assert low < finding["test"] - finding["baseline_test"] < high
    assert finding["paid"] is None  # both objectives learn this table equally well
    assert finding["baseline_trials"] == len(plain)
    shown = in_process("tune", folder / "study.yaml", "--out", folder).stdout
    assert finding["sentence"] in " ".join(shown.split())
    assert "95% interval" in shown
    assert load(folder).study == record.study


def test_every_default_is_spelled_out(folder):
    study, (config,) = load(folder).study, export(folder)
    assert (study["data"]["numbers"], study["search"]["keep"], study["rules"]) == (
        "robust",
        "best",
        ["cosine-sqrt", "stagewise"],
    )
    assert {"model.dropout", "objective.margin", "weight_decay", "warm_start"} <= study["space"].keys()
    assert (config["data"]["numbers"], config["budget"]["keep"], config["solver"]["update"]) == (
        "robust",
        "best",
        "adamw",
    )


def test_the_test_score_has_each_task_and_an_interval(folder, data):
    summary, frame = load(folder).summary, pd.read_csv(data["path"])
    rows = frame.iloc[load_dataset(DataConfig(**data)).test.row]
    y, h = rows[["easy", "hard"]].to_numpy(), predict(folder, rows).to_numpy()
    assert list(summary["tasks"].values()) == pytest.approx(roc_auc_score(y, h, average=None))
    resamples = np.random.default_rng(0).integers(len(y), size=(300, len(y)))
    expected = np.quantile([roc_auc_score(y[each], h[each]) for each in resamples], [0.025, 0.975])
    assert summary["test_interval"] == pytest.approx(expected, abs=0.02)


def test_the_interval_counts_subjects_and_not_their_repeats(data, tmp_path):
    frame = pd.read_csv(data["path"])[:200].reset_index(names="person")
    run = {"solver": {"update": "adamw"}, "budget": {"samples": 2000}, "model": "linear"}
    widths = []
    for copies in (1, 9):
        table = {"table": pd.concat([frame] * copies), "labels": "hard", "split_by": "person"}
        widths.append(np.diff(train(run | {"data": table}, tmp_path / str(copies))["test_interval"])[0])
    assert widths[1] > 0.6 * widths[0]


def test_one_evaluation_counts_in_every_table(folder):
    record = load(folder)
    trials, values = record.trials.set_index("trial"), record.steps.groupby("trial").value
    pd.testing.assert_series_equal(trials.value, values.max())
    assert trials.kept_evaluation.tolist() == record.steps.evaluation[values.idxmax()].tolist()
    assert (values.max() > values.last()).any()


@pytest.fixture
def overfitting(data):
    solver = {"method": "sox", "update": "adamw", "lr": 0.05, "blocks_per_step": 2, "warm_start": 0.25}
    return {"data": data | {"numbers": "bins"}, "solver": solver, "budget": {"samples": 16_000, "keep": "best"}}


def test_a_run_keeps_its_best_model_and_its_scripts_do_too(overfitting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary, values = train(overfitting, "best"), pd.read_parquet("best/steps.parquet").value
    assert summary["val"] == values.max() > values.iloc[-1] + 0.01
    assert train(overfitting | {"budget": {"samples": 16_000}}, "last")["val"] == values.iloc[-1]
    (tmp_path / "script.py").write_text(as_script(overfitting))
    assert score(runpy.run_path("script.py")["problem"], "val") == pytest.approx(summary["val"])
    torch.testing.assert_close(torch.load("trained.pt"), torch.load("best/model.pt"))
    (tmp_path / "loop.py").write_text(as_loop(overfitting, RunConfig.model_validate(overfitting)))
    assert score(runpy.run_path("loop.py")["problem"], "val") == pytest.approx(summary["val"], abs=0.005)


def test_the_best_model_survives_a_checkpoint(overfitting):
    run = RunConfig.model_validate(overfitting)
    first, second = (Training({0: run}, Inputs(run), torch.device("cpu")) for _ in range(2))
    for _ in range(6):
        first.advance()
    second.restore(first.checkpoint())
    for training in (first, second, first, second):
        training.advance()
    assert first.weights(0) == second.weights(0)


@pytest.mark.parametrize(
    ("more", "objectives"),
    [
        ({"metric": "ap"}, ["ap", "cross-entropy"]),
        ({"metric": {"name": "pauc", "max_fpr": 0.3}}, ["pauc", "cross-entropy"]),
        ({"metric": "objective"}, ["auc"]),
        ({"compare": {"by": "method"}}, ["auc"]),
        ({"compare": {"by": "objective"}}, ["auc", "cross-entropy"]),
        ({"record": {"format": 1}}, ["auc", "cross-entropy"]),  # an old study.yaml brings no defaults along
    ],
)
def test_the_objective_fits_the_metric(data, more, objectives):
    space = space_of({"data": data, **more})
    assert [objective.name for objective in space.study.objectives] == objectives
    assert space.problem.max_fpr == (0.3 if "pauc" in objectives else 0.1)


def test_an_option_that_is_given_is_not_searched(data):
    assert "model.dropout" in space_of(Study(data=data, model=Model(name="mlp", hidden=[4]))).study.space
    given = {"data": data, "model": {"name": "mlp", "dropout": 0.0}, "objective": {"name": "auc", "margin": 1.0}}
    assert space_of(given).study.space == space_of(Study(**given)).study.space == {}


def test_what_a_released_study_file_named_still_acts(data):
    start = {"method": "sox", "rule": "theorem", "update": "adam", "blocks_per_step": 1, "lr": 0.001, "offset": 0.2}
    content = {"data": data, "search": {"start": [start]}, "space": {"stages": [2, 3]}}
    assert space_of(content).given(start).pins.items() >= start.items()
    assert notes_of(content) == []


def test_cross_entropy_searches_only_what_acts(data):
    space = space_of({"data": data, "objective": "cross-entropy", "methods": ["sox", "msvr-v1", "msvr-v2"]})
    assert {head["method"] for head in space.heads()} == {"sox", "msvr-v2"}
    assert not {"beta", "gamma_scale", "warm_start"} & dict(space.domains()).keys()
    assert (
        "space.beta has no effect" in notes_of({"data": data, "objective": "cross-entropy", "space": {"beta": 0.3}})[0]
    )


def test_a_comparison_on_rows_covers_their_luck(data, tmp_path):
    study = {"data": data, "model": "linear", "methods": ["sox", "bsgd"], "compare": {"seeds": 3}}
    summary = run_here(study | {"budget": {"trials": 4, "samples": 8000}}, tmp_path)
    assert 0 < summary["comparison"]["arms"][1]["rows"] < np.diff(summary["test_interval"])[0]
    assert json.dumps(run_here(tmp_path / "study.yaml", tmp_path)["comparison"]) == json.dumps(summary["comparison"])


@pytest.mark.usefixtures("without_reports")
def test_pruning_and_slow_methods_leave_most_of_the_budget_unspent(data, tmp_path):
    run_here({"data": data, "model": "linear", "budget": {"trials": 120, "samples": 8000}}, tmp_path)
    record = load(tmp_path)
    assert record.trials.samples.mean() < 0.4 * 8000
    slow = record.trials.method[lambda method: method.str.startswith("msvr")].value_counts()
    leader = record.trials.set_index("trial").method[record.summary["best_trial"]]
    assert slow.drop(leader, errors="ignore").min() <= 12


@pytest.mark.parametrize(
    "more",
    [
        {"metric": "ap", "space": {"blocks_per_step": [16]}},
        {"metric": "ap", "search": {"start": [{"blocks_per_step": 16}]}},
        {"metric": "pauc", "shapes": [[16, 32], [32, 64]]},
        {"metric": "worst-group-accuracy", "space": {"objective.margin": [0.5, 1]}},
        {"objective": "cross-entropy", "search": {"start": [{"method": "sox", "lr": 0.01, "beta": 0.1}]}},
        {"objective": "cross-entropy", "methods": ["sox", "msvr-v1"], "search": {"start": [{"method": "msvr-v1"}]}},
        {"objective": "cross-entropy", "space": {"beta": [0.1, 0.2]}, "compare": {"by": "beta", "seeds": 2}},
        {"objective": ["auc", "pauc"]},
    ],
)
def test_a_study_with_settings_of_its_own_runs_and_reopens(data, more, tmp_path):
    grouped = {"labels": "hard", "group": "easy"} if more.get("metric") == "worst-group-accuracy" else {}
    study = {
        "data": data | grouped,
        "model": "linear",
        "budget": {"trials": 3, "samples": 4000, "evaluations": 1},
    } | more
    summary = run_here(study, tmp_path)
    assert summary["trials"]["failed"] == 0
    assert run_here(tmp_path / "study.yaml", tmp_path)["val"] == summary["val"]


def test_saved_weights_get_the_numbers_that_they_were_trained_with(folder, data, tmp_path):
    study = {"data": data, "model": SMALL | {"weights": str(folder / "model.pt")}, "space": {"lr": 1e-9}}
    summary = run_here(study | {"budget": BUDGET | {"trials": 1}}, tmp_path)
    assert load(tmp_path).study["data"]["numbers"] == "robust"
    assert summary["val"] == pytest.approx(load(folder).summary["val"], abs=1e-4)


def test_train_leaves_a_studys_folder_alone(folder, overfitting, tmp_path):
    out = shutil.copytree(folder, tmp_path / "study")
    (out / "run.yaml").write_text("seed: 1")
    with pytest.raises(InputError, match="holds a study"):
        train(overfitting, out)


def test_a_default_study_guards_its_methods_and_searches_the_schedule(folder):
    trials, steps = load(folder).trials, load(folder).steps
    assert trials.guards.dropna().all()
    assert set(trials.method[trials.guards.notna()]) == {"msvr-v1"}
    assert set(trials.rule) == {"cosine-sqrt", "stagewise"}
    assert set(trials.batch_growth.dropna()) == {1, 2}
    grown = steps.groupby("trial").batch.agg(lambda batch: batch.iloc[-1] > batch.iloc[0])
    complete = trials[trials.state == "complete"].set_index("trial")
    assert not grown[complete.index[complete.batch_growth != 2]].any()
    assert "guards" not in space_of(TINY).filled(1).space


def test_the_terminal_and_the_report_name_the_winning_schedule_and_how_the_others_fared(folder, capsys):
    record = load(folder)
    show(folder)
    rule = record.trials.set_index("trial").rule[record.summary["best_trial"]]
    cosine = record.trials.query("rule == 'cosine-sqrt'")
    for text in (capsys.readouterr().out, (folder / "report.html").read_text()):
        assert f"the rule {rule}" in text or "that of its warm start" in text
        table = text[text.index("rial of each schedule") :]
        assert "stagewise, growing batch" in table
        assert f"{cosine.own_value[cosine.state == 'complete'].max():.5g}" in table


def test_a_grid_is_not_multiplied_by_the_default_rules(data):
    space = space_of({"data": data, "objective": "auc", "methods": "sox", "search": {"sampler": "grid"}})
    assert {point["rule"] for point in grid(space, {}, 0)} == {"cosine-sqrt"}


def test_a_start_that_would_eat_the_budget_is_made_lazy(tmp_path, capsys):
    content = {"data": {"name": "planted"}, "methods": "sox", "budget": {"trials": 1, "samples": 8000}}
    run_here(content | {"space": {"samples_per_block": 16}}, tmp_path / "lazy")
    assert "space.start is set to lazy" in capsys.readouterr().err
    assert export(tmp_path / "lazy")[0]["solver"]["start"] == "lazy"
    run_here(content | {"space": {"samples_per_block": 16, "blocks_per_step": 5, "start": "pass"}}, tmp_path / "pass")
    gaps = np.diff([3200, *load(tmp_path / "pass").steps.samples])  # the start takes 3,200 samples, and a step 80
    assert gaps.max() - gaps.min() <= 80
