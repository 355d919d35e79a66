"""A study that starts a Ray of its own. test_s3.py kills the driver of one."""

import os
import signal
from unittest.mock import patch

import faults
import pytest
from faults import Subject

from msvr.tuning import Resources
from msvr.tuning.backends import cluster

pytestmark = pytest.mark.ray


def test_a_pack_that_ray_kills_for_memory_is_halved_and_a_signal_to_the_group_blames_no_trial(own_lab, tmp_path):
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    threshold = (get_used_memory() + 3.5 * 2**30) / get_system_memory()
    if threshold > 0.8:
        pytest.skip("this test needs 6 GiB of free memory")
    own_lab.env["RAY_memory_usage_threshold"] = str(threshold)
    subject = Subject(own_lab, tmp_path, problem={"fault": "hog"})
    subject.gate(12)
    driver = subject.start(more=6, local=True)
    subject.reach(driver, 12)
    assert "its node ran out of memory" in driver.stderr
    faults.interrupt(subject, driver, signal.SIGTERM, group=True)
    assert list(subject.check().trials.pack[:3]) == [0, 1, 2]


@pytest.mark.parametrize(
    ("environment", "affinity", "granted"),
    [
        ({}, 3, (3, 4)),
        ({"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "2"}, 64, (2, 0)),
        ({"SLURM_JOB_ID": "1", "SLURM_GPUS_ON_NODE": "2"}, 8, (8, 2)),
        ({"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3", "TMPDIR": "/" + "long" * 20}, 8, (8, 4)),
    ],
)
def test_our_ray_keeps_to_what_the_job_is_granted_and_to_short_paths(environment, affinity, granted, monkeypatch):
    for name in ("SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "RAY_TMPDIR", "TMPDIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(affinity))
    monkeypatch.setattr(cluster.ray_internals, "usable_cpus", lambda: 64)
    monkeypatch.setattr(cluster, "usable_gpus", lambda: (4, None))
    with patch.dict(os.environ, environment), patch("ray.init") as init:
        cluster._start(Resources(), None)
    given = init.call_args.kwargs
    assert (given["num_cpus"], given["num_gpus"]) == granted
    assert ("_temp_dir" in given) == ("TMPDIR" in environment)
