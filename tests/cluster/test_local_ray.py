"""A study that starts a Ray of its own. test_s3.py kills the driver of one."""

import signal

import faults
import pytest
from faults import Subject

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
