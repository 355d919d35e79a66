"""Whatever dies, a study loses nothing. benchmarks/crashes.py runs more of the same faults."""

import os
import signal
from random import Random

import faults
import pytest
from faults import OPEN, Subject
from lab import Lab

from msvr.tuning import InputError, tune
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.record.reader import open_record

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def cluster():
    with Lab() as lab:
        lab.head(cpus=2)
        yield lab


def test_signals_a_lost_node_and_a_full_disk_in_one_study_lose_nothing(lab, tmp_path, namespaces):
    (tmp_path / "disk").mkdir()
    with faults.small_disk(tmp_path / "disk") as disk:
        subject, random = Subject(lab, tmp_path, out=disk / "out"), Random(1)
        faults.signal_driver(subject, random, signal.SIGINT)
        faults.remove_node(subject, random)
        faults.fill_disk(subject, random)


def test_a_local_ray_ends_with_its_driver_and_no_trial_is_blamed(own_lab, tmp_path):
    subject, random = Subject(own_lab, tmp_path), Random(2)
    faults.signal_driver(subject, random, signal.SIGKILL, local=True)
    faults.signal_driver(subject, random, signal.SIGTERM, group=True, local=True)


def test_a_killed_worker_goes_on_from_its_checkpoint(lab, tmp_path):
    subject = Subject(lab, tmp_path, problem={"pause": 1.1})  # so that every evaluation takes a checkpoint
    subject.gate(3)
    driver = subject.start(more=2)
    subject.reach(driver, 3)
    assert (subject.out / "checkpoints" / "pack-0.pt").exists()
    with pytest.raises(InputError, match="in use by another msvr command"):
        tune(subject.file, subject.out, address=lab.address)
    os.kill(subject.log()[-1]["pid"], signal.SIGKILL)
    subject.gate(OPEN)
    driver.ends(0)

    log = subject.log()
    assert [entry["pid"] == log[0]["pid"] for entry in log] == [True, True, True, False, False]
    assert log[3]["weights"] == log[2]["weights"]
    run_here(read_study(subject.file, ["budget.trials=2"]), tmp_path / "calm")
    assert list(subject.check().steps.value) == list(open_record(tmp_path / "calm").steps.value)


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
