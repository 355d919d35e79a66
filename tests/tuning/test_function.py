"""Studies of the user's own training function, in this process. tests/cluster has those on Ray."""

import json
import random
import runpy
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from commands import FUNCTIONS, elsewhere, function_study, in_process  # noqa: F401
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from msvr.tuning import InputError, StudyError, export, keep_state, load, load_model, predict, stop
from msvr.tuning.commands.results import show
from msvr.tuning.commands.tune import run_here
from msvr.tuning.storage.live import LocalLive

EXAMPLES = Path(__file__).parents[2] / "examples"
BOWL = function_study("bowl") | {
    "space": {"x": {"low": 0.0, "high": 1.0}, "width": [1, 2], "fixed": "a"},
    "budget": {"trials": 24},
}

pytestmark = pytest.mark.usefixtures("without_reports", "elsewhere")


@pytest.fixture(scope="module")
def bowl(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("project")):
        run_here(BOWL, out := tmp_path_factory.mktemp("bowl"))
    return out


def test_the_search_finds_the_best_and_prunes_once_it_knows_the_length(bowl):
    record = load(bowl)
    trials, best = record.trials, yaml.safe_load((bowl / "best.yaml").read_text())
    assert (
        best == export(bowl)[0] == {"x": pytest.approx(0.3, abs=0.08), "width": best["width"], "fixed": "a", "seed": 0}
    )
    assert record.summary["val"] == trials.value.min() == list(runpy.run_path(FUNCTIONS)["bowl"](best))[-1]["error"]
    lengths = record.steps.groupby("trial").size()
    assert set(lengths[trials.state == "complete"]) == {8}
    assert set(lengths[trials.state == "pruned"]) <= {1, 2, 4}
    assert (trials.state == "pruned").sum() >= 8
    assert (trials.x.dtype, trials.width.dtype) == ("float64", "int64")


def test_other_numbers_reach_the_table_and_tensorboard(bowl):
    steps = load(bowl).steps.query("trial == 0")
    assert steps["train/loss"].tolist() == pytest.approx((2 * steps.error).tolist())
    assert set(steps["yielded/seconds"]) == {7}
    assert steps.seconds.max() < 7
    assert "note" not in steps
    events = EventAccumulator(str(bowl / "tensorboard/trial-0000")).Reload()
    assert [(each.step, each.value) for each in events.Scalars("error")] == [
        (step, pytest.approx(error)) for step, error in zip(steps.evaluation, steps.error, strict=True)
    ]


def test_the_terminal_shows_the_searched_settings_and_what_does_not_apply(bowl, capsys):
    show(bowl)
    shown = capsys.readouterr().out
    assert ["trial", "error", "x", "width"] in [line.split() for line in shown.splitlines()]
    assert "keeps no model" in shown


def test_what_needs_a_model_is_refused_in_one_line(bowl):
    for call in (lambda: predict(bowl, "rows.csv"), lambda: load_model(bowl), lambda: export(bowl, method="sox")):
        with pytest.raises(InputError, match="is a study of your own function, own_functions:bowl, so"):
            call()
    for form in ("python", "loop"):
        assert len(in_process("export", bowl, "--format", form, code=2).stderr.splitlines()) == 1


def test_its_study_yaml_runs_again_and_an_export_needs_no_table(tmp_path):
    before = run_here(BOWL | {"budget": {"trials": 3}}, tmp_path)
    assert run_here(tmp_path / "study.yaml", tmp_path) | {"seconds": 0} == before | {"seconds": 0}
    whole = export(tmp_path, top=3)
    (tmp_path / "trials.parquet").write_bytes(b"torn")
    assert export(tmp_path, top=3) == whole
    assert export(tmp_path, trial=before["best_trial"]) == whole[:1]


def test_a_fault_fails_its_own_trial_with_the_cause(tmp_path):
    faults = ["raise", "nan", "missing", "exit", "none"]
    summary = run_here(BOWL | {"function": "own_functions:faulty", "space": {"fault": faults}}, tmp_path)
    errors = load(tmp_path).trials.set_index("fault").error
    line = next(n for n, text in enumerate(FUNCTIONS.read_text().split("\n"), 1) if "boom" in text)
    assert errors["raise"] == f"ValueError: boom (own_functions.py, line {line})"
    assert errors["nan"] == "the function yielded nan as error"
    assert errors["missing"] == "the function yielded no number named error; its numbers are eror"
    assert "SystemExit" in errors["exit"]
    assert (summary["val"], summary["trials"]["failed"], summary["trials"]["complete"]) == (0.5, 4, 1)


def test_a_function_may_return_its_number_but_not_nothing(tmp_path):
    few = BOWL | {"budget": {"trials": 2}}
    assert run_here(few | {"function": "own_functions:returning"}, tmp_path / "a")["trials"]["complete"] == 2
    with pytest.raises(
        StudyError, match=r"ended with no numbers; yield them, return them, or give them to tune\.report"
    ):
        run_here(few | {"function": "own_functions:silent"}, tmp_path / "b")


@pytest.mark.parametrize(("keeps", "epochs"), [(True, "012345"), (False, "012012345")])
def test_a_function_that_keeps_its_state_goes_on_exactly_and_any_other_begins_again(keeps, epochs, monkeypatch):
    monkeypatch.setattr(LocalLive, "interval", 0)
    monkeypatch.setattr("msvr.tuning.workloads.function.worker.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("msvr.tuning.workloads.function.worker.CHECKPOINT_RATE", float("inf"))
    study = BOWL | {
        "function": "torch_functions:noisy",
        "space": {"x": 0.1, "keeps": keeps},
        "budget": {"evaluations": 6},
    }
    with pytest.raises(StudyError, match="before `msvr stop`"):
        run_here(study, "cut", callbacks=[lambda event: event["evaluation"] == 3 and stop("cut", wait=False)])
    run_here(study, "cut")
    assert Path("cut/trials/0/trial-output.log").read_text() == "".join(f"epoch {epoch}\n" for epoch in epochs)
    assert Path("cut/trials/0/saved").exists()
    run_here(study, "calm")
    assert load("cut").steps.error.tolist() == load("calm").steps.error.tolist()


def test_a_function_that_is_cut_short_gets_a_warning(tmp_path):
    for evaluations, count in ((3, 1), (8, 0)):
        summary = run_here(BOWL | {"budget": {"trials": 1, "evaluations": evaluations}}, tmp_path / str(count))
        assert sum("yields more than the 3 of budget.evaluations" in each for each in summary["warnings"]) == count
        assert len(load(tmp_path / str(count)).steps) == evaluations


def test_keep_state_must_come_before_the_first_yield(tmp_path):
    with pytest.raises(StudyError, match="before the first yield"):
        run_here(BOWL | {"function": "torch_functions:late", "space": {"x": 1}}, tmp_path)


def test_keep_state_does_nothing_outside_a_study():
    assert keep_state() == 0
    with pytest.raises(InputError, match="not a list"):
        keep_state([])


def test_rivals_are_any_listed_setting_and_are_rerun_on_fresh_seeds(tmp_path, capsys):
    space = {"x": [0.3, 0.9], "width": [1, 500]}
    summary = run_here(BOWL | {"space": space, "compare": {"by": "width", "seeds": 3}}, tmp_path)
    assert [(arm["name"], arm["n"]) for arm in summary["comparison"]["arms"]] == [("width=1", 3), ("width=500", 3)]
    expected = [0.125 + 0.001 + seed / 1e5 for seed in (1, 2, 3)]
    assert load(tmp_path).seeds.query("arm == 'width=1'").value.tolist() == pytest.approx(expected)
    show(tmp_path)
    assert "Best trial of each rival" in capsys.readouterr().out


def test_settings_may_have_the_names_of_our_columns_and_keys(tmp_path):
    names = ["state", "value", "error", "rung", "method", "rule", "objective", "model", "loss", "group", "samples"]
    space = (
        BOWL["space"]
        | {name: [1, [2]] for name in names}
        | {"bounds": [{"low": 1}, {"low": 2}]}
        | {"alpha": {"low": -3, "high": 3}}
    )
    run_here(BOWL | {"space": space, "budget": {"trials": 14}, "search": {"confirm": {"seeds": 2}}}, tmp_path / "a")
    trials = load(tmp_path / "a").trials
    assert set(trials.state) <= {"complete", "pruned"}
    assert set(trials["config/state"]) == set(trials["method"]) == {"1", "[2]"}
    assert trials.alpha.dtype == "int64"
    show(tmp_path / "a")
    run_here(BOWL | {"space": space, "budget": {"trials": 2}, "search": {"learn_from": tmp_path / "a"}}, tmp_path / "b")
    assert json.loads(load(tmp_path / "b").trials.config[0]) in export(tmp_path / "a", top=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": {"name": "digits"}}, "data does not go with function"),
        ({"search": {"pack": 4}}, "packs train several of our own runs"),
        ({"ladder": "auto"}, "cannot tell what makes a function cheaper"),
        ({"ladder": [{"x": 0.5}]}, "rung 0 of the ladder, x: a size is a positive number that is fixed in space"),
        ({"metric": "error"}, "mode: min"),
        ({"space": {}}, "space is missing"),
        ({"space": {"x": [object()]}}, "the record cannot hold"),
        ({"search": {"start": [{"y": 1}]}}, "unknown key 'y'"),
        ({"search": {"start": [{"x": "0.1"}]}}, "must be a number"),
        ({"search": {"start": ["/dev/null"]}}, "holds no settings"),
        ({"function": "own_functions:absent"}, "cannot load own_functions:absent"),
        ({"function": "absent:train"}, "cannot load absent:train"),
        ({"function": "own_functions:helper"}, r"must take one argument, the config, and not \(x, y\)"),
        ({"function": lambda: 0}, "must take one argument"),
        ({"function": dict}, "must be a function"),
        ({"compare": {}}, "compare.by"),
    ],
)
def test_a_wrong_study_is_refused_before_its_folder_is_made(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_here(BOWL | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_example_learns_and_its_best_settings_repeat(tmp_path):
    study = yaml.safe_load((EXAMPLES / "own-function.yaml").read_text()) | {"imports": EXAMPLES}
    study |= {"budget": {"trials": 1}, "search": {"start": [{"lr": 0.01}]}, "space": study["space"] | {"noise": 0.05}}
    summary = run_here(study, tmp_path)
    again = runpy.run_path(str(EXAMPLES / "own_function.py"))["train"](export(tmp_path)[0])
    assert max(each["ap"] for each in again) == summary["val"] > 0.8


@pytest.mark.parametrize("seed", [0, 7])
def test_each_global_generator_gets_the_trials_seed(tmp_path, seed):
    run_here(BOWL | {"function": "torch_functions:drawing", "space": {"x": [1]}, "seed": seed}, tmp_path)
    (row,) = load(tmp_path).steps.to_dict("records")
    torch.manual_seed(seed)
    assert row["torch"] == torch.nn.Linear(4, 1).bias.item()
    assert (row["numpy"], row["python"]) == (np.random.RandomState(seed).rand(), random.Random(seed).random())


def test_a_trial_scores_as_it_would_alone_in_a_new_interpreter_whatever_ran_before_it(tmp_path):
    rates = [{"lr": lr} for lr in (0.3, 0.1, 0.01)]
    study = {"function": "torch_functions:careless", "space": {"lr": 0.1}, "search": {"start": rates}, "seed": 3}
    run_here(BOWL | study, tmp_path)
    alone = (
        "import random, numpy, torch; random.seed(3); numpy.random.seed(3); torch.manual_seed(3)\n"
        "import torch_functions; print(torch_functions.careless({'lr': 0.01})['error'].item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", alone], cwd=FUNCTIONS.parent)
    assert load(tmp_path).trials.value[2] == float(printed)
