"""A score stands under the name of what earned it: in the record, the terminal, TensorBoard and an export."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import yaml
from commands import TINY
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import backend_context, metadata
from typer.testing import CliRunner

from msvr.tuning import InputError, export, load
from msvr.tuning.cli import app
from msvr.tuning.commands.results import show
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.record import credit
from msvr.tuning.record.trial import Trial
from msvr.tuning.report import report

CREDIT = ["earned_by", "kept_warm_start", "own_value", "last_value"]


def printed(folder, capsys):
    show(folder)
    return capsys.readouterr().out.replace("\n  ", " ")


def test_the_record_says_what_earned_each_score_and_what_collapsed(studies):
    record = load(studies("warm"))
    trials, steps = record.trials.set_index("trial"), record.steps
    kept = steps.loc[steps.groupby("trial").value.idxmax()].set_index("trial")
    assert trials.earned_by.tolist() == ["cross-entropy" if stage < 0 else "ap" for stage in kept.stage]
    assert trials.own_value.tolist() == steps[steps.stage >= 0].groupby("trial").value.max().tolist()
    assert trials.kept_warm_start[record.summary["best_trial"]]
    assert 0.1 < record.summary["chance"] < 0.3  # the share of positives
    assert trials.collapsed.dtype == bool
    chance, last = record.summary["chance"], steps.groupby("trial").value.last()
    assert trials.last_value.tolist() == last.tolist()
    assert trials.collapsed.tolist() == (last - chance <= (trials.value.max() - chance) / 4).tolist()
    assert trials.collapsed.tolist()[1:] == [True, False]


def test_the_same_columns_follow_from_the_steps_of_an_earlier_folder(studies):
    record = load(studies("warm"))
    trials, steps = record.trials.drop(columns=CREDIT).to_dict("records"), record.steps.to_dict("records")
    again = pd.DataFrame(credit.with_columns(trials, steps, "ap", "max"))
    pd.testing.assert_frame_equal(again[CREDIT], record.trials[CREDIT])


def test_the_terminal_credits_the_warm_start_and_names_the_collapse(studies, capsys):
    record, text = load(studies("warm")), printed(studies("warm"), capsys)
    words = " ".join(text.split())
    assert f"cross-entropy warm start {record.summary['val']:.5g}" in words
    own = record.trials.query("method == 'sox'").own_value.max()
    assert f"ap sox {own:.5g}" in words
    assert f"Winner: trial {record.summary['best_trial']} (cross-entropy warm start)" in text
    assert "(sox) did not improve on its warm start's" in text
    assert "ended near chance (ap 0." in text
    assert record.summary["baseline"]["paid"] is None
    assert "cross-entropy had fewer than" in text


def test_the_command_that_settles_it_runs_and_credits_warm_starts_too(studies, capsys, tmp_path):
    (line,) = (line for line in printed(studies("warm"), capsys).splitlines() if line.startswith("Settle:"))
    _, _, _, study, _, by, _, objectives, *_ = shlex.split(line)
    sets = [objectives, f"compare={{by: {by}, seeds: 2}}", "budget.trials=1"]
    arms = {arm["name"]: arm for arm in run_here(read_study(study, sets), tmp_path)["comparison"]["arms"]}
    assert arms.keys() == {"ap", "cross-entropy"}
    assert arms["ap"]["warm_starts"] == {"seeds": 2, "objective": "cross-entropy"}
    for text in (printed(tmp_path, capsys), (tmp_path / "report.html").read_text()):
        assert "On 2 of 2 seeds, the score of ap was earned by its cross-entropy warm start." in text


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"objective": "cross-entropy"}, "every trial is ordinary training"),
        ({"objective": "auc", "methods": "sox", "space": {"warm_start": 0}}, "no trial is ordinary training"),
        ({}, "only trials of ordinary training are complete"),
    ],
)
def test_a_study_without_a_verdict_says_why(rare, tmp_path, capsys, keys, reason):
    summary = run_here({"data": rare, "budget": {"trials": 1, "samples": 2000, "evaluations": 2}} | keys, tmp_path)
    assert summary["baseline"] is None
    assert reason in printed(tmp_path, capsys)
    assert reason in (tmp_path / "report.html").read_text()


def test_without_a_value_by_chance_a_collapse_is_measured_from_the_start(tmp_path, capsys):
    space = TINY["space"] | {"lr": [1e-9, 0.1], "alpha": 0.3, "beta": 0.3}
    search = {"sampler": "grid", "pruner": "none"}
    summary = run_here(TINY | {"methods": "sox", "rules": "constant", "space": space, "search": search}, tmp_path)
    trials = load(tmp_path).trials.sort_values("lr")
    assert (summary["chance"], summary["start_value"]) == (None, pytest.approx(trials.value.iloc[0], rel=1e-4))
    assert trials.collapsed.tolist() == [True, False]
    assert "1 trial ended near the value at the starting weights" in printed(tmp_path, capsys)


def test_a_comparison_gives_the_interval_over_paired_seeds_and_the_tuning_apart(studies):
    record = load(studies("compare"))
    verdict = record.summary["comparison"]
    gap = verdict["arms"][1]["difference"]
    logs = record.seeds.pivot(index="seed", columns="arm", values="value").apply("log10")
    over_seeds = 4.3027 * (logs.iloc[:, 0] - logs.iloc[:, 1]).sem()
    assert gap["high"] - gap["mean"] == pytest.approx(over_seeds, rel=1e-4)
    assert verdict["arms"][1]["tuning"] > 0


def test_every_row_can_be_exported(studies, capsys):
    folder = studies("warm")
    trials = load(folder).trials
    assert [export(folder, trial=number)[0] for number in trials.trial] == list(map(json.loads, trials.config))
    assert "was trained by cross-entropy in its warm start" in capsys.readouterr().err
    row = trials.query("method == 'sox'").sort_values("own_value").iloc[-1]
    assert export(folder, method="sox") == [json.loads(row.config)]
    for form in ("yaml", "json", "python", "loop"):
        done = CliRunner().invoke(app, ["export", str(folder), "--trial", str(row.trial), "--format", form])
        assert repr(float(row.lr)) in done.stdout, form
    with pytest.raises(InputError, match="no trial 99 that has ended; those that have are numbered 0 to 2"):
        export(folder, trial=99)
    for keys in ({"top": 2}, {"method": "sox"}, {"objective": "ap"}):
        with pytest.raises(InputError, match=f"leave --{next(iter(keys))} out"):
            export(folder, trial=0, **keys)


def test_a_method_under_two_objectives_is_not_chosen_silently(studies, capsys):
    folder = studies("<script>window.hacked=1")
    capsys.readouterr()
    name = export(folder, method="sox")[0]["objective"]["name"]
    assert f"its best trial is one of {name}; --objective" in capsys.readouterr().err
    for name in ("auc", "ap"):
        done = CliRunner().invoke(app, ["export", str(folder), "--method", "sox", "--objective", name])
        assert yaml.safe_load(done.stdout)["objective"]["name"] == name
    with pytest.raises(InputError, match="no complete trial of pauc; it ran ap, auc"):
        export(folder, objective="pauc")


def test_tensorboard_names_the_objective_the_metric_and_the_warm_start(studies):
    record = load(studies("warm"))
    best = record.trials.iloc[record.summary["best_trial"]]
    steps = record.steps[record.steps.trial == best.trial]
    events = EventAccumulator(str(studies("warm") / f"tensorboard/ap-{best.method}-{best.trial:04d}")).Reload()
    curves = {
        "value": steps.value,
        "validation ap": steps.value[steps.stage >= 0],
        "validation ap, by cross-entropy warm start": steps.value[steps.stage < 0],
        "ap": [best.value],
        "Final value": [best.value],
        "own ap": [best.own_value],
    }
    for tag, values in curves.items():
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(list(values)), tag
    content = events.PluginTagToContent(metadata.PLUGIN_NAME)
    start = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    assert start.hparams["earned_by"].string_value == "cross-entropy warm start"
    experiment = metadata.parse_experiment_plugin_data(content[metadata.EXPERIMENT_TAG])
    backend_context._sort_and_reduce_to_hparams_limit(experiment)
    assert [info.name for info in experiment.hparam_infos[:5]] == ["earned_by", "lr", "method", "objective", "state"]


def test_a_run_under_its_earlier_name_is_renamed_and_does_not_stand_twice(studies, tmp_path):
    folder = shutil.copytree(studies("warm"), tmp_path / "study")
    before = sorted((folder / "tensorboard").iterdir())
    for run in before:
        run.rename(run.with_name(run.name.removeprefix("ap-")))
    run_here(folder / "study.yaml", folder)
    assert sorted((folder / "tensorboard").iterdir()) == before


def test_the_weakest_tasks_are_not_perfect_ones(studies, tmp_path):
    folder = shutil.copytree(studies("warm"), tmp_path / "study")
    summary = json.loads((folder / "summary.json").read_text())
    tasks = {f"task-{number}": 1.0 for number in range(8)}
    for weak, words in (({"task-3": 0.9}, "The weakest 1 of 8 tasks"), ({}, "have a perfect one")):
        (folder / "summary.json").write_text(json.dumps(summary | {"tasks": tasks | weak}))
        page = report([folder]).read_text()
        assert words in page
        assert [name for name in tasks if name in page] == list(weak)


def test_two_studies_name_the_better_one_and_their_differences(studies, tmp_path):
    def page_with(factor):
        other = shutil.copytree(studies("plain"), tmp_path / str(factor))
        trials = pq.read_table(other / "trials.parquet")
        configs = pc.replace_substring(trials["config"], '"samples": 4000', '"samples": 1234')
        column = trials.schema.get_field_index("config")
        pq.write_table(trials.set_column(column, "config", configs), other / "trials.parquet")
        summary, study = load(other).summary, load(other).study
        study["record"]["name"], study["budget"]["samples"] = "other", 1234
        (other / "study.yaml").write_text(yaml.safe_dump(study))
        (other / "summary.json").write_text(json.dumps(summary | {"test": factor * summary["test"]}))
        return report([studies("plain"), other], other / "both.html").read_text()

    assert "other is better: it is ahead of plain by a factor of" in page_with(1e-12)
    page = page_with(1.01)
    assert "plain is ahead of other by a factor of 1.01, which may be luck (95% interval" in page
    assert all(f">{cell}</td>" in page for cell in ("budget.samples", "4000", "1234"))
    assert "The kept configs differ in these" in page


def test_a_first_pack_does_not_pay_for_what_torch_loads():
    script = f"""
import sys, torch
from msvr.tuning.config import RunConfig
from msvr.tuning.training.inputs import Inputs
from msvr.tuning.training.loop import Training
run = RunConfig.model_validate({{"data": {TINY["data"]}, "budget": {{"samples": 4000}}}})
training = Training({{0: run, 1: run}}, Inputs(run), torch.device("cpu"))
before = len(sys.modules)
training.advance()
print(len(sys.modules) - before)
"""
    assert int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 10


def test_studies_that_encode_the_same_rows_differently_are_compared(tmp_path):
    table = {"path": str(Path(__file__).parents[1] / "cases/outliers/t.csv"), "labels": ["y"]}

    def folder(name, **data):
        budget = {"trials": 1, "samples": 2000, "evaluations": 2}
        run_here({"data": table | data, "objective": "cross-entropy", "budget": budget}, tmp_path / name)
        return tmp_path / name

    def compared(*folders):
        return "None is named the better" not in report(folders, str(tmp_path / "both.html")).read_text()

    robust, standard = folder("robust", numbers="robust"), folder("standard", numbers="standard")
    assert load(robust).study["record"]["fingerprint"] != load(standard).study["record"]["fingerprint"]
    assert compared(robust, standard)
    assert not compared(robust, folder("resplit", split_seed=1))
    earlier, study = shutil.copytree(robust, tmp_path / "earlier"), load(robust).study
    del study["record"]["outcomes_fingerprint"]
    (earlier / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    assert compared(earlier, robust)


def test_a_pruned_trial_is_measured_by_what_others_had_by_then():
    curves = [[0.56, 0.7, 0.9], [0.55], [0.51], [0.56, 0.7, 0.55]]
    trials = [
        Trial(number, number, "", 0, {}, {"budget": {}}, "max", evaluations=[{"value": value} for value in curve])
        for number, curve in enumerate(curves)
    ]
    assert credit.collapsed(trials, 0.5) == {2, 3}
