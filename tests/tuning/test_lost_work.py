"""No finished trial is lost to a store that fails, a second driver, a moved folder or a text that is not UTF-8."""

import json
import os
import shutil
import socket
import time
from contextlib import ExitStack
from unittest.mock import Mock

import pytest
import stores
from commands import TINY
from plans import ledger_in
from stores import STUDY, URI, run_until_refused, store_in, stored_values

from msvr.tuning import InputError, Resources, StudyError, load, status, stop, train
from msvr.tuning.backends import cluster, ray_worker
from msvr.tuning.backends.dispatcher import Dispatcher
from msvr.tuning.commands import driver
from msvr.tuning.commands.status import lines
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.console import printable
from msvr.tuning.storage import live
from msvr.tuning.storage.study_folder import hold
from msvr.tuning.training.devices import Gpu
from msvr.tuning.training.loop import Training
from msvr.tuning.training.orders import Order, Outcome

LATIN_1 = os.fsdecode(b"caf\xe9")
JUDGED = {"metric": {"name": "error", "mode": "min"}, "search": {"sampler": "grid"}}


def with_trials(count):
    return STUDY | {"budget": STUDY["budget"] | {"trials": count}}


def after_trial(number, action):
    """Return callbacks that act when this trial has ended."""
    return [lambda event: action() if (event["event"], event["trial"]) == ("trial_end", number) else None]


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_store_may_refuse_writes_from_any_point_on(tmp_path):
    """benchmarks/crashes.py tries every write."""
    writes = stores.count_writes(tmp_path)
    found = [stores.hit(tmp_path, number) for number in (3, writes // 2, writes - 4, writes - 1)]
    assert found == ["it ran no trial", "it kept its trials", "it kept its trials", "it had uploaded all"]


def test_the_last_upload_is_tried_again_and_the_status_is_true(tmp_path):
    with store_in(tmp_path) as store:
        store.refuses = lambda name: name == "report.html" and store.writes.count(name) != 4
        assert "error: cannot upload" in run_until_refused()[1]
        assert status(URI)["status"] == "interrupted"
        assert "will try again" in run_until_refused()[1]
        assert status(URI)["status"] == "finished"


def test_kept_trials_outlast_a_start_that_fails_or_is_refused(tmp_path):
    with store_in(tmp_path) as store:
        store.refuses = lambda name: name == "optuna.journal"
        ended, _ = run_until_refused()
        store.refuse_from(0)
        assert "error: cannot use" in run_until_refused()[1]
        store.mend()
        assert "holds a different study" in run_until_refused(STUDY | {"seed": 1})[1]
        assert run_until_refused()[0] == {}
        assert len(ended) == 3
        assert stored_values() == ended


def test_kept_trials_never_replace_those_of_another_machine(tmp_path, monkeypatch):
    with store_in(tmp_path) as store:
        store.refuses = lambda name: name == "optuna.journal"
        run_until_refused()
        store.mend()
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("XDG_CACHE_HOME", str(tmp_path / "other cache"))
            theirs, _ = run_until_refused(with_trials(4))
        again, said = run_until_refused(with_trials(4))
        assert (again, stored_values()) == ({}, theirs)
    assert len(load(said.partition("; see ")[2].splitlines()[0]).trials) == 3


def test_a_driver_on_another_host_keeps_a_second_out_until_its_heartbeat_ends(tmp_path):
    run_here(STUDY, tmp_path)
    live.LocalLive(tmp_path).put(
        live.STATUS, json.dumps(status(tmp_path) | {"status": "running", "host": "b"}).encode()
    )
    (tmp_path / ".summary.json.0123.partial").touch()
    before = files_of(tmp_path)
    with pytest.raises(InputError, match="in use by another msvr command, on b; if that has died, try again in"):
        run_here(with_trials(4), tmp_path)
    assert files_of(tmp_path) == before
    os.utime(tmp_path / live.STATUS, (0, time.time() - live.TERM))
    with pytest.raises(InputError, match="a different study"):
        run_here(STUDY | {"seed": 1}, tmp_path)
    assert status(tmp_path)["status"] == "died"
    assert run_here(with_trials(4), tmp_path)["trials"]["complete"] == 4


def test_a_driver_gives_way_to_one_on_another_host_that_has_taken_over(tmp_path):
    before = {}

    def take_over():
        other = live.LocalLive(tmp_path)
        other.host = "b"
        other.post(status(tmp_path))
        before.update(files_of(tmp_path))

    with pytest.raises(StudyError, match="on b, has taken over"):
        run_here(STUDY, tmp_path, callbacks=after_trial(1, take_over))
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("is_new", [True, False])
def test_a_study_is_seen_and_stopped_while_its_driver_loads(tmp_path, monkeypatch, is_new):
    out, make_plan, seen = tmp_path / "out", driver.make_plan, []
    if not is_new:
        run_here(STUDY, out)

    def stop_and_plan(*arguments):
        seen.extend([*lines(status(out)), stop(out, wait=False)])
        return make_plan(*arguments)

    monkeypatch.setattr(driver, "make_plan", stop_and_plan)
    if is_new:
        with pytest.raises(StudyError, match="before `msvr stop`"):
            run_here(STUDY, out)
    else:
        run_here(with_trials(9), out)
    assert seen[0] == f"Status:  running on {socket.gethostname()}"
    assert "The driver has been asked" in seen[-1]
    assert (status(out)["status"], len(load(out).trials)) == ("stopped", 0 if is_new else 3)


def test_stop_finds_a_driver_that_was_started_a_moment_before_it(tmp_path, monkeypatch):
    run_here(STUDY, tmp_path)
    with ExitStack() as late_driver:
        monkeypatch.setattr("msvr.tuning.commands.status.PATIENCE", 0)
        clock = Mock(wraps=time, sleep=lambda _: late_driver.enter_context(hold(tmp_path)))
        monkeypatch.setattr("msvr.tuning.commands.status.time", clock)
        assert "The driver has been asked" in stop(tmp_path)
        assert live.live_at(tmp_path).stop_requests() == [None]


def test_a_start_that_is_refused_leaves_no_folder_and_keeps_a_users_status_file(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv"):
        run_here({"data": {"path": tmp_path / "absent.csv", "labels": "y"}}, tmp_path / "runs" / "new")
    assert not list(tmp_path.iterdir())
    (tmp_path / live.STATUS).write_text("{}")
    with pytest.raises(InputError, match=r"holds other files, such as status\.json"):
        run_here(STUDY, tmp_path)
    assert files_of(tmp_path) == {tmp_path / live.STATUS: b"{}"}


def test_a_driver_that_was_killed_while_it_loaded_leaves_a_folder_that_can_be_used(tmp_path, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(driver, "drive", lambda *_, **__: shutil.copytree(tmp_path / "first", tmp_path / "left"))
        run_here(STUDY, tmp_path / "first")
    assert status(tmp_path / "left")["status"] == "died"
    assert run_here(STUDY, tmp_path / "left")["status"] == "finished"


@pytest.mark.parametrize("replaced", [False, True])
def test_a_moved_folder_gets_no_twin_and_goes_on_at_its_new_place(tmp_path, replaced):
    old, new = tmp_path / "old", tmp_path / "new"

    def move():
        old.rename(new)
        if replaced:
            old.mkdir()

    with pytest.raises(StudyError, match=r"was moved or deleted .* its new place as --out"):
        run_here(STUDY, old, callbacks=after_trial(1, move))
    assert (old.exists(), files_of(old)) == (replaced, {})
    events = []
    assert run_here(STUDY, new, callbacks=[events.append])["trials"]["complete"] == 3
    assert {event["trial"] for event in events} == {2}


def test_a_moved_run_gets_no_twin(tmp_path, monkeypatch):
    config, advance = {"data": TINY["data"], "solver": TINY["space"], "budget": {"samples": 800}}, Training.advance

    def move_and_advance(training):
        if training.done == 2:
            (tmp_path / "old").rename(tmp_path / "new")
        return advance(training)

    with monkeypatch.context() as moving, pytest.raises(StudyError, match="was moved or deleted"):  # noqa: PT012
        moving.setattr(Training, "advance", move_and_advance)
        train(config, tmp_path / "old")
    assert not (tmp_path / "old").exists()
    assert train(config, tmp_path / "new")["state"] == "complete"


def names_a_file(config):
    if config["x"] == 1:
        raise ValueError(f"cannot read {LATIN_1}.jpg")
    yield {"error": 1.0, LATIN_1: 2.0} if config["x"] else {LATIN_1: 2.0}


def test_texts_that_are_not_utf_8_are_recorded_with_escapes(tmp_path, monkeypatch):
    (tmp_path / LATIN_1).mkdir()
    monkeypatch.chdir(tmp_path / LATIN_1)
    study = JUDGED | {"function": lambda config: names_a_file(config), "space": {"x": [0, 1, 2]}}
    assert run_here(study, LATIN_1)["status"] == run_here(study, LATIN_1)["status"] == "finished"
    record = load(LATIN_1)
    errors = record.trials.set_index("x").error
    assert r"its numbers are caf\udce9" in errors[0]
    assert r"cannot read caf\udce9.jpg" in errors[1]
    assert record.steps[r"caf\udce9"].tolist() == [2.0]
    assert printable(LATIN_1) == r"caf\udce9"


@pytest.mark.parametrize("space", [{"x": ["tea", LATIN_1]}, {LATIN_1: [1, 2]}])
def test_a_setting_that_is_not_utf_8_is_refused_at_once(space):
    with pytest.raises(InputError, match=r"space.*caf\\udce9 is not UTF-8"):
        read_study(JUDGED | {"function": "mine:train", "space": space})


def aliases_of(value):
    return f"\n  a0: &a0 {value}\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(6))


SPACES = {
    "aliases of a text": (aliases_of("x" * 4000), "its aliases stand for more than"),
    "aliases of a list": (aliases_of([1] * 1000), "its aliases stand for more than"),
    "an alias of itself": ("{x: &a [*a]}", "not plain YAML|nested"),
    "deep lists": ("{x: " + "[" * 300 + "]" * 300 + "}", "nested more than 50 deep"),
    "very deep lists": ("{x: " + "[" * 1000 + "]" * 1000 + "}", "nested more than 50 deep"),
    "a wide range": ("{x: {low: -1.7e308, high: 1.7e308}}", "space.x: the ends of a range must lie within"),
    "a wide whole range": ("{x: {high: 0, low: -1" + "0" * 30 + "}}", r"space.x: a whole low .* write -1e\+30"),
    "a long number": ("{x: [1, " + "9" * 400 + "]}", "space.x: the number is too large"),
}


@pytest.mark.parametrize(("space", "message"), SPACES.values(), ids=SPACES)
def test_a_study_file_beyond_all_measure_is_refused_in_one_line(tmp_path, space, message):
    (tmp_path / "study.yaml").write_text(f"function: mine:train\nmetric: auc\nspace: {space}")
    with pytest.raises(InputError, match=message):
        read_study(tmp_path / "study.yaml")


def test_a_config_that_holds_itself_or_a_set_with_endless_keys_is_refused():
    study = {"space": {}}
    study["space"]["x"] = study
    for arguments in ((study,), (None, ["a." * 2000 + "b=1"])):
        with pytest.raises(InputError, match="nested more than"):
            read_study(*arguments)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:optuna")
def test_the_widest_ranges_that_are_allowed_can_be_searched(tmp_path):
    space = {
        "a": {"low": -1e300, "high": 1e300},
        "b": {"low": 1e-300, "high": 1e300, "log": True},
        "c": {"low": -(2**63), "high": 10**299},
        "d": {"low": 1, "high": 10**299, "log": True},
    }
    study = {"function": lambda config: config["a"] / 1e300, "metric": "auc", "space": space, "budget": {"trials": 14}}
    assert run_here(study, tmp_path)["trials"]["complete"] == 14


def test_a_pack_that_outlasts_its_minutes_is_halved_until_one_trial_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("msvr.tuning.backends.clock.monotonic", lambda: now)
    dispatcher = Dispatcher(ledger_in(tmp_path, TINY, "search.pack=2", "budget.trial_minutes=1"), 1, lambda: False)
    now = 0
    for _ in range(2):
        dispatcher.worker_started(pack := dispatcher.next_order(1).pack)
        assert dispatcher.overdue() == []
        now += 61
        assert dispatcher.overdue() == [pack]
        dispatcher.worker_died(pack, "its executor has killed it")
    ends = [(trial.state, trial.error) for trial in dispatcher.ledger.trials]
    assert ends == [("failed", "it took longer than budget.trial_minutes, 1"), ("running", None)]


def test_the_results_of_a_resumed_trial_do_not_carry_its_checkpoint(monkeypatch):
    monkeypatch.setattr(ray_worker, "Process", lambda *_: Mock(advance=lambda: Outcome("", "")))
    monkeypatch.setattr("ray.get_runtime_context", Mock())

    class Trainable(ray_worker.PackTrainable):
        logdir = "unused"

        def setup(self, config):
            super().setup(config, inputs=None, resources=Resources())

    trainable = Trainable({"order": Order(Mock, 0, {}, [], b"state")})
    assert trainable.train()["config"] == {}
    trainable.reset({"order": Order(Mock, 1, {}, [], b"state")})
    assert trainable.train()["config"] == {}


@pytest.mark.parametrize("why_not", [None, "the driver is too old"])
@pytest.mark.parametrize(("gpu", "workers"), [("auto", 8), (1, 1)])
def test_a_gpu_that_torch_cannot_use_leaves_no_core_idle(monkeypatch, gpu, workers, why_not):
    monkeypatch.setattr(cluster, "_nodes", lambda: [{"CPU": 8, "GPU": 1}])
    monkeypatch.setattr(cluster.ray_internals, "autoscales", lambda: False)
    monkeypatch.setattr(cluster.Cluster, "_probe_gpu", lambda *_: Gpu(0, why_not))
    joined = cluster.Cluster(Resources(gpu=gpu), own=False)
    assert joined.workers() == 1
    assert (joined.gpu_bytes(lambda: False), joined.workers()) == (None, workers)


def test_a_slow_start_of_ray_is_one_line(monkeypatch):
    monkeypatch.setattr("ray.init", Mock(side_effect=Exception("The current node timed out during startup.")))
    with pytest.raises(StudyError, match=r"Ray did not start \(The current node timed out"):
        cluster._start(Resources(), None)
