"""The policy for faults, which every executor shares. tests/cluster has a real case of each way to die."""

import shutil

import pytest
from commands import TINY
from faults import Subject
from plans import ledger_in

from msvr.tuning import InputError, StudyError, load
from msvr.tuning.backends.dispatcher import DEATHS, STARTS, Dispatcher
from msvr.tuning.commands.tune import run_here
from msvr.tuning.storage.folder import Folder
from msvr.tuning.training.orders import Outcome
from msvr.tuning.training.worker import Worker


def dispatcher_in(folder, *sets):
    return Dispatcher(ledger_in(folder, TINY, *sets), 1, lambda: False)


def test_a_pack_that_raises_is_split_until_the_cause_fails_alone(tmp_path):
    dispatcher = dispatcher_in(tmp_path, "search.pack=8")
    search, pack = dispatcher.ledger, dispatcher.next_order(1).pack
    search.folder.write(f"checkpoints/pack-{pack}.pt", b"state")
    for _ in range(4):
        assert dispatcher.report(search.trials[5].pack, Outcome("", "", error="boom")) == []
    reopened = dispatcher_in(tmp_path).ledger
    assert [trial.pack for trial in reopened.trials] == [0, 0, 0, 0, 4, 5, 6, 6]
    assert [(trial.number, trial.error) for trial in reopened.trials if trial.state == "failed"] == [(5, "boom")]
    assert sorted(reopened.folder.names("checkpoints")) == [f"checkpoints/pack-{n}.pt" for n in (0, 4, 6)]


@pytest.mark.parametrize("out_of_memory", [False, True])
def test_a_lone_trial_fails_when_its_worker_keeps_dying_without_progress(tmp_path, out_of_memory):
    dispatcher = dispatcher_in(tmp_path, "search.pack=1")
    for death in range(2 * DEATHS - 1):
        order = dispatcher.next_order(1)
        assert order.pack == 0
        if death == DEATHS - 1:
            assert dispatcher.report(0, Worker(order, dispatcher.ledger.workload.inputs, "cpu").advance()) == [0]
        dispatcher.worker_died(0, "killed", out_of_memory=out_of_memory)
    assert dispatcher.ledger.trials[0].error == "its worker died 3 times: killed"
    assert dispatcher.next_order(1).pack == 1


def test_workers_that_never_start_end_the_study_and_fail_no_trial(tmp_path):
    dispatcher = dispatcher_in(tmp_path, "search.pack=1")
    for _ in range(2):
        dispatcher.worker_started()
        for _ in range(STARTS - 1):
            dispatcher.worker_never_started(dispatcher.next_order(1).pack, "gone", workers=1)
    with pytest.raises(StudyError, match="keep dying as they start: gone"):
        dispatcher.worker_never_started(dispatcher.next_order(1).pack, "gone", workers=1)
    assert [trial.state for trial in dispatcher.ledger.trials] == ["running"]


def test_a_pack_that_runs_out_of_memory_is_halved_and_so_are_later_ones(tmp_path):
    subject = Subject(None, tmp_path, problem={"fault": "memory"}, search={"pack": 4, "pruner": "none"})
    subject.run_here(more=8)
    assert list(subject.check().trials.pack) == [0, 0, 2, 2, 4, 4, 6, 6]
    before = subject.finished()
    subject.run_here("search.pack=1", more=2)
    assert subject.check(before).trials.lr.nunique() == 10


def test_a_study_whose_trials_all_raise_names_the_first_error(tmp_path):
    with pytest.raises(StudyError, match=r"no trial finished \(2 failed\); the first error: ValueError: boom"):
        Subject(None, tmp_path, problem={"fault": "raise"}, search={}).run_here(more=2)


def test_a_study_ends_cleanly_when_its_minutes_are_up(tmp_path):
    subject = Subject(None, tmp_path)
    subject.run_here(more=2)
    before = subject.finished()
    assert subject.run_here("budget.minutes=1e-6", more=2)["status"] == "out of time"
    assert subject.finished() == before
    subject.recover()


def test_a_second_driver_is_refused(tmp_path):
    with Folder(tmp_path, "study.yaml"), pytest.raises(InputError, match="in use by another msvr command"):
        run_here(TINY, tmp_path)


@pytest.mark.parametrize("reruns", [{}, {"compare": {"seeds": 2}}])
def test_deleted_weights_are_made_again(tmp_path, reruns):
    study = TINY | {"methods": ["sox", "bsgd"], "search": {"pack": 1}} | reruns
    before, model = run_here(study, tmp_path), (tmp_path / "model.pt").read_bytes()
    shutil.rmtree(tmp_path / "weights")
    assert run_here(study, tmp_path) | {"seconds": 0} == before | {"seconds": 0}
    assert (tmp_path / "model.pt").read_bytes() == model
    assert (tmp_path / f"weights/trial-{before['best_trial']}.pt").read_bytes() == model
    assert len(load(tmp_path).trials) == 8 * (1 + bool(reruns))


def test_the_kept_trial_is_the_leader_of_the_verdict_when_gaps_differ_in_magnitude(tmp_path, monkeypatch):
    """On the fresh seeds, the first rival has the lower mean logarithm and the second the lower mean."""
    gaps, advance = iter([1e-9, 1.0, 0.1, 0.1]), Worker.advance

    def with_planted_gaps(worker):
        outcome = advance(worker)
        for member in outcome.members.values():
            if outcome.finished and member.rows[0]["seed"]:
                member.value = next(gaps)
        return outcome

    monkeypatch.setattr(Worker, "advance", with_planted_gaps)
    summary = run_here(TINY | {"search": {"confirm": {"top": 2, "seeds": 2}, "pruner": "none"}}, tmp_path)
    assert summary["confirmation"]["leader"] == f"trial {summary['best_trial']}"
    assert summary["confirmation"]["arms"][0]["mean"] == -4.5
