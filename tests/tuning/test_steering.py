"""A study on its second day: watched, stopped, changed, given settings, and learnt from. No Ray is started."""

import json
import os
import random
import subprocess
import sys
import time
from contextlib import suppress

import optuna
import pytest
from commands import TINY, elsewhere, function_study, in_process, write_yaml  # noqa: F401
from optuna.storages.journal import JournalFileBackend, JournalStorage

from msvr.tuning import InputError, StudyError, export, load, status, stop, train
from msvr.tuning.commands.results import show
from msvr.tuning.commands.status import lines
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.report import report
from msvr.tuning.storage import live
from msvr.tuning.training.features import Features

pytestmark = pytest.mark.usefixtures("without_reports", "elsewhere")

#: Made-up landscapes, on which a trial takes no time. The first gives one value, and the second one for each epoch.
BOWL = function_study("returning")
EPOCHS = function_study("bowl") | {"space": {"x": {"low": 0.0, "high": 1.0}}, "budget": {"trials": 8}}
SHORT = TINY | {"budget": TINY["budget"] | {"samples": 1000}}
DIGITS = {"data": {"name": "digits"}, "model": "linear", "budget": {"trials": 3, "samples": 4000, "evaluations": 2}}


@pytest.fixture(autouse=True)
def attentive_driver(monkeypatch):
    monkeypatch.setattr(live.LocalLive, "interval", 0)


def run(study, out, *sets, **options):
    return run_here(read_study(study, sets), out, **options)


def bowl(out, trials, low=0.0, high=1.0, seed=0, **search):
    study = BOWL | {"space": {"x": {"low": low, "high": high}}, "budget": {"trials": trials}}
    run_here(study | {"search": search, "seed": seed}, out)
    return load(out).trials


def enqueue(out, **params):
    storage = JournalStorage(JournalFileBackend(str(out / "optuna.journal")))
    optuna.load_study(study_name="msvr", storage=storage).enqueue_trial(params)


def once(condition, action):
    """A callback that acts at the first event that meets the condition. It keeps what came of that."""

    def callback(event):
        if not callback.results and condition(event):
            callback.results.append(action())

    callback.results = []
    return callback


def test_a_running_study_is_watched_and_stopped_and_goes_on(tmp_path):
    study = EPOCHS | {"search": {"pruner": "none"}}
    watch = once(
        lambda event: (event["trial"], event.get("evaluation")) == (2, 3),
        lambda: (status(tmp_path), stop(tmp_path, wait=False)),
    )
    summary = run_here(study, tmp_path, callbacks=[watch])
    seen = watch.results[0][0]
    assert (seen["status"], seen["planned"], seen["trials"]["complete"]) == ("running", 8, 2)
    assert [(each["trial"], each["evaluations"]) for each in seen["running"]] == [(2, 2)]
    assert (seen["best"]["trial"], seen["best"]["value"]) == (summary["best_trial"], summary["val"])
    assert 0 <= seen["seconds_left"] < 600
    assert "Running: trial 2, error" in "\n".join(lines(seen))

    assert summary["status"] == status(tmp_path)["status"] == "stopped"
    assert "Unfinished trials" in report([tmp_path]).read_text()
    assert "nothing to stop" in stop(tmp_path)
    live.live_at(tmp_path).request_stop(None)  # as if its driver had been killed before it saw this
    assert run_here(study, tmp_path)["trials"]["complete"] == 8
    assert "Unfinished trials" not in report([tmp_path]).read_text()


@pytest.mark.parametrize("pack", [1, 4])
def test_a_stopped_trial_leaves_and_the_others_are_as_without_that(pack, tmp_path):
    study, out = SHORT | {"search": {"pack": pack, "pruner": "none", "sampler": "random"}}, tmp_path / "out"
    asked = once(lambda event: (event["trial"], event.get("evaluation")) == (1, 2), lambda: stop(out, 1, wait=False))
    assert run_here(study, out, callbacks=[asked])["trials"]["stopped"] == 1
    run_here(study, tmp_path / "calm")
    trials, calm = load(out).trials, load(tmp_path / "calm").trials
    assert (trials.state[1], len(load(out).steps.query("trial == 1"))) == ("stopped", 2)
    assert trials.value.drop(1).tolist() == pytest.approx(calm.value.drop(1).tolist(), rel=1e-6)
    assert not [*out.glob(".stop*"), *out.glob("checkpoints/*")]
    with pytest.raises(InputError, match=r"trial 1 of .* is not running; none is"):
        stop(out, 1)


def test_a_trial_is_stopped_while_no_driver_runs(tmp_path):
    study = SHORT | {"search": {"pack": 1}}
    asked = once(lambda event: event["trial"] == 1, lambda: stop(tmp_path, wait=False))
    assert run_here(study, tmp_path, callbacks=[asked])["test"] is not None
    assert "will be stopped when the study goes on" in stop(tmp_path, 1)
    run_here(study, tmp_path)
    assert (load(tmp_path).trials.state[1], len(load(tmp_path).steps.query("trial == 1"))) == ("stopped", 1)


def test_a_dead_driver_is_told_by_its_lock_or_on_another_host_by_its_heartbeat(tmp_path):
    bowl(tmp_path, 2)
    file = tmp_path / live.STATUS
    posted = json.loads(file.read_text()) | {"status": "running"}
    file.write_text(json.dumps(posted))
    assert status(tmp_path)["status"] == "died"
    file.write_text(json.dumps(posted | {"host": "another"}))
    assert status(tmp_path)["status"] == "running"
    os.utime(file, (0, time.time() - live.TERM))
    assert status(tmp_path)["status"] == "died"


def test_a_driver_that_hears_from_no_trial_still_has_a_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "BEAT", 0.01)
    (file := tmp_path / live.STATUS).touch()
    os.utime(file, (0, 0))
    with live.live_at(tmp_path).heartbeat():
        deadline = time.monotonic() + 30
        while not file.stat().st_mtime and time.monotonic() < deadline:
            time.sleep(0.01)
    assert file.stat().st_mtime > 0


def test_status_reads_one_small_file_and_falls_back_on_the_record(tmp_path):
    bowl(tmp_path, 3)
    program = "import sys, msvr.tuning.cli; from msvr.tuning import status; status(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert {"torch", "pyarrow", "pydantic", "optuna", "numpy"}.isdisjoint(imported)
    posted = json.loads(in_process("status", tmp_path, "--json").stdout)
    for damage in (b"", b"[]", b'{"status": "run', b"\xff\xfe\x00"):
        (tmp_path / live.STATUS).write_bytes(damage)
        found = status(tmp_path)
        assert all(found[key] == posted[key] for key in ("status", "trials", "planned", "running"))
        assert found["best"].items() <= posted["best"].items()
    assert "holds no study" in in_process("status", tmp_path / "absent", code=2).stderr


def test_a_wider_space_keeps_the_trials_and_the_sampler_learns_from_them(tmp_path, capsys):
    before = bowl(tmp_path, 16, low=0.5, high=10.0)
    assert "a wider range may do better" in load(tmp_path).summary["warnings"][0]
    after = bowl(tmp_path, 20, low=0.0, high=12.0)
    assert after.head(16).equals(before)
    assert after.x[16:].median() < 1  # at random, it would be about 6
    (edit,) = load(tmp_path).summary["edits"]
    assert (edit["from_trial"], edit["key"], edit["was"]["low"], edit["now"]["low"]) == (16, "space.x", 0.5, 0.0)
    sentence = "from trial 16 on, space.x is 0 to 12; it was 0.5 to 10"
    assert sentence in capsys.readouterr().err
    assert sentence in report([tmp_path]).read_text()
    bowl(tmp_path, 20, low=0.0, high=5.0)
    assert "raise budget.trials" in capsys.readouterr().err
    assert [each["from_trial"] for each in load(tmp_path).study["record"]["edits"]] == [16, 20]


def test_a_new_setting_does_not_make_the_sampler_forget_the_others(tmp_path):
    bowl(tmp_path, 24, high=10.0)
    space = {"x": {"low": 0.0, "high": 10.0}, "new": {"low": 0.0, "high": 1.0}}
    run_here(BOWL | {"space": space, "budget": {"trials": 30}}, tmp_path)
    assert load(tmp_path).trials.x[24:].median() < 1.5  # at random, it would be about 5


def test_methods_rules_and_settings_come_and_go(tmp_path, capsys):
    steps = [
        ["methods=[sox]", "rules=[constant]"],
        ["methods=[msvr-v2, msvr-v3]", "rules=[stagewise]", "space.clip=[1, 2]"],
        ["methods=[sox]", "space.blocks_per_step=[2, 8]", "space.lr=0.01"],
    ]
    for count, sets in enumerate(steps, 1):
        before = load(tmp_path).trials if count > 1 else None
        run(TINY, tmp_path, *sets, f"budget.trials={4 * count}")
        trials = load(tmp_path).trials
        assert before is None or trials.head(len(before))[list(before)].astype(str).equals(before.astype(str))
    assert (set(trials.method[4:8]), set(trials.method[8:])) == ({"msvr-v2", "msvr-v3"}, {"sox"})
    assert trials["clip"].notna().tolist() == [False] * 4 + [True] * 4 + [False] * 4
    assert len({json.dumps(json.loads(config)["solver"]["reference"]) for config in trials.config}) == 1
    assert {edit["key"] for edit in load(tmp_path).summary["edits"] if edit["from_trial"] == 4} == {
        *("methods", "rules", "space.clip")
    }
    show(tmp_path)
    assert "Changed: from trial 4 on, methods is [msvr-v2, msvr-v3]; it was [sox]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("first", "change", "message"),
    [
        ([], "budget.samples=5000", "budget.samples was 4000 and is 5000"),
        ([], "metric=ap", "metric.name was auc and is ap"),
        ([], "data.split_seed=1", "the data has changed"),
        (["metric=objective"], "space.objective.margin=0.5", "changes the objective that judges"),
        (["methods=[sox, bsgd]", "compare.seeds=2"], "methods=[sox, msvr-v1]", "bsgd has trials"),
    ],
)
def test_a_change_that_makes_scores_incomparable_is_refused_with_a_way_out(first, change, message, tmp_path):
    sets = ["objective=auc", "budget.trials=1", *first]
    run(DIGITS, tmp_path, *sets)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(InputError, match=f"{message}.*search.learn_from"):
        run(DIGITS, tmp_path, *sets, change)
    assert {file: file.read_bytes() for file in before} == before


def test_an_export_is_a_setting_to_try_first_and_gives_its_value_again(tmp_path):
    first = run(DIGITS, tmp_path / "first", "search.pack=1")
    (tmp_path / "best.yaml").write_text(in_process("export", tmp_path / "first").stdout)
    study = write_yaml(tmp_path / "study.yaml", DIGITS | {"search": {"start": ["best.yaml"]}})
    run(study, tmp_path / "second", "budget.trials=1")
    assert load(tmp_path / "second").trials.value.tolist() == [first["val"]]

    config = export(tmp_path / "first")[0]
    config["solver"]["lr"] = 0.5
    for _ in range(2):  # it runs although the budget is spent, and only once
        run_here(DIGITS | {"search": {"start": [config, export(tmp_path / "first")[0]]}}, tmp_path / "first")
        trials = load(tmp_path / "first").trials
        assert (len(trials), trials.origin[3], trials.lr[3]) == (4, "start", 0.5)
    assert trials.value[3] == pytest.approx(train(config, tmp_path / "run")["val"])

    config["solver"]["reference"]["rows"] = 1
    with pytest.raises(InputError, match=r"solver\.reference is wrong"):
        read_study(DIGITS | {"search": {"start": [config]}})


def test_a_trial_enqueued_through_optuna_runs_or_gets_a_note(tmp_path, capsys):
    study = SHORT | {"methods": ["sox", "msvr-v1"], "search": {"pack": 1}}
    meanwhile = once(lambda event: event["trial"] == 1, lambda: enqueue(tmp_path, method="sox", lr=0.0123))
    run_here(study, tmp_path, callbacks=[meanwhile])
    enqueue(tmp_path, **{"msvr-v1/lr": 0.0456})
    enqueue(tmp_path, rate=1)
    enqueue(tmp_path, method="msvr-v3")
    for _ in range(2):
        run_here(study, tmp_path)
        trials = load(tmp_path).trials
        assert trials.trial.tolist() == list(range(9))
        assert trials.query("origin == 'enqueued'")[["trial", "method", "lr"]].to_numpy().tolist() == [
            [2, "sox", 0.0123],
            [8, "msvr-v1", 0.0456],
        ]
    notes = [line for line in capsys.readouterr().err.splitlines() if "was enqueued" in line]
    assert len(notes) == 2
    assert "'rate'" in notes[0]
    assert "outside the study's methods" in notes[1]


def test_six_trials_cover_six_step_sizes(tmp_path):
    choices = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
    fixed = {"alpha": 0.1, "beta": 0.2, "weight_decay": 0, "warm_start": 0, "objective.margin": 1}
    study = DIGITS | {"objective": "auc", "methods": "sox", "space": fixed | {"samples_per_block": 32, "lr": choices}}
    run(study, tmp_path, "budget.trials=6")
    assert sorted(load(tmp_path).trials.lr) == choices


@pytest.mark.parametrize("seed", range(8))
def test_no_setting_runs_twice_and_a_small_space_is_covered(seed, tmp_path, capsys):
    rng = random.Random(seed)
    space = {"x": rng.sample(range(9), rng.randint(1, 4)), "n": {"low": 1, "high": rng.randint(1, 3)}, "on": [0, [1]]}
    size, search = len(space["x"]) * space["n"]["high"] * 2, {"sampler": rng.choice(["tpe", "random"])}
    search["start"] = [{"x": space["x"][0], "n": 1, "on": 0}] * 2
    for trials in (max(1, size // 2), size + 3):
        run_here(BOWL | {"space": space, "search": search, "budget": {"trials": trials}, "seed": seed}, tmp_path)
        configs = load(tmp_path).trials.config
        assert len(configs) == configs.nunique() == min(trials, size)
    assert f"ends after {size} trials, since any more would repeat one" in capsys.readouterr().err


def test_a_choice_that_no_trial_had_is_named(tmp_path):
    summary = run_here(BOWL | {"space": {"x": [0, 1, 2]}, "budget": {"trials": 2}}, tmp_path)
    (left,) = {0, 1, 2} - set(load(tmp_path).trials.x)
    assert any(warning.startswith(f"no trial had x {left};") for warning in summary["warnings"])


def test_an_earlier_study_gives_its_best_settings_and_none_of_its_scores(tmp_path):
    earlier = bowl(tmp_path / "earlier", 24).sort_values("value")
    flipped = BOWL | {"metric": {"name": "error", "mode": "max"}, "space": {"x": {"low": 0.0, "high": 1.0}}}
    search = {"learn_from": [tmp_path / "earlier"]}
    summary = run_here(flipped | {"search": search, "budget": {"trials": 24}}, tmp_path / "new")
    trials = load(tmp_path / "new").trials
    assert trials.x[:4].tolist() == earlier.x[:4].tolist()
    assert trials.origin.notna().tolist() == [True] * 4 + [False] * 20
    assert summary["val"] == trials.value.max() > 0.4  # it is not misled for good
    assert "learnt from" in report([tmp_path / "new"]).read_text()


def test_an_earlier_study_guides_the_draws_that_follow(tmp_path):
    bowl(tmp_path / "earlier", 40, high=30.0)
    near = 0
    for seed in range(10):
        trials = bowl(tmp_path / str(seed), 4, high=30.0, seed=seed, learn_from=tmp_path / "earlier")
        near += (trials.x[2:] < 3).sum()
    assert near >= 6  # of 20; at random, 2


def test_an_earlier_study_may_have_other_data_methods_and_ranges(tmp_path, capsys):
    run(TINY, tmp_path / "planted", "methods=msvr-v3", "budget.trials=2")
    bowl(tmp_path / "bowl", 2)
    search = {"learn_from": [tmp_path / "planted", tmp_path / "bowl"]}
    run_here(DIGITS | {"methods": ["sox", "bsgd"], "space": {"lr": [1e-4, 1e-3]}, "search": search}, tmp_path / "new")
    first = load(tmp_path / "new").trials.iloc[0]
    assert (first.origin, first.lr, first.state) == ("learnt", 1e-3, "complete")
    assert "has none of the settings searched here" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"search\.learn_from: .*absent holds no study"):
        run_here(DIGITS | {"search": {"learn_from": tmp_path / "absent"}}, tmp_path / "other")


def test_a_narrow_terminal_gets_every_setting_of_the_winner_and_no_cut_cell(tmp_path, capsys, monkeypatch):
    space = {"model.hidden": [[4], [8]], "lr": 0.01, "samples_per_block": 32, "clip": [1, 2]}
    run_here(DIGITS | {"model": "mlp", "objective": "auc", "methods": "msvr-v1", "space": space}, tmp_path)
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show(tmp_path)
    text = capsys.readouterr().out.partition("Report:")[0]
    assert all(f" {key}=" in text for key in ("model.hidden", "clip", "alpha"))
    assert max(map(len, text.splitlines())) <= 50
    assert "…" not in text


def test_optunas_study_stays_usable_while_it_enqueues_into_a_running_grid(tmp_path, monkeypatch):
    monkeypatch.setattr(live.LocalLive, "interval", 1e9)  # so the driver writes before it looks
    theirs = []

    def enqueue_twice(event):
        if event["event"] == "trial_end" and event["trial"] < 2:
            storage = JournalStorage(JournalFileBackend(str(tmp_path / "optuna.journal")))
            theirs.append(theirs[0] if theirs else optuna.load_study(study_name="msvr", storage=storage))
            theirs[0].enqueue_trial({"x": 8 + event["trial"]})

    study = BOWL | {"space": {"x": [1, 2, 3, 4]}, "search": {"sampler": "grid"}}
    run_here(study, tmp_path, callbacks=[enqueue_twice])
    run_here(study, tmp_path)
    assert sorted(load(tmp_path).trials.x) == [1, 2, 3, 4, 8, 9]
    assert len(theirs[0].trials) == 8


def test_a_trial_enqueued_into_a_running_grid_takes_no_points_place(tmp_path):
    meanwhile = once(lambda event: event["trial"] == 1, lambda: enqueue(tmp_path, x=9))
    run_here(BOWL | {"space": {"x": [1, 2, 3, 4]}, "search": {"sampler": "grid"}}, tmp_path, callbacks=[meanwhile])
    assert sorted(load(tmp_path).trials.x) == [1, 2, 3, 4, 9]


def test_a_setting_that_failed_runs_again_when_it_is_asked_for(tmp_path):
    study = BOWL | {"function": "own_functions:faulty", "space": {"fault": ["raise", "none"]}}
    for search, count in (({}, 2), ({"start": [{"fault": "raise"}]}, 3), ({"start": [{"fault": "raise"}]}, 3)):
        run_here(study | {"search": search}, tmp_path)
        assert len(load(tmp_path).trials) == count
    enqueue(tmp_path, fault="raise")
    assert run_here(study, tmp_path)["trials"]["failed"] == 3


def test_a_start_is_checked_against_its_own_method(tmp_path):
    start = {"objective": "auc", "method": "sox", "rule": "stagewise", "stages": 4}
    run_here(DIGITS | {"budget": {"trials": 1, "samples": 8000}, "search": {"start": [start]}}, tmp_path)
    assert load(tmp_path).trials.stages.tolist() == [4]


def test_a_range_that_turns_to_whole_numbers_gets_a_note(tmp_path, capsys):
    bowl(tmp_path, 2, low=0, high=0.5)
    assert "whole numbers" not in capsys.readouterr().err
    bowl(tmp_path, 3, low=0, high=2)
    assert "space.x draws whole numbers; for fractions, write high: 2.0" in capsys.readouterr().err


def test_a_ladder_tries_nothing_that_has_left_its_space(tmp_path):
    study = DIGITS | {"objective": "auc", "model": {"name": "mlp", "hidden": [64]}, "ladder": [{"model.hidden": [8]}]}
    run(study, tmp_path, "methods=sox", "space.objective.margin=[0.5, 1]", "budget.full_runs=30")
    count = len(load(tmp_path).trials)
    sets = ["methods=msvr-v1", "space.objective.margin=[2, 3]", "budget.full_runs=1000", "budget.trials=5"]
    run(study, tmp_path, *sets)
    later = load(tmp_path).trials[count:]
    assert (set(later.method), set(later.rung)) == ({"msvr-v1"}, {0, 1})
    assert set(later["objective.margin"]) <= {2, 3}


@pytest.mark.parametrize("change", ["space.model.dropout=[0.2]", "space.samples_per_block=[16]"])
def test_a_ladder_cannot_change_what_decides_its_sizes(tmp_path, change):
    study = DIGITS | {"objective": "auc", "model": {"name": "mlp", "hidden": [512]}, "ladder": [{"model.hidden": [8]}]}
    first = once(lambda event: True, lambda: stop(tmp_path, wait=False))
    with suppress(StudyError):
        run(study, tmp_path, callbacks=[first])
    with pytest.raises(InputError, match=change.partition("=")[0]):
        run(study, tmp_path, change)


def test_a_study_is_stopped_while_its_frozen_backbone_runs(tmp_path, monkeypatch):
    study, pieces, compute = DIGITS | {"model": {"name": "cnn", "head_only": True}}, [], Features.compute

    def compute_and_stop(*given):
        pieces.append(stop(tmp_path, wait=False))
        return compute(*given)

    with monkeypatch.context() as patch:
        patch.setattr(Features, "compute", compute_and_stop)
        with pytest.raises(StudyError, match="stopped while the frozen backbone ran"):
            run_here(study, tmp_path)
    assert len(pieces) == 1
    assert run_here(study, tmp_path)["status"] == "finished"


def test_a_note_counts_the_starts_that_the_budget_leaves_out(tmp_path, capsys):
    starts = [{"x": x} for x in (0.1, 0.2, 0.3)]
    assert bowl(tmp_path / "few", 2, start=starts).x.tolist() == [0.1, 0.2]
    assert "note: only the first 2 of 3 settings in search.start run" in capsys.readouterr().err
    bowl(tmp_path / "all", 3, start=starts)
    assert "search.start" not in capsys.readouterr().err
