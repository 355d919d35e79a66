"""Studies from Python: data frames, functions and callbacks. And their results as a plain loop."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import own_code
import pandas as pd
import pytest
from commands import TINY, msvr
from sklearn.metrics import brier_score_loss
from torch import nn

from msvr.datasets.spec import DataError
from msvr.tuning import InputError, Study, export, load, predict, train
from msvr.tuning.commands.loops import export_loop
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study

BUDGET = {"trials": 4, "samples": 4000, "evaluations": 2}

pytestmark = pytest.mark.usefixtures("without_reports")


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.normal(40, 10, 400), "plan": pd.Categorical(random.choice(["a", "b"], 400))})
    risk = table.age + 10 * (table.plan == "b") + random.normal(0, 3, 400)
    table = table.assign(left=risk > 55, months=np.exp(-risk / 10), site=random.choice(["n", "s"], 400))
    return table.set_index(np.arange(400)[::-1] * 2)


def on(frame, **keys):
    return {"data": {"table": frame, "labels": ["left"], "drop": ["months"]}, "budget": BUDGET} | keys


def test_a_data_frame_is_saved_so_that_the_study_resumes_exports_and_predicts(frame, tmp_path):
    out, untouched = tmp_path / "study", frame.copy()
    summary = run_here(Study(**on(frame, search={"pack": 1})), out)
    assert run_here(read_study(out / "study.yaml", ["budget.trials=5"]), out)["status"] == "finished"
    assert sum(run_here(on(frame, budget=BUDGET | {"trials": 6}, search={"pack": 1}), out)["trials"].values()) == 6
    assert train(export(out)[0], tmp_path / "run")["val"] == load(out).summary["val"] >= summary["val"]

    scores = predict(out, frame[["site", "plan", "age"]])
    assert scores.index.equals(frame.index)
    np.testing.assert_array_equal(scores, predict(out, out / "table.parquet"))
    pd.testing.assert_frame_equal(frame, untouched)

    saved = (out / "table.parquet").read_bytes()
    with pytest.raises(InputError, match="the content of the data has changed"):
        run_here(on(frame[1:], search={"pack": 1}), out)
    assert (out / "table.parquet").read_bytes() == saved


def test_train_takes_a_data_frame_with_mixed_and_unnamed_columns(frame, tmp_path):
    odd = pd.DataFrame({0: frame.age.astype(object).where(frame.age > 25, "NA"), 1: frame.left})
    config = {"data": {"table": odd, "labels": [1]}, "solver": {"update": "adamw"}, "budget": {"samples": 4000}}
    assert (
        train(config, tmp_path / "first")["val"] == train(tmp_path / "first/run.yaml", tmp_path / "again")["val"] > 0.8
    )


def test_a_bad_table_is_named_and_nothing_is_written(frame, tmp_path):
    for table, message in (
        (frame.drop(columns="left"), "data.table has no column 'left'"),
        (frame[["age", "age", "left"]], "several columns named 'age'"),
        (frame.to_numpy(), "must be a data frame, not a ndarray"),
    ):
        with pytest.raises(DataError, match=message):
            run_here(on(table), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def network(shape, outputs, width=4):
    return nn.Sequential(nn.Linear(shape[0], width), nn.Tanh(), nn.Linear(width, outputs))


def test_functions_serve_as_model_and_metric(frame, tmp_path, capsys):
    def brier(outputs, outcomes):
        return brier_score_loss(outcomes[:, 0], outputs[:, 0].sigmoid())

    metric = {"name": brier, "mode": "min"}
    for width in (3, 5):
        summary = run_here(on(frame, model=partial(network, width=width), metric=metric), tmp_path / str(width))
        assert summary["val"] == load(tmp_path / str(width)).trials.query("state == 'complete'").value.min() < 0.25
    first = predict(tmp_path / "3", frame)  # each has kept its own function
    assert export(tmp_path / "3")[0]["model"]["name"].startswith("__main__:network_")
    assert "the export holds only the name of __main__:network_" in capsys.readouterr().err

    elsewhere = "predict", tmp_path / "3", tmp_path / "3/table.parquet"
    assert "lived only in the notebook" in msvr(*elsewhere, code=2).stderr
    pd.testing.assert_frame_equal(predict(tmp_path / "3", frame, model=lambda *size: network(*size, 3)), first)


def test_a_function_of_a_module_is_named_by_it_and_a_survival_metric_gets_the_times(frame, tmp_path):
    study = read_study({"problem": own_code.sized})
    assert (study.problem.name, study.imports) == ("own_code:sized", Path(own_code.__file__).parent)
    data = {"table": frame.assign(months=frame.months + 1000), "time": "months", "event": "left"}
    summary = run_here(
        {"data": data, "metric": {"name": lambda _, outcomes: outcomes[:, 0].mean(), "mode": "max"}, "budget": BUDGET},
        tmp_path,
    )
    assert 1000 < summary["val"] < 1001


def test_functions_that_differ_only_in_a_layer_get_different_names():
    models = [partial(network, activation=nn.LeakyReLU(slope)) for slope in (0.1, 0.5, 0.1)]
    first, second, again = (read_study({"data": {"name": "digits"}, "model": model}).model.name for model in models)
    assert first == again != second


def test_what_is_no_such_function_is_refused(frame, tmp_path):
    with pytest.raises(InputError, match="a function that builds the Linear"):
        run_here(on(frame, model=nn.Linear(4, 1)), tmp_path)
    with pytest.raises(InputError, match="must return one number"):
        run_here(on(frame, metric={"name": lambda outputs, outcomes: outputs, "mode": "max"}), tmp_path)


def test_callbacks_hear_every_evaluation_and_end_and_cannot_harm_the_study(tmp_path, capsys):
    events = []
    run_here(TINY, tmp_path, callbacks=[lambda event: event["settings"].clear() or 1 / 0, events.append])
    record, heard = load(tmp_path), pd.DataFrame(events)
    for event, table in (("evaluation", record.steps), ("trial_end", record.trials)):
        rows = heard[heard.event == event].sort_values("trial", kind="stable")
        np.testing.assert_array_equal(rows[["trial", "value"]], table[["trial", "value"]])
    assert heard.groupby("trial").event.last().eq("trial_end").all()
    assert events[0]["settings"]["lr"] == record.trials.lr[0]
    assert capsys.readouterr().err.count("a callback raised ZeroDivisionError") == 1


@pytest.mark.parametrize("objective", ["auc", "ap", "pauc", "cox", "group-dro", "cross-entropy"])
def test_an_exported_loop_trains_about_as_well_as_its_trial(frame, tmp_path, monkeypatch, capsys, objective):
    outcomes = {"time": "months", "event": "left"} if objective == "cox" else {"labels": "left", "drop": "months"}
    space = {
        "update": "adamw",
        "warmup": 0.1,
        "warm_start": 0,
        "lr": 0.01,
        "start": "lazy",
        "order": ["before", "each"],
    }
    space |= {"alpha": 0.6} | ({"objective.temperature": 1.0} if objective in ("pauc", "group-dro") else {})
    study = {"data": {"table": frame, "group": "site", **outcomes}, "objective": objective, "space": space}
    study |= {"methods": "msvr-v2", "rules": ["anneal", "theorem"], "budget": BUDGET | {"trials": 2, "samples": 8000}}
    study |= {"rules": "anneal"} if objective == "group-dro" else {}  # `theorem` is steep in its few steps
    summary = run_here(study, tmp_path / "study")
    (tmp_path / "loop.py").write_text(export_loop(tmp_path / "study"))
    monkeypatch.chdir(tmp_path)
    optimizer = runpy.run_path("loop.py")["optimizer"]
    assert float(capsys.readouterr().out.split()[2]) == pytest.approx(summary["val"], abs=0.005)
    steps = load(tmp_path / "study").steps.query(f"trial == {summary['best_trial']}").iloc[-1]
    assert optimizer.t == steps.step
    assert optimizer.schedule.rates(optimizer.t - 1) == pytest.approx(tuple(steps[["lr", "alpha", "beta"]]))


def test_a_loop_is_of_the_best_trial_that_a_loop_can_run(frame, tmp_path):
    run_here(on(frame, methods=["msvr-v3", "sox"]), tmp_path / "both")
    assert "'method': 'sox'" in msvr("export", tmp_path / "both", "--format", "loop").stdout
    with pytest.raises(InputError, match="cannot run a -v3 method"):
        export_loop(tmp_path / "both", method="msvr-v3")
    run_here(TINY, tmp_path / "planted")
    with pytest.raises(InputError, match="needs a model on rows of data"):
        export_loop(tmp_path / "planted")
