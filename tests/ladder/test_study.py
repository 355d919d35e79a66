"""A real ladder on Ray, and all that is made of it. Its decisions depend on the clock, and are tested elsewhere."""

import shutil

import pytest
import yaml
from commands import TINY, msvr, write_yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from msvr import tuning
from msvr.tuning.commands import progress
from msvr.tuning.commands.tune import run_here
from msvr.tuning.strategies import plain

STUDY = {
    "data": {"name": "digits"},
    "model": {"name": "mlp", "hidden": [128, 128]},
    "methods": ["bsgd", "sox"],
    "budget": {"samples": 60_000, "trials": 12, "full_runs": 50, "evaluations": 4},
    "ladder": [{"samples": 6000, "samples_per_block": 32, "model.hidden": [16, 16]}],
}


@pytest.fixture(scope="module")
def ladder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ladder")
    return folder / "out", msvr("tune", write_yaml(folder / "study.yaml", STUDY), "--out", folder / "out")


@pytest.mark.ray
def test_it_prints_its_plan_and_keeps_a_trial_of_the_full_size(ladder):
    (out, done), record = ladder, tuning.load(ladder[0])
    assert "rung 0: model.hidden [16, 16], 6,000 samples" in done.stderr
    assert "rung 1, the full size: 60,000 samples" in done.stderr
    assert f"Cost: {record.summary['ladder']['cost']:.2f} of 50 full runs" in done.stdout
    trials = record.trials.set_index("trial")
    assert trials.rung.value_counts()[0] == 12
    assert trials.rung[record.summary["best_trial"]] == 1
    assert trials[trials.rung == 0].samples.max() <= 6000
    assert record.summary["ladder"]["rungs"][1]["forecast"]["lr"] == trials[trials.rung == 1].lr.iloc[0]
    assert record.summary["test"] > 0.98
    assert tuning.export(out) == [yaml.safe_load((out / "best.yaml").read_text())]


@pytest.mark.ray
def test_its_config_repeats_the_winner_and_moves_by_the_fitted_exponents(ladder, tmp_path):
    summary, (best,) = tuning.load(ladder[0]).summary, tuning.export(ladder[0])
    assert tuning.train(best, tmp_path, device="cpu")["val"] == summary["val"]
    (wider,) = tuning.export(ladder[0], overrides=["model.hidden=[512, 512]"])
    power = summary["ladder"]["exponents"]["lr"]["width"]
    assert wider["solver"]["lr"] == pytest.approx(best["solver"]["lr"] * 4**power, rel=1e-3)
    assert tuning.export(ladder[0], trial=0)[0]["model"]["hidden"] == [16, 16]


@pytest.mark.ray
def test_tensorboard_tells_the_rungs_apart(ladder):
    runs = sorted((ladder[0] / "tensorboard").iterdir())
    assert [run.name[:5] for run in runs] == [f"rung{n}" for n in sorted(tuning.load(ladder[0]).trials.rung)]
    assert EventAccumulator(str(runs[-1])).Reload().Scalars("value")


@pytest.mark.ray
def test_its_own_study_file_extends_it_and_another_ladder_is_refused(ladder, tmp_path):
    out = shutil.copytree(ladder[0], tmp_path / "out")
    before, content = tuning.load(out).trials, yaml.safe_load((out / "study.yaml").read_text())
    run_here(content | {"budget": content["budget"] | {"trials": 14}}, out)
    after = tuning.load(out).trials
    assert (after.rung == 0).sum() == 14
    assert after.value[: len(before)].equals(before.value)
    with pytest.raises(tuning.InputError, match="ladder"):
        run_here(STUDY | {"ladder": "auto"}, out)


def test_a_ladder_over_batch_shapes_runs_on_planted(tmp_path):
    budget = {"samples": 8000, "trials": 24, "full_runs": 50, "evaluations": 2}
    content = TINY | {"methods": "msvr-v2", "budget": budget, "ladder": [{"samples": 2000, "blocks_per_step": 2}]}
    small, full = run_here(content, tmp_path)["ladder"]["rungs"]
    assert (small["size"]["blocks"], full["size"]["blocks"]) == (2, 4)
    assert full["value"] < small["value"]


@pytest.mark.parametrize(("seconds", "told"), [(0, 1), (1e9, 0)])
def test_a_study_with_slow_trials_is_told_of_ladders_once(tmp_path, monkeypatch, capsys, seconds, told):
    monkeypatch.setattr(plain, "SLOW_SECONDS", seconds)
    monkeypatch.setattr(progress, "LINE_INTERVAL", 0)
    run_here(TINY | {"methods": "sox"}, tmp_path)
    assert capsys.readouterr().err.count("With `ladder: auto`") == told
