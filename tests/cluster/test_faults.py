"""Whatever dies, a study loses nothing. benchmarks/crashes.py runs more of the same faults."""

import os
import signal
from random import Random

import faults
import pytest
from faults import OPEN, Subject
from lab import Lab

from msvr.tuning import InputError, record, tune
from msvr.tuning.serial import run_here
from msvr.tuning.study import read_study

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster():
    with Lab() as lab:
        lab.head(cpus=2)
        yield lab


def test_a_signal_to_the_driver_loses_nothing(lab, tmp_path):
    subject, random = Subject(lab, tmp_path), Random(1)
    faults.signal_driver(subject, random, signal.SIGINT)
    faults.signal_driver(subject, random, signal.SIGKILL, local=True)


def test_sigterm_to_the_whole_group_blames_no_trial(lab, tmp_path):
    faults.signal_driver(Subject(lab, tmp_path), Random(2), signal.SIGTERM, group=True, local=True)


def test_a_killed_worker_goes_on_from_its_checkpoint(lab, tmp_path):
    subject = Subject(lab, tmp_path, problem={"pause": 1.1})  # so that every evaluation takes a checkpoint
    subject.gate(3)
    driver = subject.start(more=2)
    subject.reach(driver, 3)
    assert (subject.out / "checkpoints" / "pack-0.pt").exists()
    os.kill(subject.log()[-1]["pid"], signal.SIGKILL)
    subject.gate(OPEN)
    driver.ends(0)

    log = subject.log()
    assert [entry["pid"] == log[0]["pid"] for entry in log] == [True, True, True, False, False]
    assert log[3]["weights"] == log[2]["weights"]
    run_here(read_study(subject.file, ["budget.trials=2"]), tmp_path / "calm")
    assert list(subject.check().steps.value) == list(record.load(tmp_path / "calm").steps.value)


def test_a_study_waits_for_a_node_that_replaces_a_lost_one(lab, tmp_path):
    faults.remove_node(Subject(lab, tmp_path), Random(3))


@pytest.mark.usefixtures("namespaces")
def test_a_full_disk_ends_the_study_with_one_line(lab, tmp_path):
    (tmp_path / "disk").mkdir()
    with faults.small_disk(tmp_path / "disk") as disk:
        faults.fill_disk(Subject(lab, tmp_path, out=disk / "out"), Random(4))


def test_a_study_shrinks_a_pack_for_memory_refuses_a_second_driver_and_is_extended(lab, tmp_path):
    subject = Subject(lab, tmp_path, problem={"fault": "memory"}, search={"pack": 4, "pruner": "none"})
    subject.gate(1)
    driver = subject.start(more=4)
    subject.reach(driver, 1)
    with pytest.raises(InputError, match="in use by another msvr command"):
        tune(subject.file, subject.out, address=lab.address)
    subject.gate(OPEN)
    driver.ends(0)
    assert list(subject.check().trials.pack) == [0, 0, 2, 2]

    before, evaluations = subject.finished(), len(subject.log())
    subject.start("search.pack=1", more=2).ends(0)
    assert subject.check(before).trials.lr.nunique() == 6
    assert len(subject.log()) - evaluations == 2 * faults.EVALUATIONS


def test_a_study_ends_cleanly_when_its_minutes_are_up(lab, tmp_path):
    subject = Subject(lab, tmp_path)
    subject.trials = 2
    run_here(read_study(subject.file, ["budget.trials=2"]), subject.out)
    subject.gate(1)
    before = subject.finished()
    assert "out of time" in subject.start("budget.minutes=0.15", more=2).ends(0).stdout
    assert record.read_summary(subject.out)["status"] == "out of time"
    assert subject.finished() == before
    lab.check_idle()


def test_a_trial_that_keeps_killing_its_worker_fails_with_the_cause(lab, tmp_path):
    subject = Subject(lab, tmp_path, problem={"fault": "exit"})
    driver = subject.start(more=1).ends(1)
    assert "no trial finished (1 failed); the first error: its worker died 3 times" in driver.stderr
    assert driver.stdout == ""


def test_a_pack_that_ray_kills_for_memory_is_halved(own_lab, tmp_path):
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    threshold = (get_used_memory() + 3.5 * 2**30) / get_system_memory()
    if threshold > 0.8:
        pytest.skip("this test needs 6 GiB of free memory")
    subject = Subject(own_lab, tmp_path, problem={"fault": "hog"})
    driver = subject.start(more=4, local=True, env={"RAY_memory_usage_threshold": str(threshold)}).ends(0)
    assert "its node ran out of memory" in driver.stderr
    assert list(subject.check().trials.pack) == [0, 1, 2, 3]
